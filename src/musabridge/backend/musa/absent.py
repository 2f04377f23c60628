"""The names of torch_musa that this backend has no counterpart for. Using one says why."""

from typing import Any

_REASONS = {
    "it does not profile graphs; leave the call out": ("update_musa_graph_with_profile",),
    "its allocator has no such setting; use MemPool and use_mem_pool": (
        "MemPoolContext", "use_unified_cpu_allocator", "_set_allocator_settings",
    ),
    "it uses no muBLAS; create your own handle": ("current_blas_handle", "current_blaslt_handle"),
    "it builds CUDA sources; use torch.utils.cpp_extension": ("BuildExtension", "MUSAExtension"),
}  # fmt: skip


def _absent(name: str, reason: str) -> type:
    """A class, so that it also serves in annotations and instance checks."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            f"musabridge's backend has no torch.musa.{name}: {reason}, or install torch_musa."
        )

    return type(name, (), {"__new__": refuse, "__module__": "torch.musa"})


ABSENT = {name: _absent(name, reason) for reason, names in _REASONS.items() for name in names}
