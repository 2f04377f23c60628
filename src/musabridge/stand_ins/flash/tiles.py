"""Attention over a dense batch, a tile of scores at a time, so that memory grows only with the length.

A tile has all the keys that its queries see. It goes to the device's fused attention, unless that cannot
follow the rules; then it is composed in float32. The backward pass computes each tile again.
"""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from musabridge.stand_ins.flash.call import ENDLESS, Rules

SCORES_AT_ONCE = 1 << 25
# Short tiles skip most of the keys that a window or a causal mask hides.
_BANDED_QUERIES = 512
_WIDEST_FLASH_HEAD = 128
_FIRST_FLASH_CARD = (2, 2)


def capability(device: torch.device) -> tuple[int, ...]:
    return tuple(vars(torch)["musa"].get_device_capability(device)) if device.type == "musa" else ()


def _is_flash_card(device: torch.device) -> bool:
    return capability(device) >= _FIRST_FLASH_CARD


# As `torch.compiler.assume_constant_result` does, which would spend seconds on importing Dynamo.
vars(_is_flash_card)["_dynamo_marked_constant"] = True


def has_flash_form(q: Tensor, v: Tensor) -> bool:
    """Whether the device's attention keeps no scores for these. muDNN's flash form sets the limits."""
    is_narrow = q.size(-1) == v.size(-1) and q.size(-1) <= _WIDEST_FLASH_HEAD
    return q.dtype != torch.float32 and is_narrow and _is_flash_card(q.device)


def fused(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None, dropout: float
) -> Tensor:
    """For [batch, heads, length, width]. A single query sees every key, even if `is_causal`."""
    if q.size(2) == 1:
        # A group's heads become queries of one head, so that its keys are read once.
        folded = q.reshape(q.size(0), k.size(1), -1, q.size(3))
        out = F.scaled_dot_product_attention(folded, k, v, mask, dropout, scale=scale)
        return out.reshape(q.size(0), q.size(1), 1, -1)
    if q.size(1) == k.size(1):
        return F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal, scale=scale)
    return F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal, scale=scale, enable_gqa=True)


