"""`torch.cuda`'s graphs, and the memory pools that they use."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from musabridge.core.refused_names import GRAPH_OPTIONS
from musabridge.patching import Journal, patch
from musabridge.redirect.forwarding import forward, musa, provide

# Each pool function, and the older one that torch_musa's `use_mem_pool` calls instead before 2.11.
_POOL_FUNCTIONS = {
    "beginAllocateCurrentThreadToPool": "beginAllocateToPool",
    "beginAllocateToPool": "beginAllocateToPool",
    "endAllocateToPool": "endAllocateCurrentStreamToPool",
    "releasePool": "releasePool",
}
_ALLOCATOR_STATE = "_cuda_CUDAAllocator_AllocatorState"


def _provider_call(owner: Any, name: str, *args: Any) -> Any:
    if not hasattr(owner, name):
        raise NotImplementedError(f"This release of torch_musa has no {name}; upgrade it.")
    return getattr(owner, name)(*args)


def _announce_stream() -> None:
    """vLLM follows the current stream by wrapping this function, which CUDA's `graph` calls.

    Without the call it would queue its collectives on the earlier stream, and so leave them out of the graph.
    """
    torch.cuda.set_stream(musa().current_stream())


@patch("cuda.graphs", optional=True)
def _graphs(journal: Journal) -> None:
    # torch's own `make_graphed_callables` works through these.
    forward(journal, "is_current_stream_capturing", "graph_pool_handle")
    provide(journal, "CUDAGraph", musa().MUSAGraph)
    for name in ("raw_{}_graph", "raw_{}_graph_exec"):
        own = name.format("musa")
        journal.add(musa().MUSAGraph, name.format("cuda"), lambda self, own=own: _provider_call(self, own))

    class graph(musa().graph):  # type: ignore[misc]
        def __init__(self, cuda_graph: Any = None, *args: Any, **kwargs: Any) -> None:
            cuda_graph = kwargs.pop("musa_graph", cuda_graph)  # torchada takes either name.
            if cuda_graph is None:
                raise TypeError("graph() lacks its argument 'cuda_graph'.")
            if wanted := [option for option in GRAPH_OPTIONS if kwargs.pop(option, False)]:
                raise NotImplementedError(f"{wanted[0]} has no counterpart on MUSA; leave it out.")
            super().__init__(cuda_graph, *args, **kwargs)
            self.cuda_graph = cuda_graph

        def __enter__(self) -> None:
            super().__enter__()
            _announce_stream()

        def __exit__(self, *failure: Any) -> None:
            try:
                super().__exit__(*failure)
            finally:
                _announce_stream()

    provide(journal, "graph", graph)


def _pool_call(name: str, *args: Any) -> Any:
    # `_MUSAC` comes first, because `memory` has only the functions that it uses itself.
    owner = getattr(musa(), "_MUSAC", musa().memory)
    own = name if hasattr(owner, f"_musa_{name}") else _POOL_FUNCTIONS[name]
    return _provider_call(owner, f"_musa_{own}", *args)


@patch("cuda.pools", optional=True)
def _pools(journal: Journal) -> None:
    for name in _POOL_FUNCTIONS:
        for owner in (torch._C, torch.cuda.memory):
            journal.add(owner, f"_cuda_{name}", functools.partial(_pool_call, name))
    # Imported by programs for annotations.
    journal.add(
        torch._C, _ALLOCATOR_STATE, getattr(torch._C, _ALLOCATOR_STATE, type(_ALLOCATOR_STATE, (), {}))
    )


def _check_capturable(original: Callable[..., None], optimizer: torch.optim.Optimizer) -> None:
    """torch checks this for CUDA alone. A graph would repeat the step count that it was captured at."""
    if (
        not torch.compiler.is_compiling()
        and not all(group.get("capturable") for group in optimizer.param_groups)
        and musa().is_initialized()
        and musa().is_current_stream_capturing()
    ):
        raise RuntimeError(
            f"{type(optimizer).__name__}.step() cannot be captured in a graph while capturable is False.\n"
            "  Remedy: construct the optimizer with capturable=True."
        )
    original(optimizer)


@patch("capturable")
def _capturable(journal: Journal) -> None:
    name = "_accelerator_graph_capture_health_check"
    is_generic = hasattr(torch.optim.Optimizer, name)
    journal.wrap(
        torch.optim.Optimizer, name if is_generic else "_cuda_graph_capture_health_check", _check_capturable
    )
