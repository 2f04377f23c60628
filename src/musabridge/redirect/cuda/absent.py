"""The parts of `torch.cuda` that `torch.musa` has no counterpart for. Using one says why."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from musabridge.core import refused_names
from musabridge.patching import Journal, patch
from musabridge.redirect.forwarding import musa, provide, translating


def _refusal(path: str, reason: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        # A later torch_musa may have gained it.
        if path.startswith("cuda.") and (own := vars(musa()).get(path.removeprefix("cuda."))):
            return translating(own, *args, **kwargs)
        raise NotImplementedError(f"torch.{path} has no counterpart on MUSA: {reason}.")

    return refuse


@patch("cuda.absent", optional=True)
def _absent(journal: Journal) -> None:
    tunable = [f"tunable.{name}" for name in torch.cuda.tunable.__all__]
    reasons = {**refused_names.REASONS, refused_names.TUNABLE: tuple(filter(refused_names.tunes, tunable))}
    for reason, paths in reasons.items():
        for path in paths:
            *parents, name = path.split(".")
            owner = functools.reduce(lambda outer, inner: getattr(outer, inner, None), parents, torch.cuda)  # type: ignore[arg-type, return-value]
            if not hasattr(owner, name):
                continue
            refusal = _refusal(f"cuda.{path}", reason)
            journal.replace(owner, name, refusal) if parents else provide(journal, name, refusal)
    for name in torch.cuda.tunable.__all__:
        if not refused_names.tunes(f"tunable.{name}"):
            journal.replace(torch.cuda.tunable, name, lambda: False)
    journal.add(torch.cuda.gds, "is_available", lambda: False)
    for name in filter(functools.partial(hasattr, torch.backends.cuda), refused_names.BLAS_WORKSPACES):
        journal.replace(torch.backends.cuda, name, _refusal(f"backends.cuda.{name}", refused_names.BLAS))
