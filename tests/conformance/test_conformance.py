"""Small CUDA programs, against the results that an NVIDIA H200 gave."""

import pytest
from support import selftest

# Graphs, torch.library, Inductor and distributed are not carried over yet.
GROUPS = """
    detect device create move save random memory stream ops train amp flags
    compile/script compile/factory compile/branches_as_eager_does
"""


@pytest.mark.parametrize("strict", ["0", "1"], ids=["plain", "strict"])
def test_cases_give_cudas_results(strict):
    assert selftest(*(f"conformance/{group}" for group in GROUPS.split()), MUSABRIDGE_EMULATOR_STRICT=strict)
