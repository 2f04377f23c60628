"""The operators that torch_musa lacks, refuses or leaves unchecked, and what musabridge makes of them.

A process has one provider, so test_processes.py runs this file in one that has the stand-in.
"""

import contextlib

import pytest
import torch
from torch.nn import functional as F

import musabridge

pytestmark = [pytest.mark.inside_stand_in, pytest.mark.usefixtures("musa")]

FAILED = "device-side assert triggered in"
aten = torch.ops.aten


@pytest.fixture
def supplement(musa):
    from musabridge.supplement.compiled import extension

    yield extension()
    extension().forbid_fallbacks(False)
    torch.musa._lazy_init()
    with contextlib.suppress(RuntimeError):
        musa.synchronize()
    extension().forget_failed_checks()


def values(*shape, device, dtype=torch.float32):
    count = torch.Size(shape).numel()
    return ((torch.arange(count) * 7 % 11 - 4.75) / 4).view(shape).to(device, dtype)


def with_gradient(function, *shape, dtype=torch.float32):
    def call(device):
        x = values(*shape, device=device, dtype=dtype).requires_grad_()
        y = function(x)
        return y, *torch.autograd.grad(y, x, values(*y.shape, device=device, dtype=y.dtype))

    return call


def fused_steps(optimizer, **options):
    def call(device):
        weights = [values(size, device=device).requires_grad_() for size in (5, 2)]
        steps = optimizer(weights, lr=0.1, weight_decay=0.2, eps=0.1, fused=True, **options)
        for count in (1, 2, 2):  # So that their counts of steps differ.
            for weight in weights[:count]:
                weight.grad = weight.detach().sin()
            steps.step()
        return weights, [weight.grad for weight in weights]

    return call


def sparse_gradient(device):
    table = values(3, 2, device=device).requires_grad_()
    F.embedding(torch.tensor([0, 0, 2], device=device), table, sparse=True).sum().backward()
    return table.grad.to_dense()


def batch_norm_into(device):
    x, mean, scale = values(2, 3, device=device), values(3, device=device), values(3, device=device)
    if device == "cpu":
        return (x - mean) * scale
    return torch.batch_norm_elemt(x, None, None, mean, scale, 1e-5, out=x.new_empty(0))


@torch.no_grad()
def padded_encoder(device):
    torch.manual_seed(0)
    model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1).eval()
    padding = torch.tensor([[False, False, True], [False, True, True]], device=device)
    return model.to(device)(values(2, 3, 4, device=device), src_key_padding_mask=padding)


DOUBLE = torch.float64
ON_DEVICE = {
    "adam": fused_steps(torch.optim.Adam),
    "adamw": fused_steps(torch.optim.AdamW),
    "amsgrad": fused_steps(torch.optim.AdamW, amsgrad=True),
    "padded_encoder": padded_encoder,
    "batch_norm_into": batch_norm_into,
    "layer_norm": with_gradient(lambda x: F.layer_norm(x, (4,)), 3, 4, dtype=DOUBLE),
    "arange": lambda d: torch.arange(0, 1, 0.3, dtype=DOUBLE, device=d),
    "clamp": with_gradient(lambda x: x.clamp(-0.5, 0.6), 9, dtype=DOUBLE),
    "clamp_in_place": lambda d: values(9, device=d, dtype=DOUBLE).clamp_min_(0.1),
    "clamp_promotes": lambda d: torch.arange(4, device=d).clamp(0.5, 2.5),
    "clamp_bytes": lambda d: torch.tensor([-9, 3, 9], dtype=torch.int8, device=d).clamp_max(4),
    "avg_pool": with_gradient(lambda x: F.avg_pool2d(x, 2), 1, 1, 4, 4, dtype=torch.bfloat16),
    "rfft": with_gradient(lambda x: torch.view_as_real(torch.fft.rfft(x)), 8),
    "stft": with_gradient(lambda x: x.stft(4, window=x.new_ones(4), return_complex=True).abs(), 16),
    # The stand-in computes these on the host or from other operators, which is not the program's concern.
    "lgamma": lambda d: values(4, device=d).lgamma(),
    "hardtanh": lambda d: F.hardtanh(values(9, device=d, dtype=DOUBLE)),
}
ON_HOST = {
    "histogram.bin_ct": lambda d: values(9, device=d).histogram(3),
    "_linalg_eigvals": lambda d: torch.linalg.eigvals(values(3, 3, device=d)),
    "_linalg_svd.U": lambda d: torch.linalg.svdvals(values(3, 3, device=d)),
    "convolution_overrideable": with_gradient(lambda x: F.conv1d(x, x[..., :2]), 1, 2, 5, dtype=DOUBLE),
    "_to_dense": sparse_gradient,
}


