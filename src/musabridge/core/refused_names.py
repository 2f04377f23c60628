"""The parts of torch's CUDA interface that MUSA has no counterpart for.

The redirect refuses them, and `musabridge check` finds their uses. It reads these tables without torch.
"""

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
}  # fmt: skip
TUNABLE = "TunableOp tunes cuBLAS and hipBLAS; leave the call out"
# Below `torch.backends.cuda`.
BLAS_WORKSPACES = ("blas_workspace_size", "cublas_workspace_size", "cublaslt_workspace_size")
BLAS = "it configures cuBLAS; leave the call out"
# Options of `torch.cuda.graph` that need NVIDIA's tools.
GRAPH_OPTIONS = ("enable_annotations", "check_input_liveness")
EXTERNAL_EVENTS = "MUSA has no external events; record the event outside the graph instead"
# Names of torch_musa that musabridge's backend lacks.
OF_OUR_BACKEND = {
    "it does not profile graphs; leave the call out": ("update_musa_graph_with_profile",),
    "its allocator has no such setting; use MemPool and use_mem_pool": (
        "MemPoolContext", "use_unified_cpu_allocator", "_set_allocator_settings",
    ),
    "it uses no muBLAS; create your own handle": ("current_blas_handle", "current_blaslt_handle"),
    "it builds CUDA sources; use torch.utils.cpp_extension": ("BuildExtension", "MUSAExtension"),
}  # fmt: skip
# Names in REASONS that torch_musa serves itself, with the first release that does.
GAINED_BY_TORCH_MUSA = {
    "MemPoolContext": "2.7.1",
    "get_sync_debug_mode": "2.13.0.post1",
    "set_sync_debug_mode": "2.13.0.post1",
}


def tunes(path: str) -> bool:
    """Of `torch.cuda.tunable`, only the questions whether it is on are answered."""
    return path.startswith("tunable.") and not path.endswith("is_enabled")
