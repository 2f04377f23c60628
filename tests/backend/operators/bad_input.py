"""Spoils a good call of each row of the operator table, one argument at a time, as its schema suggests."""

from dataclasses import dataclass

import torch

aten = torch.ops.aten


@dataclass(frozen=True)
class Blank:
    """A tensor that is yet to be made, so that each call on each device gets its own."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    expanded: bool = False

    def make(self, device):
        shape = [1] * len(self.shape) if self.expanded else self.shape
        if self.dtype == torch.bits8:
            return torch.ones(shape, dtype=torch.uint8).to(device).view(self.dtype).expand(self.shape)
        if self.dtype == torch.int64:  # Valid as indices, and as divisors.
            values = torch.ones(shape, dtype=self.dtype)
        else:
            values = (torch.arange(torch.Size(shape).numel()).view(shape) % 5 / 8 + 0.25).to(self.dtype)
        return values.to(device).expand(self.shape)


def floats(*shape):
    return Blank(shape)


def indices(*shape):
    return Blank(shape, torch.int64)


_MATRIX, _MASK, _IMAGE, _POOLED = (
    floats(3, 3),
    Blank((3, 3), torch.bool),
    floats(2, 2, 4, 4),
    floats(2, 2, 2, 2),
)
# Good values. The first of these that has one decides: the row, its category, the argument's name, the
# schema's default, the argument's type.
_BY_TYPE = {"Tensor": _MATRIX, "number": 1, "float": 0.5, "int": 1, "bool": False}
_BY_NAME = {
    "dim": 1,
    "index": indices(3, 3),
    "mask": _MASK,
    "condition": _MASK,
    "tensors": [_MATRIX, _MATRIX],
    "min": 0,
    "rounding_mode": "floor",
    "input_dtype": torch.float32,
    "train": True,
    "training": True,
    "output_mask": [True] * 3,
    "normalized_shape": [3],
    "kernel_size": [2, 2],
    "output_size": [2, 2],
    "stride": [2, 2],
    "padding": [0, 0],
    "dilation": [1, 1],
    "output_padding": [0, 0],
    "divisor_override": None,
    "bias_sizes": None,
    **dict.fromkeys("weight bias running_mean running_var save_mean save_invstd".split(), floats(3)),
    **dict.fromkeys(("mean", "rstd"), floats(3, 1)),
    **dict.fromkeys(("query", "key", "value"), floats(2, 2, 4, 8)),
}
_POOL = {"self": _IMAGE, "grad_output": _POOLED, "indices": indices(2, 2, 2, 2)}
_CONVOLUTION = {"input": _IMAGE, "weight": _POOLED, "bias": floats(2), "grad_output": _POOLED}
_ATTENTION = {"attn_mask": floats(4, 4)}
_BY_CATEGORY = {
    **dict.fromkeys(("pool", "pool_backward", "adaptive_average", "adaptive_average_backward"), _POOL),
    **dict.fromkeys(("convolution", "convolution_backward"), _CONVOLUTION),
    **dict.fromkeys(("attention", "attention_backward"), _ATTENTION),
    "index_select": {"index": indices(3)},
    "group_norm": {"num_groups": 3},
    "dropout_backward": {"scale": 2.0},
}
_BY_ROW = {
    "bmm": dict.fromkeys(("self", "mat2"), floats(2, 3, 3)),
    "baddbmm": dict.fromkeys(("self", "batch1", "batch2"), floats(2, 3, 3)),
    "bitwise_not": {"self": _MASK},
    **{f"bitwise_{name}.Tensor": {"self": _MASK, "other": _MASK} for name in ("and", "or", "xor")},
    "arange.start_out": {"end": 5, "step": 2, "out": indices(0)},
    "random_.to": {"to": 5},
    "random_.from": {"from": 1, "to": 5},
}

# Under these rows' names the CPU has no kernel, or no checks, so the operator in front of them is called.
FRONTS = {
    "convolution_overrideable": aten.convolution.default,
    "convolution_backward_overrideable": aten.convolution_backward.default,
    "_scaled_dot_product_fused_attention_overrideable": aten.scaled_dot_product_attention.default,
    "_fused_rms_norm": aten.rms_norm.default,
    "native_batch_norm": aten.batch_norm.default,
    "native_group_norm": aten.group_norm.default,
}
# Autograd alone calls these, after their forward operator.
GRADIENTS = {
    "_scaled_dot_product_fused_attention_overrideable_backward": aten.scaled_dot_product_attention.default,
    "_fused_rms_norm_backward": aten.rms_norm.default,
}


def _type(argument):
    """Without `Optional`."""
    kind = argument.real_type
    return str(kind.getElementType() if isinstance(kind, torch.OptionalType) else kind).replace(
        "SymInt", "int"
    )


def _fits(value, kind):
    return isinstance(value, Blank) == (kind == "Tensor")


def good_arguments(row, op):
    arguments = {}
    for argument in op._schema.arguments:
        name, kind = argument.name, _type(argument)
        named = {**_BY_NAME, **_BY_CATEGORY.get(row.category, {}), **_BY_ROW.get(row.operator, {})}
        if argument.is_out and name not in _BY_ROW.get(row.operator, {}):
            continue
        if name in named and _fits(named[name], kind):
            arguments[name] = [1] if (name, kind) == ("dim", "List[int]") else named[name]
        elif not argument.has_default_value():
            arguments[name] = _BY_TYPE[kind]
    return arguments


def _in_other_dtypes(good):
    dtypes = torch.float32, torch.float64, torch.int64, torch.bool, torch.complex64
    return [Blank(good.shape, dtype) for dtype in dtypes if dtype != good.dtype]


def spoiled_tensors(good):
    shape = good.shape
    resized = [(*shape[:at], new, *shape[at + 1 :]) for at, old in enumerate(shape) for new in (old + 2, 0)]
    return [Blank(each, good.dtype) for each in (*resized, (), shape[1:], (*shape, 2))] + _in_other_dtypes(
        good
    )


def _trusts_sizes(op):
    """The CPU's kernels for these corrupt memory on bad sizes, so they get only bad dtypes."""
    name = op.overloadpacket.__name__
    return torch.Tag.pointwise not in op.tags and ("_backward" in name or name == "_native_batch_norm_legit")


