"""Operators that a device has no kernel for, composed on it from those that it has.

The dispatcher asks for an operator's composition when it first needs one, so nothing here costs time
at activation.
"""

import functools
import importlib
import threading
from typing import Any, NoReturn

import torch
from torch._ops import OpOverload

from musabridge.routing import Router
from musabridge.routing.composed import (  # noqa: F401
    activations,
    attention,
    binning,
    borrowed,
    elementwise,
    indexing,
    losses,
    networks,
    ordering,
    patches,
    quantization,
    random,
    reductions,
    sync_batch_norm,
    synonyms,
    training,
    transformer,
    upsampling,
)
from musabridge.routing.composed.forms import TARGETS, Targets
from musabridge.routing.composed.registry import CALLER, COMPOSITIONS, KERNELS, Composition, find, overload

# The key is True for our kernel, and False for the composition. The value is the route, and whether it was
# written for exactly this overload.
_Routes = dict[bool, tuple[Composition, bool]]
_served: dict[tuple[str, OpOverload], _Routes] = {}
_lock = threading.Lock()


def load(router: Router, name: str, kernel: bool) -> bool:
    """Register the operator's kernel or composition, and say whether it has one."""
    op = overload(name)
    table = KERNELS if kernel else COMPOSITIONS
    found = op and find(op, table)
    if not (op and found):
        return False
    if torch.__version__ < "2.9":
        # torch's decompositions import Dynamo. In these releases, that import fails while
        # `__torch_function__` is off.
        with torch._C._EnableTorchFunction():
            importlib.import_module("torch._dynamo")
    with _lock:
        if (router.key, op) not in _served:
            _served[router.key, op] = {}
            _library(op.namespace).impl(
                op, functools.partial(_run, router, op, _served[router.key, op]), router.key
            )
        _served[router.key, op][kernel] = table[found], op is found
    return True


@functools.cache
def _library(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "IMPL")


def _run(router: Router, op: OpOverload, routes: _Routes, /, *args: Any, **kwargs: Any) -> Any:
    composition, is_own_form = routes[router.compiled.wants_kernel()]
    targets = None if is_own_form else Targets(op, args, kwargs)
    outer_router, outer_targets = CALLER.set(router), TARGETS.set(targets)
    try:
        with torch._C.DisableTorchFunction():
            if not composition.accepts(args, kwargs):
                _decline()
            results = composition.body(*args, **kwargs)
            if targets is None:
                return results
            # The body was the functional form's, so the caller's inputs are still as they were.
            if not targets.fit(results):
                _decline()
            return targets.write(results)
    finally:
        CALLER.reset(outer_router)
        TARGETS.reset(outer_targets)


def _decline() -> NoReturn:
    CALLER.get().compiled.decline()
    raise NotImplementedError("The router catches this, and takes the next route.")
