"""A `multinomial` that a graph can capture, and that refuses bad probabilities.

Affects: torch_musa before 2.11.0.post2. Without replacement it reads its checks on the host, which ends a
capture. With replacement it has no checks, since they are kernel assertions.
Delete when: that is the oldest supported torch_musa.
"""

import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Generator, Tensor

from musabridge.patching import Journal
from musabridge.workarounds.bounds import workaround
from musabridge.workarounds.graph_methods import wrap_graph_methods
from musabridge.workarounds.kernels import replace_kernels

# For each captured call, a flag that says whether its probabilities are valid. They are kept first for the
# running capture, and then for its graph.
_being_captured: list[Tensor] = []
_captured: WeakKeyDictionary[Any, list[Tensor]] = WeakKeyDictionary()


def _are_valid(weights: Tensor) -> Tensor:
    """NaN fails each comparison."""
    greatest = weights.amax(-1)
    return (weights.amin() >= 0) & (greatest.amin() > 0) & (greatest.amax() < torch.inf)


def _require(is_valid: Tensor) -> None:
    if not is_valid.item():
        raise RuntimeError(
            "multinomial: probability tensor contains either `inf`, `nan` or element < 0, or a row of zeros."
        )


def _multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    def own(replacement: bool) -> Tensor:
        out = weights.new_empty(0, dtype=torch.int64)
        return torch.multinomial(weights, count, replacement, generator=generator, out=out)

    is_well_formed = weights.is_floating_point() and weights.dim() in (1, 2) and weights.numel() > 0
    if not (is_well_formed and count > 0 and (replacement or count <= weights.size(-1))):
        return own(replacement)
    if not sys.modules["torch"].musa.is_current_stream_capturing():
        if replacement:
            _require(_are_valid(weights))
        return own(replacement)
    _being_captured.append(_are_valid(weights))
    if replacement or count == 1:
        return own(True)
    # The winners of a race between exponential clocks are a sample without replacement.
    wide = weights.to(torch.promote_types(weights.dtype, torch.float32))
    clocks = torch.empty_like(wide).exponential_(generator=generator).clamp_(min=torch.finfo(wide.dtype).tiny)
    return (wide / clocks).topk(count).indices


def _capture_begin(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    _being_captured.clear()  # Drops the flags of an abandoned capture.


def _capture_end(original: Callable[[Any], None], graph: Any) -> None:
    _captured[graph] = _being_captured.copy()
    _being_captured.clear()
    original(graph)


def _replay(original: Callable[[Any], None], graph: Any) -> None:
    """Waits for a graph that samples, to check its probabilities. torch_musa has no check on the device."""
    original(graph)
    for is_valid in _captured.get(graph, ()):
        _require(is_valid)


@workaround("multinomial", fixed_in="2.11.0.post2")
def _patch(journal: Journal) -> None:
    replace_kernels(journal, {"multinomial": _multinomial})
    wrap_graph_methods(journal, capture_begin=_capture_begin, capture_end=_capture_end, replay=_replay)
