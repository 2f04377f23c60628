"""Attention as flash_attn's manual defines it: a sequence at a time, in float64, on the CPU."""

import itertools

import torch

TOLERANCES = {torch.float32: 2e-5, torch.float16: 6e-3, torch.bfloat16: 5e-2}


def random(*shape, dtype=torch.float16):
    return torch.randn(shape, device="cpu").to("musa", dtype)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device="musa")


def starts(lengths):
    return integers([0, *itertools.accumulate(lengths)])


def exact(x):
    return x.detach().cpu().double()


def assert_near(actual, expected, dtype=None):
    tolerance = TOLERANCES[dtype or actual.dtype]
    torch.testing.assert_close(exact(actual), exact(expected), atol=tolerance, rtol=tolerance)


def one(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None):
    """For [length, heads, width]: the output, and the logsumexp as [heads, length]."""
    k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * (softmax_scale or q.size(2) ** -0.5)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    own, key = torch.arange(len(q))[:, None] + len(k) - len(q), torch.arange(len(k))
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[:, None, None] * (own - key).abs()
    left, right = (torch.inf if side < 0 else side for side in window_size)
    seen = (key >= own - left) & (key <= own + (0 if causal else right))
    sees = seen.any(1, keepdim=True)
    scores = scores.masked_fill(~seen & sees, -torch.inf)
    out = torch.einsum("hqk,khd->qhd", scores.softmax(2) * sees, v)
    return out, scores.logsumexp(2).masked_fill(~sees[:, 0], torch.inf)


def each(qs, ks, vs, alibi_slopes=None, **options):
    """The outputs, and the logsumexps, of several sequences."""
    slopes = [None] * len(qs) if alibi_slopes is None else exact(alibi_slopes).expand(len(qs), -1)
    results = [one(*qkv, alibi_slopes=own, **options) for *qkv, own in zip(qs, ks, vs, slopes, strict=True)]
    return zip(*results, strict=True)


def batched(q, k, v, **options):
    return tuple(map(torch.stack, each(q, k, v, **options)))


def packed(q, k, v, queries, keys, **options):
    outs, totals = each(q.split(queries), k.split(keys), v.split(keys), **options)
    return torch.cat(outs), torch.cat(totals, 1)


def assert_same_with_gradients(function, reference, *operands):
    ours = [x.detach().requires_grad_() for x in operands]
    theirs = [exact(x).requires_grad_() for x in operands]
    actual, expected = function(*ours), reference(*theirs)
    assert actual.dtype == operands[0].dtype and actual.is_contiguous()
    assert_near(actual, expected)
    gradient = random(*actual.shape, dtype=actual.dtype)
    wanted = torch.autograd.grad(expected, theirs, exact(gradient), materialize_grads=True)
    for found, right in zip(torch.autograd.grad(actual, ours, gradient), wanted, strict=True):
        assert_near(found, right)


def rotated(x, cos, sin, positions, interleaved):
    """For [tokens, heads, width], as a product of complex numbers."""
    half = cos.size(1)
    real, imaginary = (
        (slice(0, 2 * half, 2), slice(1, 2 * half, 2))
        if interleaved
        else (slice(half), slice(half, 2 * half))
    )
    turn = torch.complex(exact(cos), exact(sin))[list(positions), None]
    product, result = torch.complex(x[..., real], x[..., imaginary]) * turn, x.clone()
    result[..., real], result[..., imaginary] = product.real, product.imag
    return result
