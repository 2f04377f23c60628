"""The fused steps of Adam, AdamW, SGD and Adagrad. The compositions take mixed lists, and word errors."""

import functools
from typing import Any

from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.lists import are_alike, are_single_floats, launch_over
from musabridge.kernels.registry import serves

OPTIMIZERS = Family("optimizers")
_Tensors = list[Tensor]


def _steps(
    lists: list[_Tensors], counts: _Tensors | None, lr: Tensor | float, *numbers: Tensor | None
) -> bool:
    rate = [lr] if isinstance(lr, Tensor) and not (lr.is_cpu and lr.numel() == 1) else []
    return (
        are_alike(*lists)
        and (counts is None or len(counts) == len(lists[0]))
        and are_single_floats(*rate, *numbers, *(counts or ()))
    )


def _step(
    name: str, lists: list[_Tensors], counts: _Tensors, settings: tuple[Any, ...], **descent: Any
) -> None:
    lr, scale = descent["lr"], descent["grad_scale"]
    rate = lr if isinstance(lr, Tensor) and not lr.is_cpu else None
    addresses = [0 if each is None else each.data_ptr() for each in (rate, scale, descent["found_inf"])]
    common = (
        *addresses,
        float(lr) if rate is None else 0.0,
        float(descent["weight_decay"]),
        descent["maximize"],
    )
    # The gradients are written only to leave them unscaled.
    written = [place for place in range(len(lists)) if place != 1 or scale is not None]
    launch_over(OPTIMIZERS, name, lists, range(len(lists)), written, (common, settings), counts=counts)


def _adam(
    is_decoupled: bool,
    parameters: _Tensors,
    gradients: _Tensors,
    means: _Tensors,
    squares: _Tensors,
    peaks: _Tensors,
    counts: _Tensors,
    *,
    lr: Tensor | float,
    beta1: float,
    beta2: float,
    eps: float,
    amsgrad: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
    **descent: Any,
) -> None:
    lists, settings = (
        [parameters, gradients, means, squares, *[peaks] * amsgrad],
        (beta1, beta2, eps, is_decoupled, amsgrad),
    )
    _step("adam", lists, counts, settings, lr=lr, grad_scale=grad_scale, found_inf=found_inf, **descent)


def _takes_adam(
    parameters: _Tensors,
    gradients: _Tensors,
    means: _Tensors,
    squares: _Tensors,
    peaks: _Tensors,
    counts: _Tensors,
    lr: Tensor | float,
    amsgrad: bool,
    grad_scale: Tensor | None,
    found_inf: Tensor | None,
) -> bool:
    return _steps(
        [parameters, gradients, means, squares, *[peaks] * amsgrad], counts, lr, grad_scale, found_inf
    )


for _name in "_fused_adam_", "_fused_adamw_":
    serves(_name, f"{_name}.tensor_lr", needs=[OPTIMIZERS], accepts=_takes_adam)(
        functools.partial(_adam, "adamw" in _name)
    )


@serves(
    "_fused_sgd_",
    "_fused_sgd_.tensor_lr",
    needs=[OPTIMIZERS],
    accepts=lambda parameters, gradients, velocities, momentum, lr, grad_scale, found_inf: _steps(
        [parameters, gradients, *[velocities] * bool(momentum or velocities)], None, lr, grad_scale, found_inf
    ),
)
def _sgd(
    parameters: _Tensors,
    gradients: _Tensors,
    velocities: _Tensors,
    *,
    momentum: float,
    lr: Tensor | float,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
    **descent: Any,
) -> None:
    lists = [parameters, gradients, *[velocities] * bool(velocities)]
    settings = momentum, 1 - dampening, bool(velocities), is_first_step, nesterov
    _step("sgd", lists, [], settings, lr=lr, grad_scale=grad_scale, found_inf=found_inf, **descent)


@serves(
    "_fused_adagrad_",
    "_fused_adagrad_.tensor_lr",
    needs=[OPTIMIZERS],
    accepts=lambda parameters, gradients, sums, counts, lr, grad_scale, found_inf: _steps(
        [parameters, gradients, sums], counts, lr, grad_scale, found_inf
    ),
)
def _adagrad(
    parameters: _Tensors,
    gradients: _Tensors,
    sums: _Tensors,
    counts: _Tensors,
    *,
    lr: Tensor | float,
    lr_decay: float,
    eps: float,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
    **descent: Any,
) -> None:
    lists = [parameters, gradients, sums]
    _step(
        "adagrad",
        lists,
        counts,
        (lr_decay, eps),
        lr=lr,
        grad_scale=grad_scale,
        found_inf=found_inf,
        **descent,
    )
