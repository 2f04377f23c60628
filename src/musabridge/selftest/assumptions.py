"""What musabridge takes for granted about the SDK and torch_musa, where no other part would notice."""

import ctypes
import functools
import importlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import musabridge
from musabridge.core.architectures import architecture_for
from musabridge.core.sdk import find_card
from musabridge.redirect import forwarding
from musabridge.redirect.forwarding import musa
from musabridge.redirect.loaded import runtime
from musabridge.redirect.properties import CudaDeviceProperties
from musabridge.selftest import flash, habits, observing, routes, sharing, twins_and_groups
from musabridge.selftest.check import Check, NotApplicableError, expect, named, run_python
from musabridge.selftest.comparison import difference

Functions = dict[str, Callable[[torch.Tensor], Any]]
_EXTREMES: Functions = {
    "max": lambda x: x.max(1),
    "min": lambda x: x.min(1),
    "argmax": lambda x: x.argmax(1),
    "argmin": lambda x: x.argmin(1),
    "sort": lambda x: x.sort(stable=True),
    "descending sort": lambda x: x.sort(descending=True, stable=True),
    "max_pool2d": lambda x: F.max_pool2d(x[None], (1, 2), return_indices=True),
}
_BAD_INDEX = """
import torch
x, index = torch.ones(4, device="musa"), torch.tensor([3]).to("musa")
x.{0}.tolist()
index += 1
try:
    print(x.{0}.tolist())
except (RuntimeError, IndexError):
    print("reported")
"""


def _agree_with_cpu(functions: Functions, x: torch.Tensor) -> None:
    def agrees(function: Callable[[torch.Tensor], Any]) -> bool:
        pairs = zip(tree_leaves(function(x.to("musa"))), tree_leaves(function(x)), strict=True)
        return not any(difference(actual, expected, x.dtype) for actual, expected in pairs)

    wrong = [name for name, function in functions.items() if not agrees(function)]
    expect(not wrong, f"these differ from the CPU in {x.dtype}: {', '.join(wrong)}")


def special_values() -> None:
    unary = "abs exp log relu rsqrt sigmoid sign sqrt tanh isinf isnan isfinite".split()
    functions: Functions = {
        **{name: getattr(torch, name) for name in unary},
        **_EXTREMES,
        "clamp": lambda x: x.clamp(-1, 1),
        "maximum": lambda x: (x.maximum(x.flip(0)), x.minimum(x.flip(0))),
        "comparisons": lambda x: (x == x, x != x, x < 0, x >= 0),
        "amax": lambda x: (x.amax(1), x.amin(1)),
        "softmax": lambda x: x.softmax(1),
        "topk": lambda x: x.topk(2).values,
    }
    rows = [[1, math.nan, -2, 3], [math.inf, 0, 2, -1], [-math.inf, 4, 0.5, 1], [2, -3, 1, math.nan]]
    _agree_with_cpu(functions, torch.tensor(rows))


