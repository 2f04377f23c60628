"""Launches the element-wise rows of formulas.py, after torch's rules for broadcasting and promotion."""

import functools
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from musabridge.kernels import formulas
from musabridge.kernels.families import Family
from musabridge.kernels.launching import kind_of, launch, offered
from musabridge.kernels.registry import serves, serves_schema
from musabridge.routing import Kind
from musabridge.routing.composed.registry import overload

_OPERANDS = 4
# A number that has one of these names decides the result's dtype, as a tensor does.
_PROMOTED_NUMBERS = ("other", "exponent")
# CUDA's kernels refuse tensors of different dtypes.
_ONE_DTYPE = ("complex", "polar", "lerp.Tensor", "lerp.Scalar")
_FLOATS = (torch.float32, torch.float64)


@dataclass(frozen=True)
class _Row:
    family: Family
    number: int
    formula: formulas.Formula
    # For a family that computes in one type only.
    computes_in: torch.dtype | None

    def write(self, out: Tensor, dtype: torch.dtype, operands: Sequence[Any]) -> Tensor:
        """Computes the formula into `out`. The operands are read as `dtype`."""
        wide = self.computes_in or torch.promote_types(dtype, torch.float32)
        if self.formula.gives == "complex":
            wide = out.dtype
        # The list keeps converted tensors alive until the launch is queued.
        fields = [_operand(each, dtype, wide) for each in (*operands, *[0] * (_OPERANDS - len(operands)))]
        launch(self.family, "elementwise", wide, out.numel(), self.number, out, *fields)
        return out


def _operand(given: Any, dtype: torch.dtype, wide: torch.dtype) -> tuple[Any, ...]:
    if isinstance(given, Tensor) and not given.is_cpu:
        return (
            given
            if given.dtype == dtype or (dtype.is_complex and given.dtype == dtype.to_real())
            else given.to(dtype),
            0,
            0,
        )
    number = given.item() if isinstance(given, Tensor) else given
    if wide == torch.int64:
        return None, int(number and torch.tensor(number, device="cpu").to(dtype)), 0
    parts = [number.real, number.imag, 0, 0]
    packed = array("f", parts) if wide.to_real() == torch.float32 else array("d", parts[:2])
    return None, *array("q", packed.tobytes())


def _rows() -> dict[str, dict[Kind, _Row]]:
    """By operator, and by the kind of the operands' common dtype."""
    tables = {
        "real": (formulas.REAL, Kind.REAL, None),
        "special": (formulas.SPECIAL, Kind.REAL, torch.float64),
        "bessel": (formulas.BESSEL, Kind.REAL, torch.float64),
        "integer": (formulas.INTEGER, Kind.INTEGER, torch.int64),
        "complex": (formulas.COMPLEX, Kind.COMPLEX, None),
        "complex_functions": (formulas.COMPLEX_FUNCTIONS, Kind.COMPLEX, None),
    }
    rows: dict[str, dict[Kind, _Row]] = defaultdict(dict)
    for name, (table, kind, computes_in) in tables.items():
        family = Family(name, generate=table.source)
        for number, formula in enumerate(table.formulas):
            for operator in formula.operators.split():
                rows[operator][Kind.REAL if formula.gives == "complex" else kind] = _Row(
                    family, number, formula, computes_in
                )
    return rows


def _common_dtype(operands: Sequence[Any]) -> torch.dtype:
    if len(operands) <= 2:
        return torch.result_type(operands[0], operands[-1])
    # Tensors with dimensions come first. In type promotion, the other operands count only by their kind.
    ranked = sorted(operands, key=lambda each: -min(each.dim(), 1) if isinstance(each, Tensor) else 1)
    shape = (1,) if ranked[0].dim() else ()
    return functools.reduce(  # type: ignore[no-any-return]
        lambda dtype, each: torch.result_type(torch.empty(shape, dtype=dtype, device="cpu"), each),
        ranked,
        ranked[0].dtype,
    )


def _broadcast(tensors: Sequence[Tensor]) -> Sequence[int] | None:
    shape = tensors[0].shape
    if all(each.shape == shape for each in tensors):
        return shape
    sizes = [1] * max(each.dim() for each in tensors)
    for each in tensors:
        for dim, size in enumerate(each.shape, -each.dim()):
            if size != 1 and sizes[dim] not in (1, size):
                return None
            sizes[dim] = sizes[dim] if size == 1 else size
    return torch.Size(sizes)


class _Operator:
    def __init__(self, name: str, rows: dict[Kind, _Row], schema: Any) -> None:
        self._name, self._rows = name, rows
        promotes = any(row.formula.promotes for row in rows.values())
        self.kinds = Kind.ANY if promotes else Kind(sum(rows))
        self._promoted = [
            place
            for place, each in enumerate(schema.arguments)
            if isinstance(each.type, torch.TensorType) or each.name in _PROMOTED_NUMBERS
        ]

    def _choose(self, operands: Sequence[Any]) -> tuple[_Row | None, torch.dtype]:
        dtype = _common_dtype([operands[place] for place in self._promoted])
        row = self._rows.get(kind_of(dtype))
        if (
            row is None
            and kind_of(dtype) == Kind.INTEGER
            and (real := self._rows.get(Kind.REAL))
            and real.formula.promotes
        ):
            return real, torch.get_default_dtype()
        return row, dtype

    def accepts(self, operands: Sequence[Any]) -> bool:
        row, dtype = self._choose(operands)
        tensors = [each for each in operands if isinstance(each, Tensor)]
        if row is None or dtype in (torch.bool, torch.complex32) or _broadcast(tensors) is None:
            return False
        if not dtype.is_complex and any(isinstance(each, complex) for each in operands):
            return False
        if self._name in _ONE_DTYPE and any(each.dtype != dtype for each in tensors):
            return False
        if self._name == "nextafter" or row.formula.gives == "complex":
            return dtype in _FLOATS
        is_boolean_misused = self._name == "sub.Tensor" and any(each.dtype == torch.bool for each in tensors)
        return not is_boolean_misused and not (self._name == "polygamma" and operands[0] < 0)

    def run(self, operands: Sequence[Any]) -> Tensor:
        row, dtype = self._choose(operands)
        tensors = [each for each in operands if isinstance(each, Tensor) and not each.is_cpu]
        shape = _broadcast(tensors)
        assert row and shape is not None
        gives = row.formula.gives
        wanted = (
            torch.bool
            if gives == "bool"
            else dtype.to_complex()
            if gives == "complex"
            else dtype.to_real()
            if gives
            else dtype
        )
        out = offered(shape, wanted, is_elementwise=True)
        if out is None:
            model = next((each for each in tensors if each.shape == shape), None)
            out = (
                tensors[0].new_empty(shape, dtype=wanted)
                if model is None
                else torch.empty_like(model, dtype=wanted)
            )
        return row.write(out, dtype, operands)


_ROWS = _rows()
COMPLEX = _ROWS["complex"][Kind.REAL].family
_FREXP = _ROWS.pop("frexp")[Kind.REAL]
for _name, _kinds in _ROWS.items():
    if _op := overload(_name):
        _operator = _Operator(_name, _kinds, _op._schema)
        _families = [row.family for row in _kinds.values()]
        serves_schema(_name, _families, _operator.accepts, _operator.run, _operator.kinds)


@serves("frexp.Tensor", needs=[_FREXP.family], accepts=lambda x: x.is_floating_point())
def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    mantissa, exponent = (_FREXP.write(torch.empty_like(x), x.dtype, (x, part)) for part in (0, 1))
    return mantissa, exponent.int()
