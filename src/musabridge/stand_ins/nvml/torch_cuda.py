"""The functions of `torch.cuda` that read NVML. torch's own would be told that there is none."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from musabridge.patching import Journal
from musabridge.redirect.forwarding import device_index, provide
from musabridge.stand_ins.nvml.errors import NVMLError

# The query, its further arguments, and the field of its result.
_READINGS = {
    "clock_rate": ("nvmlDeviceGetClockInfo", (1,), None),
    "memory_usage": ("nvmlDeviceGetUtilizationRates", (), "memory"),
    "power_draw": ("nvmlDeviceGetPowerUsage", (), None),
    "temperature": ("nvmlDeviceGetTemperature", (0,), None),
    "utilization": ("nvmlDeviceGetUtilizationRates", (), "gpu"),
}


@contextlib.contextmanager
def _pynvmls_errors() -> Iterator[None]:
    """Programs catch `pynvml.NVMLError`, which is another class than ours if pynvml is installed."""
    try:
        yield
    except NVMLError as failure:
        if (theirs := getattr(sys.modules.get("pynvml"), "NVMLError", NVMLError)) is NVMLError:
            raise
        raise theirs(failure.value) from failure


def _card(device: Any) -> Any:
    from musabridge.stand_ins.nvml import cards

    index, visible = device_index(device), cards.visible_cards()
    if not 0 <= index < len(visible):
        raise RuntimeError(f"device {index} is not visible: this process sees {len(visible)} GPU(s).")
    return cards.by_index(visible[index])


def _reader(query: str, arguments: tuple[int, ...], field: str | None) -> Callable[..., int]:
    @_pynvmls_errors()
    def read(device: Any = None) -> int:
        from musabridge.stand_ins.nvml.queries import ask

        result = ask(query, _card(device), *arguments)
        return int(getattr(result, field) if field else result)

    return read


@_pynvmls_errors()
def _list_processes(device: Any = None) -> str:
    card = _card(device)
    lines = [f"process {pid:>10d} uses an unknown amount of GPU memory" for pid in card.processes()]
    return "\n".join([f"GPU:{card.index}", *(lines or ["no processes are running"])])


def patch(journal: Journal) -> None:
    for name, reading in _READINGS.items():
        provide(journal, name, _reader(*reading))
    provide(journal, "list_gpu_processes", _list_processes)
