"""Makes tensors from objects that have `__cuda_array_interface__`.

torch would ask NVIDIA's driver about them.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from musabridge.core.errors import MusabridgeError
from musabridge.patching import Journal, patch
from musabridge.redirect.compiled import extension
from musabridge.redirect.forwarding import musa
from musabridge.redirect.loaded import runtime

_NATIVE: Any = torch._C._VariableFunctions
# By NumPy's letter and number of bytes.
_DTYPES = {
    "b1": torch.bool, "i1": torch.int8, "i2": torch.int16, "i4": torch.int32, "i8": torch.int64,
    "u1": torch.uint8, "u2": torch.uint16, "u4": torch.uint32, "u8": torch.uint64,
    "f2": torch.float16, "f4": torch.float32, "f8": torch.float64,
    "c8": torch.complex64, "c16": torch.complex128,
}  # fmt: skip
_UNREGISTERED, _ON_DEVICE = 0, 2


def _attributes(address: int) -> tuple[int, int]:
    """The kind of memory at `address`, and its device.

    They are the first two fields of the runtime's structure.
    """
    fields = (ctypes.c_int * 64)()
    if runtime().musaPointerGetAttributes(fields, ctypes.c_void_p(address)):
        runtime().musaGetLastError()  # Clears the error, which the next launch would otherwise report.
        return _UNREGISTERED, -1
    return fields[0], fields[1]


def _device_of(address: int) -> torch.device:
    witness = torch.empty(1, device="musa")
    if _attributes(witness.data_ptr()) != (_ON_DEVICE, witness.device.index):
        raise MusabridgeError(
            "This MUSA runtime does not describe pointers as CUDA's does.",
            "Pass the array through DLPack, with torch.from_dlpack.",
        )
    kind, index = _attributes(address)
    if kind == _UNREGISTERED:
        raise MusabridgeError(
            f"The address {address:#x} in `__cuda_array_interface__` is not memory of a MUSA GPU.",
            "Allocate the array through torch or the MUSA runtime, or copy it through the host.",
        )
    return torch.device("musa", index)


def _strides(interface: dict[str, Any], dtype: torch.dtype) -> tuple[int, ...]:
    shape, given = interface["shape"], interface.get("strides")
    if given is None:
        return torch.empty(shape, device="meta").stride()
    if len(given) != len(shape) or any(each < 0 or each % dtype.itemsize for each in given):
        raise ValueError(f"A {dtype} tensor of shape {shape} cannot have the strides {given}, in bytes.")
    return tuple(each // dtype.itemsize for each in given)


def _viewed(array: Any) -> Tensor:
    interface = array.__cuda_array_interface__
    shape, name, (address, is_read_only) = (interface[key] for key in ("shape", "typestr", "data"))
    if is_read_only:
        raise TypeError("A tensor cannot be read-only, as this `__cuda_array_interface__` asks.")
    if name.startswith(">") or (dtype := _DTYPES.get(name.lstrip("<|="))) is None:
        raise TypeError(f"torch has no dtype for the type string {name!r}.")
    strides = _strides(interface, dtype)
    if 0 in shape:
        return torch.empty(shape, dtype=dtype, device=torch.device("musa", musa().current_device()))
    device = _device_of(address)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    storage: Any = torch._C._construct_storage_from_data_pointer(address, device, span * dtype.itemsize)
    storage._owner = array  # A storage keeps its attributes for as long as a tensor uses it.
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)


def _shared(convert: Callable[..., Tensor], *args: Any, **options: Any) -> Tensor:
    array, *rest = args or [options.pop("data" if "data" in options else "obj")]
    return convert(_viewed(array), *rest, **options)


def _copied(data: Any, *, pin_memory: bool = False, **options: Any) -> Tensor:
    if pin_memory:
        raise RuntimeError("Can't pin tensor constructed from __cuda_array_interface__")
    return torch.asarray(_viewed(data), copy=True, **{"requires_grad": False, **options})


def _copied_like(
    model: Tensor, data: Any, *, dtype: Any = None, device: Any = None, **options: Any
) -> Tensor:
    return _copied(
        data, dtype=dtype or model.dtype, device=model.device if device is None else device, **options
    )


@patch("cuda_array_interface", optional=True)
def _cuda_arrays(journal: Journal) -> None:
    for function, handler in (
        (_NATIVE.as_tensor, functools.partial(_shared, _NATIVE.as_tensor)),
        (_NATIVE.asarray, functools.partial(_shared, _NATIVE.asarray)),
        (_NATIVE.tensor, _copied),
        (torch._C.TensorBase.new_tensor, _copied_like),
    ):
        journal.on_undo(extension().intercept(function, "takes_cuda_array", handler))
