"""Batched products of compressed sparse matrices, which the CPU has no kernel for to fall back on."""

import functools
from typing import Any

from torch import Tensor

from musabridge.patching import Journal, patch
from musabridge.redirect.layouts.registration import operator, register


def _densely(name: str, *operands: Tensor, **options: Any) -> Any:
    return operator(name)(*(each.to_dense() for each in operands), **options)


_KERNELS = {name: functools.partial(_densely, name) for name in ("bmm.out", "baddbmm.out")}


@functools.cache
def _register() -> None:
    register("SparseCsrPrivateUse1", _KERNELS)


@patch("sparse", optional=True)
def _sparse(journal: Journal) -> None:
    _register()
