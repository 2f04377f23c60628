"""What a ReduceOp means, in terms of the few operations that gloo has."""

from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from musabridge.core.errors import MusabridgeError

_Kind: Any = c10d.ReduceOp.RedOpType
_SCALED_SUMS = (_Kind.AVG, _Kind.PREMUL_SUM)
# As NCCL does. gloo would add the bytes.
_ON_BOOLEANS = {_Kind.SUM: _Kind.MAX, _Kind.PRODUCT: _Kind.MIN}


class Reduction:
    """Refuses what it cannot do for a tensor like `sample`, before any rank has sent anything."""

    def __init__(self, boxed: Any, sample: Tensor) -> None:
        number, tensor_factor, factor = torch.ops.musabridge.describe_reduction(boxed)
        self._kind, self._dtype = _Kind(number), sample.dtype
        self._factor = factor if tensor_factor is None else tensor_factor.item()
        basic = _Kind.SUM if self._kind in _SCALED_SUMS else self._kind
        if sample.is_sparse and (basic != _Kind.SUM or self._dtype == torch.bool):
            raise MusabridgeError(
                f"ReduceOp.{self._kind.name} is not supported for a sparse tensor of {self._dtype}.",
                "Call to_dense() first.",
            )
        if (self._kind == _Kind.AVG and self._dtype == torch.bool) or (
            self._kind == _Kind.PREMUL_SUM and not self._dtype.is_floating_point
        ):
            raise MusabridgeError(
                f"ReduceOp.{self._kind.name} is not defined for {self._dtype}.",
                "Convert the tensor to float.",
            )
        self.gloo_op = c10d.ReduceOp(_ON_BOOLEANS.get(basic, basic) if self._dtype == torch.bool else basic)

    def operand(self, host: Tensor) -> Tensor:
        """This rank's contribution, in a type that gloo reduces well."""
        if self._dtype == torch.bool:
            return host.view(torch.uint8)
        if self._dtype in (torch.int16, torch.uint16, torch.uint32):
            return host.long()
        if self._dtype.is_floating_point and self._dtype.itemsize < 4:
            host = host.float()
        return host * self._factor if self._kind == _Kind.PREMUL_SUM else host

    def result(self, total: Tensor, ranks: int) -> Tensor:
        if self._kind == _Kind.AVG:
            total = total.coalesce() if total.is_sparse else total
            total = total.div(ranks, rounding_mode=None if self._dtype.is_floating_point else "trunc")
        return total.to(self._dtype)
