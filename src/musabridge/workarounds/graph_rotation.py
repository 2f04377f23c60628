"""Graphs take turns to have an executable.

Affects: every torch_musa so far. It keeps an executable for each graph, and the driver faults at about 2,048.
The piecewise graphs of a deep model in vLLM or SGLang are more. Graphs without an executable do not count.
Delete when: the driver has no such limit, or torch_musa keeps within it.
"""

import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from musabridge.core import settings
from musabridge.core.errors import MusabridgeError
from musabridge.patching import Journal
from musabridge.workarounds.bounds import workaround
from musabridge.workarounds.graph_methods import wrap_graph_methods

# The margin is for other libraries' graphs.
_DEFAULT_LIMIT = 1900
# Dropping executables waits for the device, so this share of the limit is dropped at once.
_DROPPED_SHARE = 1 / 32
# Methods that need the executable, or tell by it whether the graph holds a capture.
_USES = ("replay", "pool", "capture_begin", "instantiate", "reinstantiate_graph")
# After these methods the graph keeps its executable. Somebody else may hold it, or may have changed or
# destroyed the graph that it is made from.
_PINS = ("debug_dump", "raw_musa_graph", "raw_musa_graph_exec")

Method = Callable[..., Any]


@functools.cache
def _native() -> Any:
    """Built against torch_musa's headers, and only once a program reaches the limit."""
    from torch.utils import cpp_extension

    source = str(Path(__file__).with_suffix(".cpp"))
    try:
        return cpp_extension.load("musabridge_graph_rotation", [source], with_cuda=True)
    except (RuntimeError, OSError, ImportError) as error:
        raise MusabridgeError(
            f"The program has more graphs than the driver allows, and their rotation does not build: {error}",
            "Install a C++ compiler and the SDK's headers, or capture fewer graphs.",
        ) from error


class _Rotation:
    """Each public method wraps one of the graph's, which it receives first."""

    def __init__(self) -> None:
        self._lock, self._musa = threading.RLock(), sys.modules["torch"].musa
        # Each graph with its device. The least recently used comes first.
        self._live: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._dropped: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._pinned: WeakSet[Any] = WeakSet()

    def capture_end(self, original: Method, graph: Any) -> None:
        with self._lock:
            original(graph)
            self._live[graph] = self._musa.current_device()
            self._make_room(besides=graph)

    def use(self, original: Method, graph: Any, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if graph in self._live:
                self._live[graph] = self._live.pop(graph)
            elif graph in self._dropped:
                self._restore(graph)
                self._make_room(besides=graph)
            return original(graph, *args, **kwargs)

    def pin(self, original: Method, graph: Any, *args: Any, **kwargs: Any) -> Any:
        self._pinned.add(graph)
        return self.use(original, graph, *args, **kwargs)

    def reset(self, original: Method, graph: Any) -> None:
        with self._lock:
            self._live.pop(graph, None)
            self._dropped.pop(graph, None)
            self._pinned.discard(graph)
            original(graph)

    def _restore(self, graph: Any) -> None:
        with self._musa.device(self._dropped[graph]):
            _native().restore(graph)
        self._live[graph] = self._dropped.pop(graph)

    def _make_room(self, besides: Any) -> None:
        limit = _limit()
        # Dropping needs a wait, which a capture forbids. The margin below the driver's limit covers that.
        if len(self._live) <= limit or self._musa.is_current_stream_capturing():
            return
        count = len(self._live) - limit + int(limit * _DROPPED_SHARE)
        free = (graph for graph in list(self._live) if graph is not besides and graph not in self._pinned)
        oldest = list(itertools.islice(free, count))
        for device in {self._live[graph] for graph in oldest}:
            self._musa.synchronize(device)  # One of them may still be running.
        for graph in oldest:
            _native().drop(graph)
            self._dropped[graph] = self._live.pop(graph)


def _limit() -> int:
    """Read late, since a program may set the variables after it has imported torch."""
    if os.environ.get(settings.GRAPH_ROTATION) and not settings.flag(settings.GRAPH_ROTATION):
        return sys.maxsize
    text = os.environ.get(settings.GRAPH_EXECUTABLES) or str(_DEFAULT_LIMIT)
    if not (text.isdecimal() and int(text) > 0):
        raise MusabridgeError(
            f"{settings.GRAPH_EXECUTABLES}={text!r} is not a number of graphs.",
            "Give a whole number above 0.",
        )
    return int(text)


# Graphs outlive a deactivation, and the next activation must know which lack an executable.
_rotation = functools.cache(_Rotation)


@workaround("graph_rotation")
def _rotate(journal: Journal) -> None:
    rotation = _rotation()
    wrappers = dict.fromkeys(_USES, rotation.use) | dict.fromkeys(_PINS, rotation.pin)
    wrap_graph_methods(journal, capture_end=rotation.capture_end, reset=rotation.reset, **wrappers)
