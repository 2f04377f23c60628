"""How a process comes to its torch_musa, and to its cards."""

import sys
import textwrap

import pytest
from support import ROOT, cli, execute, python, selftest

STAND_IN = "torch_musa"
CARDS = "[torch.cuda.get_device_name(i).split()[-2] for i in range(torch.cuda.device_count())]"
INSIDE = [f"tests/on_torch_musa/test_{name}.py" for name in ("habits", "operators", "graphs", "extensions")]
# The redirect's own tests that torch_musa's patches reach most.
SHARED = [f"tests/redirect/test_{name}.py" for name in "amp devices encoder views layouts arrays".split()]


def run(code, release=STAND_IN, **options):
    return cli("run", "--emulate", release, sys.executable, "-c", textwrap.dedent(code), **options)


def test_what_needs_a_process_with_the_stand_in():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not download"]
    # In this order, since `tests` sees the truth once one of its modules has imported torch_musa.
    files = [ROOT / name for name in (*SHARED, *INSIDE)]
    assert " passed" in execute([*command, *files], MUSABRIDGE_EMULATE=STAND_IN).stdout


@pytest.mark.parametrize("part", ["conformance", "assumptions"])
def test_the_selftest_passes(part):
    assert len(selftest(part, MUSABRIDGE_EMULATE=STAND_IN)) > 10


def test_a_mask_from_before_the_import_is_obeyed_and_a_child_has_its_own():
    done = run(
        f"""
        import os, subprocess, sys
        os.environ["CUDA_VISIBLE_DEVICES"] = "2,1"
        import torch_musa, torch
        child = [sys.executable, "-c", "import torch; print({CARDS}, torch.musa.__version__)"]
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        subprocess.run(child, check=True)
        os.environ["CUDA_VISIBLE_DEVICES"] = "2,1"
        print({CARDS}, torch.ones(1).cuda().device.type, torch.backends.musa.matmul.allow_tf32)
        """,
        "torch_musa=2.9.1",
        MUSABRIDGE_EMULATOR_DEVICES=3,
        TORCH_ALLOW_TF32_MUBLAS_OVERRIDE=1,
    )
    assert done.stdout == "['0'] 2.9.1+emulated\n['2', '1'] cuda True\n"


def test_a_later_mask_is_an_error_unless_it_changes_nothing():
    code = """
        import os, torch

        def outcome(question):
            try:
                return question()
            except Exception as error:
                return "late" if "after the GPUs were counted" in str(error) else error

        for mask in ("1,0", "1", "", "0,1,2,3"):
            os.environ["CUDA_VISIBLE_DEVICES"] = mask
            print(outcome(torch.cuda.device_count), outcome(lambda: torch.ones(1, device="cuda").item()))
    """
    assert run(code).stdout.splitlines() == ["2 late", "1 late", "0 late", "2 1.0"]


def test_an_activation_after_the_import_cannot_apply_the_shells_mask():
    code = """
        from musabridge.stand_ins import vendor
        vendor.offer("torch_musa")
        import torch, musabridge.auto
        torch.ones(1, device="cuda")
    """
    assert "`musabridge run`" in python(code, CUDA_VISIBLE_DEVICES="1", status=1).stderr


@pytest.mark.parametrize(
    ("request_", "is_installed", "message"),
    [
        ("torch_musa=2.8", False, "one of: 2.7.1, 2.9.1, 2.11"),
        ("torch_musa=", False, "one of: 2.7.1, 2.9.1, 2.11"),
        ("torchmusa", False, "torch_musa[=RELEASE]"),
        ("torch_musa", True, "another package provides"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(request_, is_installed, message, tmp_path):
    if is_installed:
        (tmp_path / "torch_musa.py").touch()
    assert message in run("", request_, PYTHONPATH=tmp_path, status=2).stderr


def test_fallbacks_are_reported_and_a_bad_index_that_nobody_waits_for_fails_at_exit():
    code = """
        from musabridge.stand_ins import vendor
        vendor.offer("torch_musa")
        import torch
        later_release = torch.library.Library("_", "IMPL")
        later_release.fallback(lambda op, *args, **kwargs: print("uncounted"), "PrivateUse1")
        import musabridge.auto
        x, index = torch.ones(3, device="cuda"), torch.tensor([3], device="cuda")
        print(x.lgamma().histogram(1).hist.item())
        torch.cuda._sleep(300_000_000)
        x[index]
    """
    done = python(code, status=1, MUSABRIDGE_REPORT=1)
    assert done.stdout == "3.0\n" and "device-side assert triggered in aten::index" in done.stderr
    assert done.stderr.partition("fell back to the host:")[2].split() == ["1", "histogram.bin_ct"]


def test_fallbacks_can_be_forbidden():
    code = "import torch; torch.linalg.eigvals(torch.eye(3, device='cuda'))"
    done = cli("run", "--emulate", STAND_IN, "--no-fallback", sys.executable, "-c", code, status=1)
    assert "_linalg_eigvals(float32[3, 3]) has no MUSA kernel" in done.stderr
