"""On the CPU emulator, a program's own Triton kernels run through Triton's interpreter."""

import os
import sys

from musabridge.patching import Journal, Patch, imports

_TUNER = "triton.runtime.autotuner"


def _apply(journal: Journal) -> None:
    journal.set_item(os.environ, "TRITON_INTERPRET", "1")
    # An interpreter's times say nothing, so all configurations tie, and the first is taken.
    imports.after_import(
        journal,
        _TUNER,
        lambda: journal.replace(sys.modules[_TUNER].Autotuner, "_bench", lambda *_, **__: [0.0] * 3),
    )


PATCH = Patch("interpreted_triton", _apply, "torch")
