"""Shows that a long step is alive: a line that is redrawn on a terminal, and one plain line in a log."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# Seconds that a step may take without a word.
QUIET = 3.0
_REDRAW = 0.5
# Characters, for which a long title is cut.
_LEAST_DETAIL = 16
_ERASE = "\r\x1b[K"

_lock = threading.RLock()
# The steps under way. A terminal has one line for them, which shows the newest.
_shown: list["Progress"] = []


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _shown.clear()


os.register_at_fork(after_in_child=_forget_after_fork)


def say(message: str) -> None:
    with _lock:
        _write(f"{_ERASE if _shown else ''}musabridge: {message}\n")


class Progress:
    def __init__(self, title: str, measure: Callable[[], str] | None = None) -> None:
        self._title, self._measure = title, measure
        self._detail = ""
        self._started = time.monotonic()
        self._ended = threading.Event()

    def update(self, detail: str) -> None:
        """Says how far the step is, such as `3/40 cache.cu`. A log does not get it."""
        self._detail = "".join(filter(str.isprintable, detail.strip()))

    def _draw(self, width: int) -> None:
        if self._measure:
            with suppress(OSError):  # It looks at files that come and go.
                self.update(self._measure())
        seconds = f"{time.monotonic() - self._started:.0f} s"
        title = f"musabridge: {self._title}"
        detail = self._detail[: max(width - len(f"{title} [{seconds}, ] "), _LEAST_DETAIL)]
        state = f" [{', '.join(filter(None, [seconds, detail]))}]"
        _write(_ERASE + title[: max(width - len(state) - 1, 0)] + state)

    def _follow(self, after: float) -> None:
        if after and self._ended.wait(after):
            return
        if not _terminal_width():
            say(self._title)
            return
        with _lock:
            _shown.append(self)
        while not self._ended.is_set():
            with _lock:
                if _shown[-1] is self:
                    self._draw(_terminal_width())
            self._ended.wait(_REDRAW)
        with _lock:
            say(f"{self._title} [{time.monotonic() - self._started:.0f} s]")
            _shown.remove(self)


@contextmanager
def showing(
    title: str, after: float | None = None, measure: Callable[[], str] | None = None
) -> Iterator[Progress]:
    """Shows `title` once the block has run for `after` seconds. `measure` is asked how far it is."""
    progress, after = Progress(title, measure), QUIET if after is None else after
    follower = threading.Thread(target=progress._follow, args=(after,), daemon=True)
    follower.start()
    try:
        yield progress
    finally:
        progress._ended.set()
        follower.join()


def _terminal_width() -> int:
    """0 where a line cannot be redrawn."""
    if os.environ.get("TERM") != "dumb":
        with suppress(AttributeError, OSError, ValueError):  # The stream need not be a file.
            return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return 0


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)  # In one piece, for threads and other processes.
