"""The CTC loss and its gradient."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import CHECK, launch, uploaded
from musabridge.kernels.registry import serves
from musabridge.routing.composed.indexing import INDEX_TYPES

CTC = Family("ctc")
_Lengths = Sequence[int] | Tensor
_MOST_THREADS = 256


def _listed(lengths: _Lengths) -> list[int]:
    return lengths.flatten().tolist() if isinstance(lengths, Tensor) else list(lengths)


def _aligns(scores: Tensor, targets: Tensor, steps: _Lengths, lengths: _Lengths, blank: int) -> bool:
    if any(isinstance(each, Tensor) and each.is_floating_point() for each in (steps, lengths)):
        return False
    steps, lengths = _listed(steps), _listed(lengths)
    return (
        scores.dtype in (torch.float32, torch.float64)
        and (scores.dim(), targets.dtype in INDEX_TYPES) == (3, True)
        and scores.numel() > 0
        and len(steps) == len(lengths) == scores.size(1)
        and 0 <= blank < scores.size(2)
        and min(*steps, *lengths) >= 0
        and max(steps) <= len(scores)
        and (
            targets.shape == (sum(lengths),)
            or (targets.dim() == 2 and len(targets) == len(steps) and max(lengths) <= targets.size(1))
        )
    )


class _Alignment:
    def __init__(
        self, scores: Tensor, targets: Tensor, steps: _Lengths, lengths: _Lengths, blank: int
    ) -> None:
        lengths = _listed(lengths)
        spans = lengths if targets.dim() == 1 else [targets.size(1)] * len(lengths)
        starts = list(itertools.accumulate(spans, initial=0))[:-1]
        self.table = uploaded([starts, lengths, _listed(steps)], scores)
        self.fields: Any = (
            scores,
            targets.to(scores.device, non_blocking=True).contiguous().view(-1),
            self.table,
            blank,
        )
        self._scores, self.shape = scores, (scores.size(1), len(scores), 2 * max(lengths) + 1)

    def paths(self, from_end: bool, losses: Tensor | None) -> Tensor:
        sums = self._scores.new_full(self.shape, -torch.inf, dtype=torch.float64)
        threads = min(self.shape[2], _MOST_THREADS)
        launch(CTC, "paths", sums.dtype, len(sums), self.fields, from_end, CHECK, sums, losses, run=threads)
        return sums


@serves("_ctc_loss", "_ctc_loss.Tensor", needs=[CTC], accepts=_aligns)
def _loss(
    scores: Tensor,
    targets: Tensor,
    steps: _Lengths,
    lengths: _Lengths,
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    losses = scores.new_empty(scores.size(1))
    return losses, _Alignment(scores, targets, steps, lengths, blank).paths(False, losses).to(scores.dtype)


@serves(
    "_ctc_loss_backward",
    "_ctc_loss_backward.Tensor",
    needs=[CTC],
    accepts=lambda gradient, scores, targets, steps, lengths, blank: (
        _aligns(scores, targets, steps, lengths, blank) and gradient.shape == (scores.size(1),)
    ),
)
def _gradient(
    gradient: Tensor,
    scores: Tensor,
    targets: Tensor,
    steps: _Lengths,
    lengths: _Lengths,
    losses: Tensor,
    forward: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    alignment, total = _Alignment(scores, targets, steps, lengths, blank), scores.exp()
    # The saved sums have been rounded.
    losses = scores.new_empty(scores.size(1), dtype=torch.float64)
    fields = alignment.fields, total, alignment.paths(False, losses), alignment.paths(True, None), losses
    launch(CTC, "shares", scores.dtype, len(scores) * scores.size(1), *fields)
    unused = torch.arange(len(scores), device=scores.device)[:, None] >= alignment.table[2]
    impossible = losses == torch.inf
    total *= gradient.masked_fill(impossible, torch.nan)[:, None]
    return total.masked_fill_((unused | impossible if zero_infinity else unused)[..., None], 0)
