"""Every operator that has a muDNN or muRAND kernel. Adding one of a known category is one row.

A row names one overload; its in-place and out= forms come with it. Modes, guards and the other values
are C++ in which the schema's argument names are in scope. A call that fails a row's dtypes or guards
is composed instead, or else goes to the host.
"""

from dataclasses import dataclass, field

NETWORK = ("Half", "BFloat16", "Float")
FLOATS = (*NETWORK, "Double")
NUMBERS = (*FLOATS, "Byte", "Char", "Short", "Int", "Long")
BOOLEANS = ("Bool",)
MUDNN = (*NUMBERS, *BOOLEANS)
ANY = ()


@dataclass(frozen=True)
class Row:
    operator: str
    category: str
    # An enumerator of the category's muDNN class, or an expression that chooses among `Mode::` ones.
    mode: str
    dtypes: tuple[str, ...]
    guards: tuple[str, ...] = ()
    # The first muDNN release that has the mode.
    since: int = 0
    # For the blanks of the category's template.
    values: dict[str, str] = field(default_factory=dict)


def row(
    operator: str,
    category: str,
    mode: str,
    dtypes: tuple[str, ...],
    *guards: str,
    since: int = 0,
    **values: str,
) -> Row:
    return Row(operator, category, mode, dtypes, guards, since, values)


_GELU = 'approximate == "tanh" ? Mode::GELU_TANH{0} : Mode::{1}'
_KNOWN_GELU = 'approximate == "tanh" || approximate == "none"'
_DIVISION = '!rounding_mode ? Mode::TRUEDIV : rounding_mode == "floor" ? Mode::FLOORDIV : Mode::TRUNCATEDIV'
# torch takes these two as roots, which differ from powers at -inf and -0.
_POWER = "exponent.equal(0.5) ? Mode::SQRT : exponent.equal(-0.5) ? Mode::RSQRT : Mode::POW"
_ORDER = "ord.toDouble()"
_PLAIN_ORDER = f"std::isfinite({_ORDER}) && {_ORDER} != 0 && {_ORDER} == static_cast<float>({_ORDER})"
_CORRECTION = "correction.value_or(1).toDouble()"
_WHOLE_CORRECTION = f"{_CORRECTION} >= 0 && {_CORRECTION} == std::floor({_CORRECTION})"
_SOME_FREEDOM = f"{_CORRECTION} < reduced_count(self, dim)"
_SOME_DIMS = "!dim || !dim->empty()"  # To `any` and `all`, an empty list means none.
_AVERAGE = "count_include_pad ? Mode::AVGPOOL_COUNT_PAD : Mode::AVGPOOL_COUNT_WITHOUT_PAD"
_AVERAGE_WINDOW = "kernel_size, stride, padding, {}, divisor_override"
_MAX_WINDOW = "kernel_size, stride, padding, dilation"
_NO_STATISTICS = "Tensor(), Tensor()"
_KNOWN_WIDENING = "!half_to_float || self.scalar_type() == at::kHalf"
_GRADIENT_OF = "grad_output.dtype() == {}.dtype()"
_DILATED = "dilation.front() > 0 && dilation.back() > 0"
_WRITTEN_OUT = '!is_better_in_place(index, "{}")'
_LONG_INDICES = "indices.scalar_type() == at::kLong"
_PRECISE = "share_precision(input, {{{}}})"
_BATCH = "weight, bias, running_mean, running_var"

