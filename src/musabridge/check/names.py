"""What the names in one Python file stand for, as far as its imports and plain assignments say.

A meaning is a dotted path, as in `torch.cuda.get_device_capability()[0]`, or a node of `modules.py`.
"""

import ast
from pathlib import PurePath

from musabridge.check.modules import ROOT, Modules
from musabridge.core import nvidia_packages

Bindings = dict[str, str]


class Names:
    def __init__(self, file: PurePath, modules: Modules) -> None:
        self._file, self._modules = file, modules
        self.bindings: Bindings = {}
        # A module of torch's from which everything was imported.
        self._starred = ""

    def meaning(self, node: ast.expr) -> str | None:
        if type(node) is ast.Name:
            return self.bindings.get(node.id) or (f"{self._starred}.{node.id}" if self._starred else None)
        if type(node) is ast.Attribute:
            return (owner := self.meaning(node.value)) and self.member(owner, node.attr)
        match node:
            case ast.Call(ast.Name("getattr"), [holder, ast.Constant(str(name)), *_]):
                return (owner := self.meaning(holder)) and self.member(owner, name)
            case ast.Call(function):
                # What a class of the project's makes has that class's methods.
                owner = self.meaning(function)
                return owner and (owner if owner.startswith(ROOT) else f"{owner}()")
            case ast.Subscript(holder, ast.Constant(int(index))):
                return (owner := self.meaning(holder)) and f"{owner}[{index}]"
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
        node = self._modules.find(name, self._file)
        if node and self._modules.is_module(node):
            return node
        # These may be an installed package's name just as well, which then wins.
        if name == "torch" or nvidia_packages.is_top_level(name):
            return name
        return node or self._modules.beside(name, self._file) or name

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
