"""The cache of `flash_attn_with_kvcache`. Its lengths stay on the device, so that graphs can capture it."""

import torch
from torch import Tensor

from musabridge.stand_ins.flash import rotation
from musabridge.stand_ins.flash.call import ENDLESS, Layout, Rules, with_keys
from musabridge.stand_ins.flash.checks import refusal
from musabridge.stand_ins.flash.groups import capacity, in_cache


class Cache:
    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        lengths: int | Tensor | None,
        items: Tensor | None,
        firsts: Tensor | None,
        pages: Tensor | None,
    ) -> None:
        self._count = q.size(0)
        # A cache may have room for more sequences than there are.
        self.k, self.v = (k[: self._count], v[: self._count]) if items is None and pages is None else (k, v)
        # One length for all sequences, which the host knows.
        self._length = None if isinstance(lengths, Tensor) else lengths
        ends = lengths if isinstance(lengths, Tensor) else None
        self.layout = Layout(key_firsts=firsts, key_ends=ends, pages=pages, items=items)

    def _next_positions(self, count: int) -> Tensor:
        steps = torch.arange(count, device=self.k.device)
        if self.layout.key_ends is not None:
            return self.layout.key_ends[:, None].long() + steps
        if self._length is None:
            raise refusal("k and v are given without cache_seqlens.", "Say with it where they are to go.")
        return (steps + self._length).expand(self._count, -1)

    def _check_room(self, more: int) -> None:
        room = capacity(self.k, self.layout)
        if self._length is not None and not 0 <= self._length <= room - more:
            raise refusal(
                f"cache_seqlens is {self._length}, with {more} new keys, and the cache has room for {room}.",
                "Use a longer cache.",
            )

    def rotated(
        self,
        q: Tensor,
        k: Tensor | None,
        cos: Tensor | None,
        sin: Tensor | None,
        interleaved: bool,
        rules: Rules,
    ) -> tuple[Tensor, Tensor]:
        if k is None or cos is None or sin is None:
            raise refusal("rotary_cos, rotary_sin and k go together.", "Give all three, or no rotary tables.")
        rotation.check_tables(q, cos, sin)
        # Without a causal mask or a window, flash_attn puts every query at the first new position.
        room = capacity(self.k, self.layout)
        is_banded = any(side != ENDLESS and side < room for side in (rules.before, rules.after))
        at_q, at_k = self._next_positions(q.size(1) if is_banded else 1), self._next_positions(k.size(1))
        return (
            rotation.rotated(q, cos[at_q], sin[at_q], interleaved),
            rotation.rotated(k, cos[at_k], sin[at_k], interleaved),
        )

    def append(self, k: Tensor | None, v: Tensor | None) -> None:
        if k is None or v is None:
            raise refusal("only one of k and v is given.", "Give both, or neither.")
        for name, new, cache in (("k", k, self.k), ("v", v, self.v)):
            if new.dtype != cache.dtype or new.shape != (self._count, k.size(1), *cache.shape[2:]):
                raise refusal(
                    f"{name} is {new.dtype} of the shape {list(new.shape)}, for a {cache.dtype} cache.",
                    f"Give it the cache's type, and the shape {[self._count, k.size(1), *cache.shape[2:]]}.",
                )
        self._check_room(k.size(1))
        sequences = torch.arange(self._count, device=self.k.device)
        index = in_cache(sequences, self._next_positions(k.size(1)), self.k, self.layout)
        self.k.index_put_(index, k)
        self.v.index_put_(index, v)
        if self.layout.key_ends is not None:
            self.layout = with_keys(self.layout, self.layout.key_firsts, self.layout.key_ends + k.size(1))
        elif self._length is not None:
            self._length += k.size(1)

    def in_use(self) -> tuple[Tensor, Tensor, Layout]:
        self._check_room(0)
        if self._length is None:
            return self.k, self.v, self.layout
        if self.layout.pages is None:
            return self.k[:, : self._length], self.v[:, : self._length], self.layout
        ends = self.layout.pages.new_full((self._count,), self._length)
        return self.k, self.v, with_keys(self.layout, self.layout.key_firsts, ends)
