"""The two views. CUDA-only code sees CUDA; code that knows about MUSA sees the truth.

MUSA-aware code picks the wrong backend if it is told that CUDA is there, so a few answers depend on
the package that asks.
"""

import sys
from types import FrameType
from typing import Any

from musabridge.core import capabilities, settings
from musabridge.core.awareness import is_known_aware, is_within
from musabridge.patching import Journal, patch
from musabridge.redirect.compiled import extension

# These support MUSA, but recognise it only by finding torch_musa.
AWARE_OF_TORCH_MUSA = ("accelerate", "transformers")
# Parts of torch that know no other GPU.
_CUDA_ONLY_MODULES = (
    "torch.distributed.run",  # For `--nproc-per-node gpu`.
    "torch.nn.modules._functions",  # SyncBatchNorm would make the host wait during a capture.
    "torch.utils.benchmark.utils.timer",  # In older releases it would not wait for the device.
)
# Dynamo evaluates `device.type` and the like in these, on behalf of the code that it traces.
_TRACER_MODULES = {
    f"torch._dynamo.variables.{name}"
    for name in ("base", "builtin", "constant", "misc", "object_protocol", "torch")
}


class _Views(dict[str | None, bool]):
    """Whether each module sees CUDA. The native part reads this on every `device.type`."""

    def reset(self) -> None:
        self.clear()
        self._anyone_sees_cuda = not truth_for_all()
        self._aware = {*settings.names(settings.AWARE_PACKAGES)}
        if capabilities.current().is_known_to_libraries:
            self._aware.update(AWARE_OF_TORCH_MUSA)

    def __missing__(self, module: str | None) -> bool:
        if module in _TRACER_MODULES:
            traced = _traced_module()
            return traced not in _TRACER_MODULES and self[traced]
        packages = map(_own_name, (*self._aware, *_declared))
        is_aware = is_known_aware(str(module)) or is_within(str(module), packages)
        is_aware = is_aware and module not in _CUDA_ONLY_MODULES
        return self.setdefault(module, self._anyone_sees_cuda and not is_aware)


_answers = _Views()
_declared: set[str] = set()


def _name(frame: Any) -> str:
    """The name of the module that a frame, or Dynamo's tracer, runs in."""
    return str(extension().module_name(frame.f_globals))


def _own_name(package: str) -> str:
    """The real name of a module that runs as `__main__`. It may have declared itself aware by `__name__`."""
    is_main = package in ("__main__", "__mp_main__") and package in sys.modules
    return str(extension().module_name(vars(sys.modules[package]))) if is_main else package


def _traced_module() -> str | None:
    state = getattr(sys.modules.get("torch._dynamo.symbolic_convert"), "tls", None)
    root = getattr(state, "current_tx", None)
    tracer = root and root.output.current_tx
    # Skips Dynamo's Python versions of built-in functions. In eager code, the built-in ones have no frame.
    while tracer and _name(tracer).startswith("torch._dynamo.polyfills"):
        tracer = tracer.parent
    return _name(tracer) if tracer else "torch"


def module_sees_cuda(name: str | None) -> bool:
    return bool(extension().sees_cuda({"__name__": name}))


def traced_code_sees_cuda() -> bool:
    return module_sees_cuda(_traced_module())


def truth_for_all() -> bool:
    return settings.choice(settings.VIEW, "cuda", "musa") == "musa"


def caller_sees_cuda(depth: int = 1) -> bool:
    """The view of the code that called the function that asks, or of a caller further up."""
    try:
        return bool(extension().sees_cuda(sys._getframe(depth + 1).f_globals))
    except ValueError:  # Called straight from C.
        return False


def calling_module(*go_betweens: str) -> str:
    """Who called, past any frames of musabridge and of modules whose names begin like these."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _name(frame).startswith(("musabridge.", *go_betweens)):
        frame = frame.f_back
    return _name(frame) if frame else ""


def caller_is_torch(*go_betweens: str) -> bool:
    return calling_module(*go_betweens).partition(".")[0] == "torch"


def add_aware_package(name: str) -> None:
    if name not in _declared:
        _declared.add(name)
        _answers.clear()


@patch("views")
def _views(journal: Journal) -> None:
    _answers.reset()
    extension().set_views(_answers)
    journal.on_undo(lambda: extension().set_views(None))
