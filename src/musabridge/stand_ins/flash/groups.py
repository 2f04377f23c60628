"""Turns packed sequences and caches into dense batches of sequences that are about equally long.

A batch is padded at its start, so that the last query and the last key of every sequence are level. Padding
repeats the sequence's first token, because the unused part of a cache may hold NaN, and 0 times NaN is NaN.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from musabridge.stand_ins.flash.call import ENDLESS, Layout, Rules
from musabridge.stand_ins.flash.checks import refusal

_ELEMENTS_AT_ONCE = 1 << 27
# A sequence with this many scores fills the device alone, so padding it would gain nothing.
_SCORES_ALONE = 1 << 20


class Run(NamedTuple):
    """Sequences of one length that follow each other. Reading them copies nothing."""

    first: int
    sequences: int
    length: int

    def read(self, x: Tensor) -> Tensor:
        rows = x[self.first : self.first + self.sequences * self.length]
        return torch.unflatten(rows, 0, (self.sequences, self.length))

    def without_padding(self, batch: Tensor, filling: float = 0) -> Tensor:
        return batch

    def add_to(self, x: Tensor, batch: Tensor) -> None:
        self.read(x).add_(batch)


class Scattered(NamedTuple):
    """Tensors are [sequences, length]."""

    # The rows of packed tokens; or the pages or items of a cache, and the rows in those.
    places: tuple[Tensor, ...]
    is_token: Tensor

    def read(self, x: Tensor) -> Tensor:
        return x[self.places]

    def without_padding(self, batch: Tensor, filling: float = 0) -> Tensor:
        return batch.masked_fill(~self.is_token.view(*batch.shape[:2], *[1] * (batch.dim() - 2)), filling)

    def add_to(self, x: Tensor, batch: Tensor) -> None:
        rows = self.places[0] if len(self.places) == 1 else self.places[0] * x.size(1) + self.places[1]
        tokens = self.without_padding(batch).flatten(0, 1)
        x.flatten(0, len(self.places) - 1).index_add_(0, rows.flatten(), tokens)


class Group(NamedTuple):
    sequences: Tensor
    queries: Run | Scattered
    keys: Run | Scattered
    # None where no query could see a key that is padding.
    is_key: Tensor | None


def groups(q: Tensor, k: Tensor, layout: Layout, rules: Rules) -> Iterator[Group]:
    """They read and write the queries as packed tokens, even if `q` is a batch."""
    bounds = _bounds(q, k, layout)
    is_captured = q.device.type == "musa" and vars(torch)["musa"].is_current_stream_capturing()
    plan = _by_most if layout.query_starts is None or is_captured else _by_length
    return plan(q, k, layout, rules, bounds)


def _bounds(q: Tensor, k: Tensor, layout: Layout) -> Tensor:
    """[4, sequences]: where the queries of each start and end, and where its keys do."""
    if (starts := layout.query_starts) is None:
        starts = torch.arange(len(q) + 1, dtype=torch.int32, device=q.device) * q.size(1)
    rooms = layout.key_starts[:-1] if layout.key_starts is not None and k.dim() == 3 else starts[1:] * 0
    if layout.key_ends is not None:
        ends = rooms + layout.key_ends
    else:
        ends = rooms + (capacity(k, layout) if layout.key_starts is None else layout.key_starts.diff())
    firsts = rooms if layout.key_firsts is None else rooms + layout.key_firsts
    return torch.stack([starts[:-1], starts[1:], firsts, ends]).long()


def capacity(k: Tensor, layout: Layout) -> int:
    """How far a sequence's keys can reach."""
    if k.dim() == 3:
        return k.size(0)
    return k.size(1) * (1 if layout.pages is None else layout.pages.size(1))


def _by_most(q: Tensor, k: Tensor, layout: Layout, rules: Rules, bounds: Tensor) -> Iterator[Group]:
    """The host knows no length, so every sequence is padded to the greatest that it can have."""
    is_packed, room = layout.query_starts is not None, capacity(k, layout)
    queries, keys = (layout.most_queries, min(room, layout.most_keys)) if is_packed else (q.size(1), room)
    counts = bounds[1::2] - bounds[::2]
    fits = (counts[0] <= queries) & (counts[1] <= keys) & (bounds[2] >= 0) & (bounds[3] <= room)
    torch._assert_async(fits.all(), "flash_attn: a sequence is longer than its cache or than max_seqlen")
    if rules.before != ENDLESS:
        keys = min(keys, queries + rules.before)
    everyone, step = torch.arange(bounds.size(1), device=q.device), _at_once(q, k, queries, keys)
    for first in range(0, len(everyone), step):
        sequences, own = everyone[first : first + step], bounds[:, first : first + step]
        rows = _packed(own[:2], queries) if is_packed else Run(first * queries, len(sequences), queries)
        columns = _in_keys(_packed(own[2:], keys), sequences, k, layout)
        yield Group(sequences, rows, columns, columns.is_token)


