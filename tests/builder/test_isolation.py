"""pip, build and uv make an environment for each build, which must use the GPU and the installed torch."""

import importlib.metadata
import sys
import venv
import zipfile

import pytest

FILES = {
    "pyproject.toml": """
        [build-system]
        requires = ["setuptools", "torch"]
        build-backend = "setuptools.build_meta"
    """,
    "setup.py": """
        import importlib.metadata, importlib.util
        import torch
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CUDAExtension

        assert importlib.metadata.version("torch") != "99" and not importlib.util.find_spec("pytest")
        extensions = [CUDAExtension("probe", ["probe.cu"])] if torch.cuda.is_available() else []
        setup(name="probe", version="1", ext_modules=extensions, cmdclass={"build_ext": BuildExtension})
    """,
    "probe.cu": """
        __global__ void put(int* out) { *out = 7; }
        extern "C" int answer() {
          int *device, host = 0;
          cudaMalloc(&device, sizeof host);
          put<<<1, 1>>>(device);
          cudaMemcpy(&host, device, sizeof host, cudaMemcpyDeviceToHost);
          return host;
        }
    """,
}
ASKS = "import ctypes, sys, torch; print(ctypes.CDLL(sys.argv[1]).answer())"


def write_wheel(folder, name, version, files):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, data in files.items():
            wheel.writestr(path, data)
        wheel.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"]))


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """The variables for an index that has the installed setuptools, and a torch that must not be used."""
    folder = tmp_path_factory.mktemp("wheels")
    write_wheel(folder, "torch", "99", {"torch/__init__.py": "raise SystemExit('the wrong torch')"})
    installed = importlib.metadata.distribution("setuptools")
    root, info = installed.locate_file(""), f"setuptools-{installed.version}.dist-info"
    paths = [path for name in ("setuptools", "_distutils_hack") for path in (root / name).rglob("*")]
    files = {
        str(path.relative_to(root)): path.read_bytes()
        for path in paths
        if path.is_file() and path.suffix != ".pyc"
    }
    files[f"{info}/entry_points.txt"] = installed.read_text("entry_points.txt")
    write_wheel(folder, "setuptools", installed.version, files)
    return {
        "PIP_NO_INDEX": 1,
        "PIP_FIND_LINKS": folder,
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_CONSTRAINT": "",
        "UV_FIND_LINKS": folder,
        "UV_CACHE_DIR": folder / "uv",
    }


@pytest.mark.parametrize(
    "command",
    [
        "pip install --no-deps --no-cache-dir --target out .",
        "pip install --no-deps --no-cache-dir --prefix out --editable .",
        "python -m build --wheel",
        "uv pip install --no-index --no-deps --target out .",
    ],
)
def test_an_isolated_build_has_the_kernel(project, index, command):
    project.write(FILES)
    project.run(*command.split(), **index)
    assert project.python("-c", ASKS, next(project.root.rglob("probe*.so"))).stdout == "7\n"


def test_a_build_for_another_environment_gets_nothing_of_ours(project, index, tmp_path):
    project.write(FILES)
    venv.create(tmp_path / "other", symlinks=True)
    other = f"--python={tmp_path}/other/bin/python"
    done = project.run(sys.executable, "-m", "pip", other, "install", ".", check=False, **index)
    assert "the wrong torch" in done.stderr


def test_the_headers_of_another_torch_are_refused(project):
    project.write({"k.cu": "", "other/c10/macros/Export.h": "", "other/ATen/ATen.h": ""})
    assert f"uses the torch in {project.root}/other" in project.refusal("-c", "k.cu", "-Iother")
