"""Matrices that are large enough for muSOLVER, and those that cannot be factorised."""

import pytest
import torch
from own_kernels.comparing import assert_as_on_cpu

pytestmark = pytest.mark.usefixtures("no_fallback")


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_large_matrices_go_to_the_library(dtype, launches):
    def calls(a, b):
        positive = a @ a.mH + 9 * torch.eye(70).to(a)
        factor = torch.linalg.cholesky(positive, upper=True)
        return torch.linalg.solve(a, b), torch.linalg.slogdet(a), factor, torch.linalg.lu_factor(a[:, :66])

    assert_as_on_cpu(calls, torch.randn(2, 70, 70, dtype=dtype), torch.randn(2, 70, 3, dtype=dtype))
    assert {"solver.lu", "solver.cholesky", "solver.substitute"} <= set(launches)


@pytest.mark.parametrize("size", [4, 70])
@pytest.mark.parametrize(
    ("function", "message"), [(torch.linalg.inv, "singular"), (torch.linalg.cholesky, "order 3")]
)
def test_a_singular_matrix_is_torchs_error(size, function, message):
    a = torch.eye(size, device="cuda")
    a[2, 2] = 0
    with pytest.raises(torch.linalg.LinAlgError, match=message):
        function(a)
