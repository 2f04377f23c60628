"""Reads a project's files, and decides how much each problem matters.

A problem is an error only where the project is sure to meet it. The starting points are its scripts, and the
files that it does not import itself. Tests and examples are neither starting points nor importers.
"""

import contextlib
import functools
import gc
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from musabridge.check import files
from musabridge.check.files import Kind
from musabridge.check.modules import Modules, node_of
from musabridge.check.reach import Reach
from musabridge.check.readers import Readers
from musabridge.check.reading import Effect, Guard, Link, Problem, Reading, Site
from musabridge.check.target import Target
from musabridge.core.awareness import AWARE_PACKAGES
from musabridge.port.findings import Finding, Severity
from musabridge.port.tree import Skipped, Tree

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

    @functools.cached_property
    def node(self) -> str:
        return node_of(self.below_root)


class Project:
    def __init__(self, tree: Tree, target: Target) -> None:
        self._root = tree.root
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
        readers = Readers(self._modules, target)
        waiting = list(self._files.values())
        with _without_collection():
            while waiting:
                readings = readers.read_all(
                    [(each.path, each.below_root, self.kinds[each.path]) for each in waiting]
                )
                for file, reading in zip(waiting, readings, strict=True):
                    file.reading = reading
                waiting = [included for file in waiting for included in self._include(file)]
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
                self.kinds[path] = Kind.REQUIREMENTS
                self._files[path] = _File(path, below_root, aside=file.aside)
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
        own = [file for file in every if not file.aside]
        starts = [file.node for file in own if self._is_entry(file) or not reach.is_used(file.node)]
        # Files that only import one another have no other way in.
        known = reach.possibly(starts)
        starts += [file.node for file in own if file.node not in known]
        self._run = reach.surely(starts)
        # A function that the project never calls is there for its users, or is called in a way not seen here.
        offered = (
            file.node + scope for file in every if file.node in self._run for scope in file.reading.scopes
        )
        self._callable = reach.surely([*starts, *(each for each in offered if not reach.is_used(each))])

    def _is_entry(self, file: _File) -> bool:
        """Whether users come to this file first, even if the project's other files use it too."""
        is_top_package = (
            file.path.name == "__init__.py" and self._modules.package_of(file.below_root) == file.node
        )
        return file.reading.is_script or file.path.suffix != ".py" or is_top_package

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
        found: set[Finding] = set()
        for file in self._files.values():
            for site in file.reading.sites:
                problem, is_handled = site.problem, site.guard is Guard.HANDLED
                excuse = (
                    "The program asks first, or catches the error."
                    if is_handled
                    else self._excuse(file, site)
                )
                severity = _SEVERITIES[problem.effect][2 if is_handled else bool(excuse)]
                is_lowered = severity != _SEVERITIES[problem.effect][0]
                parts = (problem.message, excuse if is_lowered else "", site.place and f"({site.place})")
                message = " ".join(filter(None, parts))
                found.add(Finding(str(file.path), site.line, severity, problem.kind, message, problem.remedy))
        return sorted(found)

    def imports(self) -> set[str]:
        """The top-level names of the packages that the project imports, outside its tests and examples."""
        return {
            name
            for file in self._files.values()
            if not file.aside or file.node in self._run
            for name in file.reading.imports
        }


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Syntax trees have no cycles, and looking for some would add a quarter to the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
