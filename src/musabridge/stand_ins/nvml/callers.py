"""Who is told of the cards. Code that supports MUSA uses NVML and nvidia-smi to recognise NVIDIA's."""

import re
import sys
from types import FrameType

from musabridge.core import settings
from musabridge.core.awareness import is_known_aware, is_within

# These modules act for their callers, so the caller's view counts. That includes any package's copy of
# pynvml.
_GO_BETWEEN = re.compile(r"(musabridge|ctypes|subprocess|asyncio|os|shutil|(.*\.)?py3?nvml\w*)(\..*)?")


def _module(frame: FrameType) -> str:
    name, spec = str(frame.f_globals.get("__name__")), frame.f_globals.get("__spec__")
    return str(spec.name) if name == "__main__" and spec else name


def is_cuda_only() -> bool:
    frame, depth = sys._getframe(), 0
    while frame.f_back and _GO_BETWEEN.fullmatch(_module(frame)):
        frame, depth = frame.f_back, depth + 1
    if views := sys.modules.get("musabridge.redirect.views"):
        return bool(views.caller_sees_cuda(depth))
    module = _module(frame)
    is_aware = is_known_aware(module) or is_within(module, settings.names(settings.AWARE_PACKAGES))
    return not is_aware and settings.choice(settings.VIEW, "cuda", "musa") != "musa"
