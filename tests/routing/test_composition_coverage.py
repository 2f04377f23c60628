"""Every composition runs on the device in a call whose values are compared, so none can break unnoticed."""

import functools

import pytest
import torch
from backend.operators import opinfo
from routing import composition_cases
from torch.utils._pytree import tree_leaves

from musabridge.selftest.comparison import difference

pytestmark = [pytest.mark.usefixtures("musa"), pytest.mark.filterwarnings("ignore")]

# Many compositions serve only the types that muDNN lacks.
DTYPES = (torch.float32, torch.float64, torch.int64, torch.bool)
# Compositions call these, which go to the host without our kernels.
ONLY_KERNELS = {"grid_sampler_2d", "grid_sampler_2d_backward"}


@pytest.fixture
def compositions(musa):
    from musabridge.routing import composed

    return {op.__name__.removesuffix(".default"): each for op, each in composed.COMPOSITIONS.items()}


@pytest.fixture
def reached(compositions, monkeypatch):
    """The names of the compositions whose bodies have run."""
    names = set()

    def noting(name, body, *args, **kwargs):
        names.add(name)
        return body(*args, **kwargs)

    for name, composition in compositions.items():
        monkeypatch.setattr(composition, "body", functools.partial(noting, name, composition.body))
    return names


def likely_samples(composition):
    stem = composition.partition(".")[0].removesuffix("_").removesuffix("_backward")
    for name in composition_cases.ENTRIES.get(composition), stem, f"nn.functional.{stem}":
        for dtype in DTYPES if name in opinfo.database() else ():
            for sample in opinfo.samples(name, dtype):
                yield opinfo.database()[name], sample, dtype


def test_every_composition_gives_a_result_that_is_compared(compositions, reached, without_kernels):
    without_kernels()
    for case in composition_cases.CASES:
        with opinfo.noting_fallbacks(routes := {}, "call"):
            actual = tree_leaves(case("musa"))
        assert not routes["call"] - ONLY_KERNELS, case.__name__
        for place, (got, wanted) in enumerate(zip(actual, tree_leaves(case("cpu")), strict=True)):
            assert not (problem := difference(got, wanted, torch.float32)), (case.__name__, place, problem)
    covered = set(reached)
    for name in compositions:
        samples = likely_samples(name)
        while name not in covered and (sample := next(samples, None)):
            reached.clear()
            routes, kind = opinfo.check_sample(*sample)
            # A gradient on the host does not keep the forward result from being the device's.
            if kind == "device" or (kind == "host" and not routes["forward"]):
                covered |= reached
    missing = sorted(compositions.keys() - covered)
    assert not missing, f"Add to composition_cases.py: {', '.join(missing)}"