def ties() -> None:
    _agree_with_cpu(_EXTREMES, (torch.arange(4096.0) // 2 % 3).view(4, -1))


def float32_accumulation() -> None:
    """A sum of ones stops growing at 2,048 in float16."""
    functions: Functions = {
        "sum": lambda x: (x.sum(1), x.T.contiguous().sum(0)),
        "mean": lambda x: x.mean(1),
        "vector_norm": lambda x: torch.linalg.vector_norm(x * 8, dim=1),
        "mm": lambda x: x @ x.T,
        "softmax": lambda x: x.softmax(1) * x.size(1),
    }
    _agree_with_cpu(functions, torch.ones(2, 12288, dtype=torch.float16))


def tf32_is_off() -> None:
    """TF32 keeps 10 bits of a fraction, and would round this one away."""
    x = torch.full((128, 128), 1 + 2**-12, device="musa")
    product = x @ torch.eye(128).to("musa")
    expect(torch.equal(product.cpu(), x.cpu()), "a float32 product was rounded as TF32, unasked")


def bad_index() -> None:
    """An index one past the end is reported, although no card would fault on it.

    The failure is final, so each call has its own process.
    """
    for call in ("gather(0, index)", "scatter(0, index, 2.0)"):
        code = _BAD_INDEX.format(call)
        done = run_python(code)
        expect(done.stdout.split()[-1:] == ["reported"], f"{call} past the end: {done.stdout}{done.stderr}")


def repeatable() -> None:
    """These give the same bits at every run. Deterministic mode relies on muDNN for that."""
    x = torch.randn(8, 16, 64, 64, device="musa", requires_grad=True)
    functions: Functions = {
        "conv2d": lambda x: F.conv2d(x, x[..., :3, :3]),
        "avg_pool2d": lambda x: F.avg_pool2d(x, 3, 1),
        "attention": lambda x: F.scaled_dot_product_attention(x.half(), x.half(), x.half()),
        "norms": lambda x: F.layer_norm(F.batch_norm(x, None, None, training=True), (64,), x[0, 0, 0]),
        "mm": lambda x: x.view(16, -1) @ x.view(-1, 16),
        "reductions": lambda x: x.flatten().cumsum(0) + x.sum(),
    }

    def results(function: Callable[[torch.Tensor], Any]) -> tuple[torch.Tensor, ...]:
        y = function(x)
        return y, *torch.autograd.grad(y, x, y)

    torch.use_deterministic_algorithms(True)
    try:
        wrong = [
            name
            for name, function in functions.items()
            if not all(map(torch.equal, results(function), results(function)))
        ]
    finally:
        torch.use_deterministic_algorithms(False)
    expect(not wrong, f"these differ from run to run in deterministic mode: {', '.join(wrong)}")


def random_draws() -> None:
    """The limit is six standard errors or more."""
    count = 1_000_001
    draws: dict[str, tuple[Callable[[], torch.Tensor], float, float]] = {
        "rand": (lambda: torch.rand(count, device="musa"), 0.5, 12**-0.5),
        "randn": (lambda: torch.randn(count, device="musa"), 0, 1),
        "randint": (lambda: torch.randint(3, (count,), device="musa"), 1, (2 / 3) ** 0.5),
        "dropout": (lambda: F.dropout(torch.ones(count, device="musa"), 0.2), 1, 0.5),
    }
    for name, (draw, mean, deviation) in draws.items():
        torch.manual_seed(0)
        first, second = draw().cpu(), draw().cpu()
        torch.manual_seed(0)
        expect(torch.equal(first, draw().cpu()), f"{name} does not follow the seed")
        expect(not torch.equal(first, second), f"{name} repeats itself")
        found = first.double().mean().item(), first.double().std().item()
        expect(math.dist(found, (mean, deviation)) < 0.01, f"{name} has the mean and deviation {found}")


def pageable_upload() -> None:
    host, device = torch.ones(1 << 20), torch.zeros(1 << 20, device="musa")
    musa()._sleep(200_000_000)
    device.copy_(host, non_blocking=True)
    host.zero_()
    expect(device.cpu().eq(1).all(), "a non-blocking copy read pageable memory after it had returned")


def mapped_memory() -> None:
    """vLLM hands pinned memory to operators as the device's, and rewrites it on the host between steps."""
    host, address = torch.zeros(64, dtype=torch.int32, pin_memory=True), ctypes.c_void_p()
    error = runtime().musaHostGetDevicePointer(ctypes.byref(address), ctypes.c_void_p(host.data_ptr()), 0)
    expect(error == 0, f"musaHostGetDevicePointer gave {error} for pinned memory")
    mapped = torch.empty(0, dtype=host.dtype, device="musa")
    mapped.set_(torch._C._construct_storage_from_data_pointer(address.value or 0, mapped.device, host.nbytes))
    functions: Functions = {
        "a copy": torch.clone,
        "a conversion": lambda x: x.long(),
        "arithmetic": lambda x: x + 1,
        "indexing": lambda x: x[x % 8],
    }
    for name, function in functions.items():
        for _ in range(2):
            host.random_(1000)
            expect(function(mapped).cpu().equal(function(host)), f"{name} misread mapped pinned memory")


def peer_copy() -> None:
    if musa().device_count() < 2:
        raise NotApplicableError("it needs two GPUs")
    for value in range(1, 9):
        copy = torch.full((1 << 20,), float(value), device="musa:0").to("musa:1")
        expect((copy + 1).cpu().eq(value + 1).all(), "a copy between GPUs had not landed when it was used")


def _captured(work: Callable[[], Any]) -> tuple[Any, Any]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, work()


def captured_libraries() -> None:
    x = torch.randn(2, 4, 16, 16, device="musa").half()

    def work() -> tuple[torch.Tensor, ...]:
        attention = F.scaled_dot_product_attention(x, x, x)
        return F.conv2d(x, x[..., :3, :3]), x @ x, F.layer_norm(x, (16,)), x.sort().values, attention

    work()
    graph, (results, draw) = _captured(lambda: (work(), F.dropout(torch.rand_like(x))))
    x.normal_()
    graph.replay()
    expect(all(map(torch.equal, results, work())), "a replay differs from eager code")
    first = draw.clone()
    graph.replay()
    expect(not torch.equal(first, draw), "two replays drew the same random numbers")


def captured_multinomial() -> None:
    weights = torch.ones(512, 4, device="musa")
    for count, replacement in ((1, False), (2, False), (1, True)):
        weights.fill_(1).multinomial(count, replacement)
        graph, sample = _captured(functools.partial(weights.multinomial, count, replacement))
        weights[:, ::2] = 0
        first, second = ((graph.replay(), sample.tolist())[1] for _ in range(2))
        expect(first != second, "two replays drew the same sample")
        drawn = {index for row in first for index in row}
        expect(drawn == {1, 3}, f"a replay drew {drawn} where only 1 and 3 have weight")


def many_graphs() -> None:
    x, graphs = torch.zeros(1, device="musa"), [torch.cuda.CUDAGraph() for _ in range(3000)]
    pool = torch.cuda.graph_pool_handle()
    with torch.cuda.stream(torch.cuda.Stream()):
        for graph in graphs:  # Avoids torch_musa's `graph`, which collects garbage at each capture.
            graph.capture_begin(pool)
            x.add_(1)
            graph.capture_end()
    for graph in graphs:
        graph.replay()
    expect(x.item() == 3000, f"3000 graphs that each add 1 gave {x.item()}")


def pool_functions() -> None:
    pool, memory = torch.cuda.MemPool(), torch.cuda.memory
    before = torch.cuda.memory_reserved()
    memory._cuda_beginAllocateCurrentThreadToPool(0, pool.id)
    torch.empty(1, device="musa:0")
    memory._cuda_endAllocateToPool(0, pool.id)
    expect(torch.cuda.memory_reserved() > before, "a new pool took no memory of its own")
    memory._cuda_releasePool(0, pool.id)


def workaround_bounds() -> None:
    """Whether a workaround is in force or the release has mended the defect, the result must be right."""
    _agree_with_cpu({"log_": lambda x: x.clone().log_()}, torch.rand(8, dtype=torch.float64) + 1)
    _agree_with_cpu({"rms_norm": lambda x: torch.rms_norm(x, (8,))}, torch.rand(2, 8) * 1e-4)
    x = torch.ones(1 << 10, device="musa")
    torch.accelerator.synchronize()
    if allocated := getattr(torch.accelerator, "memory_allocated", None):  # From torch 2.9 on.
        expect(allocated() >= x.nbytes, "torch.accelerator does not see the allocator")


def known_card() -> None:
    for card in map(musa().get_device_properties, range(musa().device_count())):
        capability = card.major, card.minor
        known = architecture_for(capability)
        expect(known.capability == capability, f"{card.name}'s capability {capability} is not in the table")
        warp_size = getattr(card, "warp_size", known.warp_size)
        expect(warp_size == known.warp_size, f"{card.name} has warps of {warp_size}, not {known.warp_size}")


def card_is_found() -> None:
    """The card can be detected. Without an SDK, only that keeps `musabridge run` from emulating."""
    if musabridge.status()["emulator"]:
        raise NotApplicableError("the emulator needs no card")
    expect(find_card() is not None, "neither /dev nor the PCI bus shows a Moore Threads GPU")


def device_attributes() -> None:
    """The runtime numbers a card's attributes as CUDA's does."""
    card = CudaDeviceProperties(0)
    expect(0 < card.memory_bus_width <= 1 << 14, f"a memory bus of {card.memory_bus_width} bits is unlikely")
    expect(card.memory_clock_rate > 100_000, f"a memory clock of {card.memory_clock_rate} kHz is unlikely")


def late_device_mask() -> None:
    """Programs set the mask after importing torch."""
    code = "import os, torch; os.environ['CUDA_VISIBLE_DEVICES'] = ''; print(torch.cuda.device_count())"
    done = run_python(code)
    expect(
        done.stdout.split()[-1:] == ["0"], f"an empty mask leaves GPUs visible: {done.stdout}{done.stderr}"
    )


def forwarded_names() -> None:
    forwarders = [
        name
        for name, value in vars(torch.cuda).items()
        if inspect.isfunction(value) and value.__globals__ is vars(forwarding)
    ]
    expect(forwarders, "torch.cuda is not redirected")
    missing = [name for name in forwarders if not hasattr(musa(), name)]
    expect(not missing, f"torch.musa lacks: {', '.join(missing)}")


def patch_targets() -> None:
    for module in (
        "torch._inductor.compile_fx",
        "torch.distributed.device_mesh",
        "torch.utils.cpp_extension",
    ):
        importlib.import_module(module)
    failed = [name for name, state in musabridge.status()["patches"].items() if state == "failed"]
    expect(not failed, f"these patches lack their targets: {', '.join(failed)}")


def checks() -> dict[str, Check]:
    return named(
        known_card,
        card_is_found,
        device_attributes,
        forwarded_names,
        patch_targets,
        late_device_mask,
        pageable_upload,
        mapped_memory,
        peer_copy,
        special_values,
        ties,
        float32_accumulation,
        tf32_is_off,
        random_draws,
        captured_libraries,
        captured_multinomial,
        many_graphs,
        pool_functions,
        workaround_bounds,
        repeatable,
        bad_index,
        *flash.CHECKS,
        *habits.CHECKS,
        *sharing.CHECKS,
        *observing.CHECKS,
        *routes.CHECKS,
        *twins_and_groups.CHECKS,
    )
