"""Ports a source, and the project headers that it reaches, into a tree that mirrors the file system."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from musabridge.build import dependencies
from musabridge.build.scope import Scope, real
from musabridge.core.architectures import Architecture
from musabridge.core.errors import MusabridgeError
from musabridge.port import Finding, Include, Options, Ported, port_source
from musabridge.port.porter import check_size

_COMPUTED_INCLUDE = re.compile(rb"^[ \t]*#[ \t]*include[ \t]+[A-Za-z_]", re.MULTILINE)
_ABSOLUTE_INCLUDE = re.compile(rb'^([ \t]*#[ \t]*include[ \t]*)["<](/[^">\n]+)[">]', re.MULTILINE)


class Shadow:
    """`root/a/b.h` stands for `/a/b.h`, so relative includes and symbolic links keep their meaning.

    One tree serves one compilation and starts empty, so it never holds a stale file.
    """

    def __init__(
        self,
        root: Path,
        search: Sequence[Path],
        scope: Scope,
        targets: Sequence[Architecture],
        replacements: Mapping[str, str],
        is_device: bool,
    ) -> None:
        self.root = real(root)
        self.findings: list[Finding] = []
        # Folders of files whose includes a macro names. Only the compiler can tell what those reach.
        self.opaque_folders: list[Path] = []
        self._search, self._scope = search, scope
        self._options = Options(
            tuple(targets),
            self._is_project_header,
            line_directive=True,
            review=True,
            replacements=replacements,
        )
        # In host code a dependency's guards stay unported, so that they give the same answers as with CUDA.
        guards = self._options.guards if is_device else {}
        self._dependency_options = replace(
            self._options, review=False, keeps_toolkit_names=True, guards=guards, replacements={}
        )
        self._seen: set[Path] = set()
        self._includes: dict[Path, Sequence[Include]] = {}

    def twin(self, path: Path) -> Path:
        return self.root / path.relative_to(path.anchor)

    def original(self, path: Path) -> Path:
        return Path("/", path.relative_to(self.root)) if path.is_relative_to(self.root) else path

    def has(self, path: Path) -> bool:
        return _spelled(path) in self._seen

    def adapted(self, dependency: Path) -> Ported | None:
        return dependencies.adapted(dependency.read_bytes(), dependency, self._dependency_options)

    def includes_from(self, folder: str) -> bool:
        return any(each.name.startswith(folder) for includes in self._includes.values() for each in includes)

    def add(self, source: Path, is_given: bool = False) -> Path:
        """Mirror a file and all that it includes. One that `is_given` is ported wherever it lies."""
        waiting = [source]
        while waiting:
            path = waiting.pop()
            self.mirror_folder(path.parent)
            path = _spelled(path)
            if path not in self._seen:
                self._seen.add(path)
                includes = self._mirror_file(path, is_given and path == _spelled(source))
                waiting += filter(None, (self._reached(path, include) for include in includes))
        return self.twin(_spelled(source))

    def mirror_folder(self, folder: Path) -> Path:
        """Recreate each step of the way, since `link/..` is not where the link lies."""
        here = Path(folder.anchor)
        for name in folder.parts[1:]:
            step = here / name
            here = real(step)
            self.twin(here).mkdir(parents=True, exist_ok=True)
            if step.is_symlink() and not self.twin(step).is_symlink():
                self.twin(step).symlink_to(self.twin(here))
        return self.twin(here)

    def _mirror_file(self, path: Path, is_given: bool) -> Sequence[Include]:
        target = real(path)
        if target != path:
            self.twin(path).symlink_to(self.twin(target))
        if target not in self._includes:
            data, ported = self._port(path)
            self._includes[target] = ported.includes
            copy = self.mirror_folder(target.parent) / target.name
            if used := (ported if is_given or self._scope.is_project(path) else self.adapted(path)):
                copy.write_bytes(self._with_relative_includes(used.data, path))
                self.findings += used.findings
            else:
                copy.symlink_to(target)
            if _COMPUTED_INCLUDE.search(data):
                self.opaque_folders.append(path.parent)
        return self._includes[target]

    def _port(self, path: Path) -> tuple[bytes, Ported]:
        try:
            check_size(path.stat().st_size, str(path))
            data = path.read_bytes()
        except OSError as error:
            raise MusabridgeError(f"{path}: {error.strerror}.", "Give a source that you can read.") from None
        return data, port_source(data, path, self._options)

    def _with_relative_includes(self, data: bytes, including: Path) -> bytes:
        """An absolute include would lead out of the tree."""

        def relative(match: re.Match[bytes]) -> bytes:
            header = Path(os.fsdecode(match[2]))
            if not os.path.isfile(header):  # noqa: PTH113
                return match[0]
            return match[1] + b'"%s"' % os.fsencode(os.path.relpath(_spelled(header), including.parent))

        return _ABSOLUTE_INCLUDE.sub(relative, data)

    def _find(self, including: Path, include: Include) -> tuple[Path, Path] | None:
        """The folder in which the compiler finds a header, and the header."""
        for folder in [including.parent, *self._search] if include.quoted else self._search:
            # Unlike Path.is_file, this takes a name that is too long for a missing file.
            if os.path.isfile(folder / include.name):  # noqa: PTH113
                return folder, folder / include.name
        return None

    def _reached(self, including: Path, include: Include) -> Path | None:
        """The header, if the compiler will look for it in this tree."""
        if found := self._find(including, include):
            folder, header = found
            is_direct = folder == including.parent or include.name.startswith("/")
            if is_direct or self._scope.is_project(folder) or self._scope.is_project(header):
                return header
        return None

    def _is_project_header(self, including: str, include: Include) -> bool:
        found = self._find(Path(including), include)
        # A CUTLASS that is on the path keeps its names, even as a dependency. NVIDIA's toolkit never does.
        return found is not None and (
            include.name.startswith(("cutlass/", "cute/")) or self._scope.is_project(found[1])
        )


def _spelled(path: Path) -> Path:
    """A linked file keeps its own folder, because its quoted includes start there."""
    return real(path.parent) / path.name
