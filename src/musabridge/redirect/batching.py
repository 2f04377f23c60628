"""`torch.vmap` over the fused attention of an outside device, as for per-sample gradients."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.patching import Journal, patch

_FORWARD = torch.ops.aten._scaled_dot_product_fused_attention_overrideable.default
_BACKWARD = torch.ops.aten._scaled_dot_product_fused_attention_overrideable_backward.default
Dims = Sequence[int | None]


def _leading(x: Tensor, dim: int | None, count: int) -> Tensor:
    return x.expand(count, *x.shape) if dim is None else x.movedim(dim, 0)


def _folded(operands: Sequence[Any], dims: Dims, count: int) -> list[Any]:
    """With the mapped dimension joined to the batch."""
    return [_leading(x, dim, count).flatten(0, 1) for x, dim in zip(operands, dims, strict=True)]


def _folded_bias(bias: Tensor | None, dim: int | None, count: int, query: Tensor) -> Tensor | None:
    if bias is None:
        return None
    bias = _leading(bias, dim, count)
    whole = bias[(slice(None), *[None] * (5 - bias.dim()))]
    return whole.expand(-1, len(query) // count, -1, -1, -1).flatten(0, 1)


def _forward(info: Any, dims: Dims, *args: Any, **options: Any) -> Any:
    count, (bias, dropout) = info.batch_size, [*args, None, None][3:5]  # Trailing defaults are left out.
    if dropout and info.randomness != "different":
        raise RuntimeError("vmap: attention with dropout needs randomness='different'.")
    operands = _folded(args[:3], dims[:3], count)
    bias = _folded_bias(bias, None if bias is None else dims[3], count, operands[0])
    out, logsumexp, *rest = _FORWARD(*operands, bias, *args[4:], **options)
    results = (each.unflatten(0, (count, -1)) for each in (out, logsumexp))
    return (*results, *rest), (0, 0, *[None] * len(rest))


def _backward(info: Any, dims: Dims, *args: Any, **options: Any) -> Any:
    count = info.batch_size
    gradients: list[Any]
    if dims[6] is None:
        # The forward call was not mapped, as under `jacrev`. Its dropout mask can be drawn again only at the
        # forward call's sizes.
        mapped = [(x, dim if isinstance(dim, int) else None) for x, dim in zip(args, dims, strict=True)]
        calls = [
            _BACKWARD(*(x if dim is None else x.select(dim, item) for x, dim in mapped), **options)
            for item in range(count)
        ]
        gradients = [None if each[0] is None else torch.stack(each) for each in zip(*calls, strict=True)]
    else:
        operands, results = _folded(args[:4], dims[:4], count), _folded(args[6:8], dims[6:8], count)
        bias = _folded_bias(args[4], dims[4], count, operands[1])
        folded = _BACKWARD(*operands, bias, args[5], *results, *args[8:], **options)
        gradients = [None if each is None else each.unflatten(0, (count, -1)) for each in folded]
    return tuple(gradients), tuple(None if each is None else 0 for each in gradients)


@functools.cache
def _register() -> None:
    torch.library._keep_alive.append(library := torch.library.Library("aten", "IMPL"))
    for op, rule in (_FORWARD, _forward), (_BACKWARD, _backward):
        if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "FuncTorchBatched"):
            torch.library.register_vmap(op, rule, lib=library)


@patch("vmap", optional=True)
def _vmap(journal: Journal) -> None:
    """The rules stay after deactivation: they concern `musa` tensors, which stay too."""
    _register()
