"""Small CUDA extensions, against the results that an NVIDIA H200 gave."""

import pytest
import torch
from support import cpu_emulator_only, selftest

from musabridge.selftest import conformance

CASES = [f"kernels/{name}" for name in conformance.checks("kernels")]
HAS_STABLE_ABI = torch.__version__ >= "2.9"


def test_every_extension_gives_cudas_results():
    passed = selftest("kernels", MUSABRIDGE_EMULATOR_STRICT="1")
    assert passed == [name for name in CASES if HAS_STABLE_ABI or "/stable/" not in name]


@pytest.mark.cards
@cpu_emulator_only
@pytest.mark.parametrize(("card", "lacks"), [("S80", ["kernels/kernel/half_types"]), ("S4000", [])])
def test_so_they_do_on_the_older_cards(card, lacks):
    """The S3000 differs from the S80 only in its name."""
    assert selftest("kernels", MUSABRIDGE_EMULATOR_CARD=card) == [name for name in CASES if name not in lacks]
    for part in ("extension", "libraries", "assumptions"):
        assert selftest(part, MUSABRIDGE_EMULATOR_CARD=card)
