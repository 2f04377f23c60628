"""Whole LSTM and GRU layers. torch's own composition takes a dozen operators for each step in time."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.nn import functional

from musabridge.kernels import launching, sequences

# A shorter sequence takes less time step by step.
_FEWEST_STEPS = 8


def _step_by_step(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, hidden: Tensor, cell: Tensor | None
) -> list[Tensor]:
    hiddens = []
    for given in inputs:
        sums = hidden @ weight.mT if bias is None else hidden @ weight.mT + bias[:, None]
        if cell is None:
            (reset, keep, candidate), (more_reset, more_keep, proposed) = (
                given.chunk(3, -1),
                sums.chunk(3, -1),
            )
            hidden = (
                (candidate + (reset + more_reset).sigmoid() * proposed)
                .tanh()
                .lerp(hidden, (keep + more_keep).sigmoid())
            )
        else:
            enter, keep, candidate, emit = (given + sums).chunk(4, -1)
            cell = keep.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
            hidden = emit.sigmoid() * cell.tanh()
        hiddens.append(hidden)
    return [torch.stack(hiddens), *([] if cell is None else [cell])]


class _Recurrence(torch.autograd.Function):
    """Gives every hidden state, and an LSTM's last cell."""

    @staticmethod
    def forward(context: Any, *operands: Any) -> tuple[Tensor, ...]:
        hiddens, cells, workspace = torch.ops.musabridge.recur(*operands)
        context.save_for_backward(hiddens, cells, workspace, *operands)
        results = [hiddens[1:], *([] if operands[4] is None else [cells[-1]])]
        return tuple(each.to(operands[0].dtype, copy=True) for each in results)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        hiddens, cells, workspace, *operands = context.saved_tensors
        if torch.is_grad_enabled():  # The gradient is to be differentiated in turn.
            wanted = [each for each, needs in zip(operands, context.needs_input_grad, strict=True) if needs]
            found = iter(torch.autograd.grad(_step_by_step(*operands), wanted, gradients, create_graph=True))
            return tuple(next(found) if needs else None for needs in context.needs_input_grad)
        d_inputs, d_sums, d_hidden, d_cell = torch.ops.musabridge.recur_backward(
            gradients[0], gradients[1] if len(gradients) > 1 else None, operands[1], cells, workspace
        )
        d_sums, earlier = (each.transpose(0, 1).flatten(1, 2) for each in (d_sums, hiddens[:-1]))
        return d_inputs, d_sums.mT @ earlier, None if operands[2] is None else d_sums.sum(1), d_hidden, d_cell


def _layer(x: Tensor, directions: Sequence[Sequence[Tensor]], states: Sequence[Tensor]) -> list[Tensor]:
    """The output, and the last states. Each direction has its two weights and perhaps two biases."""
    inputs = torch.stack(
        [
            functional.linear(x.flip(0) if is_reversed else x, each[0], *each[2:3])
            for is_reversed, each in enumerate(directions)
        ],
        1,
    )
    weight, *bias = (torch.stack(each).to(inputs.dtype) for each in list(zip(*directions, strict=True))[1::2])
    hidden, *cell = (each.to(inputs.dtype) for each in states)
    hiddens, *last_cell = _Recurrence.apply(inputs, weight, *bias or [None], hidden, *cell or [None])  # type: ignore[no-untyped-call, list-item]
    outputs = [each.flip(0) if is_reversed else each for is_reversed, each in enumerate(hiddens.unbind(1))]
    return [torch.cat(outputs, 2), hiddens[-1], *last_cell]


@functools.cache
def _is_available() -> bool:
    return all(map(launching.is_available, sequences.NEEDS))


def _is_eager(tensors: Sequence[Tensor]) -> bool:
    """Whatever traces or transforms the call knows only torch's own operators."""
    return not (
        any(type(each) not in (Tensor, torch.nn.Parameter) for each in tensors)
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch.autograd.forward_ad._current_level >= 0
    )


def _fits(x: Tensor, states: Sequence[Tensor], groups: Sequence[Sequence[Tensor]], ways: int) -> bool:
    """Anything else, such as an LSTM with projections, is left to torch, which also words the errors."""
    if (
        x.dim() != 3
        or len(x) < _FEWEST_STEPS
        or not (x.numel() and x.is_floating_point())
        or states[0].dim() != 3
    ):
        return False
    width = states[0].size(2)
    rows, tensors = (len(states) + 2) * width, [*states, *(each for group in groups for each in group)]
    expected: list[tuple[int, ...]] = [(len(groups), x.size(1), width)] * len(states)
    for place, group in enumerate(groups):
        expected += [(rows, x.size(2) if place < ways else ways * width), (rows, width), (rows,), (rows,)][
            : len(group)
        ]
    is_cast = torch.is_autocast_enabled("musa") and all(each.dtype != torch.float64 for each in (x, *tensors))
    return (
        width > 0
        and [each.shape for each in tensors] == expected
        and all(each.device == x.device and (is_cast or each.dtype == x.dtype) for each in tensors)
    )


def run(op: OpOverload, /, *arguments: Any) -> Any:
    x, given, weights, has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = arguments
    states, ways, each = (
        given if isinstance(given, list) else [given],
        1 + is_bidirectional,
        4 if has_biases else 2,
    )
    groups = [weights[first : first + each] for first in range(0, len(weights), each)]
    if (
        takes := _is_eager([x, *states, *weights])
        and x.dim() == 3
        and len(weights) == layers * ways * each > 0
    ):
        x = x.transpose(0, 1) if is_batch_first else x
    if not (
        takes
        and len(states) == 1 + (op.name() == "aten::lstm.input")
        and _fits(x, states, groups, ways)
        and _is_available()
    ):
        return op._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *arguments)
    ends = []
    for first in range(0, len(groups), ways):
        x = functional.dropout(x, dropout, is_training) if first else x
        x, *last = _layer(x, groups[first : first + ways], [state[first : first + ways] for state in states])
        ends.append(last)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.cat, zip(*ends, strict=True))
