"""Attention with its logsumexp, a band of visible keys and packed sequences, a tile of queries at a time.

The backward pass uses the result and the logsumexp that it is given, as CUDA's does. Ring attention counts on
that: it passes those of the whole sequence with a part of the keys.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from musabridge.routing.composed.elementwise import widened

_SCORES_AT_ONCE = 1 << 25


class Band(NamedTuple):
    """How many keys a query sees on each side of its own, where that is limited."""

    before: int | None = None
    after: int | None = None
    # True if the last query lines up with the last key. Otherwise the first query lines up with the first
    # key.
    is_from_end: bool = False


class Part(NamedTuple):
    """Sequences that are attended together: a whole batch, or one of those that are packed into a row."""

    queries: slice
    keys: slice


WHOLE = [Part(slice(None), slice(None))]


def packed(query_starts: Tensor, key_starts: Tensor, key_counts: Tensor | None = None) -> list[Part]:
    """One part for each packed sequence. The host waits, to read where they start."""
    queries, keys = (list(itertools.pairwise(each.tolist())) for each in (query_starts, key_starts))
    if key_counts is not None:
        keys = [(start, start + count) for (start, _), count in zip(keys, key_counts.tolist(), strict=True)]
    return [Part(slice(*own), slice(*seen)) for own, seen in zip(queries, keys, strict=True)]


@dataclass
class Attention:
    """Tensors are [batch, heads, length, width]."""

    q: Tensor
    k: Tensor
    v: Tensor
    bias: Tensor | None
    band: Band
    scale: float | None
    dropout: float
    seed: Tensor
    parts: list[Part]

    def __post_init__(self) -> None:
        self._scale = self.q.size(3) ** -0.5 if self.scale is None else self.scale
        self._shape = *self.q.shape[:3], self.k.size(2)
        repeats = self.q.size(1) // self.k.size(1)
        self._k, self._v = (
            widened(x)[:, :, None].expand(-1, -1, repeats, -1, -1).flatten(1, 2) for x in (self.k, self.v)
        )
        if self.dropout:
            self._draws = torch.Generator(self.q.device).manual_seed(int(self.seed))

    def _tiles(self) -> Iterator[tuple[slice, slice, Tensor]]:
        """Some queries, their keys, and their masked scores."""
        for part in self.parts:
            rows, columns = range(self._shape[2])[part.queries], range(self._shape[3])[part.keys]
            shift = columns.stop - rows.stop if self.band.is_from_end else columns.start - rows.start
            step = max(1, _SCORES_AT_ONCE // max(1, self._shape[0] * self._shape[1] * len(columns)))
            for first in rows[::step] if columns else ():
                queries = slice(first, min(first + step, rows.stop))
                scores = (widened(self.q[:, :, queries]) @ self._k[:, :, part.keys].mT).mul_(self._scale)
                if self.bias is not None:
                    scores += self.bias.expand(self._shape)[:, :, queries, part.keys]
                self._mask(scores, first + shift - columns.start)
                yield queries, part.keys, scores

    def _mask(self, scores: Tensor, diagonal: int) -> None:
        before, after, _ = self.band
        if before is not None or after is not None:
            rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[2:])
            ahead = columns - rows[:, None] - diagonal
            if before is not None:
                scores.masked_fill_(ahead < -before, -torch.inf)
            if after is not None:
                scores.masked_fill_(ahead > after, -torch.inf)

    def _kept(self, like: Tensor) -> Tensor | float:
        """Both passes draw the same numbers, in the same order."""
        if not self.dropout:
            return 1.0
        return torch.empty_like(like).bernoulli_(1 - self.dropout, generator=self._draws) / (1 - self.dropout)

    def forward(self, out: Tensor, if_no_key: float) -> Tensor:
        """Fills `out`, and gives the logsumexp. A query that sees no key has zeros, and `if_no_key`."""
        logsumexp = self._k.new_full(self._shape[:3], if_no_key)
        out.zero_()
        for queries, keys, scores in self._tiles():
            total = scores.logsumexp(3, True)
            total.masked_fill_(total == -torch.inf, if_no_key)
            weights = scores.sub_(total).exp_()
            out[:, :, queries] = weights.mul_(self._kept(weights)) @ self._v[:, :, keys]
            logsumexp[:, :, queries] = total[..., 0]
        return logsumexp.float()

    def backward(
        self, gradient: Tensor, out: Tensor, logsumexp: Tensor, wants_bias: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        d_q, d_k, d_v = torch.zeros_like(self.q), *(x.new_zeros(x.shape) for x in (self._k, self._v))
        d_bias = self._k.new_zeros(self._shape) if wants_bias and self.bias is not None else None
        for queries, keys, scores in self._tiles():
            weights, d_out = (
                scores.sub_(logsumexp[:, :, queries, None]).exp_(),
                widened(gradient[:, :, queries]),
            )
            kept = self._kept(weights)
            d_v[:, :, keys] += (weights * kept).mT @ d_out
            mean = (d_out * out[:, :, queries]).sum(3, True)
            d_scores = (d_out @ self._v[:, :, keys].mT).mul_(kept).sub_(mean).mul_(weights)
            d_q[:, :, queries] = (d_scores @ self._k[:, :, keys]).mul_(self._scale)
            d_k[:, :, keys] += (d_scores.mT @ widened(self.q[:, :, queries])).mul_(self._scale)
            if d_bias is not None:
                d_bias[:, :, queries, keys] = d_scores
        if d_bias is not None and self.bias is not None:
            d_bias = d_bias.sum_to_size(self.bias.shape).to(self.bias.dtype)
        return d_q, _by_group(d_k, self.k), _by_group(d_v, self.v), d_bias


def _by_group(gradient: Tensor, operand: Tensor) -> Tensor:
    return torch.empty_like(operand).copy_(gradient.unflatten(1, (operand.size(1), -1)).sum(2))
