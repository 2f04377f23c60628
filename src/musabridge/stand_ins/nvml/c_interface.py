"""What `ctypes.CDLL("libnvidia-ml.so.1")` becomes, and so what every binding of NVML calls."""

import ctypes
import functools
import re
import threading
from ctypes import POINTER, c_int, c_uint, c_void_p
from typing import Any

from musabridge.stand_ins.nvml import callers, cards
from musabridge.stand_ins.nvml.cards import Card
from musabridge.stand_ins.nvml.errors import CODES, TEXTS, NVMLError, error
from musabridge.stand_ins.nvml.queries import QUERIES, Query, ask
from musabridge.stand_ins.nvml.structures import MemoryV2, OlderPciInfo, OlderProcess, Process

_ERROR_TEXTS = {code: ctypes.create_string_buffer(text.encode()) for code, text in TEXTS.items()}
_LISTS = [name for name, query in QUERIES.items() if query.output == [Process]]
# Each version of a function that exists. The others' layouts are unknown.
_VERSIONS = {
    **QUERIES,
    **{
        f"{name}_v2": QUERIES[name]
        for name in """
            nvmlInit nvmlSystemGetCudaDriverVersion nvmlDeviceGetCount nvmlDeviceGetHandleByIndex
            nvmlDeviceGetHandleByPciBusId
        """.split()
    },
    **{name: QUERIES[name]._replace(output=[OlderProcess]) for name in _LISTS},
    **{f"{name}_v{version}": QUERIES[name] for name in _LISTS for version in (2, 3)},
    **{
        f"nvmlDeviceGetPciInfo{suffix}": QUERIES["nvmlDeviceGetPciInfo"]._replace(output=OlderPciInfo)
        for suffix in ("", "_v2")
    },
    "nvmlDeviceGetPciInfo_v3": QUERIES["nvmlDeviceGetPciInfo"],
    "nvmlDeviceGetFanSpeed_v2": QUERIES["nvmlDeviceGetFanSpeed"]._replace(inputs=(Card, c_uint)),
    "nvmlDeviceGetMemoryInfo_v2": Query(
        lambda card: ask("nvmlDeviceGetMemoryInfo", card, MemoryV2.VERSION), (Card,), MemoryV2
    ),
}
# ctypes would print an exception and report success, so it is raised again once the call has returned.
_unexpected = threading.local()


def _output_types(output: Any) -> list[Any]:
    if output is str:
        return [c_void_p, c_uint]
    # Structures come with a pointer to their count. For numbers, the count is an earlier input.
    if isinstance(output, list):
        return [POINTER(c_uint), c_void_p] if issubclass(output[0], ctypes.Structure) else [c_void_p]
    return [c_void_p] * (len(output) if isinstance(output, tuple) else output is not None)


def _store(value: Any, kind: Any, address: int | None) -> None:
    """Writes a result to the caller's memory. A structure is cut to the size of `kind`."""
    if not address:
        raise error("INVALID_ARGUMENT", "the result has no place.")
    source = value if isinstance(value, ctypes.Structure | ctypes.Array) else kind(value)
    ctypes.memmove(address, ctypes.byref(source), ctypes.sizeof(kind))


def _store_result(value: Any, output: Any, places: tuple[Any, ...]) -> None:
    if output is str:
        text = value.encode()
        if len(text) >= places[1]:
            raise error("INSUFFICIENT_SIZE", "the buffer is too small.")
        _store(buffer := ctypes.create_string_buffer(text), type(buffer), places[0])
    elif output is Card:
        _store(value.index + 1, c_void_p, places[0])
    elif isinstance(output, list):
        if len(places) == 2:
            room, places[0][0] = places[0][0], len(value)
            if room < len(value):
                raise error("INSUFFICIENT_SIZE", "the array is too short.")
        for place, each in enumerate(value):
            _store(each, output[0], places[-1] and places[-1] + place * ctypes.sizeof(output[0]))
    elif isinstance(output, tuple):
        for each, kind, address in zip(value, output, places, strict=True):
            _store(each, kind, address)
    elif output is not None:
        _store(value, output, places[0])


def _answer(query: Query, *arguments: Any) -> int:
    try:
        if not callers.is_cuda_only():
            return CODES["LIBRARY_NOT_FOUND"]
        inputs = [
            cards.by_index((each or 0) - 1) if kind is Card else each
            for kind, each in zip(query.inputs, arguments, strict=False)
        ]
        _store_result(query.answer(*inputs), query.output, arguments[len(inputs) :])
    except NVMLError as failure:
        return failure.value
    except BaseException as failure:
        _unexpected.error = failure
        return CODES["UNKNOWN"]
    return 0


def _raise_unexpected(status: Any, *call: Any) -> Any:
    if failure := vars(_unexpected).pop("error", None):
        raise failure
    return status


@functools.cache
def _function(name: str) -> Any:
    if name == "nvmlErrorString":
        unknown = _ERROR_TEXTS[CODES["UNKNOWN"]]
        return ctypes.CFUNCTYPE(c_void_p, c_uint)(
            lambda code: ctypes.addressof(_ERROR_TEXTS.get(code, unknown))
        )
    query = _VERSIONS.get(name) or Query(functools.partial(ask, name), (), None)
    inputs = (c_void_p if kind is Card else kind for kind in query.inputs)
    return ctypes.CFUNCTYPE(c_int, *inputs, *_output_types(query.output))(functools.partial(_answer, query))


class Library(ctypes.CDLL):
    def __getitem__(self, name: Any) -> Any:
        # A binding that finds no such version of a function goes on to an older one.
        is_other_version = name not in _VERSIONS and re.sub(r"(_v\d|V)$", "", name) in QUERIES
        if is_other_version or not name.startswith("nvml"):
            raise AttributeError(f"musabridge's stand-in for NVML has no {name}.")
        function = ctypes.cast(_function(name), self._FuncPtr)  # type: ignore[type-var]
        function.errcheck = _raise_unexpected
        return function
