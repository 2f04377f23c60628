"""The parts of `torch.cuda` that `torch.musa` has no counterpart for. Using one says why."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect.forwarding import musa, provide, translating

_GRAPH_EVENTS = ("capture_start", "capture_end", "instantiate", "replay_start", "replay_end", "destroy")
# By their paths below `torch.cuda`. Those that the installed torch lacks are skipped.
REASONS = {
    "there are no statistics of pinned memory; leave the call out": (
        "host_memory_stats", "host_memory_stats_as_nested_dict", "reset_accumulated_host_memory_stats",
        "reset_peak_host_memory_stats",
    ),
    "the allocator's cache cannot be switched off; use empty_cache()": (
        "caching_allocator_disabled", "caching_allocator_enable",
    ),
    "a thread has no active pool to set; use use_mem_pool()": ("MemPoolContext",),
    "waits are not traced; leave the call out": ("get_sync_debug_mode", "set_sync_debug_mode"),
    "there is no solver handle to share; create your own": ("current_solver_handle",),
    "no profiler reads such a file; use torch.profiler": ("profiler.init",),
    "a card cannot be partitioned; use streams": ("GreenContext.create",),
    "a MUSA graph calls no hooks; call the function around the capture or the replay": (
        "export_dot", "export_graph_data",
        *(f"graphs.register_graph_{event}_hook" for event in _GRAPH_EVENTS),
    ),
    "it needs NVIDIA's GPUDirect Storage; read into pinned memory and copy": (
        "gds.GdsFile", "gds.gds_deregister_buffer", "gds.gds_register_buffer",
    ),
    "it compiles with NVIDIA's NVRTC; use torch.utils.cpp_extension.load_inline": (
        "jiterator._JittedFunction.__call__",
    ),
    "MCCL is reached only through process groups; use torch.distributed or torch.cuda.comm": (
        "nccl.all_gather", "nccl.all_reduce", "nccl.broadcast", "nccl.init_rank", "nccl.reduce",
        "nccl.reduce_scatter", "nccl.unique_id",
    ),
    "TunableOp tunes cuBLAS and hipBLAS; leave the call out": tuple(
        f"tunable.{name}" for name in torch.cuda.tunable.__all__ if not name.endswith("is_enabled")
    ),
}  # fmt: skip
_BLAS_WORKSPACES = ("blas_workspace_size", "cublas_workspace_size", "cublaslt_workspace_size")


def _refusal(path: str, reason: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        # A later torch_musa may have gained it.
        if path.startswith("cuda.") and (own := vars(musa()).get(path.removeprefix("cuda."))):
            return translating(own, *args, **kwargs)
        raise NotImplementedError(f"torch.{path} has no counterpart on MUSA: {reason}.")

    return refuse


@patch("cuda.absent", optional=True)
def _absent(journal: Journal) -> None:
    for reason, paths in REASONS.items():
        for path in paths:
            *parents, name = path.split(".")
            owner = functools.reduce(lambda outer, inner: getattr(outer, inner, None), parents, torch.cuda)  # type: ignore[arg-type, return-value]
            if not hasattr(owner, name):
                continue
            refusal = _refusal(f"cuda.{path}", reason)
            journal.replace(owner, name, refusal) if parents else provide(journal, name, refusal)
    for name in torch.cuda.tunable.__all__:
        if name.endswith("is_enabled"):
            journal.replace(torch.cuda.tunable, name, lambda: False)
    journal.add(torch.cuda.gds, "is_available", lambda: False)
    for name in filter(functools.partial(hasattr, torch.backends.cuda), _BLAS_WORKSPACES):
        journal.replace(torch.backends.cuda, name, _refusal(f"backends.cuda.{name}", "it configures cuBLAS"))
