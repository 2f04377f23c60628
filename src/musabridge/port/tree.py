"""Finds the sources in a file or a folder, and says which it leaves out."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from musabridge.core.errors import MusabridgeError, blaming
from musabridge.port.options import Include, Options
from musabridge.port.porter import Ported, check_size, port_source

_SOURCE_SUFFIX = re.compile(r"\.(?:cuh?|c|cc|h|hh|[ch](?:pp|xx|\+\+)|in[lc]|[it]pp|tcc)", re.IGNORECASE)
_EXCLUDED_FOLDERS = frozenset((".git", ".hg", ".svn"))


@dataclass(frozen=True, order=True)
class Skipped:
    """A source that is not ported, or something that may hold sources."""

    path: str
    reason: str

    def __str__(self) -> str:
        return f"{self.path}: skipped: {self.reason}"


def _has_source_suffix(path: Path) -> bool:
    return bool(_SOURCE_SUFFIX.fullmatch(path.suffix))


class Tree:
    """A file or a folder of sources. Links inside a folder are never followed.

    `why_left_out` gives the reason for which an inner folder is not to be entered, if there is one.
    """

    def __init__(
        self, path: Path, options: Options, why_left_out: Callable[[Path], str | None] = lambda _: None
    ) -> None:
        with blaming(path, "read", "Give a source file or folder that you can read."):
            mode = path.stat().st_mode
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            raise MusabridgeError(f"{path} is neither a file nor a folder.", "Save the source to a file.")
        self.path = path
        self.is_folder = stat.S_ISDIR(mode)
        self.root = path if self.is_folder else path.parent
        self.options = replace(options, is_project_header=self._is_project_header)
        self.unreadable_folders: dict[Path, MusabridgeError] = {}
        self._excluded: list[Path] = []
        self._why_left_out = why_left_out
        self._left_out: list[Skipped] = []
        # The mode of each entry, the path itself first. A folder comes before what it holds.
        self.entries = {path: mode} | dict(self._walk() if self.is_folder else ())
        self._by_name: dict[str, list[str]] = {}
        for entry in self.entries:
            self._by_name.setdefault(entry.name, []).append(f"/{entry.relative_to(self.root).as_posix()}")

    def _walk(self) -> Iterator[tuple[Path, int]]:
        folders = [self.path]
        while folders:
            folder = folders.pop()
            try:
                with blaming(folder, "read", "Make the folder readable."):
                    modes = {entry: entry.lstat().st_mode for entry in sorted(folder.iterdir())}
            except MusabridgeError as error:
                if folder == self.path:
                    raise
                self.unreadable_folders[folder] = error
                continue
            for entry in [entry for entry in modes if entry.name in _EXCLUDED_FOLDERS]:
                if stat.S_ISDIR(modes[entry]):
                    del modes[entry]
                    self._excluded.append(entry)
            yield from modes.items()
            for entry in [entry for entry, mode in reversed(modes.items()) if stat.S_ISDIR(mode)]:
                if why := self._why_left_out(entry):
                    self._left_out.append(Skipped(str(entry), why))
                else:
                    folders.append(entry)

    def _is_project_header(self, including: str, include: Include) -> bool:
        """The include path is unknown, so any folder of the tree may be on it.

        For an include in angle brackets, only the root and folders called `include` count.
        """
        # Unlike Path's, this test takes a name that is too long, or behind a closed folder, as absent.
        if include.quoted and os.path.isfile(Path(including).parent / include.name):  # noqa: PTH113
            return True
        paths = self._by_name.get(include.name.rpartition("/")[2], ())
        if "/" in include.name:
            return any(path.endswith(f"/{include.name}") for path in paths)
        return any(path == f"/{include.name}" or path.endswith(f"/include/{include.name}") for path in paths)

    def is_source(self, entry: Path) -> bool:
        if not stat.S_ISREG(self.entries.get(entry, 0)):
            return False
        # Archives made on macOS carry a binary `._name` beside each file.
        return entry == self.path or (_has_source_suffix(entry) and not entry.name.startswith("._"))

    def sources(self) -> list[Path]:
        return list(filter(self.is_source, self.entries))

    def inside(self, link: Path) -> Path | None:
        """Where in the tree a link leads: to an entry, or to a name that a build may fill later."""
        target, root = Path(os.path.realpath(link)), Path(os.path.realpath(self.root))
        entry = self.root / target.relative_to(root) if target.is_relative_to(root) else None
        return entry if entry in self.entries or not os.path.lexists(target) else None

    def skipped(self) -> list[Skipped]:
        found = [Skipped(str(entry), why) for entry in self.entries if (why := self._why_skipped(entry))]
        for excluded in self._excluded:
            for folder, _, names in os.walk(excluded):
                sources = filter(_has_source_suffix, (Path(folder, name) for name in names))
                found += [Skipped(str(source), f"it is in a {excluded.name} folder") for source in sources]
        return sorted(found + self._left_out)

    def _why_skipped(self, entry: Path) -> str | None:
        mode = self.entries[entry]
        if stat.S_ISLNK(mode):
            return self._why_link_is_skipped(entry)
        if stat.S_ISREG(mode):
            is_resource_fork = _has_source_suffix(entry) and not self.is_source(entry)
            return "a name that begins with ._ marks macOS's metadata" if is_resource_fork else None
        return None if stat.S_ISDIR(mode) else "it is a pipe, a socket or a device"

    def _why_link_is_skipped(self, link: Path) -> str | None:
        try:
            is_folder = stat.S_ISDIR(link.stat().st_mode)
        except OSError as error:
            return f"it is a link that cannot be followed ({error.strerror})"
        target = self.inside(link)
        if not (is_folder or _has_source_suffix(link)) or (target and (is_folder or self.is_source(target))):
            return None
        return f"it is a link to {os.path.realpath(link)}, which is not among the sources"

    def require_readable_folders(self) -> None:
        for error in self.unreadable_folders.values():
            raise error

    def port(self, entry: Path) -> tuple[bytes, Ported]:
        """A source's bytes, and their port."""
        with blaming(entry, "read", "Make the file readable."):
            check_size(entry.stat().st_size, str(entry))
            data = entry.read_bytes()
        return data, port_source(data, entry, self.options)


def sdk_names(include_dir: Path) -> frozenset[str]:
    """The path of each header under `include_dir`, and every word in them."""
    names = {"void"}
    for folder, _, headers in os.walk(include_dir, followlinks=True):
        for header in (Path(folder, name) for name in headers):
            with blaming(header, "read", "Reinstall the SDK, or set MUSA_HOME to a complete one."):
                if header.is_file():
                    path = header.relative_to(include_dir).as_posix()
                    names.update((path, *re.findall(r"\w+", path + " " + header.read_text("latin-1"))))
    return frozenset(names)
