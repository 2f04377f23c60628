"""One C++ template for each category of the table.

`$first`, `$second` and `$third` are the operator's leading arguments. `op` has run torch's own checks
and shape rule, where torch has them apart from its kernels; `shapes` stands in for those elsewhere.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Category:
    # The muDNN class, or muRAND.
    vendor_class: str
    body: str
    # The dtype that the row's list applies to.
    dtype: str = "$first.scalar_type()"
    shapes: str = ""
    defaults: dict[str, str] = field(default_factory=dict)


def _elementwise(vendor_class: str, body: str, iterator: str = "") -> Category:
    shapes = iterator and f"at::TensorIterator op;\nop.{iterator};\ncall.adopt(op.output());"
    return Category(vendor_class, body, "op.common_dtype()", shapes)


_RESULT = "call.result().scalar_type()"
_INPUT = "input.scalar_type()"
_UNARY = "unary(call.result(), op.common_dtype(), $mode, self$scalars);"
_BINARY = "binary(call.result(), op.common_dtype(), $mode, $first, as_tensor($second)$scalars);"
_WINDOW = "{stride, padding, dilation, transposed, output_padding, groups}"
_ATTENTION = "{query, key, value, attn_bias, is_causal, scale}"
_IS_IMAGE = "require((self.dim() == 3 || self.dim() == 4) && self.size(-1) > 0 && self.size(-2) > 0);"

CATEGORIES = {
    "unary": _elementwise("Unary", _UNARY, "build_unary_op(call.result(), self)"),
    "predicate": Category(
        "Unary",
        "unary(call.result(), self.scalar_type(), $mode, self$scalars);",
        shapes="call.adopt(predicate_result(call.result(), self));",
    ),
    "clip": _elementwise("Unary", "clip(call.result(), op.common_dtype(), self, $bounds);"),
    "binary": _elementwise("Binary", _BINARY, "build_binary_op(call.result(), self, other)"),
    "comparison": _elementwise("Binary", _BINARY, "build_comparison_op(call.result(), self, other)"),
    "ternary": _elementwise(
        "Ternary", "ternary(call.result(), op.common_dtype(), $mode, self, tensor1, tensor2, value);"
    ),
    "interpolation": Category("Binary", "interpolate(call.result(), self, end, weight.toDouble());"),
    "where": Category("Ternary", "where(call, condition, self, other);", "self.scalar_type()"),
    "fill": Category("Fill", "fill_with(self, $value);"),
    "masked_fill": Category("Fill", "masked_fill(self, mask, value);"),
    "product": Category("MatMul", "multiply(call.dense_result(), $first, $second);"),
    "product_and_sum": Category(
        "MatMul", "multiply(call.dense_result(), $second, $third, self, beta, alpha);"
    ),
    "scaled_product": Category(
        "BatchMatMul", "multiply_scaled(call, self, mat2, {scale_a, scale_b, bias}, *out_dtype);"
    ),
    "reduce": Category(
        "Reduce",
        "reduce_over(call.dense_result(), self, $dims, {$mode$scalars});",
        _RESULT,
        defaults={"dims": "dim"},
    ),
    "spread": Category(
        "Reduce",
        "place_reduced(call, self, dim, keepdim);\n"
        "reduce_over(call.dense_result(), self, dim,\n"
        "            {.mode = $mode, .correction = correction.value_or(1).toInt()});",
    ),
    "extreme": Category(
        "Reduce", "select_extreme(call.dense_result(0), call.dense_result(1), $mode, self, dim);"
    ),
    "extreme_index": Category("Reduce", "select_extreme({}, call.dense_result(), $mode, self, dim);"),
    "softmax": Category("Softmax", "softmax(call.dense_result(), $mode, self, dim);"),
    "softmax_backward": Category(
        "Softmax", "softmax_backward(call.dense_result(), $mode, grad_output, output, dim);"
    ),
    "accumulate": Category("Cum", "cumulate(call.dense_result(), $mode, self, dim);", _RESULT),
    "range": Category("Cum", "count_up(call, start, end, step);"),
    "sort": Category(
        "Sort", "sort_along(call.dense_result(0), call.dense_result(1), self, dim, descending);"
    ),
    "top_k": Category("TopK", "top_k(call.dense_result(0), call.dense_result(1), self, k, dim, largest);"),
    "concatenate": Category("Concat", "concatenate(call, tensors, dim);", _RESULT),
    "gather": Category("GatherX", "gather(call.dense_result(), self, dim, index);"),
    "index_select": Category("GatherX", "index_select(call, self, dim, index);"),
    "scatter": Category("Scatter", "scatter(call.dense_result(), $mode, self, dim, index, $source);"),
    "convolution": Category("Convolution", f"convolve(call, input, weight, bias, {_WINDOW});"),
    "convolution_backward": Category(
        "Convolution", f"convolve_backward(call, grad_output, input, weight, {_WINDOW}, output_mask);", _INPUT
    ),
    "pool": Category(
        "Pooling",
        "pool(call.image_result(), $indices, self, {$mode$window});",
        defaults={"indices": "call.image_result(1)"},
    ),
    "pool_backward": Category(
        "Pooling",
        "pool_backward(call.image_result(), $indices, grad_output, {$mode$window});",
        defaults={"indices": "indices"},
    ),
    "adaptive_average": Category(
        "Pooling",
        f"{_IS_IMAGE}\n"
        "require(output_size.size() == 2);\n"
        "at::DimVector sizes(self.sizes().slice(0, self.dim() - 2));\n"
        "sizes.append(output_size);\n"
        "call.place(0, sizes, {}, self.options().memory_format(self.suggest_memory_format()));\n"
        "pool(call.image_result(), {}, self, {$mode});",
    ),
    "adaptive_average_backward": Category(
        "Pooling",
        f"{_IS_IMAGE}\n"
        "call.place(0, self.sizes(), {}, self.options());\n"
        "pool_backward(call.result(), {}, grad_output, {$mode});",
    ),
    "layer_norm": Category("LayerNorm", "layer_norm(call, input, normalized_shape, weight, bias, eps);"),
    "layer_norm_backward": Category(
        "LayerNorm",
        "layer_norm_backward(call, grad_out, input, normalized_shape, mean, rstd, weight, bias,\n"
        "                    output_mask);",
        _INPUT,
    ),
    "rms_norm": Category("RMSNorm", "rms_norm(call, input, normalized_shape, weight, eps);"),
    "rms_norm_backward": Category(
        "RMSNorm",
        "rms_norm_backward(call, grad_out, input, normalized_shape, rstd, weight, output_mask);",
        _INPUT,
    ),
    "group_norm": Category("GroupNorm", "group_norm(call, input, weight, bias, group, eps);"),
    "batch_norm": Category(
        "BatchNorm",
        "batch_norm(call, input, weight, bias, $running, training, momentum, eps);",
        defaults={"running": "running_mean, running_var"},
    ),
    "batch_norm_backward": Category(
        "BatchNorm",
        "batch_norm_backward(call, grad_out, input, weight, train ? save_mean : running_mean,\n"
        "                    train ? save_invstd : running_var, train, eps, output_mask);",
        _INPUT,
    ),
    "attention": Category("ScaledDotProductAttention", f"attend(call, {_ATTENTION});"),
    "attention_backward": Category(
        "ScaledDotProductAttention", f"attend_backward(call, {_ATTENTION}, grad_out, out, logsumexp);"
    ),
    "draw": Category("muRAND", "draw_$draw(call.dense_result(), $parameters, generator);"),
    "dropout": Category("Dropout", "dropout(call, input, p);"),
    "dropout_backward": Category("Dropout", "dropout_backward(call, grad_output, mask, scale);"),
}

# Blanks that a row may leave out. When given, they continue a list of arguments.
TRAILING_BLANKS = ("scalars", "window")
