"""`torch.cuda`'s streams and events. They are the provider's own, with CUDA's names added."""

from collections.abc import Callable
from typing import Any

import torch

from musabridge.core.refused_names import EXTERNAL_EVENTS
from musabridge.patching import Journal, patch
from musabridge.redirect.forwarding import as_musa, forward, musa, provide


def _new_event(original: Callable[..., Any], *args: Any, external: bool = False, **kwargs: Any) -> Any:
    if external:
        raise NotImplementedError(f"{EXTERNAL_EVENTS}.")
    return original(*args, **kwargs)


def _raw_stream(index: int) -> int:
    return int(musa().current_stream(index).musa_stream)


@patch("cuda.streams")
def _streams(journal: Journal) -> None:
    # torch's own `stream` and `StreamContext` work through these.
    forward(journal, "current_stream", "default_stream", "set_stream", "_set_stream_by_id", "_sleep")
    provide(journal, "Stream", musa().Stream)
    provide(journal, "ExternalStream", musa().ExternalStream)
    provide(
        journal,
        "get_stream_from_external",
        lambda data_ptr, device=None: musa().ExternalStream(data_ptr, as_musa(device)),
    )
    journal.add(musa().Stream, "cuda_stream", property(lambda stream: stream.musa_stream))
    journal.add(musa().Stream, "__cuda_stream__", lambda stream: (0, stream.musa_stream))
    # Triton asks at each launch, so the provider's private function is better: it makes no Stream object.
    raw_stream = getattr(getattr(musa(), "_MUSAC", musa()), "_musa_getCurrentRawStream", _raw_stream)
    journal.add(torch._C, "_cuda_getCurrentRawStream", raw_stream)


@patch("cuda.events")
def _events(journal: Journal) -> None:
    provide(journal, "Event", musa().Event)
    journal.wrap(musa().Event, "__new__", _new_event)
    journal.add(musa().Event, "cuda_event", property(lambda event: event.musa_event))
