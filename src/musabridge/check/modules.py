"""Which of the project's own files an import means.

A *node* names a file or something in it. `/` is the checked folder, so `/src/net/layers.Block.step` is the
method `step` of a class in `src/net/layers.py`. A package's node is that of its `__init__.py`.
"""

import re
from collections.abc import Iterable
from pathlib import PurePath

ROOT = "/"
_SEPARATOR = re.compile(r"(?<=.)[/.]")


def node_of(file: PurePath) -> str:
    if file.name == "__init__.py":
        return _node(file.parent)
    return _node(file.with_suffix("") if file.suffix == ".py" else file)


def _node(path: PurePath) -> str:
    """In a node, a dot begins a scope."""
    return ROOT + "/".join(path.parts).replace(".", "\0")


def _inside(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def lineage(node: str) -> set[str]:
    """The node and all that hold it: importing a module runs its packages too."""
    return {ROOT, node, *(node[: found.start()] for found in _SEPARATOR.finditer(node))}


class Modules:
    def __init__(self, files: Iterable[PurePath], root_name: str) -> None:
        """`files` are the project's Python files, by their paths below the root."""
        files = list(files)
        self._modules = set(map(node_of, files))
        self._packages = {node_of(each) for each in files if each.name == "__init__.py"}
        self._folders = {_node(parent) for each in files for parent in each.parents}
        self._root_name = root_name

    def package_of(self, file: PurePath) -> str:
        """The node of the outermost package that holds a file, or else of the file."""
        return next(
            (each for each in map(_node, reversed(file.parents)) if each in self._packages), node_of(file)
        )

    def name_of(self, node: str) -> str:
        return node.rpartition("/")[2] or self._root_name

    def search_path(self, file: PurePath) -> list[str]:
        """The folders in which a file's absolute imports may be meant to look."""
        around = [each for each in map(_node, file.parents) if each not in self._packages]
        return [*around, "/src", "/lib", "/python"]

    def find(self, name: str, search_path: list[str], importer: str) -> str | None:
        """The node for the first word of an absolute import, if the project has one.

        It may be a folder without `__init__.py`, which hides no installed package: see `is_module`.
        """
        nodes = [_inside(each, name) for each in search_path] + ([ROOT] if name == self._root_name else [])
        # A file that imports its own name means another module. A package may well import itself.
        modules = (
            each for each in nodes if each in self._packages or (each in self._modules and each != importer)
        )
        return next(modules, None) or next((each for each in nodes if each in self._folders), None)

    def is_module(self, node: str) -> bool:
        return node in self._modules

    def relative(self, file: PurePath, level: int) -> str | None:
        return _node(file.parents[level - 1]) if level <= len(file.parents) else None

    def member(self, node: str, name: str) -> str:
        """The node for an attribute: a file or folder inside this one, or else something that it defines."""
        inner = _inside(node, name)
        return inner if inner in self._modules or inner in self._folders else f"{node}.{name}"