def _spoiled(op, argument, good):
    kind = _type(argument)
    if _trusts_sizes(op):
        return _in_other_dtypes(good) if isinstance(good, Blank) else []
    if isinstance(good, Blank):
        # Other kernels of the CPU do not check, and write past the end of an expanded output.
        is_checked = argument.alias_info and torch.Tag.pointwise in op.tags
        expanded = [Blank(good.shape, good.dtype, expanded=True)] if is_checked else []
        return expanded + (_in_other_dtypes(good) if argument.is_out else spoiled_tensors(good))
    if kind == "List[Tensor]":
        return [[], *([good[0], each] for each in spoiled_tensors(good[1]))]
    if kind == "List[int]":
        good = good or [1]
        return [[], good * 2, *([*good[:-1], each] for each in (-9, 0, 9))]
    return {
        "int": [-9, 0, 9],
        "float": [-9.0, 9.0],
        "number": [-9, 1j, 1e300, True],
        "bool": [False, True],
        "str": ["bad"],
        "ScalarType": [torch.int64, torch.bool, torch.float64],
    }.get(kind, [])


def spoiled_arguments(op, good):
    """Many are good still. The CPU tells which."""
    for argument in op._schema.arguments:
        for value in _spoiled(op, argument, good.get(argument.name)):
            yield {**good, argument.name: value}
    if list(good) == ["self"]:  # Some take any shape and any numbers.
        yield {"self": Blank(good["self"].shape, torch.bits8, expanded=True)}
    # Such as two booleans, which each alone would be promoted.
    for dtype in torch.int64, torch.bool:
        yield {
            name: Blank(value.shape, dtype) if getattr(value, "dtype", None) == torch.float32 else value
            for name, value in good.items()
        }
