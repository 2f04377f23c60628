"""Reads a project's files, and decides how much each problem matters.

A problem is an error only where the project is sure to meet it. The starting points are the scripts, and the files
that nothing else in the project imports, apart from tests and examples.
"""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from musabridge.check import files, manifests, notebooks, requirements, shell
from musabridge.check.files import Kind
from musabridge.check.modules import Modules, node_of
from musabridge.check.python import PythonReader
from musabridge.check.reach import Reach
from musabridge.check.reading import Effect, Guard, Link, Problem, Reading, Site
from musabridge.check.target import Target
from musabridge.core import nvidia_packages
from musabridge.core.awareness import AWARE_PACKAGES
from musabridge.core.errors import MusabridgeError, blaming
from musabridge.port.findings import Finding, Severity
from musabridge.port.tree import Skipped, Tree

# Notebooks hold images. Parsing takes about fifty times a file's size in memory.
_MAX_MIB = {Kind.NOTEBOOK: 256, Kind.PYTHON: 16}
_MAX_OTHER_MIB = 1
_READERS: dict[Kind, Callable[[bytes, Path, Target], Reading]] = {
    Kind.SHELL: shell.read,
    Kind.REQUIREMENTS: requirements.read,
    Kind.PYPROJECT: manifests.read_pyproject,
    Kind.SETUP_CFG: manifests.read_setup_cfg,
    Kind.CONDA: manifests.read_conda,
}
# A package that imports one of these is not told of CUDA.
_MAKE_AWARE = {"torch_musa", "torchada"}
# For a problem that the project is sure to meet, one that it may meet, and one that it handles.
_SEVERITIES: dict[Effect, tuple[Severity, Severity, Severity]] = {
    Effect.BREAKS: ("error", "warning", "note"),
    Effect.SLOWS: ("warning", "note", "note"),
    Effect.DIFFERS: ("warning", "warning", "note"),
    Effect.NONE: ("note", "note", "note"),
}


def find_files(tree: Tree) -> dict[Path, Kind]:
    if not tree.is_folder:
        kind = files.kind_of_named(tree.path) or files.kind_by_first_line(tree.path)
        return {tree.path: kind} if kind else {}
    return {
        entry: kind
        for entry, mode in tree.entries.items()
        if stat.S_ISREG(mode) and (kind := files.kind_of(entry) or files.kind_by_first_line(entry))
    }


@dataclass
class _File:
    path: Path
    below_root: PurePath
    reading: Reading = field(default_factory=Reading)
    # Why the project can do without it, if its name says so.
    aside: str = ""

    @property
    def node(self) -> str:
        return node_of(self.below_root)


