"""`torch.compile(mode="reduce-overhead")`: a compiled function runs as a graph.

Its results are copied out of the graph's memory, so unlike CUDA's they stay valid when it runs again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from musabridge.redirect.forwarding import musa
from musabridge.routing import fallbacks

# Takes a list of inputs, which it may empty.
Compiled = Callable[[list[Any]], Sequence[Any]]
# For each function. Further sizes run without a graph, so that memory stays bounded.
_MOST_GRAPHS = 64


def _is_on_device(value: Any) -> bool:
    return isinstance(value, Tensor) and not value.is_cpu


def _storage(x: Tensor) -> int:
    return int(x.untyped_storage()._cdata)


def _span(x: Tensor) -> Tensor:
    """All the memory that `x` reaches, since several of its elements may share one place."""
    extent = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.as_strided([extent if x.numel() else 0], [1])


def _view_of(storage: torch.UntypedStorage, model: Tensor, shift: int = 0) -> Tensor:
    return model.new_empty(0).set_(
        storage, model.storage_offset() + shift // model.itemsize, model.shape, model.stride()
    )


class _Graph:
    def __init__(
        self, function: Compiled, inputs: list[Any], fixed: set[int], mutated: Sequence[int], pool: Any
    ) -> None:
        """The graph reads the inputs at the `fixed` positions in place, and the other inputs from copies."""
        self.addresses = {place: inputs[place].data_ptr() for place in fixed}
        self._copies = {
            place: _span(x).clone()
            for place, x in enumerate(inputs)
            if isinstance(x, Tensor) and place not in fixed
        }
        self._mutated = [place for place in mutated if place in self._copies]
        own = [
            self._copies[place].as_strided(x.shape, x.stride()) if place in self._copies else x
            for place, x in enumerate(inputs)
        ]
        self._owners = {
            _storage(x): (place, x.storage_offset() * x.itemsize)
            for place, x in enumerate(own)
            if isinstance(x, Tensor)
        }
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, pool, capture_error_mode="thread_local"):
            self._results = function(own)

    def __call__(self, inputs: list[Any]) -> list[Any]:
        for place, copy in self._copies.items():
            copy.copy_(_span(inputs[place]))
        self._graph.replay()
        for place in self._mutated:
            _span(inputs[place]).copy_(self._copies[place])
        # Results that share memory, with each other or with an input, still do.
        memory = {
            key: (
                inputs[place].untyped_storage(),
                inputs[place].storage_offset() * inputs[place].itemsize - offset,
            )
            for key, (place, offset) in self._owners.items()
        }

        def handed_over(x: Tensor) -> Tensor:
            if (key := _storage(x)) not in memory:
                memory[key] = x.untyped_storage().clone(), 0
            storage, shift = memory[key]
            return _view_of(storage, x, shift)

        results = [handed_over(x) if isinstance(x, Tensor) else x for x in self._results]
        inputs.clear()
        return results


class Replayed:
    """A compiled function that is replayed as a graph.

    `static` lists the inputs that should keep their address, such as parameters. `mutated` lists the inputs
    that the function writes to.
    """

    def __init__(self, function: Compiled, static: Sequence[int], mutated: Sequence[int]) -> None:
        self._function, self._static, self._mutated = function, set(static), mutated
        # The key is the inputs' sizes. The value is None after the first run, and False if the call cannot be
        # captured.
        self._graphs: dict[tuple[Any, ...], _Graph | bool | None] = {}
        self._pool: Any = None

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        key = tuple((x.shape, x.stride(), x.dtype) if isinstance(x, Tensor) else x for x in inputs)
        if musa().is_current_stream_capturing() or (
            key not in self._graphs and len(self._graphs) >= _MOST_GRAPHS
        ):
            return self._function(inputs)
        if key not in self._graphs:
            return self._first_run(key, inputs)
        if (graph := self._graphs[key]) is False:
            return self._function(inputs)
        if isinstance(graph, _Graph):
            if not (
                moved := {
                    place for place, address in graph.addresses.items() if inputs[place].data_ptr() != address
                }
            ):
                return graph(inputs)
            self._static -= moved
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        fixed = {place for place in self._static if isinstance(inputs[place], Tensor)}
        self._graphs[key] = graph = _Graph(self._function, inputs, fixed, self._mutated, self._pool)
        return graph(inputs)

    def _first_run(self, key: tuple[Any, ...], inputs: list[Any]) -> Sequence[Any]:
        """Runs without a graph, to compile and tune the kernels and to see whether it uses the host."""
        is_plain, before = all(_is_on_device(x) or isinstance(x, int) for x in inputs), fallbacks.total()
        results = self._function(inputs)
        is_plain &= all(_is_on_device(x) or not isinstance(x, Tensor) for x in results)
        self._graphs[key] = None if is_plain and fallbacks.total() == before else False
        return results
