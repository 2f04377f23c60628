"""The in-place and out= forms of a functional composition."""

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from musabridge.routing.composed.registry import is_expanded, shares_memory

# As on CUDA, these work in place on an expanded tensor. Such a call goes to the host's kernel.
_WRITE_EXPANDED = ("threshold", "tril", "triu")


class Targets:
    """The caller's tensors that the results go to. Those given as out= are taken from `kwargs`."""

    def __init__(self, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        names, may_be_expanded, self._converts = _traits(op)
        outs = [kwargs.pop(name) for name in names]
        self._inputs = *args, *kwargs.values()
        self._tensors: list[Tensor] = outs or [args[0]]
        is_allowed = may_be_expanded and self._tensors[0] is args[0]
        if any(map(is_expanded, self._tensors)) and not is_allowed:
            raise RuntimeError(
                "Several elements of the written tensor share a single memory location. Clone it first."
            )
        self._resizable = bool(outs)

    def offer(self, shape: Sequence[int], dtype: torch.dtype, is_elementwise: bool) -> Tensor | None:
        """The only target, if a kernel can write its result straight there while it reads the inputs."""
        target, *others = self._tensors
        if others or target.dtype != dtype or target.shape != shape or target.is_conj() or target.is_neg():
            return None
        for given in self._inputs:
            for each in given if isinstance(given, list) else (given,):
                is_shared = isinstance(each, Tensor) and shares_memory(each, target)
                if is_shared and not (is_elementwise and each is target):
                    return None
        return target

    def fit(self, results: Any) -> bool:
        """Whether the results can be copied into the targets.

        If not, the host's kernel applies the operator's rule.
        """
        return results is self._tensors[0] or all(
            (result.dtype == target.dtype or (self._converts and torch.can_cast(result.dtype, target.dtype)))
            and (target.shape == result.shape or (self._resizable and target.numel() == 0))
            and not is_expanded(target)
            for target, result in self._paired(results)
        )

    def write(self, results: Any) -> Any:
        if results is self._tensors[0]:
            return results
        for target, result in self._paired(results):
            if result is not target:
                (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)
        return self._tensors[0] if len(self._tensors) == 1 else tuple(self._tensors)

    def _paired(self, results: Any) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self._tensors, results if isinstance(results, tuple) else [results], strict=True))


# The targets of the running call. None if the call has the form that the composition was written for.
TARGETS: ContextVar[Targets | None] = ContextVar("targets")


@functools.cache
def _traits(op: OpOverload) -> tuple[list[str], bool, bool]:
    """Only element-wise operators convert their result; the rest insist on the dtype."""
    outs = [argument.name for argument in op._schema.arguments if argument.is_out]
    return outs, op.overloadpacket.__name__ in _WRITE_EXPANDED, torch.Tag.pointwise in op.tags
