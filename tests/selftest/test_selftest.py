"""`musabridge selftest`: that its checks hold, that they can fail, and that a failure stops nothing."""

import json
import re

import pytest
import torch
from support import EMULATOR, ROOT, cli, selftest

from musabridge.backend.mudnn.table import TABLE
from musabridge.routing.schemas import native_functions
from musabridge.selftest import operators, parts
from musabridge.selftest.expressions import EXPRESSIONS

# Stands in for a faulty driver.
FAULTS = """
import os, time
from musabridge.patching import Journal, imports

def spoil():
    import torch

    def lose_device(*args, **kwargs):
        torch.musa.synchronize = torch.asarray = lambda *args, **kwargs: 1 / 0
        raise RuntimeError("the device is lost")

    torch.eye = lose_device
    torch.asarray = lambda *args, **kwargs: time.sleep(600)
    torch.fft.fftfreq = lambda *args, **kwargs: os.abort()

imports.after_import(Journal(), "torch", spoil)
"""


def test_the_assumptions_hold_on_the_emulator():
    assert len(selftest("assumptions")) > 10


def test_the_extension_builds_and_computes():
    assert len(selftest("extension")) > 5


def test_the_sweep_agrees_and_reaches_every_operator_of_the_table(musa):
    for check in operators.checks().values():
        check()
    with torch.autograd.profiler.profile() as profile:
        for expression in EXPRESSIONS.values():
            operators._evaluate(expression, torch.float32, "musa", is_strided=False)
    reached = {event.name.removeprefix("aten::").rstrip("_") for event in profile.function_events}
    # Other parts check those that draw or scale. Only the compilers call the last.
    rows = [row for row in TABLE if not re.match("draw|dropout|scaled", row.category)]
    wanted = {
        row.operator.partition(".")[0].rstrip("_") for row in rows if row.operator in native_functions()
    }
    assert wanted - reached == {"_native_batch_norm_legit"}


def test_the_sweep_notices_a_fault_in_one_dtype_and_layout(musa):
    def faulty(x, y):
        return x + (x.device.type != "cpu" and x.dtype == torch.float16 and not x.is_contiguous()) / 8

    with pytest.raises(AssertionError, match=r"\Atorch.float16, strided: result 0: .*\Z"):
        operators._sweep(faulty)


def test_a_lost_device_a_hang_and_a_crash_each_fail_alone(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    cases = ("nothing", "factories", "from_data", "submodule_factories", "aten_op")
    options = ["--emulate", EMULATOR, "--json", "--timeout", "2"]
    names = [f"conformance/create/{case}" for case in cases]
    done = cli("selftest", *options, *names, status=1, PYTHONPATH=f"{tmp_path}:{ROOT / 'src'}")
    report = json.loads(done.stdout)
    assert [check["name"] for check in report["checks"]] == names
    unknown, lost, hang, crash, _ = (check["detail"] for check in report["checks"])
    assert (unknown, lost) == ("There is no such check.", "RuntimeError: the device is lost")
    assert hang.startswith("No answer in 2 s") and "create/from_data" in hang
    assert crash.startswith("The process ended: Aborted") and "create/submodule_factories" in crash
    assert (report["passed"], report["failed"]) == (1, 4)
    assert report["doctor"]["torch"] and report["doctor"]["devices"] and report["musabridge"]


def test_a_torch_musa_that_does_not_load_is_reported(tmp_path):
    (tmp_path / "torch_musa.py").write_text("raise OSError('libmusart.so is missing')")
    report = cli("selftest", "operators", status=1, PYTHONPATH=f"{tmp_path}:{ROOT / 'src'}").stdout
    assert "It did not start" in report and "libmusart.so is missing" in report
    assert re.search("provider +torch_musa", report) and "0 passed, 1 failed" in report


@pytest.mark.parametrize(
    ("words", "message"), [(["everything"], "Choose from: conformance"), (["--timeout", "0"], "above 0")]
)
def test_bad_arguments(words, message):
    assert message in cli("selftest", *words, status=2).stderr


def test_the_page_names_only_real_checks_and_every_assumption(musa):
    page = (ROOT / "docs" / "hardware.md").read_text()
    named = set(re.findall(rf"`((?:{'|'.join(parts.PARTS)})/[\w/]+)`", page))
    known = [check for part in parts.PARTS for check in parts.checks(part)]
    assert not [name for name in named if not any(parts.covers(name, check) for check in known)]
    assert {*parts.checks("assumptions"), *parts.checks("extension")} <= named
