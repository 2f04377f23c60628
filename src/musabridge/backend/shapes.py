"""Meta kernels that older torch lacks. Tracing needs them for the shapes of results."""

from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("aten", "IMPL")
_ATTENTION_BACKWARD = "aten::_scaled_dot_product_fused_attention_overrideable_backward"


def _attention_gradients(gradient: Tensor, *operands: Any, **options: Any) -> tuple[Tensor | None, ...]:
    bias, wanted = operands[3:5]
    return *map(torch.empty_like, operands[:3]), bias.new_empty(bias.shape) if wanted[3] else None


def register() -> None:
    if not torch._C._dispatch_has_kernel_for_dispatch_key(_ATTENTION_BACKWARD, "Meta"):
        _library.impl(_ATTENTION_BACKWARD, _attention_gradients, "Meta")