@pytest.mark.parametrize("name", ON_DEVICE)
def test_a_call_that_torch_musa_lacks_stays_on_the_device_if_it_can(supplement, name):
    supplement.forbid_fallbacks(True)
    torch.testing.assert_close(ON_DEVICE[name]("cuda"), ON_DEVICE[name]("cpu"), check_device=False)


@pytest.mark.parametrize("name", ON_HOST)
def test_a_trip_to_the_host_is_counted_or_refused(supplement, name):
    before = supplement.fallback_counts().get(name, 0)
    torch.testing.assert_close(ON_HOST[name]("cuda"), ON_HOST[name]("cpu"), check_device=False)
    assert supplement.fallback_counts().get(name) == before + 1
    supplement.forbid_fallbacks(True)
    with pytest.raises(RuntimeError, match="falling back to the host is forbidden"):
        ON_HOST[name]("cuda")


def test_torch_musa_alone_has_no_fallback_and_checks_no_index():
    musabridge.deactivate()
    with pytest.raises(NotImplementedError, match=r"Could not run 'aten::histogram\.bin_ct'"):
        ON_HOST["histogram.bin_ct"]("musa")
    with pytest.raises(RuntimeError, match="not supported"):
        ON_DEVICE["adamw"]("musa")
    with pytest.warns(UserWarning, match="autograd kernel was not registered"):
        x = values(8, device="musa").requires_grad_()
        torch.fft.rfft(x).abs().sum().backward()
    assert x.grad is None
    assert len(x.detach()[torch.tensor([8], device="musa")].tolist()) == 1


def test_an_operator_with_no_route_is_named():
    x = values(1, 1, 3, 3, device="cuda")
    with pytest.raises(
        NotImplementedError, match=r"_triton_scaled_dot_attention has no kernel .*\n.*Remedy: call"
    ):
        aten._triton_scaled_dot_attention(x, x, x)


def test_a_draw_on_the_host_follows_the_devices_generator():
    from support import lasting_library

    library = lasting_library("supplement_test")
    library.define("draw(Tensor x, Generator? generator=None) -> Tensor")
    library.impl("draw", lambda x, generator=None: torch.rand(x.shape, generator=generator), "CPU")

    def draws(seed):
        torch.cuda.manual_seed(seed)
        return [torch.ops.supplement_test.draw(torch.ones(4, device="cuda")).tolist() for _ in range(2)]

    assert draws(1) == draws(1) != draws(2) and draws(1)[0] != draws(1)[1]


def test_a_trip_to_the_host_keeps_the_card_and_the_stream():
    with torch.cuda.stream(torch.cuda.Stream(1)):
        torch.cuda._sleep(50_000_000)
        counts = values(9, device="cuda:1").add(1).histogram(3).hist
    assert counts.device.index == 1 and counts.tolist() == values(9, device="cpu").histogram(3).hist.tolist()


