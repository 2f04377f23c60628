"""The one way in which musabridge changes other people's objects: every change is journalled."""

import contextlib
import functools
import sys
from collections.abc import Callable, MutableMapping
from types import FunctionType, ModuleType
from typing import Any

_ABSENT = object()


def _diverted(*args: Any, _replacement: Callable[..., Any], **kwargs: Any) -> Any:
    return _replacement(*args, **kwargs)


def can_divert(function: Any) -> bool:
    return isinstance(function, FunctionType) and not function.__closure__


def namespaces() -> dict[str, dict[str, Any]]:
    """The dictionary of each loaded module. It avoids `vars`, which would make a lazy module load itself."""
    return {
        name: object.__getattribute__(module, "__dict__")
        for name, module in list(sys.modules.items())
        if issubclass(type(module), ModuleType)
    }


class Journal:
    """The changes of one patch, undone last first."""

    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()
        # By identity, each function or class of a module that was replaced, and what took its place.
        self.replaced: dict[int, tuple[Any, Any]] = {}

    def replace(self, owner: Any, name: str, value: Any) -> None:
        """Replace an attribute. A missing one is an error, so that a rename in torch is noticed."""
        getattr(owner, name)
        self.add(owner, name, value)

    def add(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute that the owner may lack, as a CPU build of torch lacks most of CUDA's."""
        # From the owner's own dictionary, so that descriptors and inheritance survive the undo.
        old = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        if isinstance(owner, ModuleType) and callable(old):
            self.replaced[id(old)] = old, value
        self.on_undo(lambda: delattr(owner, name) if old is _ABSENT else setattr(owner, name, old))

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Replace a function or method with `wrapper(original, *args, **kwargs)`."""
        original = getattr(owner, name)
        is_static = name == "__new__" or isinstance(vars(owner).get(name), staticmethod)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self.add(owner, name, staticmethod(wrapped) if is_static else wrapped)

    def divert(self, function: Any, replacement: Callable[..., Any]) -> None:
        """Change what a function does, for everyone who holds it. That adds a frame above `replacement`."""
        for name, value in (
            ("__kwdefaults__", {"_replacement": replacement}),
            ("__code__", _diverted.__code__),
        ):
            self.on_undo(functools.partial(setattr, function, name, getattr(function, name)))
            setattr(function, name, value)

    def rebind(self, replaced: dict[int, tuple[Any, Any]], except_in: tuple[str, ...]) -> None:
        """Give the replacements to modules that took the originals with `from ... import`."""
        for module_name, namespace in namespaces().items():
            if module_name.partition(".")[0] not in except_in:
                for name, value in list(namespace.items()):
                    if id(value) in replaced:
                        self.set_item(namespace, name, replaced[id(value)][1])

    def compute(self, module: ModuleType, name: str, getter: Callable[[ModuleType], Any]) -> None:
        """Make a module's attribute a property. Assigning to it still works, as mocks expect."""
        getattr(module, name)
        initial = vars(module).get(name)

        class Computed:
            def __get__(self, instance: ModuleType, owner: type) -> Any:
                assigned = vars(module).get(name, initial)
                return getter(module) if assigned is initial else assigned

            def __set__(self, instance: ModuleType, value: Any) -> None:
                vars(module)[name] = value

        old = type(module)
        module.__class__ = type(old.__name__, (old,), {name: Computed()})
        self.on_undo(lambda: setattr(module, "__class__", old))

    def set_item(self, mapping: MutableMapping[Any, Any], key: Any, value: Any) -> None:
        old = mapping.get(key, _ABSENT)
        mapping[key] = value
        self.on_undo(lambda: mapping.pop(key, None) if old is _ABSENT else mapping.update({key: old}))

    def insert(self, items: list[Any], index: int, item: Any) -> None:
        items.insert(index, item)
        self.on_undo(lambda: item in items and items.remove(item))  # type: ignore[func-returns-value]

    def on_undo(self, action: Callable[[], Any]) -> None:
        self._undo.callback(action)

    def undo(self) -> None:
        self._undo.close()
