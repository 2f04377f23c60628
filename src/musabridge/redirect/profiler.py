"""The profiler's CUDA activity."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._C._autograd import DeviceType
from torch._C._profiler import ProfilerActivity, ProfilerState

from musabridge.core import capabilities
from musabridge.patching import Journal, patch
from musabridge.redirect import tracer
from musabridge.redirect.forwarding import as_musa, musa
from musabridge.redirect.views import caller_sees_cuda, calling_module, module_sees_cuda

_GPU_ACTIVITIES = {ProfilerActivity.CUDA, ProfilerActivity.PrivateUse1}
# Not empty while our own tracer may be used.
_may_trace: list[bool] = []


def _has_kernel_rows(profile: Any) -> bool:
    return ProfilerActivity.PrivateUse1 in getattr(profile, "kineto_activities", ())


def _new_profile(original: Callable[..., None], profile: Any, *args: Any, **kwargs: Any) -> None:
    """torch.profiler makes one of torch.autograd's, with the device that its activities name."""
    kwargs["use_device"] = "musa" if kwargs.pop("use_cuda", False) else as_musa(kwargs.get("use_device"))
    lacks_tracer = kwargs["use_device"] == "musa" and not capabilities.current().traces_kernels
    # Without a tracer, events time each operator, which needs the host's records.
    uses_events = lacks_tracer and not (_may_trace and kwargs.get("use_kineto") and tracer.load())
    original(profile, *args, **{**kwargs, **({"use_cpu": True} if uses_events else {})})
    profile._names_cuda = module_sees_cuda(calling_module("torch.", "contextlib"))
    if uses_events and profile.enabled:
        profile.profiler_kind = ProfilerState.KINETO_PRIVATEUSE1_FALLBACK
        profile.kineto_activities.discard(ProfilerActivity.PrivateUse1)


def _with_callers_device_type(original: Callable[..., Any], profile: Any, *args: Any, **kwargs: Any) -> Any:
    """Labels the GPU's events `DeviceType.CUDA` for CUDA-only code, which picks them out by that type."""
    events = original(profile, *args, **kwargs)
    for event in events if getattr(profile, "_names_cuda", False) else ():
        if event.device_type == DeviceType.PrivateUse1:
            event.device_type = DeviceType.CUDA
    return events


def _checking_tracer(original: Callable[..., Any], profile: Any, *args: Any) -> Any:
    """Raises if the tracer has failed. Otherwise its empty lane would look like an idle GPU."""
    result = original(profile, *args)
    if _has_kernel_rows(profile):
        tracer.raise_if_failed()
    return result


def _toggle(original: Callable[..., Any], profile: Any, enabled: bool, activities: Iterable[Any]) -> Any:
    """Switches our tracer on or off. Kineto passes the switch on only to its own tracer."""
    asked = {*activities}
    if asked & _GPU_ACTIVITIES and _has_kernel_rows(profile):
        if not musa().is_current_stream_capturing():
            musa().synchronize()  # Work that is still queued belongs to the time before.
        tracer.toggle(enabled)
        asked -= _GPU_ACTIVITIES
    return original(profile, enabled, asked) if asked else None


def _with_event_times(original: Callable[..., Any], profile: Any, result: Any) -> Any:
    """torch 2.7 reads the events' times only if the device is still called `privateuseone`."""
    if profile.profiler_kind != ProfilerState.KINETO_PRIVATEUSE1_FALLBACK:
        return original(profile, result)
    device, profile.use_device = profile.use_device, "privateuseone"
    try:
        events = original(profile, result)
    finally:
        profile.use_device = device
    for event in events:
        event.use_device = device
    return events


def _supported_activities(original: Callable[[], set[ProfilerActivity]]) -> set[ProfilerActivity]:
    gpu = ProfilerActivity.CUDA if caller_sees_cuda(2) else ProfilerActivity.PrivateUse1
    return original() - _GPU_ACTIVITIES | {gpu}


@patch("profiler")
def _profiler(journal: Journal) -> None:
    journal.wrap(torch.autograd.profiler.profile, "__init__", _new_profile)
    if torch.__version__ < "2.8":
        journal.wrap(torch.autograd.profiler.profile, "_parse_kineto_results", _with_event_times)
    journal.wrap(torch.autograd.profiler.profile, "_parse_kineto_results", _with_callers_device_type)
    for module in (torch.profiler, torch.profiler.profiler):
        journal.wrap(module, "supported_activities", _supported_activities)


@patch(tracer.PATCH)
def _kernels(journal: Journal) -> None:
    if not capabilities.current().traces_kernels:
        journal.insert(_may_trace, 0, True)
        journal.wrap(torch.autograd.profiler.profile, "__exit__", _checking_tracer)
        journal.wrap(torch.autograd.profiler.profile, "toggle_collection_dynamic", _toggle)
