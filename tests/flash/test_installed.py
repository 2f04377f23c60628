"""Which `flash_attn` a program gets."""

import importlib.metadata
import importlib.util
import subprocess
import sys
import sysconfig

import pytest
from support import ROOT, execute, run

import musabridge

NVIDIAS = {
    "flash_attn/__init__.py": "from flash_attn.flash_attn_interface import *",
    "flash_attn/flash_attn_interface.py": "import flash_attn_2_cuda as flash_attn_gpu",
    "flash_attn/modules/mha.py": "from flash_attn import flash_attn_func",
    "flash_attn-2.5.0.dist-info/METADATA": "Name: flash_attn\nVersion: 2.5.0",
}


@pytest.fixture
def install(musa, tmp_path, monkeypatch):
    def write(files, linked_to=None):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        if linked_to:
            link = ["g++", "-shared", "-nostdlib", "-Wl,--no-as-needed", "-x", "c", "/dev/null", "-x", "none"]
            kernels = f"flash_attn_2_cuda{sysconfig.get_config_var('EXT_SUFFIX')}"
            subprocess.run([*link, "-o", linked_to], cwd=tmp_path, check=True)
            subprocess.run([*link, linked_to, "-o", kernels], cwd=tmp_path, check=True)
        musabridge.deactivate()
        monkeypatch.syspath_prepend(tmp_path)
        musabridge.activate()

    return write


def is_ours():
    return "stand_ins" in importlib.util.find_spec("flash_attn").origin


def test_it_is_there_only_while_its_patch_is(fa):
    assert importlib.metadata.version("flash-attn") == fa.__version__
    assert importlib.util.find_spec("flash_attn.cute") is None  # torch would choose its kernels.
    musabridge.deactivate()
    assert importlib.util.find_spec("flash_attn") is None
    musabridge.activate(disable=["flash_attn"])
    assert importlib.util.find_spec("flash_attn") is None


@pytest.mark.parametrize("linked_to", ["libcudart.so.12", None])
def test_it_stands_in_front_of_nvidias_and_serves_its_layers(install, linked_to):
    install(NVIDIAS, linked_to)
    from flash_attn.modules.mha import flash_attn_func

    assert is_ours() and flash_attn_func is sys.modules["flash_attn"].flash_attn_func
    assert importlib.metadata.version("flash_attn") == "2.8.3"


def test_a_build_for_musa_wins(install):
    install(NVIDIAS, "libmusart.so.4")
    assert not is_ours() and importlib.metadata.version("flash_attn") == "2.5.0"


def test_so_does_one_in_plain_python_but_not_a_mere_folder(install):
    install({"flash_attn/notes.txt": ""})
    assert is_ours()
    install({"flash_attn/__init__.py": ""})
    assert not is_ours()


def test_a_child_has_it_before_it_imports_torch():
    code = """
        import importlib.metadata, importlib.util, sys
        print(bool(importlib.util.find_spec("flash_attn")), importlib.metadata.version("flash_attn"))
        assert "torch" not in sys.modules
    """
    assert run(code).stdout == "True 2.8.3\n"


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "variables", [{"MUSABRIDGE_EMULATE": "torch_musa"}, {"MUSABRIDGE_EMULATOR_CARD": "S80"}], ids=str
)
def test_on_torch_musa_and_on_a_card_without_the_flash_form(variables):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-m",
        "",
        "-k",
        "not installed and not training",
    ]
    assert " passed" in execute([*command, ROOT / "tests/flash"], **variables).stdout
