"""musabridge's stand-in for NVIDIA's management binding, where that is not installed.

torch imports this module, so it loads the queries only when one is called.
"""

import re
from collections.abc import Callable
from typing import Any

from musabridge.stand_ins.nvml.errors import CLASSES, CODES, TEXTS, NVMLError, error

NVML_SUCCESS = 0
nvmlMemory_v2 = 2 << 24 | 40
# By their prefix, the constants that count from 0.
_CONSTANTS = {
    "CLOCK": "GRAPHICS SM MEM VIDEO",
    "CLOCK_ID": "CURRENT",
    "TEMPERATURE": "GPU",
    "TEMPERATURE_THRESHOLD": "SHUTDOWN SLOWDOWN",
    "FEATURE": "DISABLED ENABLED",
    "DEVICE_MIG": "DISABLE ENABLE",
    "P2P_CAPS_INDEX": "READ WRITE NVLINK ATOMICS",
    "P2P_STATUS": """
        OK CHIPSET_NOT_SUPPORTED GPU_NOT_SUPPORTED IOH_TOPOLOGY_NOT_SUPPORTED DISABLED_BY_REGKEY NOT_SUPPORTED
        UNKNOWN
    """,
    "MEMORY_ERROR_TYPE": "CORRECTED UNCORRECTED",
    "PCIE_UTIL": "TX_BYTES RX_BYTES",
    "AFFINITY_SCOPE": "NODE SOCKET",
}
NVML_VOLATILE_ECC, NVML_AGGREGATE_ECC, NVML_NVLINK_MAX_LINKS = 0, 1, 18
_LEVELS = "INTERNAL SINGLE MULTIPLE HOSTBRIDGE NODE SYSTEM".split()
# pynvml's parameter names, in their order. A parameter with any other name comes last.
_LEADING = "handle device device1 device2 errorType type cpuSetSize nodeSetSize".split()
# For `from pynvml import *`: those that monitors try, and expect to be unsupported on some cards.
_UNSUPPORTED = """
    PowerManagementLimit EnforcedPowerLimit TotalEnergyConsumption PerformanceState PowerState ComputeMode
    PersistenceMode MigMode PcieThroughput EncoderUtilization DecoderUtilization ProcessUtilization
    TemperatureThreshold CurrentClocksThrottleReasons BAR1MemoryInfo Brand Architecture FieldValues
"""

globals().update(
    {
        f"NVML_{prefix}_{name}": number
        for prefix, names in _CONSTANTS.items()
        for number, name in enumerate(names.split())
    },
    **{f"NVML_TOPOLOGY_{name}": 10 * number for number, name in enumerate(_LEVELS)},
    **{f"NVML_ERROR_{name}": code for name, code in CODES.items()},
    **{kind.__name__: kind for kind in CLASSES.values()},
)


def nvmlErrorString(code: int) -> str:
    return TEXTS.get(code, TEXTS[NVMLError.value])


def _function(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        from musabridge.stand_ins.nvml import callers, queries

        if not callers.is_cuda_only():
            raise error("LIBRARY_NOT_FOUND", "there is no NVML, since the GPUs here are MUSA's.")
        named = sorted(kwargs, key=lambda key: [*_LEADING, key].index(key))
        return queries.ask(re.sub(r"_v\d$", "", name), *args, *map(kwargs.get, named))

    call.__name__ = call.__qualname__ = name
    return call


def __getattr__(name: str) -> Any:
    if name == "__all__":
        from musabridge.stand_ins.nvml.queries import QUERIES

        own = (each for each in globals() if each.lower().startswith("nvml"))
        return [*own, *QUERIES, *(f"nvmlDeviceGet{each}" for each in _UNSUPPORTED.split())]
    if not name.startswith("nvml"):
        raise AttributeError(f"musabridge's stand-in for pynvml has no {name!r}; install nvidia-ml-py.")
    return _function(name)
