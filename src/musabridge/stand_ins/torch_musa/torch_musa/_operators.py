"""The operators of `operators.txt`, and no fallback: any other raises torch's own error.

Their values come from the routes of musabridge's backend, whose counts nobody reads.
"""

import functools
import re
from pathlib import Path
from typing import Any, NoReturn

import torch

from musabridge import routing
from musabridge.backend import _C
from torch_musa.version import since

_COMPOSITE = (
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)
# In place of the fused attention that `torch_patches/` adds to ATen.
_ATTENTION = [f"_scaled_dot_product_fused_attention_overrideable{suffix}" for suffix in ("", "_backward")]
# torch composes these, and they have no derivative of their own (`csrc/aten/ops/SpectralOps.cpp`).
_TRANSFORMS = "fft_fft fft_ifft fft_irfft fft_rfft stft stft.center".split()
# `csrc/aten/ops/FusedAdam.cpp`, and the stub that `csrc/aten/linalg/BatchLinearAlgebra.cpp` leaves out.
_REFUSALS = {
    "_fused_adam{_,_.tensor_lr} _fused_adamw{_,_.tensor_lr}": "Adam(fused=True) is not supported",
    "linalg_eig{,.out} _linalg_eigvals linalg_eigvals.out": "DispatchStub: missing kernel for musa",
}
_library = torch.library.Library("aten", "IMPL")


def _expanded(text: str) -> list[str]:
    words = re.findall(r"([\w.]+)(?:\{(.*?)\})?", text)
    return [stem + ending for stem, endings in words for ending in endings.split(",")]


def _table() -> dict[str, list[str]]:
    """For each dispatch key, those of this release that the installed torch knows."""
    text = re.sub("#.*", "", Path(__file__).with_name("operators.txt").read_text())
    known, table = set(torch._C._dispatch_get_all_op_names()), dict[str, list[str]]()
    for key, release, names in re.findall(r"\[(\w+) since (.+)\]([^[]*)", text):
        if since(release):
            table.setdefault(key, []).extend(name for name in _expanded(names) if f"aten::{name}" in known)
    return table


def _has(name: str, *keys: str) -> bool:
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key) for key in keys)


def _refuse(message: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(message)


def _assert_at_once(condition: torch.Tensor, message: str = "") -> None:
    """The host waits (`csrc/aten/ops/Assert.cpp`)."""
    if not condition.item():
        raise RuntimeError(message or "Expected Tensor with single nonzero value, but got zero")


def _transform(name: str, *args: Any, **kwargs: Any) -> Any:
    packet, _, variant = name.partition(".")
    op = getattr(getattr(torch.ops.aten, packet), variant or "default")
    with torch._C._AutoDispatchBelowAutograd():
        return op._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def register() -> None:
    # No kernel checks an index (`csrc/aten/ops/musa/Index*.mu`, `torch_patches/c10_macros_Macros.h.patch`).
    _C.remove_guards(["index_range"])
    routing.give_python_routes(routing.Router("PrivateUse3", _C, lambda *check: None))

    kernels = {
        **dict.fromkeys(_expanded("_assert_async{,.msg}"), _assert_at_once),
        **{name: functools.partial(_transform, name) for name in _TRANSFORMS},
        **{
            name: functools.partial(_refuse, why)
            for names, why in _REFUSALS.items()
            for name in _expanded(names)
        },
    }
    for name, kernel in kernels.items():
        _library.impl(name, kernel, "PrivateUse1")

    table = _table()
    # Where our backend has no kernel, torch's own composition serves.
    table["PrivateUse1"] = [
        name
        for name in table["PrivateUse1"] + _ATTENTION
        if _C.has_own_routes(name) or not _has(name, *_COMPOSITE)
    ]
    for key, names in table.items():
        _C.route_only(key, [name for name in names if not _has(name, key)])
