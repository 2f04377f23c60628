"""Runs the programs that an installation needs, with their output in a log."""

import collections
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from musabridge.core.errors import MusabridgeError, blaming
from musabridge.core.progress import Progress

_LAST_LINES = 40


class ToolError(MusabridgeError):
    def __init__(self, what: str, output: str, log: Path) -> None:
        super().__init__(
            f"{what} failed:\n{output}",
            f"Mend that and run the command again; it goes on where it stopped. All output is in {log}.",
        )
        self.output = output


def run(
    what: str,
    command: Sequence[str | Path],
    log: Path,
    progress: Progress | None = None,
    folder: Path | str | None = None,
    variables: Mapping[str, str] | None = None,
) -> None:
    """`progress` shows the newest line of output."""
    last: collections.deque[str] = collections.deque(maxlen=_LAST_LINES)
    with blaming(command[0], "run"):
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    with process, log.open("a", buffering=1, errors="replace") as record:
        assert process.stdout
        try:
            for line in process.stdout:
                record.write(line)
                if line.strip():
                    last.append(f"    {line.rstrip()}")
                    if progress:
                        progress.update(line)
        except BaseException:
            _interrupt(process.pid)
            raise
    if process.returncode:
        raise ToolError(what, "\n".join(last), log)


def _interrupt(pid: int) -> None:
    """With its descendants, or a compiler would go on writing to the work folder."""
    with suppress(FileNotFoundError, ProcessLookupError):
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
        os.kill(pid, signal.SIGTERM)
        for child in " ".join(lists).split():
            _interrupt(int(child))
