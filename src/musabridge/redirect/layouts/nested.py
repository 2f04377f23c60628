"""Nested tensors. A strided one is a dense buffer on the device, and its components' sizes on the host."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.patching import Journal, patch
from musabridge.patching.overrides import expect_override
from musabridge.redirect.layouts.registration import Kernel, borrowed, operator, register, run_kernel_of

_HOST = "NestedTensorCPU"
_OF_KEYS = 1  # As `mask_type`.
_JAGGED_ATTENTION = "torch.nested._internal.sdpa"
# The CPU's kernels for these only call dense operators on the buffer.
_ON_ANY_DEVICE = """
    _fused_sdp_choice _nested_from_padded_and_nested_example _nested_select_backward _nested_tensor_size
    _nested_tensor_storage_offsets _nested_tensor_strides _safe_softmax _softmax _softmax_backward_data
    _to_copy abs abs_ add_.Tensor alias all.dim bmm cat chunk clone copy_ cos detach div.Scalar div.Tensor
    embedding empty_like eq.Scalar eq.Tensor fill_.Scalar fill_.Tensor ge.Scalar gelu gelu_ gelu_backward
    gt.Scalar is_same_size isinf isnan isneginf isposinf linear linear_backward logical_not logical_not_
    masked_fill.Scalar matmul matmul.out matmul_backward mul.Scalar mul_.Scalar mul_.Tensor narrow
    native_dropout native_dropout_backward neg neg_ normal_ ones_like relu relu_ select.int sgn sgn_ silu
    silu_ silu_backward sin split_with_sizes sqrt squeeze squeeze.dim squeeze.dims sub.Tensor tanh tanh_
    threshold_backward to_padded_tensor transpose.int unbind.int unsqueeze value_selecting_reduction_backward
    values view where.self where.self_out zero_
"""
# The CPU's kernels also serve these, which make a nested tensor from a dense one. A router would refuse them,
# because their sizes are on the host.
_FROM_DENSE = "_nested_from_padded _nested_tensor_from_mask _nested_view_from_buffer"


def _broadcasting(name: str, x: Tensor, other: Any, **options: Any) -> Any:
    """CUDA alone takes a dense operand: [B, 1, D] for [B, *, D], and [C, 1, 1] for [B, C, *, *]."""
    if not (isinstance(x, Tensor) and isinstance(other, Tensor)) or other.is_nested or other.dim() != 3:
        return run_kernel_of(_HOST, name, x, other, **options)
    if x.dim() == 3 and other.shape[:2] == (x.size(0), 1):
        others = other.unbind()
    elif x.dim() == 4 and other.shape[1:] == (1, 1):
        others = (other,) * x.size(0)
    else:
        return run_kernel_of(_HOST, name, x, other, **options)
    pairs = zip(x.unbind(), others, strict=True)
    return torch._nested_tensor_from_tensor_list([operator(name)(*pair, **options) for pair in pairs])


def _rows(x: Tensor, shape: Sequence[int]) -> Tensor:
    sizes = x._nested_tensor_size()
    if len(shape) >= x.dim() or not sizes[:, -len(shape) :].eq(torch.tensor(shape, device="cpu")).all():
        raise RuntimeError(f"normalized_shape={list(shape)} is not the end of every component's shape.")
    return x.contiguous().values()[: int(sizes.prod(1).sum())].view(-1, *shape)


def _shaped_like(rows: Tensor, model: Tensor) -> Tensor:
    sizes = model._nested_tensor_size()
    layout = torch._nested_compute_contiguous_strides_offsets(sizes)
    return torch._nested_view_from_buffer(rows.flatten(), sizes, *layout)


def _layer_norm(x: Tensor, shape: Sequence[int], *rest: Any) -> tuple[Tensor, ...]:
    y, mean, inverse_deviation = torch.native_layer_norm(_rows(x, shape), shape, *rest)
    return _shaped_like(y, x), mean.flatten(), inverse_deviation.flatten()


def _layer_norm_backward(
    gradient: Tensor, x: Tensor, shape: Sequence[int], mean: Tensor, inverse_deviation: Tensor, *rest: Any
) -> tuple[Tensor | None, ...]:
    statistics = (each.view(-1, *[1] * len(shape)) for each in (mean, inverse_deviation))
    d_x, *others = operator("native_layer_norm_backward")(
        _rows(gradient, shape), _rows(x, shape), shape, *statistics, *rest
    )
    return None if d_x is None else _shaped_like(d_x, x), *others


def _padding(x: Tensor, mask: Tensor | None) -> Tensor:
    if mask is not None:
        raise RuntimeError("A nested tensor takes no attention mask: its lengths are the mask.")
    lengths = x._nested_tensor_size()[:, :1]
    return (torch.arange(int(lengths.max()), device="cpu") >= lengths).to(x.device)


def _attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor, Tensor | None]:
    defaults: list[Any] = [None, True, True]
    mask, wants_weights, averages = [*rest[6:9], *defaults[len(rest) - 6 :]]
    padded = [each.to_padded_tensor(0.0) for each in (query, key, value)]
    y, weights = operator("_native_multi_head_attention")(
        *padded, *rest[:6], _padding(key, mask), wants_weights, averages, _OF_KEYS
    )
    if wants_weights:
        unused = _padding(query, None)[:, :, None]
        weights = weights.masked_fill(unused if averages else unused[:, None], 0)
    return torch._nested_from_padded(y, query._nested_tensor_size()), weights


def _encoder_layer(x: Tensor, *rest: Any) -> Tensor:
    padding = _padding(x, rest[17] if len(rest) > 17 else None)
    y = operator("_transformer_encoder_layer_fwd")(x.to_padded_tensor(0.0), *rest[:17], padding, _OF_KEYS)
    return torch._nested_from_padded(y, x._nested_tensor_size())


_KERNELS: dict[str, Kernel] = {
    **borrowed(_HOST, _ON_ANY_DEVICE),
    **{name: functools.partial(_broadcasting, name) for name in ("add.Tensor", "mul.Tensor")},
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "_native_multi_head_attention": _attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}


@functools.cache
def _register() -> None:
    expect_override()
    register("NestedTensorPrivateUse1", _KERNELS)
    register("PrivateUse1", borrowed("CPU", _FROM_DENSE), displaces=True)


@patch("nested", optional=True)
def _nested(journal: Journal) -> None:
    _register()


def _select_attention(
    original: Callable[..., Any], query: Tensor, key: Tensor, value: Tensor, *rest: Any
) -> Any:
    """Chooses a fused form as CUDA does. torch's composition has no causal form for nested tensors."""
    module, flags = sys.modules[_JAGGED_ATTENTION], torch.backends.cuda
    if query.device.type == "musa":
        call = module.SDPAParams(query, key, value, *rest)
        if flags.flash_sdp_enabled() and query.itemsize == 2 and module._can_use_flash_sdpa_jagged(call):
            return module.SDPBackend.FLASH_ATTENTION
        if flags.mem_efficient_sdp_enabled() and module._can_use_efficient_sdpa_jagged(call):
            return module.SDPBackend.EFFICIENT_ATTENTION
    return original(query, key, value, *rest)


@patch("nested.attention", after=_JAGGED_ATTENTION, optional=True)
def _jagged_attention(journal: Journal) -> None:
    journal.wrap(sys.modules[_JAGGED_ATTENTION], "_select_sdp_backend", _select_attention)
