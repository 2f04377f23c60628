"""The two views. CUDA-only code sees CUDA; code that knows about MUSA sees the truth.

MUSA-aware code picks the wrong backend if it is told that CUDA is there, so a few answers depend on
the package that asks.
"""

import sys

from musabridge import settings
from musabridge.patching import Journal, patch
from musabridge.redirect.compiled import extension

AWARE_PACKAGES = (
    "musabridge", "torch", "torch_musa", "torchada", "triton",
    "sgl_kernel", "sglang", "vllm", "vllm_musa", "vllm_omni", "xinference",
)  # fmt: skip
# These support MUSA, but recognise it only by finding torch_musa.
AWARE_OF_TORCH_MUSA = ("accelerate", "transformers")
# Dynamo evaluates `device.type` and the like in these, on behalf of the code that it traces.
_TRACER_MODULES = {
    f"torch._dynamo.variables.{name}"
    for name in ("base", "builtin", "constant", "misc", "object_protocol", "torch")
}


class _Views(dict[str | None, bool]):
    """Whether each module sees CUDA. The native part reads this on every `device.type`."""

    def __init__(self) -> None:
        self._anyone_sees_cuda = not truth_for_all()
        self._aware = {*AWARE_PACKAGES, *settings.names(settings.AWARE_PACKAGES)}
        if "torch_musa" in sys.modules:
            self._aware.update(AWARE_OF_TORCH_MUSA)

    def __missing__(self, module: str | None) -> bool:
        if module in _TRACER_MODULES:
            traced = _traced_module()
            return traced not in _TRACER_MODULES and self[traced]
        is_aware = any(f"{module}.".startswith(f"{package}.") for package in self._aware)
        return self.setdefault(module, self._anyone_sees_cuda and not is_aware)


def _traced_module() -> str | None:
    state = getattr(sys.modules.get("torch._dynamo.symbolic_convert"), "tls", None)
    tracer = getattr(state, "current_tx", None)
    return tracer.output.current_tx.f_globals.get("__name__") if tracer else "torch"


def traced_code_sees_cuda() -> bool:
    return bool(extension().sees_cuda({"__name__": _traced_module()}))


def truth_for_all() -> bool:
    return settings.choice(settings.VIEW, "cuda", "musa") == "musa"


def caller_sees_cuda(depth: int = 1) -> bool:
    """The view of the code that called the function that asks, or of a caller further up."""
    try:
        return bool(extension().sees_cuda(sys._getframe(depth + 1).f_globals))
    except ValueError:  # Called straight from C.
        return False


@patch("views")
def _views(journal: Journal) -> None:
    extension().set_views(_Views())
    journal.on_undo(lambda: extension().set_views(None))
