"""Which function launches the kernels of which operator. Each is written as a composition is."""

from collections.abc import Callable, Sequence
from typing import Any

from musabridge.kernels import launching
from musabridge.kernels.families import Family
from musabridge.routing.composed.registry import (
    KERNELS,
    Check,
    Composition,
    Function,
    find,
    overload,
    with_check,
)

# By name, since another package's operators exist only once that is imported.
_SERVED: dict[str, tuple[Sequence[Family], Composition]] = {}


def serves(
    *names: str, needs: Sequence[Family], accepts: Check = lambda: True
) -> Callable[[Function], Function]:
    def register(body: Function) -> Function:
        for name in names:
            _SERVED[name] = needs, with_check(body, accepts)
            _enter(name)
        return body

    return register


def serves_schema(
    name: str,
    needs: Sequence[Family],
    accepts: Callable[[list[Any]], object],
    body: Callable[[list[Any]], Any],
) -> None:
    """For functions that serve many operators. They get one list of all arguments, defaults included."""
    if not (op := overload(name)):
        return
    declared = [(each.name, each.default_value) for each in op._schema.arguments]

    def listed(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        return [*args, *[kwargs.get(*each) for each in declared[len(args) :]]]

    _SERVED[name] = (
        needs,
        Composition(
            lambda *args, **kwargs: body(listed(args, kwargs)),
            lambda args, kwargs: accepts(listed(args, kwargs)),
        ),
    )
    _enter(name)


def _enter(name: str) -> None:
    if name in _SERVED and (op := overload(name)):
        KERNELS.setdefault(op, _SERVED[name][1])


def load(name: str) -> bool:
    """Whether the operator has a kernel that this machine can run."""
    _enter(name)
    op = overload(name)
    found = op and find(op, KERNELS)
    return bool(found and all(map(launching.is_available, _SERVED[found.name().removeprefix("aten::")][0])))
