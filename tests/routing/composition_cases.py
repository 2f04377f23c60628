"""Calls that reach the compositions which no OpInfo entry of their own name does.

Each takes a device, and must give the same values on the CPU as on `musa`.
"""

import torch
from routing import cuda_only_cases
from torch import nn

aten = torch.ops.aten

# The composition, and the OpInfo entry that reaches it.
ENTRIES = {
    "masked_fill_.Tensor": "masked_fill",
    "log_sigmoid_forward": "nn.functional.logsigmoid",
    "log_sigmoid_backward": "nn.functional.logsigmoid",
    "_prelu_kernel": "nn.functional.prelu",
    "_prelu_kernel_backward": "nn.functional.prelu",
    "im2col": "nn.functional.unfold",
    "reflection_pad1d": "nn.functional.pad.reflect",
    "reflection_pad2d": "nn.functional.pad.reflect",
    "replication_pad1d": "nn.functional.pad.replicate",
    "replication_pad2d": "nn.functional.pad.replicate",
    "upsample_nearest1d": "nn.functional.interpolate.nearest",
    "upsample_nearest2d": "nn.functional.interpolate.nearest",
    "upsample_bilinear2d": "nn.functional.interpolate.bilinear",
    "native_group_norm_backward": "nn.functional.group_norm",
    "_fused_rms_norm": "nn.functional.rms_norm",
    "_fused_rms_norm_backward": "nn.functional.rms_norm",
    "index.Tensor": "__getitem__",
    "_index_put_impl_": "index_put",
    "embedding_dense_backward": "nn.functional.embedding",
    "nll_loss_forward": "nn.functional.nll_loss",
    "nll_loss2d_forward": "nn.functional.nll_loss",
    "nll_loss2d_backward": "nn.functional.nll_loss",
    "max.dim": "max.reduction_with_dim",
    "min.dim": "min.reduction_with_dim",
    "max": "max.reduction_no_dim",
    "min": "min.reduction_no_dim",
    "linalg_vector_norm": "linalg.vector_norm",
    "linalg_cross": "linalg.cross",
    "unfold_backward": "unfold",
    "col2im": "nn.functional.unfold",
    "_unique2": "unique",
    "unique_dim": "unique",
}


def _values(device, *shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).to(device, dtype)


def _elementwise(device):
    x, whole = _values(device, 2, 3), torch.arange(-2, 4, device=device)
    wide = x.double(), x.double().flip(1)
    return (
        2**x,
        torch.selu(x),
        (whole.float() if device == "cpu" else whole).histc(4, -2, 2).long(),  # The CPU takes only floats.
        [aten._nested_tensor_from_mask_left_aligned(x[..., None], mask) for mask in (x > 0, x == x)],
        aten.native_dropout_backward(x.double(), x > 0, 2.0),
        aten.native_batch_norm_backward(*wide, None, None, None, *wide[0].abs(), True, 0.0, [True] * 3),
        whole**3,
        whole & (whole > -2),
        torch._unique(whole.abs(), True, True),
        torch.searchsorted(whole, 1.5),
        torch._int_mm(
            *[torch.full(shape, -127, dtype=torch.int8, device=device) for shape in ((17, 2056), (2056, 8))]
        ),
        x > 0 if device == "cpu" else (x > 0).abs(),  # The CPU takes no booleans.
        x.clamp_min(x.flip(0)),
        x.clamp_max(x.flip(0)),
        x.clone().fill_(x[0, 1]),
        x.index_fill(1, whole[2:4], x[0, 2]),
        aten.norm.ScalarOpt_dim(x, 3, [1]),
        aten.norm.ScalarOpt_dim_dtype(x, 3, [1], False, dtype=torch.float64),
        aten.nll_loss2d_backward.grad_input(
            x[0, 0],
            x[..., None, None],
            whole[2:4, None, None],
            None,
            2,
            -100,
            x[0, 0],
            grad_input=x.new_empty(0),
        ),
    )


def _certain_draws(device):
    chances = torch.tensor([0.0, 1, 1, 0], device=device)
    nothing = torch.zeros_like(chances)
    return (
        torch.bernoulli(chances, out=nothing.clone()),
        nothing.clone().bernoulli_(1),
        nothing.clone().bernoulli_(chances),
        torch.multinomial(chances, 2).sort().values,
        torch.randperm(9, device=device).sort().values,
        torch.empty(100_000, device=device).exponential_(2).mean().mul(10).round(),
        torch.empty(100_000, device=device).cauchy_(3, 2).quantile(0.75).round(),
        torch.empty(100_000, device=device).log_normal_(1, 0.5).log().std().mul(10).round(),
        torch.empty(100_000, device=device).geometric_(0.25).mean().round(),
        torch.multinomial(chances * torch.arange(4, device=device), 90_000, True)
        .bincount()
        .div(10_000)
        .round(),
        torch.normal(chances, 0.0),
        torch.normal(3.0, nothing),
        torch.normal(chances, nothing),
        torch.native_dropout(chances + 1, 1.0, True),
    )


