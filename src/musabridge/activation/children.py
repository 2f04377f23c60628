"""Carries the request for musabridge to child processes, however they are started."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from musabridge import stand_ins
from musabridge.activation import nvidia_binaries
from musabridge.activation.variables import follow
from musabridge.core import device_masks, settings, twins
from musabridge.core.errors import MusabridgeError
from musabridge.patching import Journal, imports
from musabridge.stand_ins import vendor

# This folder holds a `sitecustomize`, which every child Python runs at its start. See `begin`.
_HOOK = str(Path(__file__).with_name("hook"))
# The functions that start a program, and the place of `env` among their arguments.
_STARTERS = {"os": {"execve": 2, "posix_spawn": 2, "posix_spawnp": 2}, "subprocess": {"Popen.__init__": 11}}


def variables(emulate: str | None, disabled: Iterable[str] = ()) -> dict[str, str]:
    """Under these, `import torch` activates musabridge, or stops a Python that lacks it."""
    chosen = {settings.EMULATE: vendor.request() or emulate, settings.DISABLE: ",".join(sorted(disabled))}
    return {
        settings.ACTIVE: "1",
        settings.TORCH_AUTOLOAD: "1",
        "PYTHONPATH": _with_hook(os.environ.get("PYTHONPATH")),
        settings.LENDER: os.environ.get(settings.LENDER) or _as_lender(),
        **{name: value for name, value in chosen.items() if value},
    }


def begin() -> None:
    """Runs as a child's Python starts. It imports nothing large, since most children never use torch."""
    os.environ.setdefault(settings.LENDER, _as_lender())
    stand_ins.offer(besides=settings.names(settings.DISABLE))
    if vendor.is_named_by(emulate := os.environ.get(settings.EMULATE, "")):
        with contextlib.suppress(MusabridgeError):  # Activation raises it again, if torch is ever imported.
            vendor.offer(emulate)
    # torch_musa counts its cards once, while torch is being imported.
    imports.before_import(Journal(), "torch_musa", lambda: device_masks.reconcile(is_final=False))
    follow(Journal())
    complete_environments(Journal())
    if nvidia_binaries.NAME not in settings.names(settings.DISABLE):
        nvidia_binaries.explain_failures(Journal())
    # torch's entry point activates us too, but a script may have switched the loading of backends off.
    imports.after_import(Journal(), "torch", _activate)


def _as_lender() -> str:
    """For hook/lending.py: this Python's version, and where its installed packages are."""
    installed = [folder for folder in sys.path if Path(folder).name in ("site-packages", "dist-packages")]
    specs = filter(None, map(PathFinder.find_spec, ("torch", "torch_musa")))
    own = Path(__file__).parents[1]
    packages = [own, *(Path(spec.origin).parent for spec in specs if spec.origin)]
    # Each process offers the stand-in for torch_musa itself.
    folders = [*(str(each.parent) for each in packages if own not in each.parents), *installed]
    return os.pathsep.join([sys.implementation.cache_tag, *dict.fromkeys(folders)])


def _activate() -> None:
    from musabridge.activation import lifecycle

    lifecycle.activate_after_import()


def complete_environments(journal: Journal) -> None:
    """A launcher may give its child a fresh environment, or a PYTHONPATH of its own."""

    def wrap_starters(module_name: str) -> None:
        for path, position in _STARTERS[module_name].items():
            class_name, _, name = path.rpartition(".")
            module = sys.modules[module_name]
            owner = getattr(module, class_name) if class_name else module
            journal.wrap(owner, name, _completing(position))

    wrap_starters("os")
    imports.after_import(journal, "subprocess", lambda: wrap_starters("subprocess"))


def _completing(position: int) -> Callable[..., Any]:
    def start(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], _completed(args[position]), *args[position + 1 :])
        elif "env" in kwargs:
            kwargs["env"] = _completed(kwargs["env"])
        return original(*args, **kwargs)

    return start


def _completed(given: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
    if given is None or not settings.flag(settings.ACTIVE):
        return given
    environment = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    # A copy of our environment has TORCH_AUTOLOAD, and is left alone. If ACTIVE is missing from such a copy,
    # the launcher removed it on purpose.
    if settings.TORCH_AUTOLOAD not in environment and settings.ACTIVE not in environment:
        own = twins.without_derived(os.environ)
        environment = {name: own[name] for name in settings.INHERITED if name in own} | environment
    if not settings.flag(settings.ACTIVE, environment):
        return given
    return twins.completed(environment) | {"PYTHONPATH": _with_hook(environment.get("PYTHONPATH"))}


def _with_hook(search_path: str | None) -> str:
    others = search_path.split(os.pathsep) if search_path else []
    return os.pathsep.join([_HOOK, *(folder for folder in others if folder != _HOOK)])
