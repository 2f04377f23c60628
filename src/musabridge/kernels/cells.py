"""Single steps of LSTM and GRU layers, which torch's own loops call."""

import functools
from typing import Any

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import launch
from musabridge.kernels.registry import serves

CELLS = Family("cells")
_serves = functools.partial(serves, needs=[CELLS])


def _fit(state: Tensor, *others: tuple[Tensor | None, int]) -> bool:
    """Whether the other tensors match `state`. Each comes with the number of gates in its rows."""
    return (
        state.is_floating_point()
        and state.dim() == 2
        and all(
            x is None or (x.dtype, x.shape) == (state.dtype, (len(state), gates * state.size(1)))
            for x, gates in others
        )
    )


def _rows(bias: Tensor | None, state: Tensor) -> Tensor | None:
    return None if bias is None else bias.reshape(1, -1).expand(len(state), -1)


def _steps(gates: int) -> Any:
    return lambda from_input, from_hidden, state, input_bias, hidden_bias: (
        state.dim() == 2
        and _fit(
            state,
            *(
                (x, gates)
                for x in (from_input, from_hidden, _rows(input_bias, state), _rows(hidden_bias, state))
            ),
        )
    )


def _wider(state: Tensor, gates: int) -> Tensor:
    return state.new_empty(len(state), gates * state.size(1))


@_serves("_thnn_fused_lstm_cell", accepts=_steps(4))
def _lstm(
    from_input: Tensor, from_hidden: Tensor, state: Tensor, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, ...]:
    results = _wider(state, 1), _wider(state, 1), _wider(state, 4)
    gates = from_input, _rows(input_bias, state), from_hidden, _rows(hidden_bias, state)
    launch(CELLS, "lstm", state.dtype, state.numel(), gates, state, results)
    return results


@_serves(
    "_thnn_fused_lstm_cell_backward_impl",
    accepts=lambda d_hidden, d_new_cell, cell, new_cell, workspace: _fit(
        cell, (d_hidden, 1), (d_new_cell, 1), (new_cell, 1), (workspace, 4)
    ),
)
def _lstm_backward(
    d_hidden: Tensor | None,
    d_new_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    d_gates, d_cell = _wider(cell, 4), _wider(cell, 1)
    launch(
        CELLS,
        "lstm_backward",
        cell.dtype,
        cell.numel(),
        d_hidden,
        None,
        d_new_cell,
        cell,
        new_cell,
        workspace,
        d_gates,
        d_cell,
    )
    return d_gates, d_cell, d_gates.sum(0) if has_bias else None


@_serves("_thnn_fused_gru_cell", accepts=_steps(3))
def _gru(
    from_input: Tensor, from_hidden: Tensor, state: Tensor, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, ...]:
    results = _wider(state, 1), _wider(state, 5)
    gates = from_input, _rows(input_bias, state), from_hidden, _rows(hidden_bias, state)
    launch(CELLS, "gru", state.dtype, state.numel(), gates, state, results)
    return results


@_serves("_thnn_fused_gru_cell_backward", accepts=lambda gradient, workspace: _fit(gradient, (workspace, 5)))
def _gru_backward(gradient: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    results = _wider(gradient, 3), _wider(gradient, 3), _wider(gradient, 1)
    launch(CELLS, "gru_backward", gradient.dtype, gradient.numel(), gradient, None, workspace, results)
    return *results, *(torch.sum(each, 0) if has_bias else None for each in results[:2])
