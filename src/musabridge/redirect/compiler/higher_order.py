"""torch's higher-order operators, such as `cond` and FlexAttention, which list the devices that they know."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.patching.overrides import below_autocast

_KEYS: Any = torch.DispatchKey


@patch("higher_order.autocast", after="torch._higher_order_ops")
def _autocast(journal: Journal) -> None:
    """Each treats autocast on MUSA as it does on CUDA."""
    journal.insert(
        torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS, 0, _KEYS.AutocastPrivateUse1
    )
    for op in torch._ops._higher_order_ops.values():
        if _KEYS.AutocastPrivateUse1 in op.py_kernels:
            continue
        if kernel := op.py_kernels.get(_KEYS.AutocastCUDA):
            journal.set_item(
                op.py_kernels, _KEYS.AutocastPrivateUse1, functools.partial(below_autocast, kernel)
            )
        else:
            journal.replace(
                op, "non_fallthrough_keys", op.non_fallthrough_keys.remove(_KEYS.AutocastPrivateUse1)
            )


def _rng_device(original: Callable[..., str | None], args: Any, kwargs: Any) -> str | None:
    kind = original(args, kwargs)
    on_gpu = kind == "musa" or any(
        isinstance(each, torch.Tensor) and each.device.type == "musa" for each in args
    )
    return "cuda" if on_gpu else kind


@patch("higher_order.random", after="torch._prims.rng_prims")
def _random(journal: Journal) -> None:
    """A compiled checkpoint saves and restores the generator's state, for CUDA through `torch.cuda`."""
    journal.wrap(sys.modules["torch._prims.rng_prims"], "get_device", _rng_device)
