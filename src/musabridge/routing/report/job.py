"""Gathers the fallbacks of a job's processes in one folder.

A process brings its file up to date after each fallback, because workers are often killed. The outermost
processes that use torch share a lock on the folder, and the last of them to end reads all files.
"""

import fcntl
import hashlib
import json
import os
import shutil
import stat
import sys
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from musabridge.core import settings
from musabridge.core.errors import MusabridgeError, blaming

# What the ranks of one job have in common, where their launcher does not run under musabridge.
_LAUNCHERS = (("MASTER_ADDR", "MASTER_PORT"), ("PMIX_NAMESPACE",), ("SLURM_JOB_ID", "SLURM_STEP_ID"))
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_REMEDY = "Set TMPDIR to a folder of your own that has room."


class Site(NamedTuple):
    operator: str
    line: str
    # In a backward pass, the line that started it, or "?".
    backward: str


@dataclass
class Cost:
    calls: int = 0
    seconds: float = 0.0


@dataclass
class Process:
    pid: int
    rank: int | None = None
    costs: dict[Site, Cost] = field(default_factory=dict)


class Job:
    def __init__(self) -> None:
        self._share: int | None = None
        self._begin_process()
        os.register_at_fork(after_in_child=self._begin_process)
        inherited = os.environ.get(settings.REPORT_FOLDER)
        if inherited and _is_private(Path(inherited)):
            self._folder = Path(inherited)
        else:
            self._folder = Path(tempfile.gettempdir()) / f"musabridge-report-{os.getuid()}-{_job_name()}"
            with blaming(self._folder, "used for --report", _REMEDY):
                self._share = self._take_share()
            os.environ[settings.REPORT_FOLDER] = str(self._folder)

    def _begin_process(self) -> None:
        if self._share is not None:  # A forked child must not keep its parent's lock.
            os.close(self._share)
            self._share = None
        self._own = Process(os.getpid())
        self._file: int | None = None
        self._offsets: dict[Site, int] = {}
        self._lock = threading.RLock()

    def _take_share(self) -> int:
        while True:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            try:
                share = os.open(self._folder, os.O_RDONLY)
                if not _is_private(self._folder) and self._folder.exists():
                    raise MusabridgeError(f"{self._folder} is not yours alone.", _REMEDY)
                if _try_alone(share):  # What lies there is from a job that was killed.
                    for path in self._folder.iterdir():
                        path.unlink()
            except FileNotFoundError:  # Its last user has just removed it.
                continue
            fcntl.flock(share, fcntl.LOCK_SH)
            if os.fstat(share).st_nlink:
                return share
            os.close(share)

    def join(self) -> None:
        """Counts this process in."""
        with self._lock, blaming(self._folder, "used for --report", _REMEDY):
            if self._file is None:
                # A process may outlive the one that reports.
                folder = self._folder if self._folder.is_dir() else None
                self._file, path = tempfile.mkstemp(prefix=f"{self._own.pid}-", dir=folder)
                if not folder:
                    Path(path).unlink()

    def add(self, site: Site, seconds: float) -> None:
        with self._lock, blaming(self._folder, "used for --report", _REMEDY):
            self.join()
            assert self._file is not None
            cost = self._own.costs.setdefault(site, Cost())
            cost.calls += 1
            cost.seconds += seconds
            self._own.rank = _rank()
            # Of one width, so that they can be overwritten.
            figures = f"[{cost.calls:15}, {cost.seconds:20.9f}, {json.dumps(self._own.rank):>10}, "
            if site not in self._offsets:
                self._offsets[site] = os.fstat(self._file).st_size
                figures += f"{json.dumps(site)}]\n"
            os.pwrite(self._file, figures.encode(), self._offsets[site])

    def leave(self) -> list[Process]:
        """The processes that this one must report."""
        if self._share is None:
            is_late = self._file is not None and not os.fstat(self._file).st_nlink
            return [self._own] if is_late else []
        # Let go first, or two that end together would each leave it to the other.
        fcntl.flock(self._share, fcntl.LOCK_UN)
        if not _try_alone(self._share) or not os.fstat(self._share).st_nlink:
            return []
        processes = [_read(path) for path in self._folder.iterdir()]
        shutil.rmtree(self._folder, ignore_errors=True)
        return processes


def _job_name() -> str:
    if any(name in os.environ for name in _RANKS):
        for names in _LAUNCHERS:
            if all(values := [os.environ.get(name) for name in names]):
                return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
    return os.urandom(8).hex()


def _rank() -> int | None:
    distributed = sys.modules["torch"].distributed
    if distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return next((int(value) for name in _RANKS if (value := os.environ.get(name, "")).isdecimal()), None)


def _is_private(folder: Path) -> bool:
    try:
        status = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077


def _try_alone(share: int) -> bool:
    try:
        fcntl.flock(share, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(path: Path) -> Process:
    process = Process(int(path.name.partition("-")[0]))
    # The last line may still be being written.
    for line in path.read_text().split("\n")[:-1]:
        calls, seconds, rank, site = json.loads(line)
        process.costs[Site(*site)] = Cost(calls, seconds)
        process.rank = process.rank if rank is None else rank
    return process
