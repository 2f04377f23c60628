"""`flash_attn_with_kvcache`. The unused part of each cache holds NaN, as `torch.empty` may leave it."""

import functools

import plain_attention as plain
import pytest
import torch
from plain_attention import assert_near, exact, integers, random

from musabridge import MusabridgeError

PAGES, ITEMS, PADS = [[7, 2, 4], [0, 8, 1], [5, 3, 6]], [3, 0, 2], [2, 0, 1]
OPTIONS = {
    "plain": {},
    "causal": {"causal": True, "softmax_scale": 0.3},
    "window": {"window_size": (2, 1)},
    "all": {"causal": True, "softcap": 2.0, "alibi_slopes": True, "rotary_interleaved": False},
}


class Caches:
    """Three sequences with room for 12 keys each."""

    def __init__(self, form, lengths):
        self.form, self.firsts = form, PADS if form == "padded" else [0] * 3
        self.layout = {
            "paged": {"block_table": integers(PAGES)},
            "chosen": {"cache_batch_idx": integers(ITEMS)},
            "padded": {"cache_leftpad": integers(PADS)},
        }.get(form, {})
        whole = torch.full((9, 2, 4, 2, 16) if form == "paged" else (4, 2, 12, 2, 16), torch.nan).half()
        for sequence, (first, end) in enumerate(zip(self.firsts, lengths, strict=True)):
            outer, rows = self.index(sequence, first, end)
            whole[outer, :, rows] = torch.randn(len(rows), 2, 2, 16).half()
        self.whole = whole.to("musa")

    def index(self, sequence, first, end):
        rows = list(range(first, end))
        if self.form == "paged":
            return [PAGES[sequence][row // 4] for row in rows], [row % 4 for row in rows]
        return [ITEMS[sequence] if self.form == "chosen" else sequence] * len(rows), rows

    def expected(self, q, lengths, new=None, tables=None, rotary_interleaved=True, **options):
        """The output, the logsumexp and the caches after the call."""
        whole, qs, kvs = exact(self.whole), list(exact(q)), []
        for sequence, length in enumerate(lengths):
            end = length + (0 if new is None else new.size(1))
            if new is not None:
                added = exact(new[sequence])
                if tables is not None:
                    at = range(length, end)
                    added[:, 0] = plain.rotated(added[:, 0], *tables, at, rotary_interleaved)
                    at = at if options.get("causal") or "window_size" in options else [length] * len(at)
                    qs[sequence] = plain.rotated(qs[sequence], *tables, at, rotary_interleaved)
                outer, rows = self.index(sequence, length, end)
                whole[outer, :, rows] = added
            outer, rows = self.index(sequence, self.firsts[sequence], end)
            kvs.append(whole[outer, :, rows].unbind(1))
        return *plain.batched(qs, *zip(*kvs, strict=True), **options), whole

    def assert_holds(self, expected):
        assert_near(self.whole.cpu().nan_to_num(7), expected.nan_to_num(7))


def tables():
    angles = random(12, 6, dtype=torch.float32)
    return angles.cos().half(), angles.sin().half()


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("form", ["plain", "paged", "chosen", "padded"])
@pytest.mark.parametrize(
    "name", ["window", "all", *(pytest.param(x, marks=pytest.mark.lengthy) for x in ("plain", "causal"))]
)
@pytest.mark.parametrize(
    ("count", "appends"), [pytest.param(1, True, marks=pytest.mark.lengthy), (3, True), (3, False)]
)
def test_against_plain_attention(fa, form, name, count, appends):
    lengths, options = [9, 0, 2], dict(OPTIONS[name])
    if "alibi_slopes" in options:
        options["alibi_slopes"] = random(3, 4, dtype=torch.float32).abs()
    caches, q = Caches(form, lengths), random(3, count, 4, 16).requires_grad_()
    new, rotary = (random(3, count, 2, 2, 16), tables()) if appends else (None, None)
    out, logsumexp, after = caches.expected(q, lengths, new, rotary, **options)
    more = (*new.unbind(2), *rotary) if appends else ()
    options |= {"cache_seqlens": integers(lengths), **caches.layout}
    call = functools.partial(fa.flash_attn_with_kvcache, q, *caches.whole.unbind(1), *more, **options)
    assert_near(found := call(), out)
    caches.assert_holds(after)
    assert_near(call(return_softmax_lse=True)[1], logsumexp, torch.float16)
    assert not found.requires_grad and options["cache_seqlens"].tolist() == lengths


@pytest.mark.parametrize("form", ["plain", "paged", "chosen", "padded"])
@pytest.mark.parametrize("length", [5, None])
def test_one_length_for_all(fa, form, length):
    lengths, q = [length or 12] * 3, random(3, 2, 4, 16)
    caches, new = Caches(form, lengths), random(3, 2, 2, 2, 16) if length else None
    out, _, after = caches.expected(q, lengths, new, causal=True)
    operands = q, *caches.whole.unbind(1), *(new.unbind(2) if length else ())
    assert_near(
        fa.flash_attn_with_kvcache(*operands, cache_seqlens=length, causal=True, **caches.layout), out
    )
    caches.assert_holds(after)


@pytest.mark.parametrize("form", ["plain", "paged"])
def test_a_graph_decodes_step_by_step(fa, form):
    lengths, rotary = [3, 0, 7], tables()
    caches, q, new, ends = (
        Caches(form, lengths),
        random(3, 1, 4, 16),
        random(3, 1, 2, 2, 16),
        integers(lengths),
    )
    operands = q, *caches.whole.unbind(1), *new.unbind(2), *rotary, ends
    fa.flash_attn_with_kvcache(*operands, **caches.layout)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = fa.flash_attn_with_kvcache(*operands, **caches.layout)
        ends += 1
    for step in range(3):
        q.normal_(), new.normal_()
        expected, _, after = caches.expected(q, [each + step for each in lengths], new, rotary)
        graph.replay()
        assert_near(out, expected)
        caches.assert_holds(after)


def test_refusals_leave_the_cache_as_it_was(fa):
    caches, q, (k, v) = Caches("plain", [4] * 3), random(3, 2, 4, 16), random(2, 3, 2, 2, 16)
    before, (cos, sin) = exact(caches.whole), tables()
    for message, arguments in {
        "without cache_seqlens": {"k": k, "v": v},
        "only one of k and v": {"k": k, "cache_seqlens": 4},
        "v is torch.float32": {"k": k, "v": v.float(), "cache_seqlens": 4},
        "room for 12": {"k": k, "v": v, "cache_seqlens": 11},
        "go together": {"rotary_cos": cos, "rotary_sin": sin, "cache_seqlens": 4},
        "no cache_batch_idx": {"block_table": integers(PAGES), "cache_batch_idx": integers(ITEMS)},
        "for 3 sequences": {"k": k, "v": v, "cache_seqlens": integers([4, 4])},
    }.items():
        with pytest.raises(MusabridgeError, match=message):
            fa.flash_attn_with_kvcache(q, *caches.whole.unbind(1), **arguments)
    caches.assert_holds(before)
