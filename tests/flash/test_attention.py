"""The plain, packed and variable-length forms against plain attention. No operator may fall back."""

import functools

import plain_attention as plain
import pytest
import torch
from plain_attention import assert_near, assert_same_with_gradients, exact, integers, random, starts

from musabridge import MusabridgeError

OPTIONS = {
    "plain": {},
    "causal": {"causal": True},
    "scaled": {"softmax_scale": 0.4, "window_size": (-1, 0)},
    "window": {"window_size": (2, 1)},
    "left": {"window_size": (3, -1)},
    "right": {"window_size": (-1, 2)},
    "causal_window": {"causal": True, "window_size": (3, 3)},
    "capped": {"softcap": 1.5, "causal": True},
    "alibi": {"alibi_slopes": "heads"},
    "all": {"alibi_slopes": "both", "softcap": 2.0, "window_size": (4, 0), "softmax_scale": 0.3},
}
NAMES = [
    name if name in ("causal", "window", "all") else pytest.param(name, marks=pytest.mark.lengthy)
    for name in OPTIONS
]
# The lengths of the queries and of the keys.
PACKINGS = {
    "self": ([5, 0, 7, 6, 1, 12], [5, 0, 7, 6, 1, 12]),
    "even": ([4, 4, 4], [6, 6, 6]),
    "cross": ([3, 7, 5, 2, 0, 6, 8], [9, 5, 8, 0, 3, 6, 7]),
}


def options_for(name, count):
    options = dict(OPTIONS[name])
    if kind := options.get("alibi_slopes"):
        options["alibi_slopes"] = random(*[count] * (kind == "both"), 4, dtype=torch.float32).abs()
    return options


def operands(queries, keys, width=16, dtype=torch.float16):
    return [random(*shape, width, dtype=dtype) for shape in ((*queries, 4), (*keys, 2), (*keys, 2))]


def varlen(function, queries, keys, **options):
    layout = starts(queries), starts(keys), max(queries), max(keys)
    return lambda *tensors: function(*tensors, *layout, **options)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize(("queries", "keys"), [(9, 9), (5, 11), (11, 5), (1, 7)])
