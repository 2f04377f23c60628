"""Tests run on the CPU emulator, or on the one that MUSABRIDGE_EMULATE names."""

import gc
import os
import sys
from pathlib import Path

import pytest

import musabridge

if Path(sys.prefix, "conda-meta").is_dir():  # conda's torch 2.7 finds pybind11's headers by this.
    os.environ.setdefault("CONDA_PREFIX", sys.prefix)


@pytest.fixture(scope="session")
def _backend():
    import torch

    musabridge.activate(os.environ.get("MUSABRIDGE_EMULATE", "cpu"))
    musabridge.deactivate()
    torch.set_num_threads(1)


def _patch_states():
    return dict(musabridge.status()["patches"])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    item.has_next_case = nextitem and nextitem.nodeid.partition("[")[0] == item.nodeid.partition("[")[0]
    try:
        return (yield)
    finally:
        if "musa" in item.fixturenames and not item.has_next_case:
            musabridge.deactivate()  # The last case may have been skipped before its fixtures.


@pytest.fixture
def musa(_backend, request):
    """The `musa` device, with the redirect on for this test alone.

    The cases of one test share an activation that they have left unchanged, since it takes longer than most.
    """
    import torch

    musabridge.activate()
    states = _patch_states()
    torch.manual_seed(0)
    if backend := sys.modules.get("musabridge.backend._C"):
        backend.forget_plans()  # They would hide what a test patches in a route.
    yield torch.musa
    if not getattr(request.node, "has_next_case", False) or _patch_states() != states:
        musabridge.deactivate()


@pytest.fixture
def two_devices(musa):
    if musa.device_count() < 2:
        pytest.skip("this NVIDIA machine has one GPU")


@pytest.fixture
def no_fallback(musa):
    from musabridge.backend import _C
    from musabridge.supplement.compiled import extension

    router = extension() if musabridge.status()["provider"] == "torch_musa" else _C
    router.forbid_fallbacks(True)
    yield
    router.forbid_fallbacks(False)


@pytest.fixture
def without_kernels(musa, monkeypatch):
    """Call it to have our own kernels decline, as on a machine that has no mcc."""
    from musabridge import kernels
    from musabridge.routing.composed.registry import KERNELS

    def decline():
        kernels.import_all()
        for kernel in KERNELS.values():
            monkeypatch.setattr(kernel, "accepts", lambda args, kwargs: False)

    return decline


@pytest.fixture
def steady_memory():
    """A collection would free other tests' tensors between two readings of the allocator."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(params=["tiny", pytest.param("distilbert/distilgpt2", marks=pytest.mark.download)])
def model(request, tmp_path):
    if request.param != "tiny":
        return request.param
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    # torch 2.9 cannot name the default device once an earlier test has reset it.
    with torch.device("cpu"):
        tiny = GPT2LMHeadModel(GPT2Config(vocab_size=100, n_embd=16, n_layer=1, n_head=2))
    tiny.save_pretrained(tmp_path / "tiny")
    return tmp_path / "tiny"


def pytest_itemcollected(item):
    """Before any marker deselects it."""
    vars(item.config).setdefault("files_with_tests", set()).add(item.path)