# fmt: off
TABLE = (
    *(row(name, "unary", name.upper(), FLOATS) for name in (
        "sqrt", "rsqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "acos", "atan", "tanh",
        "erf", "floor", "ceil", "round", "reciprocal", "sigmoid", "silu", "mish", "hardswish",
    )),
    row("abs", "unary", "ABS", NUMBERS),
    row("sign", "unary", "SIGN", NUMBERS),
    row("relu", "unary", "RELU", NUMBERS),
    row("neg", "unary", "MUL", NUMBERS, scalars="-1"),
    row("trunc", "unary", "TRUNCATEDIV", NUMBERS, scalars="1"),
    row("pow.Tensor_Scalar", "unary", _POWER, FLOATS, scalars="exponent"),
    row("gelu", "unary", _GELU.format("", "GELU"), FLOATS, _KNOWN_GELU),
    row("hardsigmoid", "unary", "HARDSIGMOID", FLOATS, scalars="1.0 / 6, 0.5"),
    row("leaky_relu", "unary", "LEAKY_RELU", FLOATS, scalars="negative_slope"),
    row("elu", "unary", "ELU", FLOATS, "scale.equal(1) && input_scale.equal(1)", scalars="alpha"),
    row("softplus", "unary", "SOFTPLUS", FLOATS, scalars="beta, threshold"),
    row("isnan", "predicate", "IS_NAN", FLOATS),
    row("isinf", "predicate", "IS_INF", FLOATS),
    row("logical_not", "predicate", "EQ", MUDNN, scalars="0"),
    row("bitwise_not", "unary", "EQ", BOOLEANS, scalars="0"),
    row("clamp", "clip", "CLIP", NUMBERS, bounds="min, max"),
    row("clamp_min", "clip", "CLIP", NUMBERS, bounds="min, {}"),
    row("clamp_max", "clip", "CLIP", NUMBERS, bounds="{}, max"),

    row("add.Tensor", "binary", "ADD_ALPHA", NUMBERS, scalars="alpha"),
    row("sub.Tensor", "binary", "SUB_ALPHA", NUMBERS, scalars="alpha"),
    row("mul.Tensor", "binary", "MUL", NUMBERS),
    row("div.Tensor", "binary", "TRUEDIV", FLOATS),
    row("div.Tensor_mode", "binary", _DIVISION, NUMBERS),
    row("floor_divide", "binary", "FLOORDIV", NUMBERS),
    row("remainder.Tensor", "binary", "FLOORMOD", NUMBERS),
    row("fmod.Tensor", "binary", "TRUNCATEMOD", NUMBERS),
    row("pow.Tensor_Tensor", "binary", "POW", FLOATS),
    row("maximum", "binary", "MAX", NUMBERS),
    row("minimum", "binary", "MIN", NUMBERS),
    *(row(f"{name}.{kind}", "comparison", name.upper(), MUDNN)
      for name in ("eq", "ne", "lt", "le", "gt", "ge") for kind in ("Tensor", "Scalar")),
    *(row(name, "comparison", name.upper(), MUDNN) for name in ("logical_and", "logical_or", "logical_xor")),
    *(row(f"bitwise_{name}.Tensor", "binary", f"LOGICAL_{name.upper()}", BOOLEANS)
      for name in ("and", "or", "xor")),
    # The schemas name the saved tensor that each mode expects: the output for two, the input for the rest.
    row("sigmoid_backward", "binary", "SIGMOID_BW", FLOATS),
    row("tanh_backward", "binary", "TANH_BW", FLOATS),
    row("silu_backward", "binary", "SILU_BW", FLOATS),
    row("gelu_backward", "binary", _GELU.format("_BW", "GELU_NONE_BW"), FLOATS, _KNOWN_GELU),
    row("threshold_backward", "binary", "THRESHOLD_BW", FLOATS, scalars="threshold"),
    row("leaky_relu_backward", "binary", "LEAKY_RELU_BW", FLOATS, scalars="negative_slope"),

    row("lerp.Scalar", "interpolation", "", FLOATS),
    row("addcmul", "ternary", "ADDCMUL_ALPHA", NUMBERS),
    row("addcdiv", "ternary", "ADDCDIV_ALPHA", FLOATS),
    row("where.self", "where", "SELECT", MUDNN),
    row("fill_.Scalar", "fill", "", ANY, value="value"),
    row("zero_", "fill", "", ANY, value="0"),
    row("masked_fill_.Scalar", "masked_fill", "", MUDNN),

    row("mm", "product", "", NETWORK),
    row("bmm", "product", "", NETWORK),
    row("addmm", "product_and_sum", "", NETWORK),
    row("baddbmm", "product_and_sum", "", NETWORK, "batch1.dtype() == batch2.dtype()"),
    row("_scaled_mm", "scaled_product", "", ANY, "out_dtype && !scale_result.defined()"),

    row("sum.dim_IntList", "reduce", "ADD", NUMBERS),
    row("mean.dim", "reduce", "MEAN", FLOATS),
    row("prod.dim_int", "reduce", "PROD", NUMBERS),  # Not MUL, which gives zeros.
    row("amax", "reduce", "MAX", NUMBERS),
    row("amin", "reduce", "MIN", NUMBERS),
    row("any", "reduce", "OR", MUDNN, dims="{}"),
    row("any.dim", "reduce", "OR", MUDNN),
    row("any.dims", "reduce", "OR", MUDNN, _SOME_DIMS),
    row("all", "reduce", "AND", MUDNN, dims="{}"),
    row("all.dim", "reduce", "AND", MUDNN),
    row("all.dims", "reduce", "AND", MUDNN, _SOME_DIMS),
    row("linalg_vector_norm", "reduce", "NORM", FLOATS, _PLAIN_ORDER, scalars=_ORDER),
    row("var.correction", "spread", "VARIANCE", FLOATS, _WHOLE_CORRECTION, _SOME_FREEDOM, since=3100),
    row("std.correction", "spread", "STD", FLOATS, _WHOLE_CORRECTION, _SOME_FREEDOM, since=3100),
    row("max.dim", "extreme", "MAX", NUMBERS),
    row("min.dim", "extreme", "MIN", NUMBERS),
    row("argmax", "extreme_index", "MAX", NUMBERS),
    row("argmin", "extreme_index", "MIN", NUMBERS),
    row("_softmax", "softmax", "SOFTMAX", FLOATS, _KNOWN_WIDENING),
    row("_log_softmax", "softmax", "LOGSOFTMAX", FLOATS, _KNOWN_WIDENING),
    row("_softmax_backward_data", "softmax_backward", "SOFTMAX", FLOATS, _GRADIENT_OF.format("output")),
    row("_log_softmax_backward_data", "softmax_backward", "LOGSOFTMAX", FLOATS,
        _GRADIENT_OF.format("output")),
    row("cumsum", "accumulate", "ADD", NUMBERS),
    row("cumprod", "accumulate", "MUL", NUMBERS),
    row("arange.start_out", "range", "", ANY),
    row("sort.stable", "sort", "", NUMBERS),
    row("topk", "top_k", "", (*FLOATS, "Int")),

    row("cat", "concatenate", "", MUDNN),
    row("gather", "gather", "", MUDNN, _WRITTEN_OUT.format("gather")),
    row("index_select", "index_select", "", MUDNN),
    row("scatter.src", "scatter", "UPDATE_ONLY", MUDNN, source="src"),
    row("scatter.value", "scatter", "UPDATE_ONLY", MUDNN, source="at::full({}, value, self.options())"),
    row("scatter_add", "scatter", "ADD", NUMBERS, _WRITTEN_OUT.format("scatter_add"), source="src"),

    row("convolution_overrideable", "convolution", "", NETWORK, _DILATED),
    row("convolution_backward_overrideable", "convolution_backward", "", NETWORK,
        _GRADIENT_OF.format("input")),
    row("max_pool2d_with_indices", "pool", "MAXPOOL", NETWORK, window=_MAX_WINDOW),
    row("max_pool2d_with_indices_backward", "pool_backward", "MAXPOOL", NETWORK,
        _LONG_INDICES, window=_MAX_WINDOW),
    row("adaptive_max_pool2d", "pool", "ADAPTIVE_MAXPOOL", NETWORK),
    row("adaptive_max_pool2d_backward", "pool_backward", "ADAPTIVE_MAXPOOL", NETWORK, _LONG_INDICES),
    row("avg_pool2d", "pool", _AVERAGE, NETWORK, window=_AVERAGE_WINDOW, indices="{}"),
    row("avg_pool2d_backward", "pool_backward", _AVERAGE, NETWORK, window=_AVERAGE_WINDOW, indices="{}"),
    row("_adaptive_avg_pool2d", "adaptive_average", "ADAPTIVE_AVGPOOL", NETWORK),
    row("_adaptive_avg_pool2d_backward", "adaptive_average_backward", "ADAPTIVE_AVGPOOL", NETWORK),

    row("native_layer_norm", "layer_norm", "", NETWORK),
    row("native_layer_norm_backward", "layer_norm_backward", "", NETWORK,
        _PRECISE.format("grad_out, mean, rstd")),
    row("_fused_rms_norm", "rms_norm", "", NETWORK),
    row("_fused_rms_norm_backward", "rms_norm_backward", "", NETWORK),
    row("native_group_norm", "group_norm", "", NETWORK, _PRECISE.format("weight, bias")),
    row("native_batch_norm", "batch_norm", "", NETWORK, _PRECISE.format(_BATCH)),
    row("_native_batch_norm_legit", "batch_norm", "", NETWORK,
        _PRECISE.format(f"{_BATCH}, call.result(0), call.result(1), call.result(2)")),
    row("_native_batch_norm_legit.no_stats", "batch_norm", "", NETWORK,
        _PRECISE.format("weight, bias"), running=_NO_STATISTICS),
    row("native_batch_norm_backward", "batch_norm_backward", "", NETWORK,
        _PRECISE.format("grad_out, weight, running_mean, running_var, save_mean, save_invstd")),
    row("_scaled_dot_product_fused_attention_overrideable", "attention", "", NETWORK, "dropout_p == 0"),
    row("_scaled_dot_product_fused_attention_overrideable_backward", "attention_backward", "", NETWORK,
        "dropout_p == 0 && !grad_input_mask[3]"),

    row("uniform_", "draw", "", FLOATS, draw="uniform", parameters="from, to"),
    row("normal_", "draw", "", FLOATS, draw="normal", parameters="mean, std"),
    row("bernoulli_.float", "draw", "", MUDNN, draw="bernoulli", parameters="p"),
    row("random_", "draw", "", MUDNN, draw="integers", parameters="0, {}"),
    row("random_.to", "draw", "", MUDNN, draw="integers", parameters="0, to"),
    row("random_.from", "draw", "", MUDNN, draw="integers", parameters="from, to"),
    row("native_dropout", "dropout", "", NETWORK, "train.value_or(true) && p > 0 && p < 1"),
    row("native_dropout_backward", "dropout_backward", "", NETWORK, "scale > 1"),
)
# fmt: on
