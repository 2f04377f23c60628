import subprocess

import pytest

from musabridge.port import INCLUDE_DIR, port_source


@pytest.fixture(autouse=True)
def default_environment(monkeypatch):
    for variable in ("MUSABRIDGE_CUDA_CAPABILITY", "MUSABRIDGE_CUDA_VERSION", "MUSA_HOME", "MUSA_PATH"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def compile_cpp(tmp_path):
    """Builds C++ text with the host compiler into tmp_path/program, and returns the finished process."""

    def build(text, *flags):
        source = tmp_path / "program.cpp"
        source.write_bytes(text if isinstance(text, bytes) else text.encode())
        command = ["g++", "-std=c++17", "-Wall", "-Werror", "-I", INCLUDE_DIR, *flags, source]
        return subprocess.run([*command, "-o", tmp_path / "program"], capture_output=True, text=True)

    return build


@pytest.fixture
def run_ported(compile_cpp, tmp_path):
    """Ports a program, builds it and returns the words that it prints."""

    def run(text, *flags):
        built = compile_cpp(port_source(text.encode(), "k.cu").data, *flags)
        assert built.returncode == 0, built.stderr
        return subprocess.check_output([tmp_path / "program"], text=True).split()

    return run
