"""`--report`: what each fallback to the host costs, and which of the user's lines leads to it."""

import atexit
import os
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from musabridge.routing.report.job import Job, Site
from musabridge.routing.report.text import render

# A file and a line in it, and a pair of those: the user's own and a library's. See csrc/watching.h.
_Line = tuple[str, int] | None
_Place = tuple[_Line, _Line]
_FOLDER = f"{Path.cwd()}/"


def start(router: Any) -> None:
    job = Job()

    def fell_back(operator: str, seconds: float, place: _Place, forward: _Place | None) -> None:
        backward = ""
        if forward is not None:
            backward = _describe(router.place_of(_waiting_for_backward())) or "?"
            # A hook, or the backward of a Function, is Python and has a line of its own.
            place = place if any(place) and _describe(place) != backward else forward
        job.add(Site(operator, _describe(place), backward), seconds)

    def finish() -> None:
        router.stop_watching_fallbacks()
        if processes := job.leave():
            print(render(processes), end="", file=sys.stderr, flush=True)

    router.watch_fallbacks(fell_back, _rules())
    vars(torch)["musa"]._lazy_call(job.join)  # Launchers and data loaders have nothing to report.
    atexit.register(finish)


def _rules() -> list[tuple[str, bool]]:
    """By a part of a file's name, whether it is a library's or is passed over."""
    ours = [f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[2]}/", "/torch_musa/"]
    generated = ["<frozen ", "<eval_with_key>", "/torchinductor_"]
    generated += filter(None, [os.environ.get("TORCHINDUCTOR_CACHE_DIR")])
    return [
        *((part, False) for part in (*ours, *generated)),
        *((part, True) for part in ("/site-packages/", "/dist-packages/")),
        (f"{sysconfig.get_path('stdlib')}/", False),
    ]


def _waiting_for_backward() -> FrameType | None:
    """The engine computes in threads of its own. Of several passes at once, it cannot be told which."""
    frames = [
        each for each in sys._current_frames().values() if each.f_code.co_name == "_engine_run_backward"
    ]
    return frames[0] if len(frames) == 1 else None


def _describe(place: _Place) -> str:
    own, library = place
    parts = [f"{own[0].removeprefix(_FOLDER)}:{own[1]}"] if own else []
    parts += [f"{library[0].rpartition('-packages/')[2]}:{library[1]}"] if library else []
    return " > ".join(parts)
