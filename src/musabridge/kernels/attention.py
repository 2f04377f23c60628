"""Attention with dropout, with a gradient for its mask, or in float32: what muDNN's flash form cannot do.

It goes a tile at a time, with two products and one kernel between them. Scores are float32, as in a flash
kernel. The backward pass makes them again, so memory does not grow with the square of the length.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import LANES, address, launch
from musabridge.kernels.products import BLAS, multiply, operand_type
from musabridge.kernels.registry import serves
from musabridge.routing.composed.registry import broadcasts_to, is_expanded

ATTENTION = Family("attention")
_OPERATOR = "_scaled_dot_product_fused_attention_overrideable"
_SCORES_AT_ONCE = 1 << 25
# Short tiles let causal attention skip most of the keys that it would only mask.
_CAUSAL_QUERIES = 256
# `kGroup` in csrc/attention.mu.
_GROUP = 8


class _Tile(NamedTuple):
    """One part of the scores.

    Either `items` or `heads` is a single index, since a product has one batch stride.
    """

    items: int | slice
    heads: int | slice
    queries: slice
    keys: slice

    def of_queries(self, x: Tensor) -> Tensor:
        return x[self.items, self.heads, self.queries]

    def of_keys(self, x: Tensor) -> Tensor:
        return x[self.items, self.heads, self.keys]


def _in_order_of(model: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    """As on CUDA, a result keeps its operand's order of dimensions. Views and compiled code count on it."""
    if width == model.size(3) and (like := torch.empty_like(model, dtype=dtype)).stride(3) == 1:
        return like
    batch, heads, length, _ = model.shape
    if model.stride(1) >= model.stride(2):
        return model.new_empty(batch, heads, length, width, dtype=dtype)
    return model.new_empty(batch, length, heads, width, dtype=dtype).transpose(1, 2)


