"""`torch.musa.musart()`: the few runtime calls that programs make directly."""

import ctypes
import enum
import functools

from musabridge.backend import _C
from musabridge.backend.musa.devices import _lazy_init
from musabridge.backend.musa.memory import mem_get_info


class musaError(enum.IntEnum):
    success = 0

    @classmethod
    def _missing_(cls, value: object) -> "musaError":
        assert isinstance(value, int)
        failure = int.__new__(cls, value)
        failure._name_, failure._value_ = f"error{value}", value
        return failure


class Runtime:
    musaError = musaError
    musaMemGetInfo = staticmethod(mem_get_info)

    def __init__(self) -> None:
        self._library = ctypes.CDLL(_C.__file__)  # Its symbols include those of the runtime that it links.
        self._library.musaGetErrorString.restype = ctypes.c_char_p

    def musaGetErrorString(self, error: int) -> str:
        return str(self._library.musaGetErrorString(int(error)).decode())

    def musaHostRegister(self, pointer: int, size: int, flags: int) -> int:
        return musaError(
            self._library.musaHostRegister(ctypes.c_void_p(pointer), ctypes.c_size_t(size), flags)
        )

    def musaHostUnregister(self, pointer: int) -> int:
        return musaError(self._library.musaHostUnregister(ctypes.c_void_p(pointer)))

    def musaStreamCreate(self, handle_address: int) -> int:
        return musaError(self._library.musaStreamCreate(ctypes.c_void_p(handle_address)))

    def musaStreamDestroy(self, handle: int) -> int:
        return musaError(self._library.musaStreamDestroy(ctypes.c_void_p(handle)))


@functools.cache
def musart() -> Runtime:
    _lazy_init()
    return Runtime()
