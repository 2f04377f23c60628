"""Awkward arguments for every composition and every row of the operator table. Needs only torch.

A case is a tuple of arguments, which may end in a dict of keyword arguments. Its float64 tensors take the
dtype under test. A gradient's operator has cases of its own. Input that CUDA refuses on the device is
absent, since that ends a process's use of the GPU.
"""

from math import inf, nan, prod

import torch


def floats(*values):
    return torch.tensor(values, dtype=torch.float64)


def number(value):
    return torch.tensor(value, dtype=torch.float64)


def grid(*axes):
    """Every combination of the values."""
    return tuple(each.contiguous() for each in torch.meshgrid(*axes, indexing="ij"))


def plain(*shape):
    return ((torch.arange(prod(shape), dtype=torch.float64) * 7 % 23 - 11) / 8).view(shape)


def spoiled(*shape):
    """With a NaN and both infinities, far apart."""
    x = plain(*shape)
    x.view(-1)[[0, x.numel() // 2, -1]] = floats(nan, inf, -inf)
    return x


def each(names, *cases):
    return dict.fromkeys(names.split(), cases)


X = floats(nan, inf, -inf, 0.0, -0.0, 1, -1, 0.5, -0.5, 3, -3, 0.25, 2**-13, 30, -30, 100, -100, 2.0**100)
FEW = floats(1.5, nan, inf, -inf, 0.0, -0.0, -2)
PAIRS, TRIPLES, GRADIENT_AND_X = grid(X, X), grid(FEW, FEW, FEW), grid(FEW, X)
ERRORS = floats(0.25, nan, inf, -inf, 0.0, -0.0, 1, -1, 3, -3)
PROBABILITIES = floats(0.25, 0, -0.0, 1, 0.5, 2**-13, 0.875)
INTEGERS = torch.tensor([5, 0, -1, 1, -7, 2**40, -(2**63), 2**63 - 1])
FLAGS = torch.tensor([[True, False, True], [False, False, True]])
EMPTY = plain(0, 3)
ROWS = floats(
    [1, -2, 0.5, 3],
    [1, nan, 2, -1],
    [inf, 1, 2, 0],
    [-inf, 1, 2, 0],
    [inf, -inf, 0, 1],
    [-0.0, -0.0, -0.0, -0.0],
    [-inf, -inf, -inf, -inf],
    [nan, inf, nan, 0],
)
MASK = plain(8, 4) > 0
IMAGES = spoiled(2, 4, 4, 4)
CHANNELS = plain(4).abs() + 0.5
INDEX, ROW_INDEX = torch.tensor([[3, 0, 1, 2]] * 8), torch.tensor([4, 1, 6])
CLASSES = torch.tensor([0, 1, 1, 0, -100, 2, -100, 3])
NONE, MEAN, SUM = range(3)
BAD_NUMBERS = (nan, inf, -inf, 0, -1, 1e6)

ELEMENTWISE = {
    **each(
        """sqrt rsqrt exp log log2 log10 log1p acos atan tanh erf reciprocal sigmoid silu mish hardswish gelu
        hardsigmoid expm1 sinh cosh asin exp2 frac log_sigmoid_forward""",
        (X,),
        (INTEGERS[:5],),
        (EMPTY,),
    ),
    **each("sin cos tan", (X[:-1],)),
    **each(
        "floor ceil round trunc abs sign sgn relu neg isnan isinf isposinf isneginf logical_not",
        (X,),
        (INTEGERS,),
        (FLAGS,),
    ),
    **each("bitwise_not", (INTEGERS,), (FLAGS,), (X,)),
    **each("bitwise_and.Tensor", (FLAGS, FLAGS[0]), (INTEGERS, INTEGERS > 0), (X, X > 0)),
    **each("bitwise_or.Tensor bitwise_xor.Tensor", (FLAGS, FLAGS[0]), (X, X)),
    **each("add.Tensor sub.Tensor rsub.Tensor", PAIRS, (FLAGS, FLAGS[0]), (X, X, {"alpha": 0.0}), (X, X[:2])),
    **each("mul.Tensor maximum minimum", PAIRS, (FLAGS, FLAGS[0])),
    **each(
        """div.Tensor floor_divide remainder.Tensor fmod.Tensor pow.Tensor_Tensor eq.Tensor ne.Tensor
        lt.Tensor le.Tensor gt.Tensor ge.Tensor logical_and logical_or logical_xor clamp_min.Tensor
        clamp_max.Tensor logaddexp xlogy.Tensor heaviside _prelu_kernel""",
        PAIRS,
        (X, number(0.5)),
    ),
    **each("div.Tensor_mode", *((*PAIRS, {"rounding_mode": mode}) for mode in ("floor", "trunc", "up"))),
    **each(
        """eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar clamp_min clamp_max leaky_relu
        hardshrink softshrink logit""",
        *((X, value) for value in (0.25, 0.75, *BAD_NUMBERS)),
    ),
    **each(
        "pow.Tensor_Scalar",
        *((X, power) for power in (2, 3, 0.5, -0.5, -2, 1, *BAD_NUMBERS)),
        (INTEGERS, 3),
        (INTEGERS, 0),
        (INTEGERS, -1),
    ),
    **each("pow.Scalar", *((base, X) for base in (2, 1, *BAD_NUMBERS))),
    **each("elu", (X,), (X, 2, 3, 0.5), (X, nan, 2, 1), (X, 0.0, -1.0, -1.0), (INTEGERS,)),
    **each("softplus", (X,), (X, 2, 1), (X, 0, 20), (X, -1, 20)),
    **each(
        "clamp hardtanh",
        *((X, *ends) for ends in ((-1, 1), (1, -1), (nan, 1), (0, nan), (-inf, inf), (0, 1e6))),
    ),
    **each("clamp.Tensor", TRIPLES, (X, None, None)),
    **each(
        "threshold",
        (X, 0.5, 2),
        (X, 0, nan),
        (X, nan, 1),
        (X, -inf, inf),
        (INTEGERS, 1, 9),
        (INTEGERS, -0.5, 9),
    ),
    **each("nan_to_num", (X,), (X, 1.0, 2.0, 3.0), (X, inf, -inf, nan), (X, 1e6, 1e6, -1e6), (INTEGERS,)),
    **each("lerp.Scalar", *((*grid(FEW, FEW), weight) for weight in (0.25, 0, 1, 2, nan, inf))),
    **each("lerp.Tensor", grid(FEW, FEW, floats(0.25, 0, 1, 2, -1, nan, inf)), (X, X, INTEGERS[:1])),
    **each("addcmul addcdiv", TRIPLES, (*TRIPLES, {"value": 0})),
    **each("where.self", (PAIRS[0] > 0, *PAIRS)),
    **each("glu", (torch.cat(PAIRS, 1),), (plain(2, 3),), (number(1),), (plain(2, 2), 2)),
}

GRADIENTS = {
    **each(
        """sigmoid_backward tanh_backward silu_backward gelu_backward hardsigmoid_backward hardswish_backward
        mish_backward""",
        GRADIENT_AND_X,
    ),
    **each("threshold_backward", (*GRADIENT_AND_X, 0), (*GRADIENT_AND_X, nan)),
    **each("leaky_relu_backward", (*GRADIENT_AND_X, 0.25, False), (*GRADIENT_AND_X, -1, True)),
    **each("hardtanh_backward", (*GRADIENT_AND_X, -1, 1), (*GRADIENT_AND_X, nan, 1)),
    **each(
        "softplus_backward", (*GRADIENT_AND_X, 1, 20), (*GRADIENT_AND_X, 2, inf), (*GRADIENT_AND_X, 0, 20)
    ),
    **each("logit_backward", *((*GRADIENT_AND_X, eps) for eps in (None, 0.25, 0.0, -1.0, nan))),
    **each("log_sigmoid_backward", (*GRADIENT_AND_X, floats())),
    **each(
        "elu_backward",
        *((GRADIENT_AND_X[0], 2, 3, 0.5, is_result, GRADIENT_AND_X[1]) for is_result in (False, True)),
        (GRADIENT_AND_X[0], -1, 1, 1, True, GRADIENT_AND_X[1]),
    ),
    **each("_prelu_kernel_backward", TRIPLES),
    **each("glu_backward", (TRIPLES[0], torch.cat(TRIPLES[1:], 1), 1), (plain(2, 1), plain(2, 3), 1)),
    **each(
        "_softmax_backward_data _log_softmax_backward_data",
        (ROWS, plain(8, 4), 1, torch.float64),
        (plain(8, 4), ROWS, 1, torch.float64),
    ),
    **each(
        "native_dropout_backward", *((ROWS, MASK, scale) for scale in (2.0, 1.0, 0.0, inf)), (ROWS, ROWS, 1.0)
    ),
    **each("embedding_dense_backward", (ROWS, CLASSES % 4, 5, 1, False), (ROWS, CLASSES % 4, 5, -1, True)),
}


def regression(*extra):
    return (
        (*grid(ERRORS, ERRORS), NONE, *extra),
        *((x, x.flip(0), kind, *extra) for x in (plain(8, 4), ROWS, EMPTY) for kind in (MEAN, SUM)),
        (plain(2, 3), plain(2, 2), MEAN, *extra),
        (plain(5), INTEGERS[:5], MEAN, *extra),
        (floats(300, 0), floats(0, 0), MEAN, *extra),
    )


def regression_gradient(*extra):
    return (
        (*grid(FEW, ERRORS, floats(0, inf, nan)), NONE, *extra),
        *((number(2), x, x.flip(0), kind, *extra) for x in (ROWS, EMPTY) for kind in (MEAN, SUM)),
    )


def classification(x, classes):
    weights = (None, CHANNELS, floats(0, inf, nan, 1), CHANNELS[:3])
    return (
        *((x, classes, weight, kind, -100) for weight in weights for kind in (NONE, MEAN, SUM)),
        (x, torch.full_like(classes, -100), None, MEAN, -100),
        (x, classes[:3], None, MEAN, -100),
    )


def classification_gradient(x, classes):
    return tuple(
        (gradient, x, classes, weight, kind, -100, number(total))
        for weight in (None, floats(0, inf, nan, 1))
        for gradient, kind, total in (
            (number(2), MEAN, 4),
            (number(2), MEAN, 0),
            (number(inf), SUM, 4),
            (spoiled(*classes.shape), NONE, 0),
        )
    )


def into(name, cases):
    return tuple((*case, {name: floats()}) for case in cases)


PIXELS, PIXEL_CLASSES = ROWS.view(8, 4, 1, 1), CLASSES.view(8, 1, 1)
GUESS, TRUTH = grid(PROBABILITIES, PROBABILITIES)
LOSSES = {
    **each("mse_loss", *regression()),
    **each(
        "smooth_l1_loss huber_loss", *(case for width in (1.0, 0.0, -1.0, inf) for case in regression(width))
    ),
    **each("mse_loss_backward", *regression_gradient()),
    **each(
        "smooth_l1_loss_backward huber_loss_backward",
        *(case for width in (1.0, 0.0, 2.0) for case in regression_gradient(width)),
    ),
    **each(
        "binary_cross_entropy",
        *((GUESS, TRUTH, weight, kind) for weight in (None, FEW) for kind in (NONE, MEAN, SUM)),
        (EMPTY, EMPTY),
        (GUESS, TRUTH[:2]),
        (GUESS, TRUTH.long()),
    ),
    **each(
        "binary_cross_entropy_backward",
        (*grid(FEW, PROBABILITIES, PROBABILITIES), None, NONE),
        (number(2), GUESS, TRUTH, FEW, MEAN),
        (number(2), *grid(ERRORS, ERRORS), None, SUM),
    ),
    **each("nll_loss_forward", *classification(ROWS, CLASSES), (ROWS[2], CLASSES[0], None, NONE, -100)),
    **each("nll_loss2d_forward", *classification(PIXELS, PIXEL_CLASSES)),
    **each("nll_loss_backward.grad_input", *into("grad_input", classification_gradient(ROWS, CLASSES))),
    **each("nll_loss2d_backward", *classification_gradient(PIXELS, PIXEL_CLASSES)),
    **each(
        "nll_loss2d_backward.grad_input", *into("grad_input", classification_gradient(PIXELS, PIXEL_CLASSES))
    ),
}

ALONG_ROWS = ((ROWS, [1]), (ROWS, [2]), (ROWS, [1, 1]), (EMPTY, [0]), (FLAGS, [1]))
ALONG_ONE = ((ROWS, 1), (ROWS, 2), (EMPTY, 0), (FLAGS, 1))
ORDERS = (2, 1, 0, 3, 0.5, -1, inf, -inf)
SORTED = floats(-inf, -1, 0, 0, 1, inf)
REDUCTIONS = {
    **each(
        "sum.dim_IntList mean.dim amax amin any.dims all.dims count_nonzero.dim_IntList nansum", *ALONG_ROWS
    ),
    **each("prod.dim_int any.dim all.dim max.dim min.dim argmax argmin cumsum cumprod", *ALONG_ONE),
    **each("max min prod any all", (ROWS,), (ROWS[2:5],), (EMPTY,), (FLAGS,)),
    **each("aminmax", (ROWS, {"dim": 1}), (ROWS,), (EMPTY,), (ROWS, {"dim": 2})),
    **each(
        "var.correction std.correction var_mean.correction std_mean.correction",
        *((ROWS, [1], {"correction": correction}) for correction in (1, 0.5, -1, 4, 5)),
        (INTEGERS,),
        (ROWS, [2]),
    ),
    **each(
        "linalg_vector_norm norm.ScalarOpt_dim",
        *((ROWS, order, [1]) for order in ORDERS),
        (EMPTY, inf, [0]),
        (INTEGERS, 2, [0]),
    ),
    **each(
        "norm.ScalarOpt_dim_dtype", *((ROWS, order, [1], False, {"dtype": torch.float32}) for order in ORDERS)
    ),
    **each("_softmax _log_softmax", (ROWS, 1, False), (ROWS, 2, False)),
    **each(
        "sort.stable",
        *((x, {"stable": True, "descending": down}) for x in (ROWS, FLAGS) for down in (False, True)),
    ),
    **each(
        "topk",
        (ROWS[:5], 2),
        (X[[0, 1, 2, 5, 6]], 3),
        (X[[0, 1, 2, 5, 6]], 5, 0, False),
        (INTEGERS, 3),
        (INTEGERS, 9),
        (X, -1),
    ),
    **each("equal", (X, X), (X[1:], X[1:]), (X[3:4], X[4:5]), (X, X[:2])),
    **each("isin.Tensor_Tensor", (X, FEW), (X, FEW, {"invert": True}), (X, floats())),
    **each("searchsorted.Tensor", (SORTED, X), (SORTED, X, {"right": True}), (SORTED, X, {"side": "up"})),
    **each("bucketize.Tensor", (X, SORTED), (X, SORTED, {"right": True}), (X, ROWS)),
    **each(
        "histc",
        (INTEGERS[:5], 4, -2, 6),
        (INTEGERS[:5], 3),
        (INTEGERS[:5], 0),
        (INTEGERS[:5], 4, 2, 1),
        (INTEGERS[:1], 4),
        (INTEGERS[:5], 4, -1.5, 5.5),
    ),
    **each("kthvalue", (ROWS[[0, 1, 2, 3, 4]], 2), (X[:3], 3), (X, 0), (X, 1, 1)),
    **each("median nanmedian", (ROWS[:5],), (ROWS[2:5],), (X[:1],), (FLAGS,)),
    **each("median.dim nanmedian.dim", (ROWS[:5], 1), (ROWS, 2), (EMPTY, 0)),
    **each("mode", (ROWS[[0, 2, 3, 4]], 1), (ROWS, 2), (EMPTY, 0)),
    **each("_unique", (ROWS[[0, 2, 3]], True, True), (EMPTY, True, True)),
    **each("_unique2 unique_consecutive", (ROWS[[0, 2, 3]], True, True), (X[:3],), (FLAGS, True, True)),
    **each("unique_dim", (ROWS[[0, 2, 3, 0]], 0, True, True, True), (ROWS, 2)),
    **each("bincount", (ROW_INDEX,), (ROW_INDEX, X[:3].float(), 9), (CLASSES,), (X,)),
    **each("searchsorted.Scalar", *((SORTED, value) for value in (0, 0.5, inf, nan))),
    **each("renorm", (ROWS, 2, 0, 1.5), (ROWS, inf, 0, 1.5), (ROWS, 0, 0, 1), (X, 2, 0, 1)),
    **each("trace", (ROWS,), (ROWS[2:],), (ROWS[5:6],), (X,), (INTEGERS.view(2, 4),)),
    **each("_assert_async", (number(nan),), (X,)),
    **each("_assert_async.msg", (number(inf), "message"), (floats(), "message")),
}

FACTORS = ({}, {"beta": 0}, {"beta": 2, "alpha": -1})
PRODUCTS = {
    **each("mm", (ROWS, plain(4, 3)), (ROWS, ROWS), (EMPTY.T, EMPTY)),
    **each("bmm", (ROWS[None], plain(1, 4, 3))),
    **each("addmm", *((spoiled(8, 3), plain(8, 4), plain(4, 3), factors) for factors in FACTORS)),
    **each("baddbmm", *((spoiled(1, 8, 3), plain(1, 8, 4), plain(1, 4, 3), factors) for factors in FACTORS)),
    **each("mm.dtype", (ROWS, plain(4, 3), torch.float32), (ROWS, plain(4, 3), torch.int64)),
    **each("bmm.dtype", (ROWS[None], plain(1, 4, 3), torch.float32)),
    **each(
        "addmm.dtype", *((spoiled(8, 3), plain(8, 4), plain(4, 3), torch.float32, each) for each in FACTORS)
    ),
    **each("baddbmm.dtype", (spoiled(1, 8, 3), plain(1, 8, 4), plain(1, 4, 3), torch.float32)),
    **each("addmv", *((spoiled(8), ROWS, plain(4), factors) for factors in FACTORS), (X, ROWS, plain(4))),
    **each("addr", *((spoiled(7, 7), FEW, FEW, each) for each in (*FACTORS, {"alpha": 0})), (ROWS, FEW, FEW)),
    **each("addbmm", *((spoiled(8, 3), plain(2, 8, 4), plain(2, 4, 3), each) for each in FACTORS)),
    **each("_int_mm", (plain(24, 8).char(), plain(8, 8).char()), (plain(24, 8).char(), plain(16, 8).char())),
    **each("linalg_cross", (ROWS[:5, :3], plain(5, 3)), (ROWS, ROWS)),
    **each("dot vdot", *((row, plain(4)) for row in ROWS), (X, FEW), (floats(), floats())),
}

MOVES = {
    **each("fill_.Scalar", *((ROWS, value) for value in (-0.0, *BAD_NUMBERS))),
    **each("fill_.Tensor", (ROWS, number(nan)), (ROWS, number(-0.0)), (ROWS, X)),
    **each("zero_", (ROWS,)),
    **each(
        "masked_fill_.Scalar",
        *((ROWS, MASK, value) for value in BAD_NUMBERS),
        (ROWS, FLAGS, 0),
        (ROWS, ROWS, 0),
    ),
    **each("masked_fill_.Tensor", (ROWS, MASK, number(-inf)), (ROWS, MASK, X), (ROWS[0], MASK, number(1))),
    **each("tril triu", (ROWS,), (ROWS, -2), (ROWS, 2**62), (ROWS, -(2**62)), (X,), (FLAGS,)),
    **each(
        "arange.start_out",
        *into(
            "out",
            (
                (0, 5, 2),
                (1, -1, -0.25),
                (0, 0, 1),
                (0, 5, 0),
                (0, 5, -1),
                (0, inf, 1),
                (nan, 1, 1),
                (0, 1, nan),
            ),
        ),
    ),
    **each(
        "linspace.out",
        *into("out", ((0, 1, 5), (0, inf, 4), (-inf, 0, 4), (nan, 1, 3), (2, 2, 3), (0, 1, -1))),
    ),
    **each("logspace.out", *into("out", ((0, 1, 5), (2, 2, 1), (nan, 1, 3), (0, 1, -1)))),
    **each("nonzero_static", (ROWS, {"size": 5}), (FLAGS, {"size": 5}), (X, {"size": -1})),
    **each("channel_shuffle", (IMAGES, 2), (IMAGES, 3)),
    **each("unfold_backward", (ROWS, [18], 0, 4, 2), (ROWS, [18], 0, 4, 0)),
    **each("col2im", *((ROWS, [3, width], [2, 2], [1, 1], [0, 0], [1, 1]) for width in (3, 4))),
    **each("eye.m_out", *into("out", ((2, 3), (0, 2), (-1, 2)))),
    **each("cat", ([ROWS, ROWS], 1), ([ROWS, X], 0)),
    **each("gather", (ROWS, 1, INDEX), (ROWS, 2, INDEX)),
    **each("index_select", (ROWS, 0, ROW_INDEX), (ROWS, 0, X)),
    **each("scatter.src scatter_add", (ROWS, 1, INDEX, ROWS.flip(0))),
    **each("scatter.value", (ROWS, 1, INDEX[:, :2], nan)),
    **each(
        "index.Tensor", (ROWS, [ROW_INDEX]), (ROWS, [MASK]), (ROWS, [ROW_INDEX % 4, CLASSES[:2]]), (ROWS, [X])
    ),
    **each(
        "_index_put_impl_",
        (ROWS, [ROW_INDEX], ROWS[2:5]),
        (ROWS, [ROW_INDEX], ROWS[2:5], True),
        (ROWS, [MASK], number(nan)),
        (ROWS, [ROW_INDEX], X),
    ),
    **each(
        "index_add",
        (ROWS, 0, ROW_INDEX, ROWS[2:5]),
        (ROWS, 0, ROW_INDEX, ROWS[2:5], {"alpha": 0}),
        (ROWS, 0, ROW_INDEX, ROWS),
    ),
    **each("index_copy", (ROWS, 0, ROW_INDEX, ROWS[2:5]), (ROWS, 0, ROW_INDEX, ROWS)),
    **each("index_fill_.int_Scalar", (ROWS, 0, ROW_INDEX, nan), (ROWS, 2, ROW_INDEX, 0)),
    **each("index_fill_.int_Tensor", (ROWS, 0, ROW_INDEX, number(-0.0)), (ROWS, 0, ROW_INDEX, X)),
    **each(
        "_nested_tensor_from_mask_left_aligned",
        (plain(2, 3, 1), FLAGS),
        (plain(2, 3, 1), FLAGS.sort(descending=True).values),
    ),
    **each("take", (ROWS, ROW_INDEX - 5), (ROWS, X)),
    **each("put_", *((ROWS, ROW_INDEX - 5, X[:3], adds) for adds in (False, True))),
    **each("nonzero", (ROWS,)),
    **each("masked_select", (ROWS, MASK), (ROWS, FLAGS)),
    **each("masked_scatter_", (ROWS, MASK, ROWS.flip(0)), (ROWS, FLAGS, ROWS)),
    **each("repeat_interleave.Tensor", (torch.tensor([2, 0, 1]),), (X,)),
    **each("flip", (ROWS, [0, 1]), (ROWS, [0, 0]), (ROWS, [2])),
    **each("roll", (ROWS, [-9], [0]), (ROWS, [1]), (ROWS, [1, 2], [0])),
}

WINDOW = [2, 2], [2, 2], [0, 0]
CONVOLUTION = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
CORNERS = torch.tensor([[0, 2], [8, 10]]).expand(2, 4, 2, 2)
PICTURES = {
    **each("im2col", (IMAGES[:1], [2, 2], [1, 1], [1, 1], [2, 2]), (IMAGES, [5, 5], [1, 1], [0, 0], [1, 1])),
    **each("reflection_pad1d replication_pad1d", (ROWS, [2, 1]), (ROWS, [-4, -1])),
    **each("reflection_pad2d replication_pad2d", (ROWS[None], [2, 1, 0, 1]), (ROWS[None], [-4, -1, -9, 0])),
    **each("upsample_nearest1d", (ROWS[None], [7]), (ROWS[None], [0])),
    **each("upsample_nearest2d", (ROWS[None, None], [5, 7]), (ROWS[None, None], [0, 1])),
    **each(
        "upsample_bilinear2d",
        *(
            (spoiled(1, 2, 4, 4), size, aligned)
            for size in ([7, 7], [4, 4], [4, 8], [2, 3], [0, 1])
            for aligned in (False, True)
        ),
        (plain(1, 2, 4, 4), [6, 5], False, 1.7, 1.3),
        (plain(1, 2, 4, 4), [4, 4], False, 1.2, 1.2),
        (plain(1, 2, 4, 4), [4, 8], False, 1.2, 2.0),
    ),
    **each("max_pool2d_with_indices avg_pool2d", (IMAGES, *WINDOW), (IMAGES, [0, 0])),
    **each(
        "max_pool2d_with_indices_backward", (spoiled(2, 4, 2, 2), IMAGES, *WINDOW, [1, 1], False, CORNERS)
    ),
    **each("avg_pool2d_backward", (spoiled(2, 4, 2, 2), IMAGES, *WINDOW, False, True, None)),
    **each("adaptive_max_pool2d _adaptive_avg_pool2d", (IMAGES, [2, 3])),
    **each("adaptive_max_pool2d_backward", (spoiled(2, 4, 2, 2), IMAGES, CORNERS)),
    **each("_adaptive_avg_pool2d_backward", (spoiled(2, 4, 2, 2), IMAGES)),
    **each("convolution", (IMAGES, plain(2, 4, 1, 1), floats(1, inf), *CONVOLUTION)),
    **each(
        "convolution_backward",
        (spoiled(2, 2, 4, 4), plain(2, 4, 4, 4), plain(2, 4, 1, 1), [2], *CONVOLUTION, [True] * 3),
    ),
}

STATISTIC, PER_CHANNEL = plain(8, 1).abs().float() + 0.5, CHANNELS.float()
BATCH = spoiled(4, 4, 2).transpose(0, 1).contiguous()
MOMENTS = PER_CHANNEL, PER_CHANNEL
GATES = spoiled(4, 8)
NETWORKS = {
    **each(
        "native_layer_norm",
        (ROWS, [4], CHANNELS, CHANNELS, 1e-5),
        (ROWS, [4], None, None, 0.0),
        (ROWS, [3], None, None, 1e-5),
        (ROWS, [4], FEW, None, 1e-5),
    ),
    **each(
        "native_layer_norm_backward",
        *(
            (gradient, x, [4], STATISTIC, STATISTIC, CHANNELS, CHANNELS, [True] * 3)
            for gradient, x in ((spoiled(8, 4), plain(8, 4)), (plain(8, 4), spoiled(8, 4)))
        ),
    ),
    **each("_fused_rms_norm", (ROWS, [4], CHANNELS, 1e-5), (ROWS, [4], None, 0.0), (ROWS, [3], None, None)),
    **each("_fused_rms_norm_backward", (spoiled(8, 4), plain(8, 4), [4], STATISTIC, CHANNELS, [True] * 2)),
    **each("native_group_norm", (IMAGES, CHANNELS, CHANNELS, 2, 4, 16, 2, 1e-5)),
    **each(
        "native_group_norm_backward",
        *(
            (gradient, x, plain(4, 2), plain(4, 2).abs(), CHANNELS, 4, 4, 2, 2, [True] * 3)
            for gradient, x in ((BATCH, plain(4, 4, 2)), (plain(4, 4, 2), BATCH))
        ),
    ),
    **each("native_batch_norm _native_batch_norm_legit", (BATCH, *MOMENTS, *MOMENTS, True, 0.25, 1e-5)),
    **each("_native_batch_norm_legit.no_stats", (BATCH, *MOMENTS, True, 0.25, 1e-5)),
    **each(
        "native_batch_norm_backward",
        *(
            (BATCH, plain(4, 4, 2), PER_CHANNEL, *MOMENTS, *MOMENTS, training, 1e-5, [True] * 3)
            for training in (True, False)
        ),
    ),
    **each("batch_norm_stats", (BATCH, 1e-5), (plain(1, 4), 0.0)),
    **each("batch_norm_elemt", (BATCH, *MOMENTS, *MOMENTS, 1e-5)),
    **each(
        "batch_norm_gather_stats_with_counts",
        *(
            (BATCH, means.float(), plain(2, 4).abs().float() + 1, *MOMENTS, 0.25, 1e-5, torch.tensor(counts))
            for means, counts in ((ROWS[:2], [3.0, 5]), (plain(2, 4), [3.0, 0]))
        ),
    ),
    **each("batch_norm_backward_reduce", (BATCH, plain(4, 4, 2), *MOMENTS, PER_CHANNEL, True, True, True)),
    **each(
        "batch_norm_backward_elemt",
        (BATCH, plain(4, 4, 2), *MOMENTS, PER_CHANNEL, *MOMENTS, torch.tensor([3, 5]).int()),
    ),
    **each("_thnn_fused_lstm_cell", (GATES, plain(4, 8), spoiled(4, 2), plain(8), plain(8))),
    **each(
        "_thnn_fused_lstm_cell_backward_impl",
        (spoiled(4, 2), plain(4, 2), plain(4, 2), spoiled(4, 2).flip(1), plain(4, 8), True),
    ),
    **each("_thnn_fused_gru_cell", (spoiled(4, 6), plain(4, 6), spoiled(4, 2), plain(6), plain(6))),
    **each("_thnn_fused_gru_cell_backward", (spoiled(4, 2), plain(4, 10), True)),
    **each(
        "scaled_dot_product_attention",
        (
            plain(1, 2, 4, 8),
            plain(1, 2, 4, 8),
            plain(1, 2, 4, 8),
            torch.zeros(4, 4).double().fill_diagonal_(-inf),
        ),
    ),
}

# Only arguments that leave nothing to chance.
DRAWS = {
    **each("uniform_", (ROWS, 2.0, 2.0), (ROWS, 1.0, 0.0), (ROWS, 0.0, inf), (ROWS, nan, 1.0)),
    **each("normal_", (ROWS, 2.0, 0.0), (ROWS, inf, 1.0), (ROWS, 0.0, -1.0), (ROWS, 0.0, nan)),
    **each("random_", (EMPTY,)),
    **each("random_.to", (ROWS, 1), (ROWS, 0)),
    **each("random_.from", (ROWS, 3, 4), (ROWS, 4, 3)),
    **each("bernoulli_.float", *((ROWS, p) for p in (1.0, 0.0, 1.5, -0.5, nan))),
    **each("bernoulli_.Tensor", (ROWS, MASK.double()), (ROWS, MASK.long()), (ROWS, FLAGS.double())),
    **each("bernoulli.out", *into("out", ((MASK.double(),),))),
    **each("cauchy_", (ROWS, inf, 1.0), (ROWS, 0.0, 0.0), (INTEGERS,)),
    **each("log_normal_", (ROWS, inf, 1.0), (ROWS, 0.0, 0.0), (INTEGERS,)),
    **each("geometric_", (ROWS, 1 - 1e-7), (ROWS, 0.0), (ROWS, 1.0)),
    **each("exponential_", (ROWS, inf), (ROWS, 0.0), (ROWS, -1.0), (ROWS, nan), (INTEGERS,)),
    **each(
        "randperm.generator_out", *((count, {"generator": None, "out": INTEGERS[:0]}) for count in (1, 0, -1))
    ),
    **each(
        "multinomial", (floats([0, 3, -0.0], [2**-13, 0, 0]), 1), (CHANNELS, 5), (CHANNELS, 0), (INTEGERS, 1)
    ),
    **each("normal.Tensor_float", (X, 0.0), (X, -1.0), (X, nan)),
    **each("normal.float_Tensor", (inf, CHANNELS), (2.0, floats(0, 0))),
    **each("normal.Tensor_Tensor", (X, number(0)), (X, CHANNELS)),
    **each("_weight_norm_interface", (plain(3, 4), plain(3, 1), 0), (spoiled(4, 3), plain(1, 3), 1)),
    **each(
        "_weight_norm_interface_backward", (plain(3, 4), plain(3, 4) + 1, plain(3, 1), torch.ones(3, 1), 0)
    ),
    **each("native_dropout", (ROWS, 0.0, True), (ROWS, 1.0, True), (ROWS, 0.5, False), (X[:1], 1.0, None)),
}

ONE, ZERO = torch.tensor(1.0), torch.tensor(0.0)
WEIGHTS, SLOPES = grid(FEW, FEW)


def steps(name, states, **options):
    """With a number and with a tensor for the rate, and skipped for an overflow."""
    forms = (
        {"weight_decay": 0.0, "maximize": False},
        {"weight_decay": 0.25, "maximize": True, "grad_scale": ONE * 4, "found_inf": ZERO},
        {"weight_decay": 0.25, "maximize": False, "grad_scale": ONE * 4, "found_inf": ONE},
    )
    return {
        name + suffix: tuple(
            ([WEIGHTS], [SLOPES], *states, {**options, **form, "lr": rate}) for form in forms
        )
        for suffix, rate in (("", 0.125), (".tensor_lr", ONE / 8))
    }


STATE = [plain(7, 7).abs() + 0.25]
ADAM = {"beta1": 0.75, "beta2": 0.875, "eps": 1e-3, "amsgrad": True}
TRAINING = {
    **steps("_fused_adam_", (STATE, STATE, STATE, [ONE * 2]), **ADAM),
    **steps("_fused_adamw_", (STATE, STATE, STATE, [ONE * 2]), **ADAM),
    **steps("_fused_sgd_", (STATE,), momentum=0.5, dampening=0.25, nesterov=True, is_first_step=False),
    **steps("_fused_adagrad_", (STATE, [ONE * 2]), lr_decay=0.25, eps=1e-3),
    **each(
        "_amp_foreach_non_finite_check_and_unscale_",
        *(([plain(2, 2), row], ZERO, ONE / 4) for row in ROWS[:4]),
        ([X], ZERO, PER_CHANNEL),
    ),
    **each(
        "_amp_update_scale_",
        *(
            (ONE * scale, torch.tensor(1).int(), ONE * found, 2.0, 0.5, 2)
            for scale in (4, 3e38, nan)
            for found in (0, 1, nan)
        ),
    ),
}

CASES = (
    ELEMENTWISE | GRADIENTS | LOSSES | REDUCTIONS | PRODUCTS | MOVES | PICTURES | NETWORKS | DRAWS | TRAINING
)
