"""The allocator's history, in the form that PyTorch's memory viewer reads."""

import atexit
import os
import pickle
import platform
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from musabridge.backend import _C
from musabridge.backend.musa.devices import Device, _lazy_init, is_initialized

# Which actions have stacks, in the order of History::Stacks.
_CONTEXTS = (None, "state", "alloc", "all")
_ACTIONS = ("alloc", "free_requested", "free_completed", "segment_alloc", "segment_free", "oom", "snapshot")
# torch can unwind C++ frames only on x86-64.
_HAS_CPP_FRAMES = platform.machine() == "x86_64"
atexit.register(_C.stop_history)  # No stack can be taken once Python has ended.


def _check(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise RuntimeError(f"expected {name} to be one of {', '.join(map(repr, choices))}, not {value!r}")


def _record_memory_history(enabled: str | bool | None = "all", *args: Any, **kwargs: Any) -> None:
    (_record_by_switches if isinstance(enabled, bool) else _record)(enabled, *args, **kwargs)


def _record(
    enabled: Any,
    context: str | None = "all",
    stacks: str = "all",
    max_entries: int = sys.maxsize,
    device: Device = None,
    clear_history: bool = False,
    compile_context: bool = False,
    global_record_annotations: bool = False,
    skip_actions: Collection[str] | None = None,
) -> None:
    """As with CUDA, all devices are recorded. So are the annotations of all threads."""
    _check("enabled", enabled, (None, "state", "all"))
    _check("context", context, _CONTEXTS)
    _check("stacks", stacks, ("python", "all"))
    for action in skip_actions or ():
        _check("each of skip_actions", action, _ACTIONS)
    if enabled is None:
        return _C.stop_history()  # type: ignore[no-any-return]
    _lazy_init()
    with_cpp, kept = stacks == "all" and _HAS_CPP_FRAMES, max(max_entries, 1) if enabled == "all" else 1
    _C.start_history(
        _CONTEXTS.index(context), with_cpp, compile_context, kept, {*(skip_actions or ())}, clear_history
    )


def _record_by_switches(
    enabled: Any,
    record_context: bool = True,
    trace_alloc_max_entries: int = 1,
    trace_alloc_record_context: bool = False,
    device: Device = None,
    record_context_cpp: bool = False,
    *args: Any,
    **kwargs: Any,
) -> None:
    context = "alloc" if trace_alloc_record_context else "state" if record_context else None
    stacks = "all" if record_context_cpp else "python"
    _record("all" if enabled else None, context, stacks, trace_alloc_max_entries, device, *args, **kwargs)


def _segments(blocks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    segments: list[dict[str, Any]] = []
    for block in blocks:
        kind = "small" if block.pop("small") else "large"
        place = {key: block.pop(key) for key in ("device", "stream", "segment_pool_id")}
        if block.pop("first"):
            segment = {"address": block["address"], "segment_type": kind, "is_expandable": False}
            segments.append({**place, **segment, "frames": [], "blocks": []})
        segments[-1]["blocks"].append(block)
    for segment in segments:
        blocks = segment["blocks"]
        segment["total_size"] = sum(block["size"] for block in blocks)
        segment["allocated_size"] = sum(
            block["size"] for block in blocks if block["state"] == "active_allocated"
        )
        segment["active_size"] = sum(block["size"] for block in blocks if block["state"] != "inactive")
        segment["requested_size"] = sum(block["requested_size"] for block in blocks)
    return sorted(segments, key=lambda segment: (segment["device"], segment["address"]))


def memory_snapshot() -> list[dict[str, Any]]:
    return _segments(_C.memory_blocks())


def _snapshot(device: Device = None) -> dict[str, Any]:
    if is_initialized():
        _C.note_snapshot()
    blocks, traces, annotations = _C.memory_history()
    return {
        "segments": _segments(blocks),
        "device_traces": traces,
        "external_annotations": annotations,
        "allocator_settings": {"PYTORCH_CUDA_ALLOC_CONF": os.environ.get("PYTORCH_MUSA_ALLOC_CONF", "")},
    }


def _dump_snapshot(filename: str = "dump_snapshot.pickle") -> None:
    Path(filename).write_bytes(pickle.dumps(_snapshot()))
