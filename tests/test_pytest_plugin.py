"""`pytest --musa`, on a project that knows only CUDA. The plugin is found through its entry point."""

import sys

import pytest
from support import COMMAND, cpu_emulator_only, execute

pytestmark = cpu_emulator_only

PROJECT = {
    "pytest.ini": "[pytest]\nfilterwarnings = error::pytest.PytestWarning",
    "checks/conftest.py": """
import os
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "1")
import torch
HAS_GPU = torch.cuda.is_available()

def pytest_report_header():
    return f"conftest has a GPU: {HAS_GPU}"
""",
    "checks/test_cuda.py": """
import os, subprocess, sys, pytest, torch

@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_here():
    assert repr(torch.ones(2, device="cuda").sum()) == "tensor(2., device='musa:0')"
    assert str(torch.cuda.get_device_capability()) == os.environ["LEVEL"]

def test_child():
    code = "import torch; print(torch.cuda.get_device_name())"
    name = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert name.strip() == torch.cuda.get_device_name()
""",
    "plain/test_plain.py": """
import sys

def test_nothing_is_loaded(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("musabridge")
    assert not {"torch", "musabridge.activation"} & set(sys.modules)
""",
    "early.py": "from torch.cuda import is_available",
}


@pytest.fixture
def in_project(tmp_path, monkeypatch):
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def run(*arguments, before=(), **options):
        return execute([*before, sys.executable, "-m", "pytest", *arguments], **{"LEVEL": (8, 9), **options})

    return run


def test_without_the_option_nothing_happens(in_project):
    assert "musabridge:" not in in_project("plain").stdout


def test_conftest_and_modules_have_the_card(in_project):
    output = in_project("--musa-card", "S4000", "--musa", "checks", "-k", "here", LEVEL=(8, 0)).stdout
    assert "on the emulator 'cpu', which plays an S4000 (GPUs: 1," in output
    assert "conftest has a GPU: True" in output and " 1 passed, 1 deselected in " in output


@pytest.mark.parametrize(
    ("option", "variables", "message"),
    [
        ("--musa=gpu", {}, "no emulator named 'gpu'"),
        pytest.param(
            "--musa=nvidia", {"MUSABRIDGE_EMULATOR_CARD": "S80"}, "cannot play", marks=pytest.mark.lengthy
        ),
        pytest.param(
            "--musa=cpu", {"CUDA_VISIBLE_DEVICES": ""}, "find no MUSA GPU", marks=pytest.mark.lengthy
        ),
        pytest.param(
            "--musa=cpu", {"MUSABRIDGE_DISABLE": "none"}, "no patch named", marks=pytest.mark.lengthy
        ),
    ],
)
def test_no_test_runs_without_the_gpu(in_project, option, variables, message):
    done = in_project(option, "checks", status=None, **variables)
    assert done.returncode and message in done.stderr and "Remedy" in done.stderr
    assert "skipped" not in done.stdout and "Traceback" not in done.stderr


@pytest.mark.lengthy
@pytest.mark.parametrize("emulator", ["cpu", "torch_musa=2.9.1"])
@pytest.mark.parametrize("others", [("-n", "1"), ("-p", "early")])
def test_children_workers_and_a_plugin_that_imports_torch(in_project, emulator, others):
    output = in_project("--musa", emulator, *others, "checks", CUDA_VISIBLE_DEVICES="1").stdout
    assert f"on the emulator {emulator!r}" in output and " 2 passed in " in output


@pytest.mark.lengthy
@pytest.mark.parametrize("option", [(), ("--musa",)])
def test_under_musabridge_run(in_project, option):
    output = in_project("checks", "-k", "here", *option, before=[*COMMAND, "run", "--emulate", "cpu"]).stdout
    assert " 1 passed, 1 deselected in " in output
