"""Products with weights of 4 bits."""

import pytest
import torch
from routing.cuda_only_cases import int4_product

pytestmark = pytest.mark.usefixtures("no_fallback")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(("tiles", "group", "columns"), [(2, 32, 96), (4, 128, 384), (8, 64, 512)])
@pytest.mark.parametrize(("inputs", "kernel"), [(1, "multiply"), (3, "multiply"), (20, "unpack")])
def test_a_product(inputs, kernel, tiles, group, columns, dtype, launches):
    actual, expected = (
        int4_product(device, dtype, inputs, tiles, group, columns) for device in ("cuda", "cpu")
    )
    torch.testing.assert_close(actual, expected, check_device=False)
    assert f"int4.{kernel}" in launches


def test_rows_are_padded_to_whole_blocks():
    pairs = torch.full((3, 16), 0x99, dtype=torch.uint8, device="cuda")
    x, scales = torch.ones(1, 32, device="cuda"), torch.tensor([1.0, 0], device="cuda").expand(1, 8, 2)
    y = torch._weight_int4pack_mm(x, torch._convert_weight_to_int4pack(pairs, 2), 32, scales)
    assert y.tolist() == [[32] * 3 + [-256] * 5]


def test_scales_of_another_shape_are_refused():
    packed = torch.zeros(1, 2, 32, 1, dtype=torch.int32, device="cuda")
    with pytest.raises(RuntimeError, match="shapes"):
        torch._weight_int4pack_mm(torch.ones(1, 64).cuda(), packed, 32, torch.ones(1, 8, 2).cuda())
