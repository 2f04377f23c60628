"""The imports, flags, variables and JSON keys that the manual shows. Released programs rely on each."""

import argparse
import dataclasses
import importlib
import inspect
import json
import pkgutil

import pytest
from support import EMULATOR, cli

import musabridge
import musabridge.cli
from musabridge.core import settings
from musabridge.port import Options, port_source

IMPORTS = {
    "musabridge": "MusabridgeError activate add_aware_package deactivate status",
    "musabridge.build": "stable_compat_box_header stable_compat_include_dir",
    "musabridge.port": "INCLUDE_DIR Options port_source",
    "torchada": """
        CUDA_HOME apply_patches cuda cuda_to_musa_name cublas_to_mublas_name curand_to_murand_name
        detect_platform is_cuda_platform is_musa_platform is_patched nccl_to_mccl_name
    """,
    "torchada._patch": "_patched",
    "torchada._platform": "Platform detect_platform",
    "torchada.utils.cpp_extension": """
        BuildExtension CUDAExtension CppExtension _port_cuda_source include_paths library_paths load
        load_inline stable_compat_box_header stable_compat_include_dir
    """,
    "pynvml": "nvmlInit nvmlDeviceGetCount nvmlDeviceGetMemoryInfo nvmlDeviceGetName",
}
FLAGS = {
    "build": "--card --emulate",
    "cache": "",
    "check": "--arch --card --compile --env --json --sarif --torch-musa",
    "doctor": "--card --emulate --json",
    "install": "--card --dry-run --emulate --find-links --index-url --no-deps --no-index --work-dir",
    "ops": "--json",
    "port": "--diff --in-place --output -o",
    "run": "--card --emulate --no-fallback --report --strict -m",
    "selftest": "--card --emulate --json --timeout",
}
VARIABLES = """
    CUDA_HOME CUDA_VISIBLE_DEVICES CXX MTGPU_TARGET MUSABRIDGE_ACTIVE MUSABRIDGE_AGREED_DEVICES
    MUSABRIDGE_AWARE_PACKAGES MUSABRIDGE_CACHE_DIR MUSABRIDGE_CACHE_LIMIT MUSABRIDGE_CUDA_CAPABILITY
    MUSABRIDGE_CUDA_TOOLKIT MUSABRIDGE_CUDA_VERSION MUSABRIDGE_DISABLE MUSABRIDGE_EMULATE
    MUSABRIDGE_EMULATOR_DEVICES MUSABRIDGE_EMULATOR_FAULTS MUSABRIDGE_EMULATOR_MEMORY
    MUSABRIDGE_EMULATOR_STRICT MUSABRIDGE_EMULATOR_TIMEOUT MUSABRIDGE_EXCLUDE_DIRS MUSABRIDGE_NO_FALLBACK
    MUSABRIDGE_EMULATOR_CARD MUSABRIDGE_REPORT MUSABRIDGE_VIEW
    MUSA_HOME MUSA_LAUNCH_BLOCKING MUSA_PATH MUSA_VISIBLE_DEVICES NVCC_APPEND_FLAGS NVCC_PREPEND_FLAGS
    PYTORCH_MCC TORCHADA_EXCLUDE_DIRS TORCHADA_FORCE_CUDA_AVAILABLE TORCHADA_PLATFORM TORCH_MUSA_ARCH_LIST
"""
PATCHES = "accelerator cuda.nvtx inductor_heuristics isfinite log_ out_dtype"


def missing(names, present):
    return set(names.split()) - set(present)


@pytest.mark.usefixtures("musa")
@pytest.mark.parametrize("module", IMPORTS)
def test_imports(module, monkeypatch):
    monkeypatch.setattr("musabridge.redirect.views._declared", set())  # Importing torchada adds the tests.
    imported = importlib.import_module(module)
    assert [name for name in IMPORTS[module].split() if not hasattr(imported, name)] == []


@pytest.mark.usefixtures("musa")
def test_activation():
    from musabridge import workarounds

    assert "auto" in {found.name for found in pkgutil.iter_modules(musabridge.__path__)}
    assert list(inspect.signature(musabridge.activate).parameters) == ["emulate", "disable"]
    status = musabridge.status()
    assert not missing("active emulator patches provider", status)
    assert not missing(PATCHES, [*status["patches"], *(each.name for each in workarounds.PATCHES)])


def test_the_porters_objects():
    assert not missing(
        "is_project_header line_directive", (each.name for each in dataclasses.fields(Options))
    )
    ported = port_source(b"", "k.cu", Options(line_directive=True))
    assert not missing("data findings includes needs_helpers", dir(ported))


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    assert command in musabridge.cli.COMMANDS
    importlib.import_module(f"musabridge.cli.{command}").configure(parser := argparse.ArgumentParser())
    assert not missing(FLAGS[command], (flag for action in parser._actions for flag in action.option_strings))


def test_variables():
    assert not missing(VARIABLES, (name for group in settings.TABLE.values() for name in group))


def test_the_keys_of_check(tmp_path):
    (tmp_path / "k.cu").write_text('__device__ void f() { asm("wgmma.fence.sync.aligned;"); }')
    report = json.loads(cli("check", "--json", tmp_path, status=1).stdout)
    assert not missing("card files findings provider reasons sdk skipped verdict", report)
    assert not missing("kind line message path remedy severity", report["findings"][0])


@pytest.mark.usefixtures("musa")
def test_the_keys_of_ops(capsys):
    assert musabridge.cli.main(["ops", "--json"]) == 0
    operators = {each["name"]: each for each in json.loads(capsys.readouterr().out)["operators"]}
    assert not missing("class dtypes name route", operators["add.Tensor"])
    assert {each["route"] for each in operators.values()} == {
        *"composed fallback kernel missing mudnn runtime".split()
    }


def test_the_keys_of_selftest_and_doctor():
    report = json.loads(cli("selftest", "--json", "--emulate", EMULATOR, "assumptions/known_card").stdout)
    assert not missing("checks doctor failed musabridge passed platform skipped variables", report)
    assert not missing("detail name outcome", report["checks"][0])
    doctor = """
        cache compiler devices no_kernels no_twin problems provider python sdk torch torch_musa
        twins workarounds
    """
    assert not missing(doctor, report["doctor"])
