"""What nvidia-smi prints, laid out as NVIDIA's is, since scripts search it."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from musabridge.core.architectures import cuda_version
from musabridge.stand_ins.nvml.cards import Card
from musabridge.stand_ins.nvml.fields import CARD_FIELDS, PROCESS_FIELDS, Field

# For `-q`, by the name that `-d` gives a section: its title, and its lines' labels and fields.
SECTIONS = {
    "MEMORY": ("FB Memory Usage", {"Total": "memory.total", "Used": "memory.used", "Free": "memory.free"}),
    "UTILIZATION": ("Utilization", {"Gpu": "utilization.gpu", "Memory": "utilization.memory"}),
    "TEMPERATURE": ("Temperature", {"GPU Current Temp": "temperature.gpu"}),
    "POWER": ("GPU Power Readings", {"Power Draw": "power.draw"}),
    "CLOCK": ("Clocks", {name: f"clocks.current.{name.lower()}" for name in ("Graphics", "SM", "Memory")}),
}


def _shown(card: Card | None, name: str, unit: str = "") -> str:
    value = CARD_FIELDS[name].value(card)
    return "N/A" if value is None else value + unit


def versions() -> dict[str, str]:
    return {"Driver Version": _shown(None, "driver_version"), "CUDA Version": "{}.{}".format(*cuda_version())}


def listing(cards: Sequence[Card]) -> Iterator[str]:
    for card in cards:
        yield f"GPU {card.index}: {card.name()} (UUID: {card.uuid()})"


def csv_header(fields: Sequence[tuple[str, Field]]) -> str:
    return ", ".join(f"{name} [{field.unit}]" if field.unit else name for name, field in fields)


def csv_row(fields: Sequence[tuple[str, Field]], subject: tuple[Any, ...], with_units: bool) -> str:
    def cell(field: Field) -> str:
        value = field.value(*subject)
        return "[N/A]" if value is None else f"{value} {field.unit}" if with_units and field.unit else value

    return ", ".join(cell(field) for _, field in fields)


def details(cards: Sequence[Card], sections: Sequence[str] | None) -> Iterator[str]:
    def line(depth: int, label: str, value: Any) -> str:
        return f"{'    ' * depth + label:<42}: {value}"

    yield from ("", "==============NVSMI LOG==============", "", line(0, "Timestamp", time.asctime()))
    yield from (line(0, *each) for each in versions().items())
    yield from ("", line(0, "Attached GPUs", _shown(None, "count")))
    for card in cards:
        yield f"GPU {card.bus_id()}"
        if sections is None:
            yield from (line(1, "Product Name", card.name()), line(1, "GPU UUID", card.uuid()))
        for title, lines in map(SECTIONS.__getitem__, sections or SECTIONS):
            yield f"    {title}"
            for label, name in lines.items():
                yield line(2, label, _shown(card, name, f" {CARD_FIELDS[name].unit or 'C'}"))
        yield ""


def table(cards: Sequence[Card]) -> Iterator[str]:
    widths = max([39, *(len(card.name()) + 10 for card in cards)]), 22, 20
    inside = sum(widths) + 6

    def row(*cells: tuple[str, str]) -> str:
        filled = (
            left + right.rjust(width - len(left)) for (left, right), width in zip(cells, widths, strict=True)
        )
        return f"| {' | '.join(filled)} |"

    def rule(fill: str, edge: str = "+") -> str:
        return edge + "+".join(fill * (width + 2) for width in widths) + edge

    def wide(text: str) -> str:
        return f"| {text[:inside]:<{inside}} |"

    border = f"+{'-' * (inside + 2)}+"
    yield from (time.asctime(), border)
    yield wide(
        "NVIDIA-SMI (musabridge)      "
        + "      ".join(f"{name}: {value}" for name, value in versions().items())
    )
    yield rule("-", "|")
    yield row(("GPU  Name", ""), ("Bus-Id", ""), ("", "Volatile Uncorr. ECC"))
    yield row(("Fan  Temp", "Pwr:Usage/Cap"), ("", "Memory-Usage"), ("GPU-Util", ""))
    yield rule("=", "|")
    for card in cards:
        errors, power = _shown(card, "ecc.errors.uncorrected.volatile.total"), _shown(card, "power.draw")
        memory = " / ".join(f"{_shown(card, f'memory.{name}', 'MiB'):>8}" for name in ("used", "total"))
        yield row((f"{card.index:>3}  {card.name()}", ""), (card.bus_id(), ""), ("", errors))
        yield row(
            (
                f"{_shown(card, 'fan.speed', '%'):>3}  {_shown(card, 'temperature.gpu', 'C'):>4}",
                f"{power if power == 'N/A' else f'{float(power):.0f}W'} /  N/A",
            ),
            ("", memory),
            (f"{_shown(card, 'utilization.gpu', '%'):>6}", ""),
        )
        yield rule("-")
    yield from ("", border, wide("Processes:"), wide(f"{'GPU':>4} {'PID':>10}   Type   Process name"))
    yield f"|{'=' * (inside + 2)}|"
    yield from map(wide, _process_lines(cards))
    yield border


def _process_lines(cards: Sequence[Card]) -> list[str]:
    if any(Field(Card.processes).value(card) is None for card in cards):
        return [" Not known without MTML"]
    name = PROCESS_FIELDS["process_name"]
    return [
        f"{card.index:>4} {pid:>10}      C   {name.value(card, pid) or 'N/A'}"
        for card in cards
        for pid in card.processes()
    ] or [" No running processes found"]