class Project:
    def __init__(self, tree: Tree, target: Target) -> None:
        self._root, self._target = tree.root, target
        self.kinds = find_files(tree)
        self.skipped = [
            Skipped(str(entry), f"it is a link to {os.path.realpath(entry)}, which is outside the folder")
            for entry, mode in tree.entries.items()
            if stat.S_ISLNK(mode) and files.kind_of(entry) and not tree.inside(entry)
        ]
        self._files = {path: _File(path, path.relative_to(tree.root)) for path in self.kinds}
        python = [self._files[path].below_root for path in self.kinds if path.suffix == ".py"]
        self._modules = Modules(python, tree.root.resolve().name)
        if tree.is_folder:
            self._set_aside()
        waiting = list(self._files.values())
        while waiting:
            file = waiting.pop()
            file.reading = self._read(file)
            waiting += self._include(file)
        self._find_reach()

    def _set_aside(self) -> None:
        lists = [
            each.below_root
            for path, each in self._files.items()
            if self.kinds[path] in (Kind.REQUIREMENTS, Kind.CONDA)
        ]
        extras = files.extras(lists)
        for file in self._files.values():
            if files.is_aside(file.below_root):
                file.aside = "This file is a test, an example or the like."
            elif file.below_root in extras:
                file.aside = "This list is installed only on request."

    def _read(self, file: _File) -> Reading:
        kind, reading = self.kinds[file.path], Reading()
        try:
            if kind is Kind.LIBRARY:
                reading.add(_for_binary(file.path), 1)
                return reading
            data = _bytes_of(file.path, _MAX_MIB.get(kind, _MAX_OTHER_MIB))
        except MusabridgeError as error:
            reading.add_unreadable(error.cause, error.remedy)
            return reading
        if kind in _READERS:
            return _READERS[kind](data, file.path.parent, self._target)
        reader = PythonReader(file.below_root, self._modules, self._target)
        if kind is Kind.NOTEBOOK:
            return notebooks.read(data, reader, self._target)
        reader.read(data)
        return reader.reading

    def _include(self, file: _File) -> Iterator[_File]:
        """Links the lists that a file includes, and yields those that were not known."""
        for named, line in file.reading.included:
            below_root = PurePath(os.path.relpath(named, self._root))
            path = self._root / below_root
            if not os.path.isfile(path):  # noqa: PTH113 (Path's test raises for some names.)
                message = f"{path} is included here, but is not a file."
                file.reading.add([Problem(Effect.DIFFERS, "unreadable", message, "Check the name.")], line)
                continue
            if path not in self._files:
                self.kinds[path], self._files[path] = (
                    Kind.REQUIREMENTS,
                    _File(path, below_root, aside=file.aside),
                )
                yield self._files[path]
            file.reading.links.add(Link("", node_of(below_root), Guard.NONE))

    def _find_reach(self) -> None:
        every = self._files.values()
        packages = {file.node: self._modules.package_of(file.below_root) for file in every}
        aware = {packages[file.node] for file in every if file.reading.imports & _MAKE_AWARE}
        aware |= {each for each in packages.values() if self._modules.name_of(each) in AWARE_PACKAGES}
        # The strongest guard that each file still passes.
        self._passes = {
            node: Guard.NONE if package in aware else Guard.CUDA for node, package in packages.items()
        }
        reach = Reach()
        for file in every:
            for scope, node, guard in file.reading.links:
                reach.link(
                    file.node, scope, node, guard <= self._passes[file.node], counts_as_use=not file.aside
                )
        starts = [
            file.node
            for file in every
            if not file.aside
            and (
                file.reading.is_script
                or file.path.suffix != ".py"
                or not reach.is_used(file.node)
                or (packages[file.node] == file.node and file.path.name == "__init__.py")
            )
        ]
        self._run = reach.starting_at(starts)
        # A function that the project never calls is there for its users, or is called in a way that was not seen.
        offered = (
            file.node + scope for file in every if file.node in self._run for scope in file.reading.scopes
        )
        self._callable = reach.starting_at([*starts, *(each for each in offered if not reach.is_used(each))])

    def _excuse(self, file: _File, site: Site) -> str:
        """Why the project may never meet this problem. Empty if it is sure to."""
        if file.node not in self._run:
            return file.aside or "The project imports this file only on demand."
        if site.guard > self._passes[file.node]:
            return (
                "It is an extra."
                if self.kinds[file.path] in (Kind.PYPROJECT, Kind.SETUP_CFG)
                else "It is behind a condition."
            )
        # An import inside a function is how programs make a package optional.
        if file.node + site.scope not in (self._run if site.problem.module else self._callable):
            return "Its function is called only on demand."
        return ""

    def findings(self) -> list[Finding]:
        found = {}
        for file in self._files.values():
            for site in file.reading.sites:
                problem, is_handled = site.problem, site.guard is Guard.HANDLED
                excuse = "The program does without it." if is_handled else self._excuse(file, site)
                severity = _SEVERITIES[problem.effect][2 if is_handled else bool(excuse)]
                is_lowered = severity != _SEVERITIES[problem.effect][0]
                parts = (problem.message, excuse if is_lowered else "", site.place and f"({site.place})")
                message = " ".join(filter(None, parts))
                found[Finding(str(file.path), site.line, severity, problem.kind, message, problem.remedy)] = (
                    None
                )
        return sorted(found)

    def imports(self) -> set[str]:
        """The top-level names of the other packages that the project imports, outside its tests and examples."""
        return {
            name
            for file in self._files.values()
            if not file.aside or file.node in self._run
            for name in file.reading.imports
        }


def _bytes_of(path: Path, max_mib: int) -> bytes:
    with blaming(path, "read", "Make the file readable."):
        if path.stat().st_size > max_mib << 20:
            raise MusabridgeError(
                f"{path} is over the limit of {max_mib} MiB for such a file.",
                "Move its data to a file of its own.",
            )
        return path.read_bytes()


def _for_binary(path: Path) -> list[Problem]:
    if not (evidence := nvidia_packages.binary_evidence(path)):
        return []
    message = f"{path.name} was built for NVIDIA's cards: it {evidence}."
    return [
        Problem(
            Effect.BREAKS, "nvidia-binary", message, "Delete it, and build it again under `musabridge run`."
        )
    ]
