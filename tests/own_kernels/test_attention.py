"""Attention on our own kernel."""

import pytest
import torch
from own_kernels.comparing import with_gradients
from torch.nn.functional import scaled_dot_product_attention as attend

pytestmark = pytest.mark.usefixtures("no_fallback")

OPERATOR = torch.ops.aten._scaled_dot_product_fused_attention_overrideable


def operands(heads=4, length=37, keys=45, dtype=torch.float32):
    shapes = (2, length, 4, 8), (2, keys, heads, 8), (2, keys, heads, 6)
    return [torch.randn(shape).to(dtype).transpose(1, 2).requires_grad_() for shape in shapes]


@pytest.fixture
def small_tiles(musa, monkeypatch):
    from musabridge.kernels import attention

    monkeypatch.setattr(attention, "_SCORES_AT_ONCE", 1500)
    monkeypatch.setattr(attention, "_CAUSAL_QUERIES", 16)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 5e-3), (torch.bfloat16, 4e-2)]
)
@pytest.mark.parametrize(
    ("heads", "mask", "causal"),
    [(4, None, False), (2, None, True), (4, (4, 37, 45), False), (1, (2, 1, 1, 45), False)],
)
def test_it_is_torchs_attention_with_the_weights_that_it_drops(
    dtype, tolerance, heads, mask, causal, launches
):
    given = operands(heads, dtype=dtype)
    if mask:
        bias = torch.randn(mask).to(dtype)
        bias[0, ..., 0, :] = bias[..., 3] = -torch.inf
        given.append(bias.requires_grad_())

    def ours(q, k, v, bias=None):
        torch.manual_seed(1)
        return OPERATOR(q, k, v, bias, 0.25, causal)[0]

    # With these values, the result is the weights.
    identity = torch.eye(45).to("cuda", dtype).expand(2, heads, -1, -1)
    kept = ours(*(torch.zeros_like(each).cuda() for each in given[:2]), identity).cpu() != 0
    assert causal or 0.72 < kept.float().mean() < 0.78

    def reference(q, k, v, bias=None):
        q, k, v = (each.double().repeat_interleave(4 // each.size(1), 1) for each in (q, k, v))
        mask = None if bias is None else bias.double()
        weights = attend(q, k, identity[:, :1].cpu().double().expand(2, 4, -1, -1), mask, is_causal=causal)
        return ((weights * kept / 0.75) @ v).to(dtype)

    actual, expected = with_gradients(ours, given, "cuda"), with_gradients(reference, given, "cpu")
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)
    assert launches.count("attention.weigh") > 3


@pytest.mark.parametrize(("batch", "heads", "keys"), [(3, 2, 600), (1, 2, 16), (3, 1, 16)])
def test_tiles_of_items_or_of_heads_with_long_or_aligned_rows(batch, heads, keys):
    shapes = [(batch, length, heads, 8) for length in (5, keys, keys)]
    given = [torch.randn(shape).transpose(1, 2).requires_grad_() for shape in shapes]
    given.append(torch.randn(batch, 1, 5, keys))
    actual = with_gradients(lambda *given: OPERATOR(*given, 1e-12)[0], given, "cuda")
    torch.testing.assert_close(actual, with_gradients(attend, given, "cpu"))


def test_each_call_and_each_replay_draws_afresh():
    given = [each.detach().cuda() for each in operands()]
    first, second = (OPERATOR(*given, None, 0.5)[0] for _ in range(2))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = OPERATOR(*given, None, 0.5)[0]
    replays = [graph.replay() or out.clone() for _ in range(2)]
    assert not first.equal(second) and not replays[0].equal(replays[1])


@pytest.mark.parametrize(("length", "is_ours"), [(1024, True), (100, False)])
def test_large_attention_takes_it_and_keeps_no_weights(length, is_ours, launches):
    q = torch.randn(1, 4, length, 4, device="cuda", requires_grad=True)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, lambda x: x):
        attend(q, q, q, dropout_p=0.1)
    assert ("attention.weigh" in launches) == (max(saved) < length**2) == is_ours
