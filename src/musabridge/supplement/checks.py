"""A bad index stops the program, as on CUDA. `csrc/indices.cpp` lists what is checked."""

import atexit
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.supplement import compiled


def _then_raise(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    compiled.extension().raise_failed_checks()
    return result


def _prepared(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    vars(torch)["musa"]._lazy_init()
    compiled.extension().prepare_checks()
    return original(*args, **kwargs)


def _settle(process: int, synchronize: Callable[[int], None]) -> None:
    """At exit, reports a failure that no wait has reported.

    A program that has already failed does not wait.
    """
    if os.getpid() == process and not hasattr(sys, "last_value"):  # Set by an uncaught exception.
        for device in compiled.extension().devices_in_doubt():
            synchronize(device)
        compiled.extension().settle_checks_at_exit()


@patch("index_checks")
def _checks(journal: Journal) -> None:
    musa, kernels = vars(torch)["musa"], compiled.extension().Kernels()
    journal.on_undo(kernels.remove)
    kernels.check_indices()

    atexit.register(_settle, os.getpid(), musa.synchronize)
    journal.on_undo(lambda: atexit.unregister(_settle))
    if hasattr(musa, "MUSAGraph"):
        journal.wrap(musa.MUSAGraph, "capture_begin", _prepared)
    journal.wrap(musa, "synchronize", _then_raise)
    for owner in (musa.Stream, musa.Event):
        for name in ("synchronize", "query"):
            journal.wrap(owner, name, _then_raise)
