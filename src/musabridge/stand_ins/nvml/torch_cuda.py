"""The functions of `torch.cuda` that read NVML. torch's own would be told that there is none."""

from collections.abc import Callable
from typing import Any

from musabridge.patching import Journal
from musabridge.redirect.forwarding import device_index, provide

# The query, its further arguments, and the field of its result.
_READINGS = {
    "clock_rate": ("nvmlDeviceGetClockInfo", (1,), None),
    "memory_usage": ("nvmlDeviceGetUtilizationRates", (), "memory"),
    "power_draw": ("nvmlDeviceGetPowerUsage", (), None),
    "temperature": ("nvmlDeviceGetTemperature", (0,), None),
    "utilization": ("nvmlDeviceGetUtilizationRates", (), "gpu"),
}


def _card(device: Any) -> Any:
    from musabridge.stand_ins.nvml import cards

    index, visible = device_index(device), cards.visible_cards()
    if not 0 <= index < len(visible):
        raise RuntimeError(f"device {index} is not visible: this process sees {len(visible)} GPU(s).")
    return cards.by_index(visible[index])


def _reader(query: str, arguments: tuple[int, ...], field: str | None) -> Callable[..., int]:
    def read(device: Any = None) -> int:
        from musabridge.stand_ins.nvml.queries import ask

        result = ask(query, _card(device), *arguments)
        return int(getattr(result, field) if field else result)

    return read


def _list_processes(device: Any = None) -> str:
    card = _card(device)
    lines = [f"process {pid:>10d} uses an unknown amount of GPU memory" for pid in card.processes()]
    return "\n".join([f"GPU:{card.index}", *(lines or ["no processes are running"])])


def patch(journal: Journal) -> None:
    for name, reading in _READINGS.items():
        provide(journal, name, _reader(*reading))
    provide(journal, "list_gpu_processes", _list_processes)
