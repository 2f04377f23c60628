"""Streams and events: torch's generic ones, with the methods that torch_musa's have."""

import ctypes
from typing import Any

import torch

from musabridge.backend import _C
from musabridge.backend.musa.devices import Device, _lazy_init, checked_index

_DEVICE_TYPE = torch._C._autograd.DeviceType.PrivateUse1.value


class Stream(torch.Stream):
    def __new__(cls, device: Device = None, priority: int = 0, **kwargs: Any) -> "Stream":
        if "stream_id" not in kwargs:
            index = checked_index(device)
            handle = kwargs.pop("stream_ptr") if "stream_ptr" in kwargs else _C.pooled_stream(priority, index)
            kwargs.update(stream_id=handle, device_index=index, device_type=_DEVICE_TYPE)
        return super().__new__(cls, **kwargs)

    @property
    def musa_stream(self) -> int:
        return self.stream_id

    @property
    def priority(self) -> int:
        return int(_C.stream_priority(self.musa_stream))

    @staticmethod
    def priority_range() -> tuple[int, int]:
        least, greatest = _C.priority_range()
        return least, greatest

    def wait_event(self, event: torch.Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: torch.Stream) -> None:
        if not isinstance(stream, torch.Stream):  # torch's own would read any object as one.
            raise TypeError(f"Expected a stream, but got {type(stream).__name__}.")
        super().wait_stream(stream)

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.musa_stream)

    def __repr__(self) -> str:
        return f"<torch.musa.Stream device={self.device} musa_stream={self.musa_stream:#x}>"


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Device = None, **kwargs: Any) -> "ExternalStream":
        return super().__new__(cls, device, stream_ptr=stream_ptr, **kwargs)  # type: ignore[return-value]


class Event(torch.Event):
    _is_timed: bool
    _is_blocking: bool
    _is_shared: bool

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> "Event":
        event = super().__new__(cls, "musa", enable_timing=enable_timing, blocking=blocking)
        event._is_timed, event._is_blocking, event._is_shared = enable_timing, blocking, interprocess
        return event

    def elapsed_time(self, end_event: "Event") -> float:  # type: ignore[override]
        # torch's own refuses a subclass.
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        return float(_C.elapsed_time(self.musa_event, end_event.musa_event))

    def record(self, stream: torch.Stream | None = None) -> None:
        stream = current_stream() if stream is None else stream
        if self._is_shared:
            self._create_shared(stream)
        super().record(stream)

    def _create_shared(self, stream: torch.Stream) -> None:
        if self._is_timed:
            raise RuntimeError("An event that processes share cannot be timed; leave out enable_timing.")
        if not self.musa_event:
            _C.adopt_new_event(stream.device_index, self._is_blocking)
            super().record(stream)

    def wait(self, stream: torch.Stream | None = None) -> None:
        super().wait(current_stream() if stream is None else stream)

    def ipc_handle(self) -> bytes:  # type: ignore[override]
        if not self._is_shared:
            raise RuntimeError(
                "This event cannot be sent to another process; create it with interprocess=True."
            )
        self._create_shared(current_stream())
        return bytes(_C.share_event(self.device.index, self.musa_event))

    @classmethod
    def from_ipc_handle(cls, device: Device, handle: bytes) -> "Event":  # type: ignore[override]
        _lazy_init()
        event, stream = cls(interprocess=True), current_stream(device)
        _C.adopt_opened_event(stream.device_index, handle)
        torch.Event.record(event, stream)
        return event

    @property
    def musa_event(self) -> int:
        return self.event_id

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.musa_event)

    def __repr__(self) -> str:
        return (
            f"<torch.musa.Event {self.musa_event:#x}>"
            if self.musa_event
            else "<torch.musa.Event uninitialized>"
        )


def current_stream(device: Device = None) -> Stream:
    index = checked_index(device)
    # Programs ask several times a step, and `Stream.__new__` would check the device again.
    return torch.Stream.__new__(  # type: ignore[call-arg]
        Stream, stream_id=_C.current_stream(index), device_index=index, device_type=_DEVICE_TYPE
    )


def default_stream(device: Device = None) -> Stream:
    return Stream(device, stream_ptr=0)


def _set_stream_by_id(stream_id: int, device_index: int, device_type: int) -> None:
    if device_type != _DEVICE_TYPE:
        raise ValueError("Expected a stream of a musa device.")
    _C.set_stream(stream_id, device_index)


def set_stream(stream: torch.Stream | None) -> None:
    """Also selects the stream's device."""
    if stream is not None:
        _set_stream_by_id(stream.stream_id, stream.device_index, stream.device_type)


class StreamContext:
    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._outer: list[tuple[Stream, Stream]] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._outer.append((current_stream(self.stream.device), current_stream()))
            set_stream(self.stream)

    def __exit__(self, type: object, value: object, traceback: object) -> None:
        if self.stream is not None:
            for outer in self._outer.pop():
                set_stream(outer)


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)


def _sleep(cycles: int) -> None:
    _C.sleep(cycles)
