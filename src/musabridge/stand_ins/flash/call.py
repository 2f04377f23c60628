"""What describes a call of attention, beside its queries, keys and values."""

from typing import NamedTuple

from torch import Tensor

ENDLESS = -1


class Rules(NamedTuple):
    """How scores become weights. The last query of a sequence is level with its last key."""

    dropout: float
    # None stands for the usual scale, since an older muDNN refuses an explicit one.
    scale: float | None
    # How many keys a query sees before and after the one that it is level with.
    before: int
    after: int
    softcap: float


class Layout(NamedTuple):
    """Where each sequence lies. With no tensors, each is a whole item of the batch."""

    # Where packed sequences start, and the last one ends.
    query_starts: Tensor | None = None
    key_starts: Tensor | None = None
    # The keys in use, counted from the start of the sequence's room.
    key_firsts: Tensor | None = None
    key_ends: Tensor | None = None
    # For each sequence, its pages of a paged cache, or its item of a plain one.
    pages: Tensor | None = None
    items: Tensor | None = None
    # No packed sequence is longer.
    most_queries: int = 0
    most_keys: int = 0


# Dynamo in torch 2.7 cannot trace a named tuple's properties, slices or `_replace`.
def is_dense(layout: Layout) -> bool:
    return not any(isinstance(each, Tensor) for each in layout)


def with_keys(layout: Layout, firsts: Tensor | None, ends: Tensor | None) -> Layout:
    query_starts, key_starts, _, _, pages, items, most_queries, most_keys = layout
    return Layout(query_starts, key_starts, firsts, ends, pages, items, most_queries, most_keys)


def rules(
    dropout: float, scale: float | None, causal: bool, window: tuple[int, int], softcap: float
) -> Rules:
    """From flash_attn's arguments, where any negative side of a window is endless."""
    before, after = (ENDLESS if side < 0 else int(side) for side in window)
    scale = None if scale is None else float(scale)
    return Rules(float(dropout), scale, before, 0 if causal else after, max(0.0, float(softcap)))