class _Attention:
    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        bias: Tensor | None,
        dropout: float,
        causal: bool,
        scale: float | None,
        seed: Tensor,
    ) -> None:
        self._batch, self._heads, self._length, width = q.shape
        self._keys, self._causal, self._dtype = k.size(2), causal, operand_type(q.dtype, q.device)
        self._q, self._k, self._v = map(self._by_head, (q, k, v))
        self._scale = width**-0.5 if scale is None else scale
        self._bias = None if bias is None else bias.expand(*q.shape[:3], self._keys)
        self._dropout = address(seed if dropout else None), round(dropout * 2**16), 1 / (1 - dropout)
        self._queries = max(
            1, min(self._length, _SCORES_AT_ONCE // self._keys, _CAUSAL_QUERIES if causal else self._length)
        )

    def _by_head(self, x: Tensor) -> Tensor:
        repeated = (
            x[:, :, None].expand(-1, -1, self._heads // x.size(1), -1, -1).flatten(1, 2).to(self._dtype)
        )
        return repeated if repeated.stride(3) == 1 and not is_expanded(repeated) else repeated.contiguous()

    @staticmethod
    def _like(result: Tensor, model: Tensor) -> Tensor:
        if result.size(1) == model.size(1):
            return result.to(model.dtype)
        total = result.unflatten(1, (model.size(1), -1)).sum(2)
        return _in_order_of(model, model.size(3), model.dtype).copy_(total)

    def _tiles(self) -> Iterator[_Tile]:
        fewer, more = sorted((self._batch, self._heads))
        for first in range(0, self._length, self._queries):
            queries = slice(first, min(first + self._queries, self._length))
            seen = min(queries.stop, self._keys) if self._causal else self._keys
            step = max(1, _SCORES_AT_ONCE // (self._queries * seen))
            for single, start in itertools.product(range(fewer), range(0, more, step)):
                several = slice(start, start + step)
                if self._batch > self._heads:
                    yield _Tile(several, single, queries, slice(seen))
                else:
                    yield _Tile(single, several, queries, slice(seen))

    @staticmethod
    def _scores(a: Tensor, b: Tensor, scale: float) -> Tensor:
        room = b.size(1) + -b.size(1) % _GROUP
        return multiply(
            a.new_empty((*a.shape[:2], room), dtype=torch.float32)[..., : b.size(1)], a, b.mT, scale
        )

    def _narrower(self, x: Tensor) -> Tensor:
        if x.dtype == self._dtype:
            return x
        return x.new_empty((*x.shape[:2], x.stride(1)), dtype=self._dtype)[..., : x.size(2)]

    def _weigh(self, tile: _Tile, d_weights: Tensor | None = None) -> list[Tensor]:
        """The tile's attention weights. Given their gradient, it also returns the gradient of the scores."""
        scores = self._scores(tile.of_queries(self._q), tile.of_keys(self._k), self._scale)
        pairs = [(each, self._narrower(each)) for each in (scores, d_weights) if each is not None]
        addresses = [address(each) for pair in pairs for each in pair] + [0, 0] * (2 - len(pairs))
        firsts = [each.start if isinstance(each, slice) else each for each in (tile.items, tile.heads)]
        place = firsts, isinstance(tile.items, slice), tile.queries.start, *scores.shape[1:]
        whole = scores.stride(1) // _GROUP, self._heads, self._length, self._causal
        count = len(scores) * scores.size(1) * LANES
        name = "weigh" if d_weights is None else "weigh_backward"
        launch(ATTENTION, name, self._dtype, count, place, whole, self._dropout, self._bias, 0, addresses)
        return [result for _, result in pairs]

    def forward(self, q: Tensor) -> Tensor:
        out = _in_order_of(q, self._v.size(3), self._dtype)
        for tile in self._tiles():
            multiply(tile.of_queries(out), self._weigh(tile)[0], tile.of_keys(self._v))
        return out.to(q.dtype)

    def backward(
        self, gradient: Tensor, operands: Sequence[Tensor], bias: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        d_out, d_q = self._by_head(gradient), _in_order_of(operands[0], self._q.size(3), self._dtype)
        # Several tiles of queries add to the gradients of the keys and values.
        adds = self._causal or self._queries < self._length
        d_k, d_v = (
            _in_order_of(
                given if given.shape == x.shape else x, x.size(3), torch.float32 if adds else x.dtype
            )
            for given, x in zip(operands[1:], (self._k, self._v), strict=True)
        )
        if adds:
            d_k.zero_(), d_v.zero_()
        d_bias = None if bias is None else d_q.new_zeros(*d_q.shape[:3], self._keys)
        for tile in self._tiles():
            rows = tile.of_queries(d_out)
            weights, d_scores = self._weigh(tile, self._scores(rows, tile.of_keys(self._v), 1))
            multiply(tile.of_keys(d_v), weights.mT, rows, 1, adds)
            multiply(tile.of_queries(d_q), d_scores, tile.of_keys(self._k), self._scale)
            multiply(tile.of_keys(d_k), d_scores.mT, tile.of_queries(self._q), self._scale, adds)
            if d_bias is not None:
                d_bias[tile].copy_(d_scores)
        if d_bias is not None and bias is not None:
            d_bias = d_bias.sum_to_size(bias.shape).to(bias.dtype)
        return *map(self._like, (d_q, d_k, d_v), operands), d_bias


def _is_merged(q: Tensor, bias: Tensor | None) -> bool:
    """Whether to copy the batch's items side by side, as further heads of one item, so that tiles are larger.

    Products in float32 are slow enough for the copy to pay, and a small one leaves most of the device idle.
    """
    return q.dtype == torch.float32 and bias is None and min(q.shape[:2]) > 1


def _merged(x: Tensor) -> Tensor:
    return x.flatten(0, 1)[None]


def _parted(merged: Tensor, model: Tensor) -> Tensor:
    result = _in_order_of(model, merged.size(3), merged.dtype)
    return result.copy_(merged[0].unflatten(0, model.shape[:2]))


def _attends(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, dropout: float) -> bool:
    return (
        q.dtype in (torch.float32, torch.float16, torch.bfloat16)
        and all((x.dtype, x.dim()) == (q.dtype, 4) and x.numel() for x in (q, k, v))
        and (k.shape[:3], k.size(3), len(k), q.size(1) % k.size(1)) == (v.shape[:3], q.size(3), len(q), 0)
        and (
            bias is None
            or (bias.dtype in (q.dtype, torch.float32) and broadcasts_to(bias, (*q.shape[:3], k.size(2))))
        )
        and 0 <= dropout < 1
    )


@serves(_OPERATOR, needs=[ATTENTION, BLAS], accepts=_attends)
def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    wants_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    seed, offset = (q.new_empty((), dtype=torch.int64) for _ in range(2))
    how = bias, dropout, causal, scale, seed.random_() if dropout else seed
    if _is_merged(q, bias):
        queries, keys, values = map(_merged, (q, k, v))
        out = _parted(_Attention(queries, keys, values, *how).forward(queries), q)
    else:
        out = _Attention(q, k, v, *how).forward(q)
    # No logsumexp is computed. Only muDNN's flash gradient reads one, after muDNN's own forward pass.
    return (
        out,
        q.new_zeros(q.shape[:3], dtype=torch.float32),
        None,
        None,
        q.size(2),
        k.size(2),
        seed,
        offset,
        None,
    )


@serves(
    f"{_OPERATOR}_backward",
    needs=[ATTENTION, BLAS],
    accepts=lambda gradient, q, k, v, bias, dropout: (
        _attends(q, k, v, bias, dropout) and gradient.shape == (*q.shape[:3], v.size(3))
    ),
)
def _backward(
    gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    wanted: Sequence[bool],
    out: Any,
    logsumexp: Any,
    query_starts: Any,
    key_starts: Any,
    most_queries: int,
    most_keys: int,
    dropout: float,
    causal: bool,
    seed: Tensor,
    offset: Any,
    *,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    how = bias, dropout, causal, scale, seed
    if _is_merged(q, bias):
        operands = queries, keys, values = _merged(q), _merged(k), _merged(v)
        results: Any = _Attention(queries, keys, values, *how).backward(_merged(gradient), operands, None)
        return *map(_parted, results[:3], (q, k, v)), None
    return _Attention(q, k, v, *how).backward(gradient, (q, k, v), bias if wanted[3] else None)
