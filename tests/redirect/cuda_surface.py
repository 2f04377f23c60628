"""Every public name of `torch.cuda`, with an expression that is true if it works.

Run under `musabridge run`, this writes docs/torch-cuda.md.
"""

import ctypes
import importlib
import itertools
import types
from pathlib import Path

import torch
from torch import cuda

PAGE = Path(__file__).parents[2] / "docs" / "torch-cuda.md"
MODULES = "amp comm gds graphs memory nccl nvtx profiler random sparse tunable".split()

# `x` is two floats on the first GPU, `v` the name's value, and `grown(v)` the change in `v()` while a new
# block is held. A line's names share its expression.
_CHECKS = """
AcceleratorError OutOfMemoryError DeferredCudaCallError: issubclass(v, Exception)
CudaError: "out of memory" in str(v(2))
check_error: v(0) is None and raises(v, 2)
cudaStatus: v.SUCCESS == 0
cudart: int(v().cudaHostUnregister(8)) != 0 and last_error() != 0
has_half: v is True
gds.is_available: v() is False
has_magma: isinstance(v, bool)
init ipc_collect synchronize profiler.start profiler.stop: v() is None and cuda.is_initialized()
profiler.profile: within(v(), lambda: x.sum().item()) == 2
is_available is_initialized is_bf16_supported is_tf32_supported: v() is True
device_count: v() == torch.musa.device_count() > 0
current_device: v() == 0
set_device: v("cuda:0") is None and raises(v, 63)
device: within(v("cuda:0"), cuda.current_device) == 0
device_of: within(v(x), cuda.current_device) == 0
can_device_access_peer: v(0, 0) is False
get_device_name: "MUSA" in v("cuda:0")
get_device_capability: v() == (8, 9)
get_device_properties: v(x.device).major == 8 and v(0).total_memory > 0
get_arch_list: v() == ["sm_89"]
get_gencode_flags: "code=sm_89" in v()
Stream: v(priority=-1) != cuda.current_stream() and v().__cuda_stream__()[1] != 0
ExternalStream get_stream_from_external: v(side.cuda_stream) == side
stream StreamContext: within(v(side), cuda.current_stream) == side
set_stream: within(cuda.stream(side), lambda: v(cuda.default_stream()) or cuda.current_stream()) != side
current_stream default_stream: v().cuda_stream == 0
Event: (event := v(), event.record(), event.synchronize(), event.query())[-1]
CUDAGraph graph: replayed(lambda: x * 2).tolist() == [2, 2]
is_current_stream_capturing: not v() and replayed(lambda: x * v()).tolist() == [1, 1]
graph_pool_handle: v() != v()
make_graphed_callables: v(torch.sin, (x.clone().requires_grad_(),))(x * 0).tolist() == [0, 0]
MemPool use_mem_pool: (pool := cuda.MemPool(), within(cuda.use_mem_pool(pool), x.clone)) and pool.snapshot()
CUDAPluggableAllocator: v("libc.so.6", "malloc", "free").allocator()
change_current_allocator: raises(v, cuda.CUDAPluggableAllocator("libc.so.6", "malloc", "free"))
get_allocator_backend: v() == "native"
memory_allocated max_memory_allocated memory_reserved max_memory_reserved: grown(v) >= BLOCK
memory_cached max_memory_cached: grown(v) >= BLOCK
device_memory_used clock_rate power_draw temperature: v() > 0
memory_usage utilization: 0 <= v() <= 100
list_gpu_processes: v().startswith("GPU:")
mem_get_info: 0 < v()[0] < v()[1]
memory_stats: grown(lambda: v()["allocated_bytes.all.current"]) == BLOCK
memory_stats_as_nested_dict: grown(lambda: v()["allocated_bytes"]["all"]["current"]) == BLOCK
memory_snapshot: grown(lambda: sum(segment["allocated_size"] for segment in v())) == BLOCK
memory_summary: "Allocated memory" in v()
empty_cache: grown(cuda.memory_reserved) and cuda.memory_reserved() > (v() or cuda.memory_reserved())
reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached: resets_peak(v)
reset_accumulated_memory_stats: v() or cuda.memory_stats()["allocation.all.allocated"] == 0
get_per_process_memory_fraction set_per_process_memory_fraction: limits_memory()
caching_allocator_alloc caching_allocator_delete: allocates_raw_memory()
default_generators: v[0].manual_seed(5) and cuda.initial_seed() == 5
manual_seed manual_seed_all initial_seed: repeats(lambda: cuda.manual_seed(3) or cuda.manual_seed_all(3))
seed seed_all: not repeats(v)
get_rng_state set_rng_state: repeats(lambda state=cuda.get_rng_state(): cuda.set_rng_state(state))
get_rng_state_all set_rng_state_all: repeats(lambda all=cuda.get_rng_state_all(): cuda.set_rng_state_all(all))
amp.autocast: within(v(), lambda: x[None] @ x[:, None]).dtype == torch.float16
amp.GradScaler: v(init_scale=4.0).scale(x).tolist() == [4, 4]
amp.custom_fwd amp.custom_bwd: keeps_float32()
amp.amp_definitely_not_available: v() is False
comm.broadcast: v(x, [0])[0].is_cuda and v(x * 3, out=[x])[0].tolist() == [3, 3]
comm.broadcast_coalesced: v([x], [0])[0][0].tolist() == [1, 1]
comm.reduce_add: v([x]).tolist() == [1, 1]
comm.reduce_add_coalesced: v([[x]])[0].tolist() == [1, 1]
comm.scatter: v(x.cpu(), [0])[0].is_cuda and v(x * 3, out=x.split(1)) and x.tolist() == [3, 3]
comm.gather: v([x, x]).numel() == 4 and v([x, x * 2], out=x.repeat(2)).tolist() == [1, 1, 2, 2]
nccl.version: v() > (2, 10)
nccl.is_available: v([x]) is False
nvtx.mark: profiled(lambda: v("marked"))
nvtx.range: profiled(lambda: within(v("marked"), x.clone))
nvtx.range_push nvtx.range_pop: profiled(lambda: (cuda.nvtx.range_push("marked"), cuda.nvtx.range_pop()))
nvtx.range_start nvtx.range_end: profiled(lambda: cuda.nvtx.range_end(cuda.nvtx.range_start("marked")))
tunable.is_enabled tunable.tuning_is_enabled tunable.record_untuned_is_enabled: v() is False
"""
CHECKS = {
    name: expression
    for names, _, expression in (line.partition(": ") for line in _CHECKS.strip().splitlines())
    for name in names.split()
}
for _name in cuda.__all__:
    if _name.endswith("Tensor"):
        CHECKS[_name] = "v([1]).is_cuda and isinstance(x.type(v), v) and not isinstance(x.cpu(), v)"
        CHECKS[f"sparse.{_name}"] = "v(2).is_cuda and isinstance(v(2), v) and not isinstance(x, v)"
    elif _name.endswith("Storage"):
        CHECKS[_name] = "v(2).is_cuda and isinstance(x.to(v.dtype).storage(), v)"
