"""The calls that go to the vendor's `mate`. This one has its arguments and limits, as of 0.2.2."""

import sys

import plain_attention as plain
import pytest
import torch
from plain_attention import assert_near, assert_same_with_gradients, exact, integers, random, starts

MATE = """
import torch, plain_attention as plain
calls = []

def _attend(name, q, qs, ks, vs, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0,
            return_softmax_lse=False):
    calls.append(name)
    assert q.element_size() == 2 and tuple(window_size) != (-1, 0)
    outs, totals = plain.each(*([*map(plain.exact, x)] for x in (qs, ks, vs)), softmax_scale=softmax_scale,
                              causal=causal, window_size=window_size, softcap=softcap)
    out = torch.cat(outs).view(q.shape)
    total = torch.stack(totals) if q.dim() == 4 else torch.cat(totals, 1)
    total = total.nan_to_num(posinf=-torch.inf).float().to(q.device)
    return (out.to(q), total) if return_softmax_lse else out.to(q)

def flash_attn_func(q, k, v, **options):
    return _attend("plain", q, q, k, v, **options)

def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, seqused_k=None,
                           page_table=None, **options):
    def keys(x):
        if page_table is None:
            return x.split(cu_seqlens_k.diff().tolist())
        assert cu_seqlens_k is None
        return [x[pages].flatten(0, 1)[:end] for pages, end in zip(page_table, seqused_k)]
    return _attend("packed", q, q.split(cu_seqlens_q.diff().tolist()), keys(k), keys(v), **options)

def flash_attn_with_kvcache(q, k_cache, v_cache, *, cache_seqlens, cache_batch_idx, cache_leftpad, page_table,
                            **options):
    def keys(x):
        return [row[first:end] for row, first, end in zip(x[cache_batch_idx], cache_leftpad, cache_seqlens)]
    return _attend("cache", q, q, keys(k_cache), keys(v_cache), **options)
"""


@pytest.fixture
def install(fa, musa, tmp_path, monkeypatch):
    from musabridge.stand_ins.flash import mate

    def write(text):
        (tmp_path / "flash_attn_interface.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        mate.is_installed.cache_clear()

    monkeypatch.setattr(musa, "get_device_capability", lambda device: (3, 1))
    yield write
    mate.is_installed.cache_clear()
    sys.modules.pop("flash_attn_interface", None)


def test_it_computes_each_form_and_the_gradients_are_ours(fa, install):
    install(MATE)
    q, k, v = random(2, 5, 4, 16), *random(2, 2, 3, 2, 16)
    found = fa.flash_attn_func(q, k, v, window_size=(-1, 0), return_attn_probs=True)
    for actual, expected in zip(found[:2], plain.batched(*map(exact, (q, k, v)), causal=True), strict=True):
        assert_near(actual, expected)

    options, layout = {"softcap": 2.0, "window_size": (2, 1)}, (starts([4, 6]), starts([3, 3]), 6, 3)
    flat = [x.flatten(0, 1) for x in (q, k, v)]
    assert_same_with_gradients(
        lambda *x: fa.flash_attn_varlen_func(*x, *layout, **options),
        lambda *x: plain.packed(*x, [4, 6], [3, 3], **options)[0],
        *flat,
    )
    paged = fa.flash_attn_varlen_func(flat[0], k, v, *layout, block_table=integers([[0], [1]]))
    assert_near(paged, plain.packed(*map(exact, flat), [4, 6], [3, 3])[0])

    ends, items, firsts = integers([[3, 2], [1, 0], [1, 0]])
    out = fa.flash_attn_with_kvcache(q, k, v, cache_seqlens=ends, cache_batch_idx=items, cache_leftpad=firsts)
    assert_near(out, plain.batched(exact(q), *([x[1, 1:], x[0, :2]] for x in map(exact, (k, v))))[0])
    assert sys.modules["flash_attn_interface"].calls == ["plain", "packed", "packed", "cache"]


@pytest.mark.parametrize("reason", ["alibi", "dropout", "float32", "card", "switch", "nvidia's"])
def test_it_is_left_alone(fa, musa, install, monkeypatch, reason):
    install("import flash_attn_3._C" if reason == "nvidia's" else "raise AssertionError('it was imported')")
    if reason == "card":
        monkeypatch.setattr(musa, "get_device_capability", lambda device: (2, 2))
    monkeypatch.setenv("MUSABRIDGE_NO_MATE", str(int(reason == "switch")))
    qkv = random(3, 2, 5, 4, 16, dtype=torch.float32 if reason == "float32" else torch.float16)
    slopes = random(4, dtype=torch.float32) if reason == "alibi" else None
    out = fa.flash_attn_func(*qkv, 1e-9 * (reason == "dropout"), softcap=2.0, alibi_slopes=slopes)
    assert_near(out, plain.batched(*exact(qkv), softcap=2.0, alibi_slopes=slopes)[0])
