"""Which function composes which operator.

A composition is a check and a body. Only the check may pass a call on to the next route, and it writes
nothing. Whatever the body raises is the program's error.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from musabridge.routing import Router

Function = TypeVar("Function", bound=Callable[..., Any])
Check = Callable[..., object]


@dataclass
class Composition:
    body: Callable[..., Any]
    # Takes all the arguments of the body.
    accepts: Callable[[tuple[Any, ...], dict[str, Any]], object]


Table = dict[OpOverload, Composition]
COMPOSITIONS: Table = {}
# The same for the functions that launch our own kernels.
KERNELS: Table = {}
# The router that called the running composition.
CALLER: ContextVar[Router] = ContextVar("router")


def assert_on_device(condition: torch.Tensor, message: str) -> None:
    """Unless every element is true, the host's next wait raises `message`. This call itself does not wait."""
    if condition.is_cpu:
        check_values(condition.all(), message)
    else:
        CALLER.get().fail_if_any(condition.logical_not(), message)


def check_values(condition: torch.Tensor, message: str) -> None:
    """The host waits for the answer, so that bad input is an ordinary error. In a graph it cannot."""
    if not condition.is_cpu and vars(torch)["musa"].is_current_stream_capturing():
        assert_on_device(condition, message)
    elif not condition:
        raise RuntimeError(message)


def is_expanded(x: torch.Tensor) -> bool:
    """Whether several of its elements share one place in memory."""
    return not x.is_contiguous() and any(
        size > 1 and stride == 0 for size, stride in zip(x.shape, x.stride(), strict=True)
    )


def has_dim(x: torch.Tensor, dim: int) -> bool:
    return -x.dim() <= dim < x.dim()


shares_memory: Callable[[torch.Tensor, torch.Tensor], bool] = vars(torch._C)["_is_alias_of"]


def is_dim(x: torch.Tensor, dim: int) -> bool:
    """Whether `dim` is valid for `x`. A tensor of rank 0 counts as having one dimension."""
    return -max(x.dim(), 1) <= dim < max(x.dim(), 1)


def broadcasts_to(x: torch.Tensor, shape: Sequence[int]) -> bool:
    sizes = zip(reversed(x.shape), reversed(shape), strict=False)
    return x.dim() <= len(shape) and all(own in (1, wanted) for own, wanted in sizes)


def overload(name: str) -> OpOverload | None:
    """None if the installed torch lacks it."""
    namespace, _, plain = name.rpartition("::")
    packet, _, variant = plain.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), packet, None), variant or "default", None)


def composes(*names: str, accepts: Check = lambda: True) -> Callable[[Function], Function]:
    """A composition of a functional overload also serves its in-place and out= forms.

    `accepts` names the parameters of the body that it wants. It should be false for bad input too,
    unless the body raises as torch does: the host's kernel then words the error.
    """

    def register(body: Function) -> Function:
        for op in filter(None, map(overload, names)):
            COMPOSITIONS[op] = with_check(body, accepts)
        return body

    return register


def with_check(body: Callable[..., Any], accepts: Check) -> Composition:
    defaults = {name: each.default for name, each in inspect.signature(body).parameters.items()}
    return Composition(body, _by_name(accepts, defaults))


def borrows(*names: str, accepts: Check) -> None:
    """Use torch's own decomposition as the body. `accepts` names arguments of the operator's schema."""
    for op in filter(None, map(overload, names)):
        if op in decomposition_table:
            defaults = {each.name: each.default_value for each in op._schema.arguments}
            COMPOSITIONS[op] = Composition(decomposition_table[op], _by_name(accepts, defaults))


def find(op: OpOverload, table: Table) -> OpOverload | None:
    """The overload that is composed, which is `op` or its functional form."""
    return next((form for form in (op, *_functional_forms(op)) if form in table), None)


def _by_name(check: Check, defaults: Mapping[str, Any]) -> Callable[..., object]:
    wanted = [(list(defaults).index(name), name) for name in inspect.signature(check).parameters]
    return lambda args, kwargs: check(
        *[args[place] if place < len(args) else kwargs.get(name, defaults[name]) for place, name in wanted]
    )


def _inputs(op: OpOverload) -> list[str]:
    return [str(argument.type) for argument in op._schema.arguments if not argument.is_out]


def _functional_forms(op: OpOverload) -> list[OpOverload]:
    if not op._schema.is_mutable or op.namespace != "aten":
        return []
    name = op.overloadpacket.__name__
    stem = name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, stem, None)
    forms = [getattr(packet, variant) for variant in packet.overloads()] if packet else []
    return [form for form in forms if not form._schema.is_mutable and _inputs(form) == _inputs(op)]
