"""The `_foreach` operators and GradScaler's unscaling, many tensors in one launch.

The backend's multi_tensor.cpp has seen to it that the tensors of a `_foreach` call are alike.
"""

import enum
import functools
import itertools
import math
from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import launch, summed_type
from musabridge.kernels.registry import serves, serves_schema

FOREACH = Family("foreach")
# As in csrc/lists.muh.
_MOST_LISTS, _TENSORS_AT_ONCE, _CHUNK = 5, 48, 1 << 14
_Formula = enum.IntEnum(
    "_Formula",
    "COPY ZERO NEG ABS SIGN SQRT RECIPROCAL ADD MUL DIV MINIMUM MAXIMUM ADDCMUL ADDCDIV LERP UNSCALE",
    start=0,
)
_Lists = Sequence[Sequence[Tensor] | None]


def launch_over(
    family: Family,
    name: str,
    lists: _Lists,
    read: Sequence[int],
    written: Sequence[int],
    settings: Any,
    numbers: Sequence[float] = (),
    counts: Sequence[Tensor] = (),
) -> None:
    """`read` and `written` are indices into `lists`."""
    model = next(each for each in lists if each)
    tables: list[Any] = [array("q", [each.numel() for each in model])]
    tables += (
        array("q", [each.data_ptr() for each in tensors or ()])
        for tensors in (*lists, *[()] * (_MOST_LISTS - len(lists)))
    )
    extra = array("d", numbers), array("q", [each.data_ptr() for each in counts])
    addresses = [table.buffer_info()[0] if table else 0 for table in (*tables, *extra)]
    masks = (sum(1 << place for place in places) for places in (read, written))
    launch(family, name, model[0].dtype, len(model), *addresses, *masks, settings)


def are_alike(*lists: Sequence[Tensor]) -> bool:
    """Whether all can be walked as plain memory of one floating dtype."""
    first = lists[0]
    if not (first and first[0].is_floating_point()) or any(len(each) != len(first) for each in lists):
        return False
    dtype = first[0].dtype
    for model, *others in zip(*lists, strict=True):
        shape, strides, is_plain = model.shape, model.stride(), model.is_contiguous()
        if (
            model.dtype != dtype
            or model.is_cpu
            or not (is_plain or torch.ops.aten.is_non_overlapping_and_dense(model))
        ):
            return False
        for each in others:
            if each.dtype != dtype or each.shape != shape or each.is_cpu:
                return False
            if each.stride() != strides and not (is_plain and each.is_contiguous()):
                return False
    return True


def _is_real(given: Any) -> bool:
    return isinstance(given, int | float) and not isinstance(given, bool)


def _takes(arguments: list[Any]) -> bool:
    model = arguments[0][0]
    for given in arguments[1:]:
        if isinstance(given, Tensor):
            is_fit = given.dim() == 0 and given.dtype in (model.dtype, summed_type(model.dtype))
        elif isinstance(given, list):
            is_fit = len(given) == len(arguments[0]) and (
                isinstance(given[0], Tensor) or all(map(_is_real, given))
            )
        else:
            is_fit = _is_real(given)
        if not is_fit:
            return False
    return True


def _compute(
    formula: _Formula, arity: int, sign: int, in_place: bool, arguments: list[Any]
) -> list[Tensor] | None:
    """`arguments` holds the operands, and then perhaps a factor.

    The last operand may be a number, or a list with one number for each tensor.
    """
    operands, factor = arguments[:arity], arguments[arity] if len(arguments) > arity else 1
    numbered, on_device = 0, None
    if not (isinstance(last := operands[-1], list) and isinstance(last[0], Tensor)):
        numbered = arity
        operands.pop()
        if isinstance(last, Tensor) and not last.is_cpu:
            on_device = last
        else:
            factor = last.item() * factor if isinstance(last, Tensor) else last
    numbers = (
        [sign * each for each in factor] if isinstance(factor, list) else [sign * factor] * len(operands[0])
    )
    out = operands[0] if in_place else list(map(torch.empty_like, operands[0]))
    read = range(1, len(operands) + 1) if formula != _Formula.ZERO else ()
    launch_over(
        FOREACH, "arithmetic", [out, *operands], read, [0], (formula, numbered, on_device, 0), numbers
    )
    if not in_place:
        return out
    torch._C._increment_version(out)
    return None


