"""The loop over time of an LSTM or GRU layer, as two operators of our own. recurrent.py makes layers of them.

Tensors are by time, direction, row and unit. Sums and the LSTM's cell stay in at least float32.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import launch, summed_type
from musabridge.kernels.products import BLAS, operand_type, product
from musabridge.kernels.registry import serves

SEQUENCES = Family("sequences", ("mublas",))
NEEDS = [SEQUENCES, BLAS]

_library = torch.library.Library("musabridge", "FRAGMENT")
_library.define(
    "recur(Tensor inputs, Tensor weight, Tensor? bias, Tensor hidden, Tensor? cell)"
    " -> (Tensor, Tensor, Tensor)"
)
_library.define(
    "recur_backward(Tensor d_hiddens, Tensor? d_cell, Tensor weight, Tensor cells, Tensor workspace)"
    " -> (Tensor, Tensor, Tensor, Tensor?)"
)


def _rows(*tensors: Tensor | None) -> list[Tensor | None]:
    """The cells see all directions as one batch."""
    return [None if x is None else x.flatten(0, 1) for x in tensors]


def _run(name: str, state: Tensor, times: range, step: Callable[[int], Any]) -> None:
    launch(SEQUENCES, name, state.dtype, len(times), state.numel(), step(times[0]), step(times[:2][-1]))


@serves("musabridge::recur", needs=NEEDS)
def _recur(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, hidden: Tensor, cell: Tensor | None
) -> tuple[Tensor, ...]:
    """Every hidden state and cell, the given ones first, and the workspace. Without a cell it is a GRU."""
    steps, dtype, wide = len(inputs), operand_type(weight.dtype, weight.device), summed_type(weight.dtype)
    inputs, weight, sums = (
        inputs.contiguous(),
        weight.to(dtype).contiguous(),
        inputs.new_empty(inputs.shape[1:], dtype=wide),
    )
    hiddens = hidden.new_empty((steps + 1, *hidden.shape), dtype=dtype)
    cells = hidden.new_empty(0 if cell is None else hiddens.shape, dtype=wide)
    workspace = hiddens.new_empty(*inputs.shape[:3], (5 if cell is None else 4) * hidden.size(2))
    biases = None if bias is None else bias[:, None].expand_as(sums).contiguous()
    hiddens[0].copy_(hidden)
    if cell is not None:
        cells[0].copy_(cell)

    def step(time: int) -> Any:
        states = (
            (hiddens[time], hiddens[time + 1])
            if cell is None
            else (cells[time], hiddens[time + 1], cells[time + 1])
        )
        return product(sums, hiddens[time], weight.mT), _rows(
            inputs[time], None, sums, biases, *states, workspace[time]
        )

    _run("gru" if cell is None else "lstm", hiddens[0], range(steps), step)
    return hiddens, cells, workspace


@serves("musabridge::recur_backward", needs=NEEDS)
def _recur_backward(
    d_hiddens: Tensor, d_cell: Tensor | None, weight: Tensor, cells: Tensor, workspace: Tensor
) -> tuple[Tensor | None, ...]:
    """The gradients of the inputs, of the products with `weight`, and of the first hidden state and cell."""
    is_gru, d_hiddens, weight = (
        d_cell is None,
        d_hiddens.contiguous(),
        weight.to(workspace.dtype).contiguous(),
    )
    carried = d_hiddens.new_zeros(d_hiddens.shape[1:], dtype=cells.dtype)
    d_inputs = workspace.new_empty(*workspace.shape[:3], weight.size(1))
    d_sums = torch.empty_like(d_inputs) if is_gru else d_inputs
    d_cell = None if d_cell is None else torch.empty_like(carried).copy_(d_cell)

    def step(time: int) -> Any:
        if is_gru:
            fields = _rows(workspace[time], d_inputs[time], d_sums[time], carried)
        else:
            fields = _rows(d_cell, cells[time], cells[time + 1], workspace[time], d_sums[time], d_cell)
        return product(carried, d_sums[time], weight, 1, is_gru), _rows(d_hiddens[time], carried), fields

    _run("gru_backward" if is_gru else "lstm_backward", carried, range(len(workspace))[::-1], step)
    return d_inputs, d_sums, carried, d_cell
