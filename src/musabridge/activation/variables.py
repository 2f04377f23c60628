"""Keeps the twins of CUDA's variables up to date in this process. Needs no torch."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from musabridge.core import settings, twins
from musabridge.core.errors import MusabridgeError
from musabridge.patching import Journal, patch

# Keeps the GPU busy for some milliseconds.
_PROBE_CYCLES = 50_000_000
_TOO_LATE = "Set it in the shell, or activate musabridge and set it before `import torch`."


def mirror() -> None:
    if twins.PATCH not in settings.names(settings.DISABLE):
        _assign(twins.changes(os.environ))


def follow(journal: Journal) -> None:
    if twins.PATCH not in settings.names(settings.DISABLE):
        mirror()
        # os.environ calls these two.
        journal.wrap(os, "putenv", _putenv)
        journal.wrap(os, "unsetenv", _unsetenv)
        journal.wrap(type(os.environ), "__delitem__", _delete)


def _assign(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _putenv(original: Callable[..., None], name: Any, value: Any) -> None:
    original(name, value)
    if twin := twins.BY_SOURCE.get(os.fsdecode(name)):
        _assign(twins.changes({**os.environ, os.fsdecode(name): os.fsdecode(value)}, [twin]))


def _unsetenv(original: Callable[..., None], name: Any) -> None:
    original(name)
    if twin := twins.BY_SOURCE.get(os.fsdecode(name)):
        rest = {other: value for other, value in os.environ.items() if other != os.fsdecode(name)}
        _assign(twins.changes(rest, [twin]))


def _delete(original: Callable[..., None], environment: Any, name: Any) -> None:
    """When the user deletes a twin that they had set, the twin follows CUDA's variable again."""
    twin = twins.TWINS.get(os.fsdecode(name))
    was_own = twin and twin.name in twins.without_derived(os.environ)
    original(environment, name)
    if twin and was_own:
        _assign(twins.changes(os.environ, [twin]))


def _withdraw() -> None:
    own = twins.without_derived(os.environ)
    _assign({name: None for name in (*twins.TWINS, settings.DERIVED) if name not in own})


def _launches_wait(musa: Any) -> bool:
    musa._sleep(_PROBE_CYCLES)
    return bool(musa.current_stream().query())


def _order_is_moot(musa: Any) -> bool:
    """Whether all cards are alike. They are then in the order of the bus, whichever order is asked for."""
    cards = map(musa.get_device_properties, range(musa.device_count()))
    return len({(card.major, card.minor, card.multi_processor_count) for card in cards}) < 2


# The driver may read these for good when torch_musa counts its cards, which is during `import torch`. Each
# has the value that asks for something, and a test of whether the program has got that.
_READ_EARLY = {
    twins.LAUNCH_BLOCKING: ("1", _launches_wait),
    twins.DEVICE_ORDER: ("PCI_BUS_ID", _order_is_moot),
}


@patch(twins.PATCH)
def variables(journal: Journal) -> None:
    musa = sys.modules["torch"].musa
    at_import = {twin: os.environ.get(twin.name) for twin in _READ_EARLY}

    def check_obeyed() -> None:
        for twin, (value, is_obeyed) in _READ_EARLY.items():
            if os.environ.get(twin.name) == value != at_import[twin] and not is_obeyed(musa):
                raise MusabridgeError(
                    f"{twin.sources[0]}={value} was set after the MUSA driver had read its settings.",
                    _TOO_LATE,
                )

    journal.on_undo(_withdraw)
    follow(journal)
    if not musa.is_initialized():
        musa._lazy_call(check_obeyed)
