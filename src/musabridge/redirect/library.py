"""`torch.library`: a kernel for the key or device `cuda` serves `musa` tensors.

Where a package has kernels for both, its MUSA kernel wins, whichever it registers first.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.patching.overrides import allow_override, below_autocast
from musabridge.redirect.forwarding import as_musa, translating
from musabridge.redirect.views import caller_is_torch

_CUDA_KEY = re.compile(r"(Autograd|Autocast|Sparse|SparseCsr|Quantized|NestedTensor|)CUDA")
_AUTOCAST = "AutocastPrivateUse1"
# Modules that register on behalf of their callers.
_GO_BETWEENS = ("torch.library", "torch._ops", "contextlib")


def _musa_key(key: Any) -> Any:
    """Takes a key or its name, and gives the same kind of thing."""
    found = _CUDA_KEY.fullmatch(key.name if isinstance(key, torch.DispatchKey) else str(key))
    # torch's own Python kernels for CUDA are written for NVIDIA's cards, and stay where they are.
    if not found or caller_is_torch(*_GO_BETWEENS):
        return key
    name = f"{found[1]}PrivateUse1"
    return name if isinstance(key, str) else torch._C._parse_dispatch_key(name)


def _open_library(original: Callable[..., Any], kind: str, namespace: str, key: str, *place: Any) -> Any:
    return original(kind, namespace, _musa_key(key), *place)


def _fallback(
    original: Callable[..., Any], self: Any, fn: Any, dispatch_key: str = "", **options: Any
) -> Any:
    return original(self, fn, _musa_key(dispatch_key or self.dispatch_key), **options)


def _by_key(original: Callable[..., Any], op: Any, dispatch_key: Any) -> Any:
    return original(op, _musa_key(dispatch_key))


@patch("library")
def _library(journal: Journal) -> None:
    # The entries of torch.library._impls whose MUSA kernel was registered for CUDA.
    borrowed: set[str] = set()

    def impl(
        original: Callable[..., Any], self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any
    ) -> Any:
        given = dispatch_key or self.dispatch_key
        key = _musa_key(given)
        name = op_name if isinstance(op_name, str) else getattr(op_name, "_name", "")
        overload = name.rpartition("::")[2]
        entry = f"{self.ns}/{overload}/{key}"
        is_taken = entry in torch.library._impls
        if key != given:
            if is_taken and entry not in borrowed:
                return None
            borrowed.add(entry)
            if key == _AUTOCAST and fn is not torch.library.fallthrough_kernel:
                fn = functools.partial(below_autocast, fn)
        elif entry in borrowed:
            borrowed.remove(entry)
            allow_override(self.ns, overload, key)
        return original(self, op_name, fn, key, **options)

    journal.wrap(torch._C, "_dispatch_library", _open_library)
    journal.wrap(torch.library.Library, "impl", impl)
    journal.wrap(torch.library.Library, "fallback", _fallback)
    if hasattr(torch.library, "get_kernel"):  # From torch 2.9 on.
        journal.wrap(torch.library, "get_kernel", _by_key)
    journal.wrap(torch._C, "_dispatch_has_kernel_for_dispatch_key", _by_key)


def _python_kernel(original: Callable[..., Any], op: Any, k: Any) -> Any:
    key = _musa_key(k) if isinstance(k, torch.DispatchKey) else k
    borrowed = vars(op).setdefault("_keys_from_cuda", set())
    if key != k:
        if key in op.py_kernels and key not in borrowed:
            return lambda kernel: kernel
        borrowed.add(key)
    elif key in borrowed:
        borrowed.remove(key)
        op.py_kernels.pop(key, None)
    return original(op, key)


@patch("py_impl")
def _python_dispatcher(journal: Journal) -> None:
    journal.wrap(torch._ops.OperatorBase, "py_impl", _python_kernel)


def _register_kernel(original: Callable[..., Any], op: Any, device_types: Any, fn: Any = None) -> Any:
    if device_types is None or caller_is_torch("torch.library", "torch._library."):
        return original(op, device_types, fn)
    types = [device_types] if isinstance(device_types, str) else list(device_types)
    if "musa" in types:
        op._has_musa_kernel = True
    elif "cuda" in types and not getattr(op, "_has_musa_kernel", False):
        types.append("musa")
    if not torch._library.utils.has_tensor_arg(op._opoverload._schema):
        return original(op, types, fn)  # Before torch 2.13, a factory can register its kernel only once.

    def register(kernel: Callable[..., Any]) -> Callable[..., Any]:
        # One type at a time. Given several, torch would use the last type's kernel for all.
        for each in types:
            original(op, each, kernel)
        return kernel

    return register if fn is None else register(fn)


@patch("custom_op")
def _custom_op(journal: Journal) -> None:
    journal.wrap(torch.library.CustomOpDef, "register_kernel", _register_kernel)
    journal.wrap(torch.library.CustomOpDef, "set_kernel_enabled", translating)


def _register_autocast(
    original: Callable[..., Any], op: Any, device_type: str, cast_inputs: torch.dtype, *, lib: Any = None
) -> Any:
    """Before 2.13, torch's own knows only the CPU and CUDA."""
    if as_musa(device_type) != "musa":
        return original(op, device_type, cast_inputs, **({} if lib is None else {"lib": lib}))
    overload = torch._library.utils.lookup_op(op) if isinstance(op, str) else getattr(op, "_opoverload", op)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = torch.amp.autocast_mode._cast((args, kwargs), "musa", cast_inputs)
        return below_autocast(overload, *args, **kwargs)

    if lib is None and (lib := getattr(op, "_lib", None)) is None:
        torch.library._keep_alive.append(lib := torch.library.Library(overload.namespace, "FRAGMENT"))
    return lib.impl(overload, kernel, _AUTOCAST)


@patch("library.autocast")
def _autocast(journal: Journal) -> None:
    for owner in (torch.library, torch.library.CustomOpDef):
        journal.wrap(owner, "register_autocast", _register_autocast)
