"""Dropout, a residual and a norm in one call. Models choose these as soon as they find flash_attn."""

import torch
from torch import Tensor
from torch.nn import functional as F

from musabridge.stand_ins.flash.checks import refusal

_Result = Tensor | tuple[Tensor, ...]


def layer_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> _Result:
    """The norm, a second one if there is a `weight1`, and with `prenorm` the sum that was normalised."""
    if return_dropout_mask or out is not None or residual_out is not None:
        raise refusal("musabridge's norms take no return_dropout_mask, out or residual_out.", "Leave it out.")
    total = F.dropout(x.float() if rowscale is None else x.float() * rowscale[..., None], dropout_p)
    if x1 is not None:
        total = total + F.dropout(x1.float(), dropout_p)
    if residual is not None:
        total = total + residual
    normal = (F.rms_norm if is_rms_norm else F.layer_norm)(total, total.shape[-1:], eps=eps)
    results = []
    for factor, addend in ((weight, bias), (weight1, bias1)):
        if factor is not None:
            scaled = normal * (factor.float() + 1 if zero_centered_weight else factor)
            results.append((scaled if addend is None else scaled + addend).to(out_dtype or x.dtype))
    if prenorm:
        kept_type = torch.float32 if residual_in_fp32 else x.dtype
        results.append(total.to(kept_type if residual is None else residual.dtype))
    return results[0] if len(results) == 1 else tuple(results)


def rms_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> _Result:
    operands = x, weight, bias, residual, x1, weight1, bias1
    options = eps, dropout_p, rowscale, prenorm, residual_in_fp32, zero_centered_weight
    return layer_norm_fn(*operands, *options, True, return_dropout_mask, out_dtype, out, residual_out)


class RMSNorm(torch.nn.Module):
    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        dropout_p: float = 0.0,
        zero_centered_weight: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.eps, self.zero_centered_weight = eps, zero_centered_weight
        self.drop = torch.nn.Dropout(dropout_p) if dropout_p else None
        self.weight = torch.nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype))
        self.bias: Tensor | None = None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.weight, float(not self.zero_centered_weight))

    def forward(
        self, x: Tensor, residual: Tensor | None = None, prenorm: bool = False, residual_in_fp32: bool = False
    ) -> _Result:
        dropout = self.drop.p if self.drop and self.training else 0.0
        options = self.eps, dropout, None, prenorm, residual_in_fp32, self.zero_centered_weight
        return rms_norm_fn(x, self.weight, self.bias, residual, None, None, None, *options)
