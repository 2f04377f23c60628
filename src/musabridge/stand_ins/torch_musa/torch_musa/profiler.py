"""The profiler's MUSA activity (`__init__.py`). musabridge's tracer stands in for the vendor's Kineto."""

import functools
from typing import Any

import torch.profiler
from torch._C._profiler import ProfilerActivity

_torchs_init: Any = torch.autograd.profiler.profile.__init__


@functools.wraps(_torchs_init)
def _init(self: Any, *args: Any, **kwargs: Any) -> None:
    if kwargs.get("use_device") == "musa" and kwargs.get("use_kineto"):
        from musabridge.redirect import tracer

        tracer.load()
    _torchs_init(self, *args, **kwargs)


setattr(ProfilerActivity, "MUSA", ProfilerActivity.PrivateUse1)  # noqa: B010
setattr(torch.autograd.profiler.profile, "__init__", _init)  # noqa: B010
