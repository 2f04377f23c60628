"""Changes to files that happen all or not at all, also when a signal ends the command."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Transaction:
    """Holds signals until an `interruptible` step, so none falls between a change and recording its undo."""

    def __init__(self) -> None:
        # Run after a failure.
        self.undo = ExitStack()
        # Run in any case, after the undo.
        self.cleanup = ExitStack()
        self._received: int | None = None
        self._is_interruptible = False

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        self._is_interruptible = True
        try:
            self._stop_if_asked()
            yield
        finally:
            self._is_interruptible = False

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._received = self._received or number
        self._stop_if_asked()

    def _stop_if_asked(self) -> None:
        if self._received and self._is_interruptible:
            self._is_interruptible = False
            raise SystemExit(128 + self._received)


@contextmanager
def transaction() -> Iterator[Transaction]:
    """A signal has its usual effect at the end, when nothing is left behind."""
    changes = Transaction()
    try:
        with ExitStack() as handlers:
            for number in _ENDING_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # As under nohup.
                    handlers.callback(signal.signal, number, signal.signal(number, changes._receive))
            with changes.cleanup, changes.undo:
                yield changes
                changes.undo.pop_all()
    finally:
        if changes._received:
            signal.raise_signal(changes._received)
