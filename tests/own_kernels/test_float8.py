import pytest
import torch
from support import needs_torch, run

pytestmark = pytest.mark.usefixtures("no_fallback")
FORMATS = [torch.float8_e4m3fn, torch.float8_e5m2]


def assert_same(actual, expected):
    actual, expected = actual.cpu().double(), expected.double()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert (actual.signbit() == expected.signbit())[~expected.isnan()].all()


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("wide", [torch.float32, torch.float16, torch.bfloat16, torch.float64, *FORMATS])
def test_every_code_widens(dtype, wide):
    x = torch.arange(256, dtype=torch.uint8).view(dtype).view(16, 16)
    assert_same(x.cuda().T.to(wide), x.T.to(wide))


@pytest.mark.parametrize("dtype", FORMATS)
def test_every_half_and_its_neighbours_round_as_in_torch(dtype):
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16)
    floats = halves.float()
    beside = [floats.nextafter(torch.tensor(side)) for side in (-1e9, 1e9)]
    for x in halves, halves.view(torch.bfloat16), *beside, torch.arange(-500, 500):
        assert_same(x.cuda().to(dtype), x.to(dtype))


def test_a_conversion_broadcasts_and_follows_strides():
    target = torch.zeros(4, 6, device="cuda").to(FORMATS[0])
    target[:, ::2] = torch.tensor([1.0, 2, 3], device="cuda")
    assert target.float().tolist() == [[1, 0, 2, 0, 3, 0]] * 4


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("bias_type", [None, torch.bfloat16, torch.float16])
def test_scaled_products(by_row, dtype, bias_type, launches):
    a, b = torch.randn(32, 48).to(FORMATS[1]), torch.randn(16, 48).to(FORMATS[0]).T
    scales = (torch.rand(32, 1), torch.rand(1, 16)) if by_row else (torch.rand(()), torch.rand(1))
    bias = bias_type and torch.randn(16).to(bias_type)
    operands = [each if each is None else each.cuda() for each in (a, b, *scales, bias)]
    with torch.autocast("cuda", torch.float16):
        actual = torch._scaled_mm(*operands, out_dtype=dtype)
    expected = a.float() @ b.float() * scales[0] * scales[1] + (0 if bias is None else bias)
    torch.testing.assert_close(actual.cpu(), expected.to(dtype))
    assert bool(launches) == (bias_type not in (None, dtype))


@pytest.mark.parametrize(
    ("place", "shape", "dtype"),
    [
        (0, (16, 32), FORMATS[0]),
        (0, (16,), FORMATS[0]),
        (1, (16, 16), torch.float16),
        (2, (3, 1), torch.float32),
        (3, (), torch.float64),
        (4, (3,), torch.bfloat16),
    ],
)
def test_no_route_on_the_device_takes_a_bad_operand(place, shape, dtype):
    x, one = torch.ones(16, 16).to(FORMATS[0]).cuda(), torch.ones(()).cuda()
    operands = [x, x.T, one, one, None]
    operands[place] = torch.ones(shape).to(dtype).cuda()
    with pytest.raises(RuntimeError, match="_scaled_mm"):
        torch._scaled_mm(*operands, out_dtype=torch.bfloat16)


@needs_torch("2.11", "indexing of 8-bit floats on the CPU")
def test_other_kernels_never_get_these_types(musa):
    code = """
        import torch
        x = torch.tensor([1.0, 2, 3]).to(torch.float8_e4m3fn).cuda()
        print(x[torch.tensor([2, 0]).cuda()].float().tolist())
    """
    assert run(code).stdout == "[3.0, 1.0]\n"
