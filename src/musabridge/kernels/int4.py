"""Products with weights of 4 bits, as torchao, HQQ and gpt-fast make them."""

from torch import Tensor

from musabridge.kernels.families import Family
from musabridge.kernels.launching import LANES, address, launch
from musabridge.kernels.registry import serves
from musabridge.routing.composed.quantization import multiplies_int4

INT4 = Family("int4")
# With more, it pays to unpack the weights once, and leave the product to the vendor's library.
_MOST_INPUTS = 8


@serves("_weight_int4pack_mm", needs=[INT4], accepts=multiplies_int4)
def _product(x: Tensor, packed: Tensor, group: int, scales: Tensor) -> Tensor:
    x, packed, scales = x.contiguous(), packed.contiguous(), scales.contiguous()
    rows, columns = 8 * len(packed), x.size(1)
    weights = address(packed), address(scales), rows, columns, packed.size(3), group
    if len(x) > _MOST_INPUTS:
        unpacked = x.new_empty(rows, columns)
        launch(INT4, "unpack", x.dtype, packed.numel(), weights, address(unpacked))
        return x.mm(unpacked.T)
    out = x.new_empty(len(x), rows)
    launch(INT4, "multiply", x.dtype, out.numel() * LANES, weights, len(x), address(x), address(out))
    return out