def _by_length(q: Tensor, k: Tensor, layout: Layout, rules: Rules, bounds: Tensor) -> Iterator[Group]:
    """The host waits for the lengths. In return, no sequence is padded to more than twice its own."""
    known: list[list[int]] = bounds.T.tolist()
    alike: dict[tuple[int, ...], list[int]] = {}
    for sequence, (start, end, first_key, end_key) in enumerate(known):
        if not (0 <= start <= end <= len(q) and 0 <= first_key <= end_key <= capacity(k, layout)):
            raise refusal(
                f"sequence {sequence} has the queries {start}:{end} of {len(q)}, "
                f"and the keys {first_key}:{end_key} of {capacity(k, layout)}.",
                "Give cu_seqlens the running totals of the lengths, beginning with 0.",
            )
        lengths = end - start, end_key - first_key
        if lengths[0]:
            is_exact = not 0 < lengths[0] * lengths[1] < _SCORES_ALONE
            size = lengths if is_exact else tuple((length - 1).bit_length() for length in lengths)
            alike.setdefault((is_exact, *size), []).append(sequence)
    for members in alike.values():
        longest = (max(known[each][side + 1] - known[each][side] for each in members) for side in (0, 2))
        step = _at_once(q, k, *longest)
        for first in range(0, len(members), step):
            yield _group(members[first : first + step], known, bounds, k, layout, rules)


def _group(
    members: list[int], known: list[list[int]], bounds: Tensor, k: Tensor, layout: Layout, rules: Rules
) -> Group:
    sequences = torch.tensor(members, device=k.device)
    queries, keys = ([range(*known[each][side : side + 2]) for each in members] for side in (0, 2))
    # Padding at the end is hidden by a causal mask anyway, and the device is fastest with no other mask.
    pads_end = rules.after == 0 and list(map(len, queries)) == list(map(len, keys))
    rows = _run(queries) or _packed(bounds[:2, sequences], max(map(len, queries)), pads_end)
    if k.dim() == 3 and (run := _run(keys)):
        return Group(sequences, rows, run, None)
    columns = _in_keys(_packed(bounds[2:, sequences], max(map(len, keys)), pads_end), sequences, k, layout)
    is_masked = not pads_end and len(set(map(len, keys))) > 1
    return Group(sequences, rows, columns, columns.is_token if is_masked else None)


def _at_once(q: Tensor, k: Tensor, queries: int, keys: int) -> int:
    elements = max(1, queries * q.shape[-2:].numel(), keys * k.shape[-2:].numel())
    return max(1, _ELEMENTS_AT_ONCE // elements)


def _run(spans: Sequence[range]) -> Run | None:
    is_run = all(a.stop == b.start and len(a) == len(b) for a, b in itertools.pairwise(spans))
    return Run(spans[0].start, len(spans), len(spans[0])) if is_run else None


def _packed(bounds: Tensor, length: int, pads_end: bool = False) -> Scattered:
    firsts, ends = bounds[:, :, None]
    rows = (firsts if pads_end else ends - length) + torch.arange(length, device=bounds.device)
    is_token = (rows >= firsts) & (rows < ends)
    # An empty sequence may start at the very end.
    return Scattered((torch.where(is_token, rows, firsts.masked_fill(ends <= firsts, 0)),), is_token)


def _in_keys(tokens: Scattered, sequences: Tensor, k: Tensor, layout: Layout) -> Scattered:
    if k.dim() == 3:
        return tokens
    outer, rows = in_cache(sequences, tokens.places[0], k, layout)
    # An empty sequence need not have a page.
    return Scattered((outer.masked_fill(~tokens.is_token.any(1, keepdim=True), 0), rows), tokens.is_token)


def in_cache(sequences: Tensor, positions: Tensor, cache: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """The index of these [sequences, length] positions."""
    if layout.pages is not None:
        return layout.pages[sequences].long().gather(1, positions // cache.size(1)), positions % cache.size(1)
    return (sequences if layout.items is None else layout.items[sequences].long())[:, None], positions
