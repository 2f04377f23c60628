"""Lists the cache's entries, and removes the least recently used. It touches nothing that is not ours."""

import errno
import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from musabridge.compile_cache.cache import MARKER, NO_LOCKS, TAG, Entry, cache_root, remove
from musabridge.core import settings
from musabridge.core.errors import MusabridgeError, blaming

DEFAULT_LIMIT = "1G"
_SIZE = re.compile(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([KMGT])(i?B)?|B)?\s*", re.IGNORECASE | re.ASCII)
_NAME = re.compile(r"[a-z][a-z0-9-]*-[0-9a-f]{16}(?:-[0-9a-f]{8})?")
# Release 0.1.0 wrote no tag.
_UNTAGGED = re.compile(
    r"(?:redirect|isfinite|backend|emulator-(?:cpu|nvidia))-[0-9a-f]{16}-[0-9a-f]{8}|cuda-home-[0-9a-f]{16}"
)


@dataclass(frozen=True)
class Usage:
    entry: Entry
    size: int
    last_used: float
    is_complete: bool


def limit() -> int:
    """In bytes. As with `du`, M and MiB count in 1024s, and MB in 1000s."""
    text = os.environ.get(settings.CACHE_LIMIT) or DEFAULT_LIMIT
    if not (match := _SIZE.fullmatch(text)):
        raise MusabridgeError(
            f"{settings.CACHE_LIMIT}={text!r} is not a size.", "Give bytes, or a size such as 500M or 2G."
        )
    base = 1000 if (match[3] or "").upper() == "B" else 1024
    return int(float(match[1]) * base ** " KMGT".index((match[2] or " ").upper()))


def survey(root: Path | None = None) -> list[Usage]:
    """In the order of eviction: abandoned builds, then the least recently used."""
    root = root or cache_root()
    with blaming(root, "read"):
        folders = list(root.iterdir()) if os.path.lexists(root) else []
    found = [_measure(Entry(folder)) for folder in folders if _is_ours(folder)]
    return sorted(found, key=lambda usage: (usage.is_complete, usage.last_used, usage.entry))


def why_kept(entry: Entry) -> str | None:
    """None if the entry may be evicted now."""
    if not os.path.lexists(entry.path / TAG):
        return None
    with _claim(entry) as obstacle:
        return obstacle


def prune(size: int, root: Path | None = None) -> list[Usage]:
    """Evicts abandoned builds, then others until at most `size` bytes are left. Returns what went."""
    usages = survey(root)
    total = sum(usage.size for usage in usages)
    evicted = []
    for usage in usages:
        if (total > size or size == 0 or not usage.is_complete) and _evict(usage.entry):
            total -= usage.size
            evicted.append(usage)
    return evicted


def enforce_limit(built: Entry) -> None:
    prune(limit(), built.path.parent)


def _is_ours(folder: Path) -> bool:
    if not _NAME.fullmatch(folder.name) or folder.is_symlink():
        return False
    is_untagged = _UNTAGGED.fullmatch(folder.name) and any(
        os.path.isdir(folder / name)  # noqa: PTH112
        for name in ("lib", "lib64")
    )
    return bool(is_untagged) or os.path.isfile(folder / TAG)  # noqa: PTH113


def _status(path: Path) -> os.stat_result | None:
    """None if another process has just removed it."""
    with blaming(path, "read"):
        try:
            return path.lstat()
        except FileNotFoundError:
            return None


def _measure(entry: Entry) -> Usage:
    files = (_status(Path(parent, name)) for parent, _, names in os.walk(entry.path) for name in names)
    marker = _status(entry.path / MARKER)
    dated = marker or _status(entry.path)
    size = sum(status.st_size for status in files if status)
    return Usage(entry, size, dated.st_mtime if dated else 0, marker is not None)


@contextmanager
def _claim(entry: Entry) -> Iterator[str | None]:
    """Keeps new users out of the entry, or yields the reason why it must stay."""
    tag = entry.path / TAG
    if not all(os.access(path, os.W_OK) for path in (entry.path.parent, entry.path, tag)):
        yield "read-only"
        return
    with ExitStack() as opened:
        with blaming(tag, "locked"):
            try:
                file = opened.enter_context(tag.open("r+b"))  # NFS locks exclusively only for a writer.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_free = os.path.samestat(os.fstat(file.fileno()), tag.stat())
            except OSError as error:
                if error.errno not in (errno.EWOULDBLOCK, errno.ENOENT, *NO_LOCKS):
                    raise
                is_free = False
        yield next((f"needed by {each}" for each in entry.dependents()), None) if is_free else "in use"


def _evict(entry: Entry) -> bool:
    if _UNTAGGED.fullmatch(entry.path.name):
        _adopt(entry.path)
    with _claim(entry) as obstacle:
        if obstacle is None:
            entry.discard()
        return obstacle is None


def _adopt(folder: Path) -> None:
    """Tags an entry of release 0.1.0, and removes the lock that it had beside it."""
    if os.access(folder, os.W_OK) and not os.path.lexists(folder / TAG):
        with blaming(folder / TAG, "made"), suppress(FileNotFoundError):
            (folder / TAG).touch()
        lock = folder.with_name(f"{folder.name}.lock")
        if (status := _status(lock)) and status.st_size == 0:
            remove(lock)
