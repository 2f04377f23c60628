"""Runs a part's checks in another process, and replaces that process when one of them ends it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from musabridge.selftest.check import Result
from musabridge.selftest.parts import PARTS, covers

# The first start compiles musabridge's native parts.
_START_SECONDS = 900
# A GPU that hangs on everything must not keep its owner waiting for hours.
_MOST_HANGS = 3
_SHOWN_CHARACTERS = 3000


class _LostError(Exception):
    """The worker has ended, or has stopped answering."""

    def __init__(self, detail: str, is_hang: bool) -> None:
        super().__init__(detail)
        self.is_hang = is_hang


class _Worker:
    def __init__(self, part: str, environment: Mapping[str, str], log: Path) -> None:
        self._log, self._read = log, 0
        self._connection, theirs = multiprocessing.Pipe()
        with theirs, log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-m", f"{__package__}.worker", part, str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def run(self, name: str, seconds: float) -> tuple[Result, bool]:
        """The result, and whether the GPU can still be used from this process."""
        self._read = self._log.stat().st_size
        with contextlib.suppress(OSError):  # If the worker has ended, `answer` reports that.
            self._connection.send(name)
        result, is_usable = self.answer(seconds)
        return result, is_usable

    def answer(self, seconds: float) -> Any:
        with contextlib.suppress(EOFError, OSError):
            if self._connection.poll(seconds):
                return self._connection.recv()
            self._process.send_signal(signal.SIGABRT)  # Python then prints where it is.
            self._wait()
            raise _LostError(f"No answer in {seconds:g} s.\n{self._output()}", is_hang=True)
        status = self._wait()
        how = signal.strsignal(-status) if status and status < 0 else f"exit status {status}"
        raise _LostError(f"The process ended: {how}.\n{self._output()}", is_hang=False)

    def _wait(self) -> int | None:
        """Not for ever: a process that is stuck in a driver may never end."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        return self._process.returncode

    def _output(self) -> str:
        text = self._log.read_bytes()[self._read :].decode(errors="replace")
        return text.partition("\nExtension modules: ")[0].strip()

    def close(self) -> None:
        """Ends what it has started too, such as compilers."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._connection.close()
        self._wait()


def _shortened(result: Result) -> Result:
    text, half = result.detail.strip(), _SHOWN_CHARACTERS // 2
    shown = text if len(text) <= _SHOWN_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"
    return Result(result.name, result.outcome, shown)


def run(
    part: str, names: Sequence[str], variables: Mapping[str, str], seconds: float | None
) -> Iterator[Result]:
    """A result for each check of `part` that `names` cover."""
    with tempfile.TemporaryDirectory(prefix="musabridge-selftest-", ignore_cleanup_errors=True) as scratch:
        # Empty folders, so that everything is really compiled and nothing is left behind.
        folders = {name: f"{scratch}/{name}" for name in ("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR")}
        environment = {**os.environ, **folders, **variables}
        results = _results(part, names, environment, Path(scratch, "log"), seconds or PARTS[part].seconds)
        with contextlib.closing(results):
            yield from map(_shortened, results)


def _results(
    part: str, names: Sequence[str], environment: Mapping[str, str], log: Path, seconds: float
) -> Generator[Result, None, None]:
    waiting: deque[str] | None = None
    hangs = 0
    while waiting is None or (waiting and hangs < _MOST_HANGS):
        with contextlib.closing(_Worker(part, environment, log)) as worker:
            try:
                known = worker.answer(max(seconds, _START_SECONDS))
            except _LostError as error:
                yield Result(part, "failed", f"It did not start. {error}")
                break
            if waiting is None:
                waiting = deque(check for check in known if any(covers(name, check) for name in names))
                for name in names:
                    if not any(covers(name, check) for check in known):
                        yield Result(name, "failed", "There is no such check.")
            is_usable = True
            while waiting and is_usable:
                name = waiting.popleft()
                try:
                    result, is_usable = worker.run(name, seconds)
                except _LostError as error:
                    result, is_usable = Result(name, "failed", str(error)), False
                    hangs += error.is_hang
                yield result
    for name in waiting or ():
        yield Result(name, "failed", "Not run, because of the failures before it.")