def _widening_products(device):
    """The CPU has no `out_dtype`."""
    dtype, wide = (torch.float32, ()) if device == "cpu" else (torch.float16, (torch.float32,))
    x, bias = _values(device, 2, 3, 3).half().to(dtype), _values(device, 3, 3)
    return (
        aten.mm(x[0], x[1], *wide),
        aten.bmm(x, x, *wide),
        aten.addmm(bias, x[0], x[1], *wide),
        aten.baddbmm(bias.expand(2, 3, 3), x, x, *wide),
    )


def _recurrent_cells(device):
    torch.manual_seed(0)
    lstm, gru = nn.LSTMCell(3, 4).to(device), nn.GRUCell(4, 2).to(device)
    y = gru(sum(lstm(_values(device, 2, 3))))
    return y, torch.autograd.grad(y.square().sum(), [*lstm.parameters(), *gru.parameters()])


def _synchronised_batch_norm(device):
    """The CPU has no kernels for its steps, which for one rank add up to a plain batch norm."""
    x, weight, bias = _values(device, 4, 3, 2), _values(device, 3), _values(device, 3).flip(0)
    gradient, running = x.flip(0) + 1, (x.new_zeros(3), x.new_ones(3))
    if device == "cpu":
        leaves = [each.requires_grad_() for each in (x, weight, bias)]
        y = nn.functional.batch_norm(x, *running, weight, bias, training=True)
        return y, running, torch.autograd.grad(y, leaves, gradient)
    counts = x.new_full((1,), 8)
    own = [each[None] for each in torch.batch_norm_stats(x, 1e-5)]
    statistics = torch.batch_norm_gather_stats_with_counts(x, *own, *running, 0.1, 1e-5, counts)
    sums = torch.batch_norm_backward_reduce(gradient, x, *statistics, weight, True, True, True)
    of_input = torch.batch_norm_backward_elemt(gradient, x, *statistics, weight, *sums[:2], counts.int())
    return torch.batch_norm_elemt(x, weight, bias, *statistics, 1e-5), running, (of_input, *sums[2:])


def _loss_scaling(device):
    gradients = [_values(device, 3), torch.tensor([1, torch.inf], device=device)]
    found, scale = torch.zeros(1, device=device), torch.full((1,), 4.0, device=device)
    torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, 1 / scale)
    torch._amp_update_scale_(scale, found.int(), found, 2.0, 0.5, 10)
    return gradients, found, scale


def _fused_optimizers(device):
    shared = {"weight_decay": 0.1, "maximize": False}
    adam = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": True}
    sgd = {"momentum": 0.9, "dampening": 0.0, "nesterov": False, "is_first_step": False}
    results = []
    for op, states, options in (
        (aten._fused_adam_, 3, adam),
        (aten._fused_adamw_, 3, adam),
        (aten._fused_sgd_, 1, sgd),
        (aten._fused_adagrad_, 1, {"lr_decay": 0.1, "eps": 1e-8}),
    ):
        rates = {"default": 0.1, "tensor_lr": torch.tensor(0.1)}
        for overload, lr in ((getattr(op, name), rates[name]) for name in rates if name in op.overloads()):
            lists = [[_values(device, 3).abs() + place] for place in range(2 + states)]
            steps = [] if options is sgd else [[torch.ones((), device=device)]]
            overload(*lists, *steps, lr=lr, **shared, **options)
            results.append(lists)
    return results


def _weight_norm(device):
    results = []
    for dim, shape in (0, (4, 1, 1)), (2, (1, 1, 2)):
        v, g = (_values(device, *each).requires_grad_() for each in ((4, 3, 2), shape))
        weight = torch._weight_norm(v, g, dim)
        results.append((weight, torch.autograd.grad(weight, (v, g), v.detach().cos())))
    return results


def _assertions_that_hold(device):
    x = torch.ones((), device=device)
    torch._assert_async(x), torch._assert_async(x, "never shown")
    return x + 1


CASES = (
    _elementwise,
    _certain_draws,
    *([_widening_products] if hasattr(aten.mm, "dtype") else []),
    _recurrent_cells,
    _synchronised_batch_norm,
    _weight_norm,
    _loss_scaling,
    _fused_optimizers,
    _assertions_that_hold,
    *cuda_only_cases.CASES,
)
