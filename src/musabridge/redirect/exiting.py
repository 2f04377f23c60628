"""Keeps a program that ends right after a backward pass from aborting.

`backward` returns while autograd's thread for the device is still releasing Python objects. If Python has
begun to shut down by the time that the thread asks for the GIL, the process aborts with status 134.
"""

import atexit
import contextlib
import time
from pathlib import Path

from musabridge.patching import Journal, patch

_PAUSE, _MOST_PAUSES = 0.001, 2000


def _states() -> set[str]:
    """Of autograd's threads. `S` is asleep."""
    states = set()
    for file in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # A thread may end meanwhile.
            name, _, rest = file.read_bytes().rpartition(b") ")
            if b"(pt_autograd" in name:
                states.add(chr(rest[0]))
    return states


def _wait_for_autograd() -> None:
    """A thread that waits for the GIL sleeps too, so it must be asleep on both sides of a pause."""
    was_asleep = False
    for _ in range(_MOST_PAUSES):
        states = _states()
        if not states or (was_asleep and states == {"S"}):
            return
        was_asleep = states == {"S"}
        time.sleep(_PAUSE)


@patch("exit")
def _exit(journal: Journal) -> None:
    """Not undone, since `musa` tensors outlive a deactivation."""
    atexit.unregister(_wait_for_autograd)
    atexit.register(_wait_for_autograd)