@contextlib.contextmanager
def _recording() -> Iterator[None]:
    """The dispatcher has switched autograd off, since this runs inside an operator."""
    keys = torch._C.DispatchKey
    with (
        torch._C._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        yield


class _Tile(NamedTuple):
    items: slice
    # Of the keys' heads.
    heads: slice
    queries: slice
    keys: slice

    def of_queries(self, x: Tensor) -> Tensor:
        return x[self.items, self.heads, :, self.queries]

    def of_keys(self, x: Tensor) -> Tensor:
        return x[self.items, self.heads, self.keys]


@dataclass
class Batch:
    """Tensors come and go as [batch, length, heads, ...]."""

    q: Tensor
    k: Tensor
    v: Tensor
    rules: Rules
    # [batch, keys]: false where a key is padding.
    is_key: Tensor | None
    # ALiBi's, as [batch, heads].
    slopes: Tensor | None
    # For dropout. Both passes draw the same numbers, in the same order.
    draws: torch.Generator | None

    def __post_init__(self) -> None:
        self._q, self._k, self._v = self._grouped(self.q), self.k.transpose(1, 2), self.v.transpose(1, 2)
        self._shift = self.k.size(1) - self.q.size(1)
        self._scale = self.q.size(3) ** -0.5 if self.rules.scale is None else self.rules.scale
        # The fused form would round ALiBi's bias to 16 bits.
        self._can_fuse = self.slopes is None and not (self.rules.softcap or self.rules.dropout)

    def _grouped(self, x: Tensor) -> Tensor:
        """A view as [batch, the keys' heads, the heads that share each, queries, ...]."""
        return torch.unflatten(x.transpose(1, 2), 1, (self.k.size(2), -1))

    def _keys_seen(self, queries: slice) -> slice:
        before, after, count = self.rules.before, self.rules.after, self.k.size(1)
        return slice(
            0 if before == ENDLESS else max(0, queries.start + self._shift - before),
            count if after == ENDLESS else min(count, queries.stop + self._shift + after),
        )

    def _cuts(self, tile: _Tile) -> tuple[bool, bool]:
        """Whether the window hides the tile's first key from its last query, and its last from its first."""
        first, last = (slice(row, row + 1) for row in (tile.queries.start, tile.queries.stop - 1))
        return self._keys_seen(last).start > tile.keys.start, self._keys_seen(first).stop < tile.keys.stop

    def _is_triangle(self, tile: _Tile) -> bool:
        """Only on a square is it known from which corner muDNN's causal mask starts."""
        first = self._keys_seen(slice(tile.queries.start, tile.queries.start + 1))
        is_square = tile.queries.stop - tile.queries.start == tile.keys.stop - tile.keys.start
        is_plain = self.is_key is None and self._cuts(tile) == (False, True)
        return is_plain and is_square and first.stop == tile.keys.start + 1

    def _tiles(self, is_fused: bool) -> Iterator[_Tile]:
        """They leave out the queries that lie before every key."""
        (items, heads, sharing, length, _), (_, _, before, after, _) = self._q.shape, self.rules
        first = 0 if after == ENDLESS else max(0, -self._shift - after)
        if first >= length or not (self.q.numel() and self.k.numel()):
            return
        whole = _Tile(slice(None), slice(None), slice(first, length), self._keys_seen(slice(first, length)))
        is_unmasked = self.is_key is None and not any(self._cuts(whole))
        if is_fused and has_flash_form(self.q, self.v) and (is_unmasked or self._is_triangle(whole)):
            yield whole
            return
        rows = _BANDED_QUERIES if any(self._cuts(whole)) else length
        widest = self.k.size(1) if ENDLESS in (before, after) else min(self.k.size(1), rows + before + after)
        rows = max(1, min(rows, SCORES_AT_ONCE // (sharing * widest)))
        for row in range(first, length, rows):
            queries = slice(row, min(row + rows, length))
            keys = self._keys_seen(queries)
            step = max(1, SCORES_AT_ONCE // (sharing * (queries.stop - row) * (keys.stop - keys.start)))
            stride = max(1, step // heads)
            for item, head in itertools.product(range(0, items, stride), range(0, heads, step)):
                yield _Tile(slice(item, item + stride), slice(head, head + step), queries, keys)

    def _ahead(self, tile: _Tile) -> Tensor:
        """[queries, keys]: how far each key lies after the one that the query is level with."""
        rows, columns = (
            torch.arange(each.start, each.stop, dtype=torch.int32, device=self.q.device) for each in tile[2:]
        )
        return columns - (rows + self._shift)[:, None]

    def _visible(self, tile: _Tile) -> Tensor | None:
        """As [items or 1, 1, queries or 1, keys]. None if every query sees every key."""
        visible = None if self.is_key is None else self.is_key[tile.items, None, None, tile.keys]
        if any(cuts := self._cuts(tile)):
            ahead = self._ahead(tile)[None, None]
            for is_cut, sign, reach in zip(cuts, (-1, 1), (self.rules.before, self.rules.after), strict=True):
                if is_cut:
                    within = sign * ahead <= reach
                    visible = within if visible is None else visible & within
        return visible

    def _fused(self, tile: _Tile, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        is_causal, blind = self._is_triangle(tile), None
        mask = None if is_causal else self._visible(tile)
        if mask is not None and self.is_key is not None:
            # What a vendor's kernel gives for a query that sees nothing is not on record.
            blind = ~mask.any(3, keepdim=True)
            mask = mask | blind
        out = fused(q.flatten(1, 2), k, v, mask, is_causal, self.rules.scale, 0.0)
        return torch.unflatten(out if blind is None else out.masked_fill(blind, 0), 1, q.shape[1:3])

    def _weights(
        self, tile: _Tile, q: Tensor, k: Tensor, logsumexp: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The weights before dropout, their logsumexp, and the tanh that has capped the scores."""
        scores, capped = _product(q, k.mT).mul_(self._scale), None
        if self.rules.softcap:
            capped = scores.div_(self.rules.softcap).tanh_()
            scores = capped * self.rules.softcap
        if self.slopes is not None:
            slopes = self.slopes.unflatten(1, self._q.shape[1:3])[tile.items, tile.heads, :, None, None]
            scores -= slopes * self._ahead(tile).abs().float()
        if (visible := self._visible(tile)) is not None:
            scores.masked_fill_(~visible[:, None], -torch.inf)
        if logsumexp is None:
            logsumexp = scores.logsumexp(4)
        # That of a query that sees nothing is +inf, as flash_attn's is, which makes its weights 0.
        logsumexp = logsumexp.masked_fill(logsumexp == -torch.inf, torch.inf)
        return scores.sub_(logsumexp[..., None]).exp_(), logsumexp, capped

    def _kept(self, weights: Tensor) -> Tensor:
        share = 1 - self.rules.dropout
        return torch.empty_like(weights).bernoulli_(share, generator=self.draws).div_(share)

    def forward(self, wants_logsumexp: bool) -> tuple[Tensor, Tensor | None]:
        out = self.q.new_zeros(*self.q.shape[:3], self.v.size(3))
        totals = (
            self.q.new_full(self.q.shape[:3], torch.inf, dtype=torch.float32) if wants_logsumexp else None
        )
        is_fused = self._can_fuse and not wants_logsumexp
        keys, values = (self._k, self._v) if is_fused else (self._k.float(), self._v.float())
        for tile in self._tiles(is_fused):
            q, k, v = tile.of_queries(self._q), tile.of_keys(keys), tile.of_keys(values)
            if is_fused:
                tile.of_queries(self._grouped(out)).copy_(self._fused(tile, q, k, v))
                continue
            weights, logsumexp, _ = self._weights(tile, q.float(), k)
            if self.rules.dropout:
                weights *= self._kept(weights)
            tile.of_queries(self._grouped(out)).copy_(_product(weights, v))
            if totals is not None:
                tile.of_queries(self._grouped(totals)).copy_(logsumexp)
        if self.is_key is not None and not is_fused:
            # The padding of a sequence that has no key is not its own, and may hold NaN.
            out.masked_fill_(~self.is_key.any(1)[:, None, None, None], 0)
        return out, totals

    def backward(self, gradient: Tensor, out: Tensor | None, logsumexp: Tensor | None) -> list[Tensor]:
        """Ring attention gives `out` and `logsumexp` of the whole sequence, with only a part of its keys."""
        d_q = self.q.new_zeros(self.q.shape)
        d_k, d_v = (x.new_zeros(x.shape, dtype=torch.float32) for x in (self.k, self.v))
        is_fused = self._can_fuse and logsumexp is None
        keys, values = (self._k, self._v) if is_fused else (self._k.float(), self._v.float())
        for tile in self._tiles(is_fused):
            operands = [tile.of_queries(self._q), tile.of_keys(keys), tile.of_keys(values)]
            d_out, *results = (
                x if x is None else tile.of_queries(self._grouped(x)) for x in (gradient, out, logsumexp)
            )
            assert d_out is not None
            if is_fused:
                with _recording():
                    operands = [x.detach().requires_grad_() for x in operands]
                    parts = torch.autograd.grad(self._fused(tile, *operands), operands, d_out)
            else:
                parts = self._composed_backward(tile, operands, d_out.float(), *results)
            tile.of_queries(self._grouped(d_q)).copy_(parts[0])
            tile.of_keys(d_k.transpose(1, 2)).add_(parts[1])
            tile.of_keys(d_v.transpose(1, 2)).add_(parts[2])
        return [d_q, d_k.to(self.k.dtype), d_v.to(self.v.dtype)]

    def _composed_backward(
        self, tile: _Tile, operands: list[Tensor], d_out: Tensor, out: Tensor | None, logsumexp: Tensor | None
    ) -> tuple[Tensor, ...]:
        q, k, v = (x.float() for x in operands)
        weights, _, capped = self._weights(tile, q, k, logsumexp)
        dropped, d_weights = weights, _product(d_out, v.mT)
        if self.rules.dropout:
            kept = self._kept(weights)
            dropped, d_weights = weights * kept, d_weights.mul_(kept)
        mean = (weights * d_weights if out is None else d_out * out).sum(4, keepdim=True)
        d_scores = d_weights.sub_(mean).mul_(weights).mul_(self._scale)
        if capped is not None:
            d_scores *= 1 - capped.square_()
        d_k, d_v = (a.flatten(2, 3).mT @ b.flatten(2, 3) for a, b in ((d_scores, q), (dropped, d_out)))
        return _product(d_scores, k), d_k, d_v


def _product(grouped: Tensor, shared: Tensor) -> Tensor:
    """Broadcasting would copy `shared` for each head of a group."""
    return torch.unflatten(grouped.flatten(2, 3) @ shared, 2, grouped.shape[2:4])
