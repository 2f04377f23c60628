"""That the allocator's history, MUPTI and MTML tell what musabridge takes them to."""

import os

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from musabridge.core import capabilities
from musabridge.redirect import tracer
from musabridge.redirect.forwarding import musa
from musabridge.redirect.properties import CudaDeviceProperties
from musabridge.selftest.check import NotApplicableError, expect
from musabridge.stand_ins.nvml import cards, mtml
from musabridge.stand_ins.nvml.fields import CARD_FIELDS

_PLAUSIBLE = {
    "temperature.gpu": (1, 120),
    "power.draw": (2, 2000),
    "utilization.gpu": (0, 100),
    "utilization.memory": (0, 100),
    "clocks.max.sm": (200, 5000),
    "clocks.max.memory": (200, 30_000),
}


def memory_history() -> None:
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=100)
    try:
        x = torch.ones(1 << 10, device="musa")
        snapshot = torch.cuda.memory._snapshot()
    finally:
        torch.cuda.memory._record_memory_history(enabled=None)
    traced = [each for each in snapshot["device_traces"][x.device.index] if each["action"] == "alloc"]
    callers = {frame["name"] for each in traced if each["addr"] == x.data_ptr() for frame in each["frames"]}
    expect("memory_history" in callers, "the history lacks an allocation, or its stack")


def traced_kernels() -> None:
    """Each kernel is tied to its operator, and its times are on the profiler's clock."""
    if not (capabilities.current().traces_kernels or tracer.load()):
        raise NotApplicableError("the SDK has no MUPTI")
    x = torch.ones(512, 512, device="musa")
    (x @ x).cpu()
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as session:
        (x @ x).cpu()
    events = list(session.events() or ())
    spans = {each.name: each for each in events if each.device_type == DeviceType.CPU}
    on_gpu = [each for each in events if each.device_type != DeviceType.CPU]
    expect(
        spans["aten::mm"].kernels, f"aten::mm has no kernel; the GPU's rows are {[e.name for e in on_gpu]}"
    )
    expect(any("DtoH" in each.name for each in on_gpu), "a copy to the host has no row")
    slack = 1000  # Microseconds.
    first, last = spans["aten::mm"].time_range.start - slack, spans["aten::to"].time_range.end + slack
    outside = [each.name for each in on_gpu if not first <= each.time_range.start <= last]
    expect(not outside, f"these lie before their launch, or after the wait for them: {outside}")


def _managed_cards() -> list[cards.Card]:
    """For each of torch's devices."""
    if mtml.library() is None:
        raise NotApplicableError("this machine has no MTML")
    return [*map(cards.by_index, cards.visible_cards())]


def managed_identity() -> None:
    """MTML numbers the cards as the mask does, and their names tell their architecture."""
    for index, card in enumerate(_managed_cards()):
        known = CudaDeviceProperties(index)
        found, wanted = (card.uuid(), card.capability()), (f"GPU-{known.uuid}", (known.major, known.minor))
        expect(found == wanted, f"MTML's card {card.index}, {card.name()}, is {found} and not {wanted}")


def managed_memory() -> None:
    """In bytes. A process that uses a card has the card's file open."""
    card, x = _managed_cards()[0], torch.ones(64 << 20, dtype=torch.uint8, device="musa:0")
    musa().synchronize(0)
    (total, used), wanted = card.total_and_used(), musa().mem_get_info(0)[1]
    expect(abs(total - wanted) < wanted / 10, f"MTML says {total} bytes, and the runtime {wanted}")
    expect(x.nbytes <= used <= total, f"MTML says that {used} bytes are used")
    expect(os.getpid() in card.processes(), "this process does not have MTML's file of its card open")


def managed_units() -> None:
    """Degrees Celsius, milliwatts, per cent and MHz."""
    card = _managed_cards()[0]
    for name, (least, most) in _PLAUSIBLE.items():
        value = CARD_FIELDS[name].value(card)
        expect(value is None or least <= float(value) <= most, f"a {name} of {value} is unlikely")


CHECKS = (memory_history, traced_kernels, managed_identity, managed_memory, managed_units)
