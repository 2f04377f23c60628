"""Quantized tensors: the operators that CUDA has for them, computed on their integers or their values."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from musabridge.patching import Journal, patch
from musabridge.redirect.layouts.registration import Kernel, borrowed, operator, register
from musabridge.routing.affine import dequantized, integers, is_per_tensor, rounded

# The CPU's kernels for these touch no values.
_ON_ANY_DEVICE = """
    _empty_affine_quantized _empty_per_channel_affine_quantized _reshape_alias as_strided clone
    empty.memory_format empty_like empty_quantized empty_strided q_per_channel_axis q_per_channel_scales
    q_per_channel_zero_points q_scale q_zero_point qscheme set_.source_Storage_storage_offset squeeze
    squeeze.dim squeeze.dims unfold unsqueeze view
"""


def _take_parameters(target: Tensor, source: Tensor) -> None:
    """Python can change a tensor's scales only by giving it another's data, here over the same memory."""
    with torch.inference_mode(target.is_inference()):
        twin = torch.empty_quantized([0], source, dtype=source.dtype, device=target.device)
        target.data = operator("set_.source_Storage_storage_offset")(
            twin, target.untyped_storage(), target.storage_offset(), target.shape, target.stride()
        )


def _copy(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    if not target.is_quantized:
        raise RuntimeError("A quantized tensor cannot be copied to a plain one. Use dequantize().")
    if not source.is_quantized:
        integers(target).copy_(rounded(source.to(target.device), target))
    elif source.dtype != target.dtype:
        raise RuntimeError(f"A {source.dtype} tensor cannot be copied to one of {target.dtype}.")
    else:
        _take_parameters(target, source)
        integers(target).copy_(integers(source), non_blocking)
    return target


def _with_scale_of(model: Tensor, codes: Tensor) -> Tensor:
    if not is_per_tensor(model):
        raise RuntimeError("This operator takes only tensors that are quantized per tensor.")
    codes = codes.to(integers(model).dtype)
    return torch._make_per_tensor_quantized_tensor(codes, model.q_scale(), model.q_zero_point())


def _on_integers(function: Kernel, x: Tensor, *args: Any) -> Any:
    result = function(integers(x), *args)
    if isinstance(result, Tensor):
        return _with_scale_of(x, result)
    return _with_scale_of(x, result[0]), result[1]


def _on_values(function: Kernel, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return _with_scale_of(x, rounded(function(dequantized(x), *args, **kwargs), x))


def _code(value: Any, x: Tensor) -> Tensor:
    """The integers that stand for plain values in `x`."""
    return rounded(torch.as_tensor(value, dtype=torch.float32, device=x.device), x)


def _fill(x: Tensor, value: Any) -> Tensor:
    integers(x).copy_(_code(value, x))
    return x


def _masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    integers(x).masked_fill_(mask, _code(value, x))
    return x


def _put(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, unsafe: bool = False) -> Tensor:
    if accumulate or values.is_quantized:
        raise RuntimeError("An assignment to a quantized tensor takes plain values, and cannot accumulate.")
    operator("index_put_")(integers(x), indices, _code(values, x))
    return x


def _relu_in_place(x: Tensor) -> Tensor:
    integers(x).clamp_(min=x.q_zero_point())
    return x


def _select_into(x: Tensor, dim: int, index: Tensor, *, out: Tensor) -> Tensor:
    selected = x.index_select(dim, index)
    if out.shape != selected.shape:
        out.data = torch.empty_like(selected)
    return out.copy_(selected)


def _max_pool(
    codes: Tensor, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> Tensor:
    wide = codes.to(torch.float32 if codes.itemsize == 1 else torch.float64)
    return F.max_pool2d(wide, size, stride or size, padding, dilation, ceil_mode)


_ON_INTEGERS: dict[str, Kernel] = {
    "flip": torch.flip,
    "index_select": torch.index_select,
    "max.dim": torch.max,
    "min.dim": torch.min,
    "quantized_max_pool2d": _max_pool,
}
_KERNELS: dict[str, Kernel] = {
    **borrowed("QuantizedCPU", _ON_ANY_DEVICE),
    **{name: functools.partial(_on_integers, function) for name, function in _ON_INTEGERS.items()},
    "gelu": functools.partial(_on_values, F.gelu),
    "_adaptive_avg_pool2d": functools.partial(_on_values, F.adaptive_avg_pool2d),
    **dict.fromkeys(("fill_.Scalar", "fill_.Tensor"), _fill),
    **dict.fromkeys(("masked_fill_.Scalar", "masked_fill_.Tensor"), _masked_fill),
    "_copy_from": _copy,
    "_index_put_impl_": _put,
    "dequantize.self": dequantized,
    "index_select.out": _select_into,
    "int_repr": lambda x: integers(x).clone(),
    "relu": lambda x: _relu_in_place(x.clone()),
    "relu_": _relu_in_place,
}


@functools.cache
def _register() -> None:
    register("QuantizedPrivateUse1", _KERNELS)


@patch("quantized", optional=True)
def _quantized(journal: Journal) -> None:
    _register()
