"""Layer normalisation in 16 bits."""

import pytest
import torch
from own_kernels.comparing import with_gradients

pytestmark = pytest.mark.usefixtures("no_fallback")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("shape", "parameters"), [((5,), 2), ((7, 11), 1), ((100,), 0)])
def test_it_is_the_float32_result_rounded(dtype, shape, parameters, launches):
    # Far from zero, where a variance made from the mean square would lose its digits.
    x = (torch.randn(3, 2, *shape) + 30).transpose(0, 1)
    given = [each.to(dtype).requires_grad_() for each in (x, *torch.randn(parameters, *shape))]

    def normalized(x, weight=None, bias=None):
        wide = [each if each is None or each.is_cuda else each.float() for each in (x, weight, bias)]
        y, mean, inverse = torch.native_layer_norm(wide[0], shape, *wide[1:], 1e-5)
        return y.to(dtype), mean, inverse

    actual, expected = (with_gradients(normalized, given, device) for device in ("cuda", "cpu"))
    torch.testing.assert_close(actual[1:3], expected[1:3])
    torch.testing.assert_close(actual, expected, atol=1e-2, rtol=1e-2)
    assert launches == ["layer_norm.normalize"]
