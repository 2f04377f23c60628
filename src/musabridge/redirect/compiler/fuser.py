"""The switches for TorchScript's executors and fusers, which many trainers set at start-up.

The old fuser raises an error for any device that it does not list. It runs in the old executor, and in the
profiling one if the newer fuser is off. A program that asks for either gets the executor that fuses nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal, patch

_C: Any = torch._C
_EXECUTOR, _MODE, _FUSER = (
    "_jit_set_profiling_executor",
    "_jit_set_profiling_mode",
    "_jit_set_texpr_fuser_enabled",
)


@patch("TorchScript.fuser", optional=True)
def _fuser(journal: Journal) -> None:
    own = {name: getattr(_C, name) for name in (_EXECUTOR, _MODE, _FUSER)}
    # The first two can be read only by setting them.
    asked = {_EXECUTOR: own[_EXECUTOR](True), _MODE: own[_MODE](True), _FUSER: _C._jit_texpr_fuser_enabled()}

    def switch(name: str, original: Callable[[bool], Any], value: bool) -> Any:
        original(value)
        before, asked[name] = asked[name], bool(value)
        own[_EXECUTOR](True)
        own[_MODE](all(asked.values()))
        return None if name == _FUSER else before

    own[_MODE](all(asked.values()))
    for name in own:
        journal.on_undo(functools.partial(lambda name: own[name](asked[name]), name))
        journal.wrap(_C, name, functools.partial(switch, name))
