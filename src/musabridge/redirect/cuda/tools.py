"""`torch.cuda.nvtx` and `torch.cuda.cudart()`."""

import itertools
import threading
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect import loaded
from musabridge.redirect.forwarding import musa


class _Markers:
    """NVTX's ranges, shown in torch's profiler, because no provider offers the vendor's markers."""

    def __init__(self) -> None:
        self._thread = threading.local()
        self._ids = itertools.count(1)
        self._open: dict[int, Any] = {}

    def rangeStartA(self, message: str) -> int:
        range_id = next(self._ids)
        self._open[range_id] = torch.autograd.profiler.record_function(message).__enter__()
        return range_id

    def rangeEnd(self, range_id: int) -> None:
        if opened := self._open.pop(range_id, None):
            opened.__exit__(None, None, None)

    def rangePushA(self, message: str) -> int:
        stack = vars(self._thread).setdefault("stack", [])
        stack.append(self.rangeStartA(message))
        return len(stack) - 1

    def rangePop(self) -> int:
        if not (stack := vars(self._thread).get("stack")):
            return -1
        self.rangeEnd(stack.pop())
        return len(stack)

    def markA(self, message: str) -> None:
        self.rangeEnd(self.rangeStartA(message))


def _signal_profiler(name: str) -> Any:
    """Calls the runtime directly, because torch_musa does not bind `name`.

    A missing function counts as success.
    """
    status, runtime = musa().musart().musaError, loaded.runtime()
    return status(getattr(runtime, name)() if hasattr(runtime, name) else 0)


class _Runtime:
    """The provider's runtime calls under CUDA's names."""

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("cuda"):
            raise AttributeError(name)
        return getattr(musa().musart(), "musa" + name.removeprefix("cuda"))

    def cudaProfilerStart(self) -> Any:
        return _signal_profiler("musaProfilerStart")

    def cudaProfilerStop(self) -> Any:
        return _signal_profiler("musaProfilerStop")


@patch("cuda.nvtx", optional=True)
def _nvtx(journal: Journal) -> None:
    journal.replace(torch.cuda.nvtx, "_nvtx", _Markers())
    # `emit_nvtx` marks each operator for NVIDIA's profiler. Our ranges go to torch's profiler, which has the
    # operators already, so it is switched off.
    journal.wrap(torch.autograd.profiler.emit_nvtx, "__init__", lambda own, self, *_, **__: own(self, False))


@patch("cuda.cudart", optional=True)
def _cudart(journal: Journal) -> None:
    journal.replace(torch.cuda, "_cudart", _Runtime())