def test_a_graph_cannot_hold_a_trip_to_the_host():
    x = values(9, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.add(1)
        with pytest.raises(RuntimeError, match=r"histogram.* cannot be captured"):
            x.histogram(3)


# For a tensor of 3 by 3 and an index of two elements: the call, a good first element, and a bad one.
INDEXED = {
    "embedding": (lambda x, i: F.embedding(i, x), 2, 3),
    "index_select": (lambda x, i: x.index_select(-1, i), 2, -1),
    "gather": (lambda x, i: x.gather(0, i[:, None].expand(2, 3)), 2, 3),
    "scatter": (lambda x, i: x.scatter_(1, i[None], 9.0), 2, 3),
    "scatter_add": (lambda x, i: x.scatter_add(1, i[None], x), 2, -1),
    "scatter_reduce": (lambda x, i: x.scatter_reduce(1, i[None], x, "amax"), 2, 3),
    "index": (lambda x, i: x[:, i.int()], -3, -4),
    "index_after_mask": (lambda x, i: x.view(1, 3, 3)[x[:1] != 9, i[:1]], 2, 3),
    "index_put": (lambda x, i: x.index_put_((i, i), x[0, :2].clone()), -1, 3),
    "index_add": (lambda x, i: x.index_add(0, i, x[:2]), 2, 3),
    "index_copy": (lambda x, i: x.index_copy_(0, i, x[:2].clone()), 2, -1),
    "index_fill": (lambda x, i: x.index_fill(0, i, 9), -3, 3),
    "take": (lambda x, i: x.take(i), -9, 9),
    "put": (lambda x, i: x.put_(i, x[0, :2].clone()), 8, -10),
    "embedding_bag": (lambda x, i: F.embedding_bag(i[None], x), 2, 3),
    "cross_entropy": (lambda x, i: F.cross_entropy(x[:2], i), -100, 3),
    "nll_loss2d": (lambda x, i: F.nll_loss(x[None, :, :2], i[None], ignore_index=7), 7, -100),
    "multi_margin_loss": (lambda x, i: F.multi_margin_loss(x[:2], i), 2, 3),
    "max_unpool": (lambda x, i: F.max_unpool1d(x[:1, :2], i[None], 2), 3, 4),
    "binary_cross_entropy": (lambda x, i: F.binary_cross_entropy(i / 4, i / 8), 2, 5),
    "bernoulli": (lambda x, i: torch.bernoulli(i.float()), 1, 2),
    "assert_async": (lambda x, i: torch._assert_async(i[0]) or x, 1, 0),
}


@pytest.mark.parametrize("name", INDEXED)
def test_a_bad_index_stops_the_program(supplement, name):
    call, good, bad = INDEXED[name]

    def on(device, first):
        return call(values(3, 3, device=device), torch.tensor([first, 0], device=device)).cpu()

    torch.testing.assert_close(on("cuda", good), on("cpu", good))
    with pytest.raises(RuntimeError, match=FAILED):
        on("cuda", bad)
    with pytest.raises(RuntimeError, match=FAILED):
        torch.cuda.synchronize()


def test_a_bad_index_on_the_host_is_an_ordinary_error():
    x = values(3, device="cuda")
    with pytest.raises(IndexError, match="size 3"):
        x[torch.tensor([3])]
    assert x[torch.tensor([-1])].item() == x[2].item()


def test_a_check_does_not_wait_and_a_replay_repeats_it(supplement):
    x, index, graph = values(3, device="cuda:1"), torch.tensor([1], device="cuda:1"), torch.cuda.CUDAGraph()
    with torch.cuda.device(1):
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            result = x[index]
        torch.cuda._sleep(300_000_000)
        x[index]
        assert not torch.cuda.current_stream().query()
        graph.replay()
        assert result.item() == x[1].item()
        with pytest.raises(RuntimeError, match=f"{FAILED} aten::index: .* size 3"):
            for value in (3, 1):
                index.fill_(value)
                graph.replay()
            result.item()


def test_the_listed_routes():
    from musabridge.supplement.routes import routes

    listed = {entry["name"]: entry["routes"] for entry in routes()}
    assert listed["mm"] == listed["lgamma"] == ["torch_musa"]
    assert listed["clamp"] == ["torch_musa", "composed", "fallback"]
    assert listed["_fused_adamw_"] == ["kernel", "composed", "fallback"]
    assert listed["histogram.bin_ct"] == listed["_linalg_svd"] == ["fallback"]
    assert listed["_triton_scaled_dot_attention"] == ["missing"]
    assert listed["_flash_attention_forward"] == ["composed"]