def _serve(name: str, formula: _Formula, arity: int, *overloads: str, sign: int = 1) -> None:
    for overload, suffix in itertools.product(overloads or [""], ("", "_")):
        full = f"_foreach_{name}{suffix}.{overload}".removesuffix(".")
        serves_schema(
            full, [FOREACH], _takes, functools.partial(_compute, formula, arity, sign, bool(suffix))
        )


_FORMS = "Scalar", "ScalarList", "List"
for _name in "neg abs sign sqrt reciprocal".split():
    _serve(_name, _Formula[_name.upper()], 1)
for _name in "add mul div".split():
    _serve(_name, _Formula[_name.upper()], 2, *_FORMS, "Tensor")
for _name, _formula in ("minimum", "clamp_max"), ("maximum", "clamp_min"):
    for _each in _name, _formula:
        _serve(_each, _Formula[_name.upper()], 2, *_FORMS)
for _name in "addcmul", "addcdiv":
    _serve(_name, _Formula[_name.upper()], 3, "Scalar", "ScalarList")
_serve("sub", _Formula.ADD, 2, *_FORMS, sign=-1)
_serve("lerp", _Formula.LERP, 3, *_FORMS)
serves_schema("_foreach_zero_", [FOREACH], _takes, functools.partial(_compute, _Formula.ZERO, 1, 1, True))


@serves("_foreach_copy_", needs=[FOREACH])
def _copy(targets: list[Tensor], sources: list[Tensor], non_blocking: bool = False) -> None:
    launch_over(FOREACH, "arithmetic", [targets, sources], [1], [0], (_Formula.COPY, 0, None, 0))
    torch._C._increment_version(targets)


@serves(
    "_foreach_norm.Scalar",
    needs=[FOREACH],
    accepts=lambda tensors, order, dtype: (
        order in (1, 2, math.inf)
        and dtype in (None, tensors[0].dtype, summed_type(tensors[0].dtype))
        and all(each.numel() for each in tensors)
    ),
)
def _norms(tensors: list[Tensor], order: float = 2, dtype: torch.dtype | None = None) -> list[Tensor]:
    model = tensors[0]
    ends = list(itertools.accumulate((-(-each.numel() // _CHUNK) for each in tensors), initial=0))
    parts, out = (
        model.new_empty(ends[-1], dtype=summed_type(model.dtype)),
        model.new_empty(len(tensors), dtype=dtype),
    )
    launch_over(FOREACH, "norm_parts", [tensors], [0], [], (float(order), parts.data_ptr()))
    for first in range(0, len(tensors), _TENSORS_AT_ONCE):
        some = ends[first : first + _TENSORS_AT_ONCE + 1]
        unused = [0] * (_TENSORS_AT_ONCE + 1 - len(some))
        launch(FOREACH, "norms", parts.dtype, len(some) - 1, float(order), out[first:], parts, some, unused)
    return list(out.unbind())


@serves(
    "_amp_foreach_non_finite_check_and_unscale_",
    needs=[FOREACH],
    accepts=lambda gradients, found, inverse_scale: (
        are_alike(gradients) and are_single_floats(found, inverse_scale)
    ),
)
def _unscale(gradients: list[Tensor], found: Tensor, inverse_scale: Tensor) -> None:
    launch_over(
        FOREACH,
        "arithmetic",
        [gradients, gradients],
        [1],
        [0],
        (_Formula.UNSCALE, 2, inverse_scale, found.data_ptr()),
    )


def are_single_floats(*tensors: Tensor | None) -> bool:
    return all(
        each is None or (each.dtype == torch.float32 and each.numel() == 1 and not each.is_cpu)
        for each in tensors
    )