# What is called to see a refusal, where that is not the name itself.
_CALLS = {"GreenContext": "GreenContext.create", "jiterator": "jiterator._JittedFunction.__call__"}
BLOCK = 32 << 20


def resolve(path):
    value = cuda
    for name in path.split("."):
        value = importlib.import_module("torch.cuda.comm") if name == "comm" else getattr(value, name)
    return value


def public_names():
    """A submodule's name is left out if `torch.cuda` has the same object."""
    names = {*cuda.__all__, "OutOfMemoryError", "nccl.version", "nccl.is_available"}
    names |= {"AcceleratorError"} & {*vars(cuda)}
    for module in MODULES:
        listed = getattr(resolve(module), "__all__", None)
        for name in listed or [name for name in dir(resolve(module)) if name.endswith("Tensor")]:
            if getattr(resolve(module), name) is not getattr(cuda, name, None):
                names.add(f"{module}.{name}")
    return sorted(name for name in names if not isinstance(resolve(_CALLS.get(name, name)), types.ModuleType))


def outcome(name):
    """`works`, or the reason that the name's error gives."""
    value = resolve(_CALLS.get(name, name))
    if name in CHECKS:
        scope = {**globals(), "v": value, "x": torch.ones(2, device="cuda"), "side": cuda.Stream()}
        assert eval(CHECKS[name], scope), CHECKS[name]
        return "works"
    try:
        value()
    except NotImplementedError as error:
        return str(error).partition(": ")[2]
    raise AssertionError(f"{name} is neither checked nor refused")


