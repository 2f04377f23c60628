import os
import subprocess
import sys
import textwrap

import pytest

from musabridge.core.provider import Provider
from musabridge.cuda_home import extensions

CHANGES_A_BUILD = """
    MUSABRIDGE_EXCLUDE_DIRS TORCHADA_EXCLUDE_DIRS MUSABRIDGE_CUDA_CAPABILITY MUSABRIDGE_CUDA_VERSION
    TORCH_MUSA_ARCH_LIST MTGPU_TARGET PYTORCH_MCC MUSA_HOME MUSA_PATH
"""


class Project:
    """A folder of sources, and the ways to build them."""

    def __init__(self, root, home):
        self.root, self.home = root, home
        root.mkdir(parents=True, exist_ok=True)

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(
                text if isinstance(text, bytes) else textwrap.dedent(text).encode()
            )

    def contents(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

    def call(self, *words, check=True, **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(
            words, cwd=self.root, env=environment, capture_output=True, text=True, errors="replace"
        )
        assert (done.returncode == 0) == check, done.stdout + done.stderr
        return done

    def nvcc(self, *words, **options):
        return self.call(self.home / "bin" / "nvcc", *words, **options)

    def refusal(self, *words, **variables):
        message = self.nvcc(*words, check=False, **variables).stderr
        assert "Traceback" not in message
        return message

    def output(self, *words, **variables):
        """What the program built from these arguments prints."""
        self.nvcc(*words, "-o", self.root.parent / "program", **variables)
        return self.call(self.root.parent / "program").stdout.split()

    def run(self, *words, **options):
        """Runs a command on the emulator."""
        emulate = os.environ.get("MUSABRIDGE_EMULATE", "cpu")
        launcher = [sys.executable, "-m", "musabridge", "run", "--emulate", emulate]
        return self.call(*launcher, *words, TORCH_EXTENSIONS_DIR=self.root.parent / "jit", **options)

    def python(self, *words, **options):
        return self.run(sys.executable, *words, **options)


@pytest.fixture(autouse=True)
def default_environment(monkeypatch):
    for variable in CHANGES_A_BUILD.split():
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def home():
    return extensions.cuda_home(Provider("emulator", emulator="cpu"))


@pytest.fixture
def project(tmp_path, home):
    return Project(tmp_path / "project", home)


@pytest.fixture
def awkward_project(tmp_path, home):
    return Project(tmp_path / 'it\'s a "$HOME", `x` #1; é' / "project", home)
