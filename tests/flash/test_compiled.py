"""Under torch.compile: one graph, for any lengths, with eager code's results."""

import pytest
import torch
from plain_attention import assert_near, integers, random, starts


@pytest.fixture
def compiled(fa):
    yield lambda function: torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.compiler.reset()


@pytest.mark.lengthy
def test_training(fa, compiled):
    from flash_attn.layers.rotary import apply_rotary_emb_qkv_

    def step(x, cos, sin, totals, longest):
        qkv = x * 2
        rotated = apply_rotary_emb_qkv_(qkv, cos, sin)
        q, k, v = rotated[:, :, 0], qkv.detach()[:, :, 1], rotated[:, :, 2]
        direct = fa.flash_attn_func(q, k[:, :, :2], v[:, :, :2], causal=True)
        packed = [each.flatten(0, 1) for each in (direct, k, v)]
        return fa.flash_attn_varlen_func(*packed, totals, totals, longest, longest, window_size=(3, 0))

    fast, tables = compiled(step), random(2, 12, 8).unbind()
    for lengths, stance in ([1, 2, 9, 3, 5], "default"), ([7, 3, 1, 2, 1, 0], "fail_on_recompile"):
        x = random(2, sum(lengths) // 2, 3, 4, 16).requires_grad_()
        with torch.compiler.set_stance(stance):
            outs = [each(x, *tables, starts(lengths), max(lengths)) for each in (fast, step)]
        assert_near(*outs)
        assert_near(*(torch.autograd.grad(out.sum(), x)[0] for out in outs))


@pytest.mark.lengthy
def test_decoding(fa, compiled):
    def step(cache, q, k, v, cos, sin, lengths):
        return fa.flash_attn_with_kvcache(q, *cache.unbind(), k, v, cos, sin, lengths, causal=True)

    caches = [cache := random(2, 3, 10, 2, 16), cache.clone()]
    operands = random(3, 1, 4, 16), *random(2, 3, 1, 2, 16), *random(2, 10, 8), integers([9, 0, 4])
    assert_near(compiled(step)(caches[0], *operands), step(caches[1], *operands))
    assert_near(*caches)


def test_both_routes_lie_in_one_graph(fa):
    def step(x):
        return fa.flash_attn_qkvpacked_func(x, causal=True) + fa.flash_attn_qkvpacked_func(x, softcap=2.0)

    x = random(2, 5, 3, 4, 16)
    assert_near(torch.compile(step, backend="eager", fullgraph=True)(x), step(x))
