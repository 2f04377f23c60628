"""Graphs: work that is captured once and replayed."""

from typing import Any

import torch

from musabridge.backend import _C
from musabridge.backend.musa.devices import synchronize
from musabridge.backend.musa.memory import empty_cache
from musabridge.backend.musa.pools import DEFAULT_POOL, PoolId
from musabridge.backend.musa.streams import Stream, StreamContext, current_stream

__all__ = ["MUSAGraph", "graph", "graph_pool_handle", "is_current_stream_capturing", "make_graphed_callables"]

# As musaStreamCaptureMode numbers them.
_MODES = ("global", "thread_local", "relaxed")


def is_current_stream_capturing() -> bool:
    return bool(_C.is_capturing())


def graph_pool_handle() -> PoolId:
    return tuple(_C.new_pool_id())


class MUSAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        """The graph is always kept: the driver limits executables, so they are made again from it."""
        self._graph = _C.Graph()

    def capture_begin(self, pool: PoolId | None = None, capture_error_mode: str = "global") -> None:
        if capture_error_mode not in _MODES:
            raise RuntimeError(
                f"Unknown capture error mode {capture_error_mode!r}: expected one of {_MODES}."
            )
        self._graph.capture_begin(pool or DEFAULT_POOL, _MODES.index(capture_error_mode))

    def capture_end(self) -> None:
        self._graph.capture_end()

    def instantiate(self) -> None:
        self._graph.instantiate()

    def replay(self) -> None:
        self._graph.replay()

    def reset(self) -> None:
        self._graph.reset()

    def pool(self) -> PoolId:
        return tuple(self._graph.pool())

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Needs no action: a graph follows every generator that it draws from."""

    def enable_debug_mode(self) -> None:
        """Needs no action: `debug_dump` always works."""

    def debug_dump(self, debug_path: str) -> None:
        self._graph.debug_dump(str(debug_path))

    def raw_musa_graph(self) -> int:
        return int(self._graph.handle())

    def raw_musa_graph_exec(self) -> int:
        return int(self._graph.instantiate())


class graph:
    """Captures the work of a `with` block."""

    # One for each device. Graphs share a pool's memory only if they are captured on one stream.
    _default_streams: dict[torch.device, Stream] = {}  # noqa: RUF012

    def __init__(
        self,
        musa_graph: MUSAGraph,
        pool: PoolId | None = None,
        stream: Stream | None = None,
        capture_error_mode: str = "global",
    ) -> None:
        if stream is None and (device := current_stream().device) not in self._default_streams:
            self._default_streams[device] = Stream(device)
        self.musa_graph, self.pool, self.capture_error_mode = musa_graph, pool, capture_error_mode
        self.capture_stream = self._default_streams[device] if stream is None else stream
        self.stream_ctx = StreamContext(self.capture_stream)

    def __enter__(self) -> None:
        synchronize(self.capture_stream.device)
        empty_cache()  # Nothing can be freed during the capture.
        self.stream_ctx.__enter__()
        try:
            self.musa_graph.capture_begin(self.pool, capture_error_mode=self.capture_error_mode)
        except BaseException:
            self.stream_ctx.__exit__(None, None, None)
            raise

    def __exit__(self, exc_type: object, exc_value: object, traceback: object) -> None:
        try:
            # Half a capture must never be replayed.
            self.musa_graph.capture_end() if exc_type is None else self.musa_graph.reset()
        finally:
            self.stream_ctx.__exit__(exc_type, exc_value, traceback)


def make_graphed_callables(
    callables: Any, sample_args: Any, num_warmup_iters: int = 3, allow_unused_input: bool = False
) -> Any:
    """torch's own, which reaches this module through `torch.cuda` while musabridge is active."""
    return torch.cuda.make_graphed_callables(callables, sample_args, num_warmup_iters, allow_unused_input)
