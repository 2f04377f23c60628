"""An environment of its own that sees the tests' packages, an index in a folder, and tiny projects."""

import hashlib
import site
import subprocess
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest
from support import EMULATOR, environment

# It builds in a moment. `before.py` plays the project's setup.py.
BACKEND = """
import pathlib, shutil, zipfile
{imports}

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    (info := pathlib.Path(folder, "{stem}.dist-info")).mkdir()
    shutil.copy("PKG-INFO", info / "METADATA")
    return info.name

def build_wheel(folder, config_settings=None, metadata_directory=None):
    exec(pathlib.Path("before.py").read_text())
    with zipfile.ZipFile(pathlib.Path(folder, name := "{stem}-py3-none-any.whl"), "w") as wheel:
        for path in pathlib.Path("{module}").iterdir():
            wheel.write(path)
        wheel.write("PKG-INFO", "{stem}.dist-info/METADATA")
        wheel.writestr("{stem}.dist-info/WHEEL", {wheel!r})
    return name
"""
WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def described(name, version, requires):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", "Provides-Extra: more"]
    return "\n".join([*lines, *(f"Requires-Dist: {each}" for each in requires), ""])


class Place:
    def __init__(self, root):
        self.root, self.index, self.work = root, root / "the index", root / "the work"
        self.index.mkdir()
        venv.create(root / "env", symlinks=True)
        self.python = root / "env/bin/python"
        self.packages = Path(sysconfig.get_path("purelib", vars={"base": root / "env"}))
        lines = (f"import site; site.addsitedir({each!r})\n" for each in site.getsitepackages())
        (self.packages / "outer.pth").write_text("".join(lines))

    def _files(self, name, version, requires, files):
        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        files = {f"{module}/__init__.py": f"version = {version!r}\n", **dict(files)}
        files |= {f"{info}/METADATA": described(name, version, requires), f"{info}/WHEEL": WHEEL}
        return files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])}

    def wheel(self, name, version, *requires, files=()):
        path = self.index / f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            for member, data in self._files(name, version, requires, files).items():
                wheel.writestr(member, data)
        return path

    def have(self, name, version, *requires, files=()):
        for member, data in self._files(name, version, requires, files).items():
            (self.packages / member).parent.mkdir(exist_ok=True)
            (self.packages / member).write_text(data)

    def project(self, name, version, *requires, before="", building=(), imports=""):
        module = name.replace("-", "_")
        folder = self.root / f"my {name} 项目"
        (folder / module).mkdir(parents=True, exist_ok=True)
        files = {
            "pyproject.toml": f"[build-system]\nrequires = {list(building)}\n"
            "build-backend = 'backend'\nbackend-path = ['.']\n",
            "backend.py": BACKEND.format(
                stem=f"{module}-{version}", module=module, wheel=WHEEL, imports=imports
            ),
            "before.py": before,
            "PKG-INFO": described(name, version, requires),
            f"{module}/__init__.py": f"version = '{version} from source'\n",
        }
        for member, text in files.items():
            (folder / member).write_text(text)
        return folder

    def sdist(self, name, version, *requires, **options):
        stem = f"{name.replace('-', '_')}-{version}"
        with tarfile.open(path := self.index / f"{stem}.tar.gz", "w:gz") as archive:
            archive.add(self.project(name, version, *requires, **options), stem)
        return path

    def start(self, *words, prelude="", **variables):
        code = f"{prelude}\nimport sys, musabridge.cli\nsys.exit(musabridge.cli.main())"
        command = [self.python, "-c", code, "install", "--emulate", EMULATOR, "--work-dir", self.work, *words]
        offline = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": self.index.as_uri(), "PIP_CONFIG_FILE": "/dev/null"}
        return subprocess.Popen(
            command,
            env=environment(**offline | {"PIP_CONSTRAINT": ""} | variables),
            cwd=self.root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def install(self, *words, status=0, **options):
        with self.start(*words, **options) as process:
            output = process.stdout.read()
        assert process.returncode == status, output
        return output

    def versions(self):
        inits = self.packages.glob("*/__init__.py")
        return {path.parent.name: path.read_text().split("'")[1] for path in inits}

    def contents(self, folder=None):
        paths = (folder or self.root / "env").rglob("*")
        return {path: path.is_file() and hashlib.sha256(path.read_bytes()).digest() for path in paths}


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path)


@pytest.fixture(scope="session")
def cuda_library(tmp_path_factory):
    """The bytes of a library that needs NVIDIA's runtime."""
    folder = tmp_path_factory.mktemp("library")
    link = ["gcc", "-shared", "-nostdlib", "-xc", "/dev/null", "-xnone", "-Wl,--no-as-needed", "-o"]
    subprocess.run([*link, "libcudart.so.12"], cwd=folder, check=True)
    subprocess.run([*link, "kernels.so", "libcudart.so.12"], cwd=folder, check=True)
    return (folder / "kernels.so").read_bytes()
