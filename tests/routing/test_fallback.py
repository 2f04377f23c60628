import pytest
import torch
from support import lasting_library, run

pytestmark = pytest.mark.usefixtures("musa")


@pytest.fixture(autouse=True)
def _on_the_host(without_kernels, monkeypatch):
    without_kernels()
    monkeypatch.setenv("MUSABRIDGE_NO_KERNELS", "1")


def trips(name):
    from musabridge.backend import _C

    return _C.fallback_counts().get(name, 0)


def test_each_trip_is_counted():
    before = trips("lgamma.out")
    assert torch.tensor([1.0, 2.0]).cuda().lgamma().tolist() == [0, 0]
    assert trips("lgamma.out") == before + 1


def test_in_place_on_a_view_changes_only_the_view():
    x = torch.full((2, 4), 2.0, device="cuda")
    view = x[:, ::2]
    assert view.lgamma_() is view and x.tolist() == [[0, 2, 0, 2]] * 2


def test_out_is_resized_and_returned():
    out = torch.empty(0, device="cuda")
    assert torch.hypot(torch.tensor([[3.0], [0]]).cuda(), torch.tensor([4.0]).cuda(), out=out) is out
    assert out.tolist() == [[5], [4]]


def test_aliased_operands_stay_aliased():
    library = lasting_library("fallback_test")
    library.define("bump_then_read(Tensor(a!) a, Tensor b) -> Tensor")
    library.define("tail(Tensor(a) x) -> Tensor(a)")
    library.impl("bump_then_read", lambda a, b: (a.add_(1), b.clone())[1], "CPU")
    library.impl("tail", lambda x: x[1:], "CPU")
    x = torch.zeros(4, device="cuda")
    assert torch.ops.fallback_test.bump_then_read(x[:2], x[1:]).tolist() == [1, 0, 0]
    torch.ops.fallback_test.tail(x[1:]).fill_(9)
    assert x.tolist() == [1, 1, 9, 9]
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].atan2_(x[:-1])


@pytest.mark.parametrize(
    "operator", [torch.atan2, torch.add, torch.mm, torch.dot, lambda a, b: torch.cat([a, b])]
)
@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
def test_mixing_devices_is_an_error(operator, other):
    if other != "cpu" and torch.cuda.device_count() < 2:
        pytest.skip("this NVIDIA machine has one GPU")
    with pytest.raises(RuntimeError, match="same device"):
        operator(torch.ones(2, 2, device="cuda"), torch.ones(2, 2, device=other))


def test_host_numbers_and_indices_may_join_but_not_be_written():
    x = torch.tensor([3.0, 4.0]).cuda()
    assert torch.hypot(x, torch.tensor(4.0))[torch.tensor([0])].tolist() == [5]
    with pytest.raises(RuntimeError, match="same device"):
        torch.tensor(1.0).add_(x[0])


def test_draws_on_the_host_follow_the_device_generator():
    def draw(seed):
        torch.cuda.manual_seed(seed)
        return [torch.poisson(torch.full((32,), 9.0, device="cuda")).tolist() for _ in range(2)]

    host_state = torch.get_rng_state()
    assert draw(1) == draw(1) != draw(2) and draw(1)[0] != draw(1)[1]
    assert torch.equal(host_state, torch.get_rng_state())


def test_sparse_gradients():
    table = torch.nn.Embedding(3, 2, sparse=True).cuda()
    table(torch.tensor([0, 0, 2]).cuda()).sum().backward()
    assert table.weight.grad.to_dense().tolist() == [[2, 2], [0, 0], [1, 1]]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize(
    "operation",
    [
        lambda s, x: s.sum(),
        lambda s, x: s.sum(1, keepdim=True),
        lambda s, x: s @ x,
        lambda s, x: torch.addmm(x, s, x),
        lambda s, x: s.neg_().sin() * 2,
        lambda s, x: x.add_(s),
        lambda s, x: s * x,
        lambda s, x: s.select(0, 1),
        lambda s, x: s.to_sparse().unsqueeze(0).permute(2, 0, 1),
        lambda s, x: torch.autograd.grad((s @ x.requires_grad_()).sum(), x)[0],
    ],
)
def test_sparse_operators_match_the_cpu(layout, operation):
    def on(device):
        x = torch.tensor([[0.0, 2], [3, 4]], device=device)
        return operation(x.to_sparse(layout=layout), x + 1)

    actual = on("cuda")
    assert actual.is_cuda
    torch.testing.assert_close(actual.cpu(), on("cpu"))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_types_that_only_cuda_has_kernels_for(dtype):
    x = torch.randn(1, 2, 2, 4).to(dtype).float().requires_grad_()
    narrow = x.detach().to("cuda", dtype).requires_grad_()
    expected, actual = (torch.nn.functional.avg_pool3d(each, 2) for each in (x, narrow))
    expected.sum().backward(), actual.sum().backward()
    torch.testing.assert_close([actual.cpu(), narrow.grad.cpu()], [expected.to(dtype), x.grad.to(dtype)])


def test_fallbacks_can_be_reported_or_forbidden():
    code = "import torch; x = torch.ones(2, device='cuda') * 2; x.lgamma(); x.lgamma()"
    assert run(code, "--report").stderr.splitlines()[-1].split() == ["2", "lgamma.out"]
    assert (
        "lgamma.out(float32[2], float32[2]) has no MUSA kernel" in run(code, "--no-fallback", status=1).stderr
    )
