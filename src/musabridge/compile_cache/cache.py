"""The store: where entries lie, and how one is found, locked and published.

An entry is a folder named KIND-KEY or KIND-KEY-VARIANT. It counts only once its marker is written, so a
killed build leaves no trap. Nothing in it may name the cache's own place, so that the cache can be moved.
"""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from musabridge.compile_cache import keys
from musabridge.core import settings
from musabridge.core.atomic import atomic_write
from musabridge.core.errors import MusabridgeError, blaming, naming_files
from musabridge.core.progress import showing

# The marker's modification time is the entry's last use.
MARKER = "complete"
# The tag shows that the folder is ours. Each process that uses the entry holds a shared lock on it, and
# eviction needs an exclusive one.
TAG = "musabridge.lock"
# What a file system without locks answers.
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_BUILD_LOCK = "build.lock"
_DEPENDENTS = "dependents"
# Our locks use descriptors from this one up, because shell scripts redirect the lower ones.
_FIRST_DESCRIPTOR = 10

# The device and inode of each tag that this process has locked.
_held: set[tuple[int, int]] = set()


def cache_root() -> Path:
    named = os.environ.get(settings.CACHE_DIR)
    return Path(named).expanduser().absolute() if named else platformdirs.user_cache_path("musabridge")


def is_read_only() -> bool:
    return os.path.isdir(cache_root()) and not os.access(cache_root(), os.W_OK)  # noqa: PTH112


def check_writable(folder: Path | None = None) -> None:
    folder = folder or cache_root()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise MusabridgeError(
            f"The build cache {folder} cannot be written: {error.strerror}.",
            f"Set {settings.CACHE_DIR} to a writable folder, or fill this one first with `musabridge build`.",
        ) from None


def remove(path: Path) -> None:
    """A link is removed, and never followed."""
    with naming_files(path):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


@dataclass(frozen=True, order=True)
class Entry:
    path: Path

    @classmethod
    def named(cls, kind: str, key: str, variant: str | None = None) -> "Entry":
        return cls(cache_root() / "-".join([kind, key, *([variant[:8]] if variant else [])]))

    @classmethod
    def variants(cls, kind: str, key: str) -> list["Entry"]:
        """The complete entries with this key. One of them may serve where the exact one cannot be made."""
        return [cls(marker.parent) for marker in sorted(cache_root().glob(f"{kind}-{key}-*/{MARKER}"))]

    def is_complete(self, files: Iterable[str] = ()) -> bool:
        return all(os.path.isfile(self.path / name) for name in (TAG, MARKER, *files))  # noqa: PTH113

    def use(self, files: Iterable[str] = ()) -> bool:
        """Whether the entry is complete and has `files`. If so, it stays while this process lives."""
        if not (self._hold() and self.is_complete(files)):
            return False
        if os.access(self.path / MARKER, os.W_OK):
            with blaming(self.path / MARKER, "written"):
                os.utime(self.path / MARKER)
        return True

    @contextmanager
    def building(self) -> Iterator[None]:
        """Makes the folder, and keeps other builders out. The lock dies with its holder."""
        import filelock  # Slow to import, and rarely needed.

        check_writable(self.path.parent)
        while not self._hold():
            with blaming(self.path, "made"):
                self.path.mkdir(exist_ok=True)
                # An eviction may take the folder between the two calls.
                with suppress(FileNotFoundError, FileExistsError):
                    (self.path / TAG).touch(exist_ok=False)
                if (self.path / TAG).is_symlink():  # A dangling link can be neither opened nor created.
                    remove(self.path / TAG)
        check_writable(self.path)
        lock = filelock.FileLock(self.path / _BUILD_LOCK)
        with blaming(self.path / _BUILD_LOCK, "locked"):
            try:
                lock.acquire(timeout=1)
            except filelock.Timeout:
                with showing("waiting for another process to finish building", after=0):
                    lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def clear(self) -> None:
        """Leaves only the locks. The marker goes first, in case this is interrupted."""
        remove(self.path / MARKER)
        with blaming(self.path, "read"):
            children = [each for each in self.path.iterdir() if each.name not in (TAG, _BUILD_LOCK)]
        for child in children:
            remove(child)

    def discard(self) -> None:
        """The caller must hold the tag's exclusive lock.

        Once the tag is gone, a new builder may use the folder.
        """
        self.clear()
        remove(self.path / _BUILD_LOCK)
        remove(self.path / TAG)
        with blaming(self.path, "removed"):
            try:
                self.path.rmdir()
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.ENOENT):
                    raise

    def publish(self) -> None:
        atomic_write(self.path / MARKER, "")

    def add_dependent(self, program: Path) -> None:
        """Keeps the entry while `program` links to it.

        A read-only cache needs no record, since nothing is evicted.
        """
        if os.access(self.path, os.W_OK):
            with blaming(self.path / _DEPENDENTS, "made"):
                (self.path / _DEPENDENTS).mkdir(exist_ok=True)
            name = str(program.absolute())
            atomic_write(self.path / _DEPENDENTS / keys.digest(name), name)

    def dependents(self) -> list[Path]:
        with naming_files(self.path):
            records = sorted((self.path / _DEPENDENTS).glob("[!.]*"))
            programs = [Path(os.fsdecode(record.read_bytes())) for record in records]
            return [program for program in programs if self._is_named_in(program)]

    def _is_named_in(self, program: Path) -> bool:
        if not os.path.isfile(program):  # noqa: PTH113
            return False
        return not os.access(program, os.R_OK) or os.fsencode(self.path.name) in program.read_bytes()

    def _hold(self) -> bool:
        """The lock is never released, and passes to the program that `musabridge run` becomes."""
        tag = self.path / TAG
        with blaming(tag, "locked"):
            try:
                with tag.open("rb") as file:
                    identity = _identity(os.fstat(file.fileno()))
                    if identity in _held:
                        return True
                    _lock_shared(file.fileno())
                    if identity != _identity(tag.stat()):  # It was evicted while we waited.
                        return self._hold()
                    fcntl.fcntl(file, fcntl.F_DUPFD, _FIRST_DESCRIPTOR)
            except (FileNotFoundError, NotADirectoryError):
                return False
        _held.add(identity)
        return True


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _lock_shared(descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    except OSError as error:
        if error.errno not in NO_LOCKS:  # Where nothing can be locked, nothing is evicted either.
            raise
