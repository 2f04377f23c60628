"""torchvision's autocast rules and JPEG codec. `make matrix` and `make gpu` have it."""

import pytest
import torch

pytestmark = pytest.mark.usefixtures("musa")


@pytest.fixture
def vision(musa):
    return pytest.importorskip("torchvision")


@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"])
def test_regions_are_pooled_in_float32(vision, name):
    pool, x = getattr(vision.ops, name), torch.randn(1, 4, 8, 8).half()
    boxes = torch.tensor([[0, 1000.3, 1000.3, 2500.7, 2500.7]])
    with torch.autocast("cuda"):
        y = pool(given := x.cuda().requires_grad_(), boxes.cuda(), 2, 1 / 400)
    torch.testing.assert_close(y.cpu(), pool(x.float(), boxes, 2, 1 / 400).half())
    assert torch.autograd.grad(y.sum(), given)[0].any()


def test_the_other_operators_take_mixed_types(vision):
    boxes, scores = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 4.1]]).cuda(), torch.tensor([0.8, 0.9]).cuda()
    x, weight = torch.ones(1, 2, 3, 3).cuda(), torch.ones(1, 2, 1, 1).cuda()
    with torch.autocast("cuda"):
        assert vision.ops.nms(boxes, scores.half(), 0.5).tolist() == [1]
        y = vision.ops.deform_conv2d(x.half(), x * 0, weight)
    assert y.dtype == torch.float16 and y.eq(2).all()


def test_jpeg_files_to_and_from_the_gpu(vision):
    image = torch.randint(256, (3, 16, 24), dtype=torch.uint8)
    file, on_gpu = vision.io.encode_jpeg(image), vision.io.encode_jpeg([image.cuda()])[0]
    assert on_gpu.is_cuda and on_gpu.cpu().equal(file)
    for mode in "UNCHANGED", "GRAY":
        decoded = vision.io.decode_jpeg([file], mode, "cuda")[0]
        assert decoded.is_cuda and decoded.is_contiguous()
        assert decoded.cpu().equal(vision.io.decode_jpeg(file, mode))
