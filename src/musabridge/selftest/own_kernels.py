"""A call for each family of musabridge's own kernels and for each library, compared with the CPU's result."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from musabridge.selftest.check import Check, expect
from musabridge.selftest.comparison import difference


def _places(x: Tensor, count: int) -> Tensor:
    return (x.detach().abs() * 1000).long() % count


def _stepped(optimizer: Callable[..., Any], x: Tensor) -> list[Tensor]:
    parameters = [row.detach().clone().requires_grad_() for row in x.flatten(0, 1)]
    for each in parameters:
        each.grad = each.detach().cos()
    torch.nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
    optimizer(parameters, lr=0.1).step()
    return [each.detach() for each in parameters]


def _attended(x: Tensor) -> Tensor:
    """Large enough for our kernel. With so little dropout, it drops nothing."""
    q = x.reshape(1, 1, -1, 5).repeat(1, 4, 22, 1)
    return F.scaled_dot_product_attention(q, q.flip(3), q, dropout_p=1e-12, is_causal=True)[:, 0]


def _normalized(x: Tensor) -> Tensor:
    """Its float32 statistics show the sums of a row's threads."""
    rows = x.detach().view(4, 60).half()
    return torch.native_layer_norm(rows.float() if x.is_cpu else rows, [60], None, None, 1e-5)[2]


def _recurred(kind: type[torch.nn.RNNBase], x: Tensor) -> Any:
    torch.manual_seed(0)
    return kind(6, 7, bidirectional=True).to(x.device)(x.flatten(0, 1))  # type: ignore[arg-type, call-arg]


def _matrices(x: Tensor, size: int) -> Tensor:
    """Symmetric and well conditioned."""
    rows = x.flatten().repeat(size)[: size * size].view(size, size)
    return rows @ rows.T / size + 4 * torch.eye(size).to(x)


def _factorized(size: int, x: Tensor) -> Any:
    a = _matrices(x, size)
    return a.inverse(), torch.linalg.cholesky(a), torch.linalg.qr(a)


def _scaled(x: Tensor) -> Any:
    a = x.detach().view(15, 16).repeat(16, 2).to(torch.float8_e4m3fn)
    b, rows = a[:32].mT, x.detach().view(-1, 1).abs()
    if x.is_cpu:  # Some releases lack the operator there.
        return a.float(), a.float() @ b.float() * rows * rows[:32].mT
    return a.float(), torch._scaled_mm(a, b, rows, rows[:32].mT.contiguous(), out_dtype=torch.float32)


def _channels_last(x: Tensor) -> Any:
    volumes = x[None].contiguous(memory_format=torch.channels_last_3d)
    images = x.contiguous(memory_format=torch.channels_last)
    return (
        F.conv3d(volumes, x[:, :2, None, :2, :3].flip(0)),
        F.conv2d(images, x[:, :, :2, :2]),
        F.max_pool2d(images, 2, return_indices=True),
        F.batch_norm(images, None, None, training=True),
    )


_CALLS: dict[str, Callable[[Tensor], Any]] = {
    "functions": lambda x: (x.erfc(), x.atan2(x.flip(0)), (x.abs() + 1).lgamma(), (x / 9).erfinv(), x.i0()),
    "integers": lambda x: (_places(x, 99) << 3 ^ 5, _places(x, 99).gcd(_places(x, 12))),
    "complex": lambda x: (z := torch.complex(x, x.flip(0)), (z * z.exp()).sum(1).abs()),
    "scans": lambda x: (x.logcumsumexp(1), x.cummax(2)),
    "indexing": lambda x: (x[:, _places(x[0, 0], 4)], x.scatter_reduce(1, _places(x, 4), x.flip(0), "amax")),
    "bags": lambda x: F.embedding_bag(_places(x[0, 0], 5), x[1, 1]),
    "resampling": lambda x: (F.interpolate(x, (7, 9), mode="bicubic"), F.pad(x, (1, 2, 2, 1), "reflect")),
    "pooling": lambda x: (F.max_pool3d(x, 2), F.avg_pool3d(x, 2)),
    "grids": lambda x: F.grid_sample(x, x[..., :2] / 3, align_corners=False),
    "distances": lambda x: torch.cdist(x[0], x[1], 3),
    "ctc": lambda x: F.ctc_loss(
        x[0].log_softmax(2), _places(x[1, 0, :, :2], 5) + 1, torch.full((5,), 4), torch.full((5,), 2)
    ),
    "lists": functools.partial(_stepped, functools.partial(torch.optim.AdamW, foreach=True)),
    "optimizers": functools.partial(_stepped, functools.partial(torch.optim.AdamW, fused=True)),
    "attention": _attended,
    "layer_norm": _normalized,
    "recurrent": lambda x: [_recurred(kind, x) for kind in (torch.nn.LSTM, torch.nn.GRU)],
    "factorizations": functools.partial(_factorized, 9),
    "musolver": functools.partial(_factorized, 70),
    "mublas": lambda x: x.double() @ x.double().mT,
    "mufft": lambda x: (torch.fft.rfft2(x).abs(), torch.fft.irfft(x)),
    "float8": _scaled,
    "channels_last": _channels_last,
}


def _results(call: Callable[[Tensor], Any], device: str) -> list[Tensor]:
    x = torch.randn(2, 4, 5, 6, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
    results = tree_leaves(call(x))
    outputs = [each.sin().sum() for each in results if each.requires_grad and not each.is_complex()]
    return [*results, *(torch.autograd.grad(outputs, x) if outputs else ())]


def _check(call: Callable[[Tensor], Any]) -> None:
    for place, pair in enumerate(zip(_results(call, "musa"), _results(call, "cpu"), strict=True)):
        problem = difference(*pair, torch.float32)
        expect(not problem, f"result {place}: {problem}")


def checks() -> dict[str, Check]:
    return {name: functools.partial(_check, call) for name, call in _CALLS.items()}
