"""What the names in one Python file stand for, as far as its imports and plain assignments say.

A meaning is a dotted path, as in `torch.cuda.get_device_capability()[0]`, or a node of `modules.py`.
"""

import ast
import builtins
from pathlib import PurePath

from musabridge.check.modules import ROOT, Modules, node_of
from musabridge.core import nvidia_packages

Bindings = dict[str, str]


class Names:
    def __init__(self, file: PurePath, modules: Modules) -> None:
        self._file, self._node, self._modules = file, node_of(file), modules
        self._search_path = modules.search_path(file)
        # It may come from another file's `import *`.
        self.bindings: Bindings = {"torch": "torch"}
        # A module of torch's from which everything was imported.
        self._starred = ""

    def meaning(self, node: ast.expr) -> str | None:
        if type(node) is ast.Name:
            is_starred = self._starred and node.id not in self.bindings and not hasattr(builtins, node.id)
            return f"{self._starred}.{node.id}" if is_starred else self.bindings.get(node.id)
        if type(node) is ast.Attribute:
            return (owner := self.meaning(node.value)) and self.member(owner, node.attr)
        if type(node) is ast.Call:
            if type(node.func) is ast.Name and node.func.id == "getattr":
                return self._attribute_by_name(node)
            # What a class of the project's makes has that class's methods.
            owner = self.meaning(node.func)
            return owner and (owner if owner.startswith(ROOT) else f"{owner}()")
        if type(node) is ast.Subscript and type(node.slice) is ast.Constant:
            return (owner := self.meaning(node.value)) and f"{owner}[{node.slice.value!r}]"
        return None

    def _attribute_by_name(self, call: ast.Call) -> str | None:
        match call.args:
            case [holder, ast.Constant(str(name)), *_]:
                return (owner := self.meaning(holder)) and self.member(owner, name)
        return None

    def member(self, owner: str, name: str) -> str:
        return self._modules.member(owner, name) if owner.startswith(ROOT) else f"{owner}.{name}"

    def is_module(self, meaning: str) -> bool:
        return self._modules.is_module(meaning)

    def module(self, dotted: str | None, level: int = 0) -> str | None:
        """What an import statement names."""
        words = dotted.split(".") if dotted else []
        if level:
            found = self._modules.relative(self._file, level)
        elif words:
            found = self._absolute(words.pop(0))
        else:
            return None
        for word in words:
            found = found and self.member(found, word)
        return found

    def _absolute(self, name: str) -> str:
        node = self._modules.find(name, self._search_path, self._node)
        if node and self._modules.is_module(node):
            return node
        # These may be an installed package's name just as well, which then wins.
        if name == "torch" or nvidia_packages.is_top_level(name):
            return name
        # A script inside a package imports its neighbours by their bare names.
        return (
            node
            or self._modules.find(name, [self._modules.relative(self._file, 1) or ROOT], self._node)
            or name
        )

    def import_all(self, module: str) -> None:
        if module.partition(".")[0] == "torch":
            self._starred = module

    def assign(self, target: ast.expr, meaning: str | None, is_sure: bool) -> None:
        """An assignment that may not happen does not erase a meaning: `except ImportError: cuda = None`."""
        if isinstance(target, ast.Tuple):
            for index, part in enumerate(target.elts):
                self.assign(part, meaning and f"{meaning}[{index}]", is_sure)
        elif isinstance(target, ast.Name):
            if meaning:
                self.bindings[target.id] = meaning
            elif is_sure:
                self.bindings.pop(target.id, None)
