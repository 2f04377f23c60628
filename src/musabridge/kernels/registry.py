"""Which function launches the kernels of which operator. Each is written as a composition is."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from musabridge.kernels import launching
from musabridge.kernels.families import Family
from musabridge.routing import Kind
from musabridge.routing.composed.registry import (
    KERNELS,
    Check,
    Composition,
    Function,
    find,
    overload,
    with_check,
)


class _Served(NamedTuple):
    function: Composition
    needs: Sequence[Family]
    # A call that has no operand of these kinds is passed on without asking `function`.
    kinds: Kind


# By name, since another package's operators exist only once that is imported.
_SERVED: dict[str, _Served] = {}


def serves(
    *names: str, needs: Sequence[Family], accepts: Check = lambda: True, kinds: Kind = Kind.ANY
) -> Callable[[Function], Function]:
    def register(body: Function) -> Function:
        for name in names:
            _SERVED[name] = _Served(with_check(body, accepts), needs, kinds)
            _enter(name)
        return body

    return register


def serves_schema(
    name: str,
    needs: Sequence[Family],
    accepts: Callable[[list[Any]], object],
    body: Callable[[list[Any]], Any],
    kinds: Kind = Kind.ANY,
) -> None:
    """For functions that serve many operators. They get one list of all arguments, defaults included."""
    declared: list[tuple[str, Any]] = []

    def listed(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        if not declared and (op := overload(name)):
            declared[:] = [(each.name, each.default_value) for each in op._schema.arguments]
        return [*args, *[kwargs.get(*each) for each in declared[len(args) :]]]

    function = Composition(
        lambda *args, **kwargs: body(listed(args, kwargs)), lambda *given: accepts(listed(*given))
    )
    _SERVED[name] = _Served(function, needs, kinds)
    _enter(name)


def _enter(name: str) -> None:
    if name in _SERVED and (op := overload(name)):
        KERNELS.setdefault(op, _SERVED[name].function)


def load(name: str) -> int:
    """The kinds of operand for which the operator has a kernel that this machine can run."""
    _enter(name)
    if not (found := (op := overload(name)) and find(op, KERNELS)):
        return 0
    served = _SERVED[found.name().removeprefix("aten::")]
    return served.kinds if all(map(launching.is_available, served.needs)) else 0
