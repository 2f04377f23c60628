"""NVML's errors, with the classes that pynvml has for them."""

from typing import Any

CODES = {
    "UNINITIALIZED": 1, "INVALID_ARGUMENT": 2, "NOT_SUPPORTED": 3, "NO_PERMISSION": 4,
    "ALREADY_INITIALIZED": 5, "NOT_FOUND": 6, "INSUFFICIENT_SIZE": 7, "INSUFFICIENT_POWER": 8,
    "DRIVER_NOT_LOADED": 9, "TIMEOUT": 10, "IRQ_ISSUE": 11, "LIBRARY_NOT_FOUND": 12, "FUNCTION_NOT_FOUND": 13,
    "CORRUPTED_INFOROM": 14, "GPU_IS_LOST": 15, "RESET_REQUIRED": 16, "OPERATING_SYSTEM": 17,
    "LIB_RM_VERSION_MISMATCH": 18, "IN_USE": 19, "MEMORY": 20, "NO_DATA": 21, "ARGUMENT_VERSION_MISMATCH": 25,
    "UNKNOWN": 999,
}  # fmt: skip
TEXTS = {0: "Success"} | {code: name.replace("_", " ").title() for name, code in CODES.items()}


class NVMLError(Exception):
    """Made from a code, it is an instance of that code's class."""

    value = CODES["UNKNOWN"]

    def __new__(cls, *args: Any) -> "NVMLError":
        is_code = cls is NVMLError and args and isinstance(args[0], int)
        return super().__new__(CLASSES.get(args[0], cls) if is_code else cls, *args)

    def __str__(self) -> str:
        return ": ".join([TEXTS[self.value], *(each for each in self.args if isinstance(each, str))])


CLASSES: dict[int, type[NVMLError]] = {
    code: type(
        f"NVMLError_{TEXTS[code].replace(' ', '')}", (NVMLError,), {"value": code, "__module__": "pynvml"}
    )
    for code in CODES.values()
}


def error(name: str, detail: str) -> NVMLError:
    return NVMLError(CODES[name], detail)
