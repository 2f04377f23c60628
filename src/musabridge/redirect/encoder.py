"""`nn.TransformerEncoder` leaves zeros at padded positions when it infers, as it does on CUDA.

There torch packs the batch into a nested tensor, and pads the result again. Here every layer would have to
pad it, a sequence at a time, so the padding is masked instead.
"""

import types
from collections.abc import Callable

import torch
from torch import Tensor

from musabridge.patching import Journal, patch

_PACKS_WHEN_COMPILED = torch.__version__ < "2.10"


class _Methods(torch.nn.TransformerEncoder):
    """For the encoder's own class. TorchScript must be able to compile them."""

    _own_forward: Callable[..., Tensor]

    def _is_packed_on_cuda(self, src: Tensor, padding: Tensor) -> bool:
        if src.device.type in ["cpu", "cuda", "xpu"] or src.is_meta or src.is_nested:
            return False
        layer = self.layers[0]
        if not torch.backends.mha.get_fastpath_enabled() or layer.training or torch.is_autocast_enabled():
            return False
        if not hasattr(self, "use_nested_tensor") or not self.use_nested_tensor:
            return False
        is_mask = padding.dtype == torch.bool or padding.is_floating_point()
        if src.dim() != 3 or padding.shape != src.shape[:2] or not is_mask:
            return False
        attention = layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias
        projection = layer.self_attn.out_proj.weight, layer.self_attn.out_proj.bias
        norms = layer.norm1.weight, layer.norm1.bias, layer.norm2.weight, layer.norm2.bias
        linear = layer.linear1.weight, layer.linear1.bias, layer.linear2.weight, layer.linear2.bias
        tensors = (src, *attention, *projection, *norms, *linear)
        if torch.overrides.has_torch_function(tensors):
            return False
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            return False
        if not getattr(self, "mask_check", True):
            return True
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole block.)
            if torch.compiler.is_compiling() and not _PACKS_WHEN_COMPILED:
                return False
        return torch._nested_tensor_from_mask_left_aligned(src, padding.logical_not())

    def _forward_as_if_packed(self, src: Tensor, padding: Tensor) -> Tensor:
        # Packing keeps the start of each row, whichever positions the mask names.
        lengths = padding.logical_not().sum(1, keepdim=True)
        dropped = torch.arange(src.size(1), device=src.device) >= lengths
        mask = torch.zeros_like(dropped, dtype=src.dtype).masked_fill(dropped, float("-inf"))
        output = src.masked_fill(dropped.unsqueeze(2), 0)
        for layer in self.layers:
            output = layer(output, src_mask=None, is_causal=False, src_key_padding_mask=mask)
        output = output.masked_fill(dropped.unsqueeze(2), 0)
        if self.norm is not None:
            output = self.norm(output)
        return output

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        padding = src_key_padding_mask
        if mask is None and padding is not None and self._is_packed_on_cuda(src, padding):
            return self._forward_as_if_packed(src, padding)
        return self._own_forward(src, mask, padding, is_causal)


@patch("TransformerEncoder")
def _encoder(journal: Journal) -> None:
    encoder = torch.nn.TransformerEncoder
    own = encoder.forward
    # A copy, because TorchScript knows a method by its function's name.
    renamed = types.FunctionType(
        own.__code__, own.__globals__, "_own_forward", own.__defaults__, own.__closure__
    )
    renamed.__annotations__ = own.__annotations__
    for method in (renamed, _Methods._is_packed_on_cuda, _Methods._forward_as_if_packed):
        journal.add(encoder, method.__name__, method)
    journal.replace(encoder, "forward", _Methods.forward)
