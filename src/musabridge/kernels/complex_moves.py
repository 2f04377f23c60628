"""Operators that only move or add elements, on complex tensors: they do the same to both parts."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from musabridge.kernels.elementwise import COMPLEX
from musabridge.kernels.registry import serves_schema
from musabridge.routing import Kind
from musabridge.routing.composed.registry import overload

# The places of each one's arguments that hold elements.
_ELEMENTS = {
    **dict.fromkeys("cat flip roll trace tril triu masked_select unfold_backward".split(), (0,)),
    "where.self": (1, 2),
    "masked_fill_.Scalar": (0, 2),
}


def _is_complex(places: tuple[int, ...], arguments: list[Any]) -> bool:
    dtypes = {
        each.dtype for each in tree_leaves([arguments[place] for place in places]) if isinstance(each, Tensor)
    }
    return len(dtypes) == 1 and dtypes.pop().is_complex


def _by_parts(op: Any, places: tuple[int, ...], arguments: list[Any]) -> Tensor:
    def on(part: str) -> Any:
        return op(
            *(
                tree_map(lambda x: getattr(x, part), each) if place in places else each
                for place, each in enumerate(arguments)
            )
        )

    parts = on("real"), on("imag")
    return arguments[0] if op._schema.is_mutable else torch.complex(*parts)  # type: ignore[no-any-return]


for _name, _places in _ELEMENTS.items():
    serves_schema(
        _name,
        [COMPLEX],
        functools.partial(_is_complex, _places),
        functools.partial(_by_parts, overload(_name), _places),
        Kind.COMPLEX,
    )
