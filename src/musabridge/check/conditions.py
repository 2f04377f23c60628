"""Which branch a program takes on the target, where that can be known without running it."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from musabridge.check.reading import Guard
from musabridge.check.target import Target
from musabridge.core.architectures import cuda_version

_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items, ast.NotIn: lambda item, items: item not in items,
}  # fmt: skip
_ASKS_FOR_A_PACKAGE = re.compile(r"avail|find_spec|installed|(?<![a-z])ha(s|ve)_", re.IGNORECASE)
_CAPABILITY = "torch.cuda.get_device_capability()"
_PROPERTIES = "torch.cuda.get_device_properties()"


class Known(NamedTuple):
    value: Any
    # Guard.CUDA if it follows from what a program is told of CUDA.
    guard: Guard = Guard.NONE
    asks_the_card: bool = False


def facts(target: Target) -> dict[str, Known]:
    """By the names that `names.py` gives to expressions."""
    major, minor = target.level
    card = {
        _CAPABILITY: (major, minor), f"{_CAPABILITY}[0]": major, f"{_CAPABILITY}[1]": minor,
        f"{_PROPERTIES}.major": major, f"{_PROPERTIES}.minor": minor,
        "torch.cuda.is_bf16_supported()": target.has_bfloat16,
    }  # fmt: skip
    cuda = ("torch.cuda.is_available()", "torch.backends.cudnn.is_available()")
    machine = {
        "typing.TYPE_CHECKING": False, "typing_extensions.TYPE_CHECKING": False, "torch.version.hip": None,
        "sys.platform": "linux", "platform.system()": "Linux", "os.name": "posix",
    }  # fmt: skip
    return {
        **{name: Known(value, Guard.CUDA, asks_the_card=True) for name, value in card.items()},
        "torch.version.cuda": Known("{}.{}".format(*cuda_version()), Guard.CUDA),
        **dict.fromkeys(cuda, Known(True, Guard.CUDA)),
        **{name: Known(value) for name, value in machine.items()},
    }


def evaluate(node: ast.expr, fact: Callable[[ast.expr], Known | None]) -> Known | None:
    if isinstance(node, ast.Constant):
        return Known(node.value)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return (known := evaluate(node.operand, fact)) and known._replace(value=not known.value)
    if isinstance(node, ast.Tuple | ast.List):
        return _combined([evaluate(each, fact) for each in node.elts], lambda *values: values)
    if isinstance(node, ast.BoolOp):
        parts, decisive = [evaluate(each, fact) for each in node.values], isinstance(node.op, ast.Or)
        first = next((each for each in parts if each and bool(each.value) is decisive), None)
        return first or _combined(parts, lambda *values: values[-1])
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        if is_main_check(node):
            return Known(True)
        right = evaluate(node.comparators[0], fact)
        if right and right.value == "cuda" and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            # The question is whether the project runs on the GPU, so that is its device.
            return Known(isinstance(node.ops[0], ast.Eq), Guard.CUDA)
        return right and _combined([evaluate(node.left, fact), right], _COMPARISONS[type(node.ops[0])])
    if isinstance(node, ast.Attribute) and node.attr == "is_cuda":
        return Known(True, Guard.CUDA)
    return fact(node)


def _combined(parts: list[Known | None], combine: Callable[..., Any]) -> Known | None:
    known = list(filter(None, parts))
    if len(known) < len(parts):
        return None
    try:
        value = combine(*(each.value for each in known))
    except TypeError:  # The program's own mistake, such as comparing a tuple with a number.
        return None
    guard = max((each.guard for each in known), default=Guard.NONE)
    return Known(value, guard, any(each.asks_the_card for each in known))


def is_main_check(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return True
    return False


def asks_for_a_package(test: ast.expr) -> bool:
    """As `is_apex_available()` and `HAS_CUPY` do."""
    match test:
        case ast.BoolOp(ast.And(), values):
            return any(map(asks_for_a_package, values))
        case ast.Call(inner) | ast.Compare(inner, [ast.IsNot()], [ast.Constant(None)]):
            return asks_for_a_package(inner)
        case ast.Name(name) | ast.Attribute(_, name):
            return bool(_ASKS_FOR_A_PACKAGE.search(name)) and not ast.unparse(test).endswith(
                "cuda.is_available"
            )
    return False
