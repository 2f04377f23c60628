"""torchvision's operators, against its own for the CPU. `make matrix` and `make gpu` have it."""

import functools

import pytest
import torch
from own_kernels.comparing import assert_as_on_cpu

pytestmark = pytest.mark.usefixtures("no_fallback")


@pytest.fixture
def ops():
    return pytest.importorskip("torchvision.ops")


def boxes(count, size):
    corners = torch.rand(count, 2, dtype=torch.float64) * size - 2
    return torch.cat([corners, corners + torch.rand(count, 2) * size / 2 + 0.1], 1)


@pytest.mark.parametrize("count", [0, 1, 64, 65, 700])
def test_nms(ops, count):
    given, scores = boxes(count, 40).float(), torch.rand(count).round(decimals=2)
    assert_as_on_cpu(functools.partial(ops.nms, iou_threshold=0.3), given, scores)


POOLINGS = [
    *((name, {}) for name in ("roi_pool", "ps_roi_pool", "ps_roi_align", "roi_align")),
    ("roi_align", {"aligned": True, "sampling_ratio": 2}),
]


@pytest.mark.parametrize(("name", "options"), POOLINGS)
@pytest.mark.parametrize("count", [0, 30])
def test_pooling_of_regions(ops, name, options, count):
    pooling = functools.partial(getattr(ops, name), **options)
    regions = torch.cat([torch.randint(2, (count, 1)), boxes(count, 24)], 1)
    x = (
        torch.randn(2, 12, 9, 11, dtype=torch.float64)
        .contiguous(memory_format=torch.channels_last)
        .requires_grad_()
    )
    assert_as_on_cpu(lambda x, regions: pooling(x, regions, (2, 3), 0.5), x, regions)


@pytest.mark.usefixtures("failed_checks")
def test_a_region_of_an_absent_image_is_reported(ops):
    ops.roi_align(torch.ones(2, 1, 4, 4).cuda(), torch.tensor([[2.0, 0, 0, 1, 1]]).cuda(), 1)
    with pytest.raises(RuntimeError, match="out of range"):
        torch.cuda.synchronize()


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("spread", [0, 2])
def test_deformable_convolution(ops, is_masked, spread):
    shapes = [(2, 6, 7, 8), (2, 36, 4, 6), (4, 3, 3, 2), (4,), *[(2, 18, 4, 6)] * is_masked]
    given = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    given[1] *= spread

    def convolve(x, offsets, weight, bias, mask=None):
        return ops.deform_conv2d(x, offsets, weight, bias, (2, 1), (1, 0), (1, 2), mask)

    assert_as_on_cpu(convolve, *(each.requires_grad_() for each in given))
