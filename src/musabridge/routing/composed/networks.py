"""Norms, dropout and recurrent cells."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.routing.composed.borrowed import normalizes_rows
from musabridge.routing.composed.elementwise import is_float, widened
from musabridge.routing.composed.registry import composes


@composes("_fused_rms_norm", accepts=is_float)
def _rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, epsilon: float | None
) -> tuple[Tensor, Tensor]:
    # Raised here, because torch's kernel for the host does not check.
    if not normalizes_rows(x, shape, weight):
        weighted = "" if weight is None else f" and a weight of size {list(weight.shape)}"
        raise RuntimeError(
            f"Given normalized_shape={list(shape)}, got an input of size {list(x.shape)}{weighted}"
        )
    wide = widened(x)
    mean_square = wide.square().mean(tuple(range(-len(shape), 0)), True)
    rstd = mean_square.add_(torch.finfo(wide.dtype).eps if epsilon is None else epsilon).rsqrt_()
    return (wide * rstd if weight is None else wide * rstd * weight).to(x.dtype), rstd


def _scales_slices(v: Tensor, g: Tensor, dim: int) -> bool:
    is_outer = v.dim() > 0 and dim in (0, v.dim() - 1)
    return is_outer and is_float(v) and v.numel() > 0 and g.dtype == v.dtype and g.numel() == v.size(dim)


def _slices(x: Tensor, dim: int) -> Tensor:
    """A matrix whose rows, or else whose columns, are the slices along the first or the last dimension."""
    return widened(x).reshape((x.size(0), -1) if dim == 0 else (-1, x.size(-1)))


@composes("_weight_norm_interface", accepts=_scales_slices)
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    slices = _slices(v, dim)
    norms = slices.square().sum(int(dim == 0), True).sqrt_()
    return (slices * (g.reshape(norms.shape) / norms)).to(v.dtype).reshape(v.shape), norms.view(g.shape)


@composes("_weight_norm_interface_backward", accepts=_scales_slices)
def _weight_norm_backward(
    gradient: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    slices, upstream = _slices(v, dim), _slices(gradient, dim)
    products = (upstream * slices).sum(int(dim == 0), True)
    norms = norms.reshape(products.shape)
    along = products / norms
    of_v = (upstream - slices * (along / norms)) * (g.reshape(norms.shape) / norms)
    return of_v.to(v.dtype).reshape(v.shape), along.to(g.dtype).view(g.shape)


@composes("native_dropout", accepts=lambda x, p, train: 0 <= p <= 1 and (train is False or is_float(x)))
def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    keep = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p)
    return x * keep * (1 / (1 - p)) if p < 1 else torch.zeros_like(x), keep


@composes("native_dropout_backward")
def _dropout_backward(gradient: Tensor, keep: Tensor, scale: float) -> Tensor:
    if keep.dtype != torch.bool:
        raise RuntimeError(f"The mask of dropout should be of type torch.bool, not {keep.dtype}")
    return gradient * keep * scale


# torch's recurrent layers call these four on any GPU, and has no CPU kernel for them. The workspace
# holds what the backward pass needs.


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@composes("_thnn_fused_lstm_cell")
def _lstm_cell(
    from_input: Tensor, from_hidden: Tensor, cell: Tensor, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, Tensor, Tensor]:
    enter, keep, candidate, emit = (
        _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    ).chunk(4, 1)
    gates = enter, keep, candidate, emit = enter.sigmoid(), keep.sigmoid(), candidate.tanh(), emit.sigmoid()
    new_cell = keep * cell + enter * candidate
    return emit * new_cell.tanh(), new_cell, torch.cat(gates, 1)


@composes("_thnn_fused_lstm_cell_backward_impl")
def _lstm_cell_backward(
    d_hidden: Tensor | None,
    d_new_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    aten = torch.ops.aten
    enter, keep, candidate, emit = workspace.chunk(4, 1)
    d_hidden = torch.zeros_like(cell) if d_hidden is None else d_hidden
    squashed = new_cell.tanh()
    d_cell = _biased(aten.tanh_backward(d_hidden * emit, squashed), d_new_cell)
    parts = (
        aten.sigmoid_backward(d_cell * candidate, enter),
        aten.sigmoid_backward(d_cell * cell, keep),
        aten.tanh_backward(d_cell * enter, candidate),
        aten.sigmoid_backward(d_hidden * squashed, emit),
    )
    d_gates = torch.cat(parts, 1)
    return d_gates, d_cell * keep, d_gates.sum(0) if has_bias else None


@composes("_thnn_fused_gru_cell")
def _gru_cell(
    from_input: Tensor, from_hidden: Tensor, hidden: Tensor, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, Tensor]:
    inputs, hiddens = (
        _biased(from_input, input_bias).chunk(3, 1),
        _biased(from_hidden, hidden_bias).chunk(3, 1),
    )
    reset, keep = (inputs[0] + hiddens[0]).sigmoid(), (inputs[1] + hiddens[1]).sigmoid()
    candidate = (inputs[2] + reset * hiddens[2]).tanh()
    return candidate + keep * (hidden - candidate), torch.cat((reset, keep, candidate, hidden, hiddens[2]), 1)


@composes("_thnn_fused_gru_cell_backward")
def _gru_cell_backward(gradient: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    aten = torch.ops.aten
    reset, keep, candidate, hidden, proposed = workspace.chunk(5, 1)
    d_candidate = aten.tanh_backward(gradient * (1 - keep), candidate)
    d_reset = aten.sigmoid_backward(d_candidate * proposed, reset)
    d_keep = aten.sigmoid_backward(gradient * (hidden - candidate), keep)
    d_input, d_hidden = (
        torch.cat((d_reset, d_keep, d_candidate), 1),
        torch.cat((d_reset, d_keep, d_candidate * reset), 1),
    )
    biases = (d_input.sum(0), d_hidden.sum(0)) if has_bias else (None, None)
    return d_input, d_hidden, gradient * keep, *biases