def page():
    outcomes = sorted((outcome(name), name) for name in public_names())
    groups = {
        reason: ", ".join(f"`{name}`" for _, name in rows)
        for reason, rows in itertools.groupby(outcomes, lambda row: row[0])
    }
    working = groups.pop("works")
    rows = "".join(f"| {names} | {reason[0].upper()}{reason[1:]} |\n" for reason, names in groups.items())
    return (
        "# torch.cuda\n\n"
        "<!-- Generated by `musabridge run tests/redirect/cuda_surface.py`. -->\n\n"
        "This page lists every public name of torch 2.13's `torch.cuda`. "
        "Each was tried on musabridge's backend.\n\n"
        "## Refused\n\nThese raise `NotImplementedError`.\n"
        "If torch_musa is installed and has a function of the same name, that one is called instead.\n\n"
        f"| Names | Why, and what to do |\n|---|---|\n{rows}\n## Working\n\n{working}\n"
    )


def raises(function, *args):
    try:
        function(*args)
    except (RuntimeError, ValueError):
        return True
    return False


def last_error():
    return ctypes.CDLL("libcudart.so").cudaGetLastError()


def within(context, function):
    with context:
        return function()


def replayed(function):
    graph = cuda.CUDAGraph()
    result = within(cuda.graph(graph), function)
    graph.replay()
    return result


def grown(measure):
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    before = measure()
    block = torch.empty(BLOCK, dtype=torch.uint8, device="cuda")
    return measure() - before if block.numel() else 0


def resets_peak(reset):
    grown(cuda.memory_allocated)
    return cuda.max_memory_allocated() > (reset() or cuda.max_memory_allocated()) == cuda.memory_allocated()


def limits_memory():
    cuda.set_per_process_memory_fraction(1e-6)
    try:
        return cuda.get_per_process_memory_fraction() == 1e-6 and raises(grown, cuda.memory_allocated)
    finally:
        cuda.set_per_process_memory_fraction(1.0)


def allocates_raw_memory():
    before, pointer, during = (
        cuda.memory_allocated(),
        cuda.caching_allocator_alloc(512),
        cuda.memory_allocated(),
    )
    cuda.caching_allocator_delete(pointer)
    return during - 512 == before == cuda.memory_allocated()


def repeats(prepare):
    first, second = (prepare() or torch.rand(4, device="cuda") for _ in range(2))
    return torch.equal(first, second)


def keeps_float32():
    seen = []

    class Function(torch.autograd.Function):
        @staticmethod
        @cuda.amp.custom_fwd(cast_inputs=torch.float32)
        def forward(context, x):
            seen.append((x.dtype, torch.is_autocast_enabled()))
            return x * 2

        @staticmethod
        @cuda.amp.custom_bwd
        def backward(context, gradient):
            seen.append((gradient.dtype, torch.is_autocast_enabled()))
            return gradient * 2

    with torch.autocast("cuda"):
        Function.apply(torch.ones(1, device="cuda", dtype=torch.float16, requires_grad=True)).backward()
    return seen == [(torch.float32, False)] * 2


def profiled(function):
    with torch.profiler.profile() as profile:
        function()
    return "marked" in [event.name for event in profile.events()]


if __name__ == "__main__":
    PAGE.write_text(page())
