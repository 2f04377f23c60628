"""Compiling the kernels, and doing without them."""

import dataclasses
import json

import pytest
from support import EMULATOR, cli, run, selftest

from musabridge import MusabridgeError, kernels
from musabridge.core.sdk import Sdk

CARD = ["mp_31"]


@pytest.fixture
def families(musa):
    from musabridge.kernels import families

    kernels.import_all()
    return families


@pytest.fixture
def tools(families, tmp_path, monkeypatch):
    """Call it to change what compiles, in a cache that is empty."""
    found = kernels.tools()
    monkeypatch.setenv("MUSABRIDGE_CACHE_DIR", str(tmp_path / "cache"))
    return lambda **changes: monkeypatch.setattr(
        kernels, "tools", lambda: dataclasses.replace(found, **changes)
    )


def test_each_is_available_on_the_emulator(families):
    assert [name for name, family in families.FAMILIES.items() if not family.is_available(CARD)] == []


def test_what_the_sdk_lacks_is_not_available(families, tools, tmp_path):
    def available_with(*files, text=""):
        for name in files:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return [name for name in ("real", "blas", "solver") if families.FAMILIES[name].is_available(CARD)]

    tools(sdk=Sdk(tmp_path))
    assert available_with() == []
    assert available_with("bin/mcc", "include/mublas.h") == ["real"]
    assert available_with("lib/libmublas.so", "lib/libmusolver.so", "include/musolver.h") == ["real", "blas"]
    assert available_with("include/musolver.h", text="musolverDnSgetrf") == ["real", "blas", "solver"]


def test_a_failed_compilation_names_its_cause_and_the_way_round(families, tools, monkeypatch):
    tools(prepare=list)
    monkeypatch.setenv("PYTORCH_MCC", "sh -c 'echo error: no such thing; exit 1' --")
    with pytest.raises(MusabridgeError, match=r"(?s)no such thing.*MUSABRIDGE_NO_KERNELS=1"):
        families.FAMILIES["real"].build(CARD)
    assert not families.FAMILIES["real"].entry(CARD).is_complete()


def test_without_them_operators_take_their_next_route():
    code = """
        import torch
        x = torch.zeros(9, 1, 2, device="cuda")
        assert x[[0, 1]].erfc().sum() == 4
        torch.nn.GRU(2, 2).cuda()(x)
        torch._foreach_add_([each.clone() for each in x], 1)
    """
    report = run(code, "--report", MUSABRIDGE_NO_KERNELS=1).stderr
    assert report.endswith("these operators fell back to the host:\n         1  erfc.out\n")


def test_the_selftest_tries_them():
    assert len(selftest("own_kernels")) == 22


@pytest.mark.cards
@pytest.mark.skipif(EMULATOR != "cpu", reason="needs the CPU emulator")
@pytest.mark.parametrize("card", ["S80", "S4000"])
def test_on_warps_of_128(card):
    assert selftest("own_kernels", MUSABRIDGE_EMULATOR_CARD=card)


@pytest.mark.parametrize("are_off", [0, 1])
def test_doctor_lists_those_that_cannot_be_had(families, are_off):
    report = json.loads(cli("doctor", "--json", "--emulate", EMULATOR, MUSABRIDGE_NO_KERNELS=are_off).stdout)
    assert report["no_kernels"] == (sorted(families.FAMILIES) if are_off else [])