@pytest.mark.parametrize("name", NAMES)
def test_batches(fa, name, queries, keys):
    options, qkv = options_for(name, 2), operands((2, queries), (2, keys))
    function = functools.partial(fa.flash_attn_func, **options)
    assert_same_with_gradients(function, lambda *x: plain.batched(*x, **options)[0], *qkv)
    out, logsumexp, mask = function(*qkv, return_attn_probs=True)
    for actual, expected in zip((out, logsumexp), plain.batched(*map(exact, qkv), **options), strict=True):
        assert_near(actual, expected)
    assert logsumexp.dtype == torch.float32 and mask.numel() == 0


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("name", NAMES)
def test_packed_sequences(fa, name, packing):
    queries, keys = PACKINGS[packing]
    options, qkv = options_for(name, len(keys)), operands([sum(queries)], [sum(keys)])
    function = varlen(fa.flash_attn_varlen_func, queries, keys, **options)
    assert_same_with_gradients(function, lambda *x: plain.packed(*x, queries, keys, **options)[0], *qkv)
    results = varlen(fa.flash_attn_varlen_func, queries, keys, return_attn_probs=True, **options)(*qkv)
    assert_near(results[1], plain.packed(*map(exact, qkv), queries, keys, **options)[1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("width", [20, 256])
@pytest.mark.parametrize("keys", [6, 9])
def test_other_types_and_widths_under_autocast(fa, musa, dtype, width, keys):
    if dtype == torch.bfloat16 and musa.get_device_capability() < (2, 2):
        pytest.skip("this card has no bfloat16")
    function = torch.autocast("cuda", torch.float16)(functools.partial(fa.flash_attn_func, causal=True))
    qkv = operands((2, 6), (2, keys), width, dtype)
    assert_same_with_gradients(function, lambda *x: plain.batched(*x, causal=True)[0], *qkv)


@pytest.mark.parametrize("name", ["causal", "all"])
def test_the_forms_with_operands_in_one_tensor(fa, name):
    options, lengths = options_for(name, 2), [3, 7]
    qkv, q, kv = random(2, 5, 3, 4, 16), random(2, 5, 4, 16), random(2, 5, 2, 2, 16)

    def batched(*x):
        return plain.batched(*x[:-1], *x[-1].unbind(2), **options)[0]

    def packed(*x):
        return plain.packed(*x[:-1], *x[-1].unbind(1), lengths, lengths, **options)[0]

    assert_same_with_gradients(functools.partial(fa.flash_attn_qkvpacked_func, **options), batched, qkv)
    assert_same_with_gradients(functools.partial(fa.flash_attn_kvpacked_func, **options), batched, q, kv)
    qkv, q, kv = (x.flatten(0, 1) for x in (qkv, q, kv))
    function = varlen(fa.flash_attn_varlen_kvpacked_func, lengths, lengths, **options)
    assert_same_with_gradients(function, packed, q, kv)
    longest = torch.tensor(7)
    assert_same_with_gradients(
        lambda x: fa.flash_attn_varlen_qkvpacked_func(x, starts(lengths), longest, **options), packed, qkv
    )


def test_packed_queries_with_paged_keys(fa):
    queries, keys, table = [3, 2, 4], [7, 0, 5], [[2, 0], [-1, 99], [2, 1]]

    def reference(q, *pages):
        k, v = (torch.cat([x[2], x[0, :3], x[2], x[1, :1]]) for x in pages)
        return plain.packed(q, k, v, queries, keys, causal=True)[0]

    function = varlen(fa.flash_attn_varlen_func, queries, keys, causal=True, block_table=integers(table))
    assert_same_with_gradients(function, reference, *operands([9], (3, 4)))


def test_the_private_forward_function_takes_a_part_of_each_sequences_keys(fa):
    q, k, v = operands([5], [12])
    forward, used = fa.flash_attn_interface._flash_attn_varlen_forward, [1, 2, 3, 7, 8]
    part = {"leftpad_k": integers([1, 0]), "seqused_k": integers([4, 2])}
    out = forward(q, k, v, starts([2, 3]), starts([7, 5]), 3, 7, 0.0, None, True, **part)[0]
    assert_near(out, plain.packed(exact(q), exact(k)[used], exact(v)[used], [2, 3], [3, 2], causal=True)[0])


def test_no_queries_or_no_keys(fa):
    assert fa.flash_attn_func(*operands((2, 0), (2, 3))).shape == (2, 0, 4, 16)
    assert not fa.flash_attn_func(*operands((2, 3), (2, 0))).any()


def test_a_graph_follows_the_lengths_of_packed_sequences(fa):
    qkv, ours, theirs = operands([12], [14]), starts([4, 4, 4]), starts([4, 5, 5])
    call = functools.partial(fa.flash_attn_varlen_func, *qkv, ours, theirs, 8, 9, causal=True)
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = call()
    for queries, keys in ([1, 8, 3], [9, 5, 0]), ([6, 0, 6], [6, 1, 7]):
        ours.copy_(starts(queries)), theirs.copy_(starts(keys))
        graph.replay()
        assert_near(out, plain.packed(*map(exact, qkv), queries, keys, causal=True)[0])


@pytest.mark.parametrize("form", ["direct", "tiled", "packed"])
def test_dropout_keeps_one_mask_for_both_passes(fa, form):
    """With the identity for values, the output is the matrix of weights."""
    q, k = random(2, 2, 16, 2, 16, dtype=torch.float32)
    v = torch.eye(16, device="musa")[None, :, None].repeat(2, 1, 2, 1)
    options = {"causal": True, "softcap": 5.0 * (form == "tiled")}

    def function(*qkv):
        torch.manual_seed(1)
        if form != "packed":
            return fa.flash_attn_func(*qkv, 0.25, **options)
        call = varlen(fa.flash_attn_varlen_func, [16, 16], [16, 16], dropout_p=0.25, **options)
        return call(*(x.flatten(0, 1) for x in qkv)).view_as(q)

    kept, identity = exact(function(q, k, v)) != 0, exact(v)
    assert 0.68 < kept.sum() / (4 * 136) < 0.82 and not torch.equal(*kept)

    def reference(q, k, v):
        weights = plain.batched(q, k, identity, **options)[0] * kept / 0.75
        return torch.einsum("bqhk,bkhd->bqhd", weights, v)

    assert_same_with_gradients(function, reference, q, k, v)
    first, second = (fa.flash_attn_func(q, k, v, 0.25, **options) for _ in range(2))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("is_packed", [False, True])
def test_ring_attention_on_the_private_functions(fa, is_packed):
    """Each half of the keys is differentiated alone, with the results of the whole."""
    private, queries = fa.flash_attn_interface, [5, 7]
    q, k, v = operands([12] if is_packed else (2, 6), [12] if is_packed else (2, 6), dtype=torch.float32)
    rules = 0.0, 0.25, False, -1, -1, 0.0, None
    if is_packed:
        out, total, *_ = private._flash_attn_varlen_forward(
            q, k, v, starts(queries), starts([6, 6]), 7, 6, *rules
        )
        layout, backward = (starts(queries), starts([3, 3]), 7, 3), private._flash_attn_varlen_backward
    else:
        out, total, *_ = private._wrapped_flash_attn_forward(q, k, v, *rules, False)
        layout, backward = (), private._wrapped_flash_attn_backward
    gradient, parts = torch.randn_like(out), []
    for half in slice(3), slice(3, 6):
        own = [x.view(2, 6, 2, 16)[:, half] for x in (k, v)]
        own = [x.flatten(0, 1) for x in own] if is_packed else own
        parts.append([torch.empty_like(x) for x in (q, *own)])
        backward(gradient, q, *own, out, total, *parts[-1], *layout, *rules, False)
    leaves = [exact(x).requires_grad_() for x in (q, k, v)]
    whole = plain.packed(*leaves, queries, [6, 6]) if is_packed else plain.batched(*leaves)
    d_q, *others = torch.autograd.grad(whole[0], leaves, exact(gradient))
    assert_near(parts[0][0] + parts[1][0], d_q)
    for index, expected in enumerate(others, 1):
        found = torch.cat([part[index].reshape(2, 3, 2, 16) for part in parts], 1)
        assert_near(found, expected.view(2, 6, 2, 16))


@pytest.mark.parametrize("name", ["causal", "all"])
def test_memory_grows_with_the_length_and_not_its_square(fa, musa, monkeypatch, steady_memory, name):
    from musabridge.stand_ins.flash import tiles

    monkeypatch.setattr(tiles, "SCORES_AT_ONCE", 1 << 15)
    length, options = 768, options_for(name, 1)
    qkv = [x.requires_grad_() for x in operands((1, length), (1, length + 1), 8)]
    musa.reset_peak_memory_stats()
    before = musa.memory_allocated()
    fa.flash_attn_func(*qkv, **options).sum().backward()
    all_scores = 4 * length * length * 4
    assert musa.max_memory_allocated() - before < all_scores / 6


REFUSALS = {
    "mask of dropout": lambda f, q, k, v: f(q, k, v, 0.1, return_attn_probs=True),
    "dropout_p is 1": lambda f, q, k, v: f(q, k, v, 1.0),
    "3 heads": lambda f, q, k, v: f(q[:, :, :3], k, v),
    "k is a torch.float32": lambda f, q, k, v: f(q, k.float(), v),
    "v is .* on cpu": lambda f, q, k, v: f(q, k, v.cpu()),
    "batch, length, heads, width": lambda f, q, k, v: f(q[0], k, v),
    "shapes of q, k and v": lambda f, q, k, v: f(q, k, v[:, 1:]),
    "same batch size": lambda f, q, k, v: f(q, k[:1], v[:1]),
    "alibi_slopes": lambda f, q, k, v: f(q, k, v, alibi_slopes=random(2, dtype=torch.float32)),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(fa, message):
    with pytest.raises(MusabridgeError, match=message):
        REFUSALS[message](fa.flash_attn_func, *operands((2, 3), (2, 3)))


def test_bad_lengths_and_second_gradients_are_refused(fa):
    qkv, good = [x.requires_grad_() for x in operands([6], [6])], starts([2, 4])
    for bad, message in (starts([2, 5]), "keys 2:7 of 6"), (good.long(), "int32"), (good[1:], "3 numbers"):
        with pytest.raises(MusabridgeError, match=message):
            fa.flash_attn_varlen_func(*qkv, good, bad, 4, 5)
    out = fa.flash_attn_varlen_func(*qkv, good, good, 4, 4)
    with pytest.raises(MusabridgeError, match="gradient has no gradient"):
        torch.autograd.grad(out.sum(), qkv[0], create_graph=True)[0].sum().backward()
