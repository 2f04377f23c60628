"""What is special about installing one project."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from musabridge.core.progress import Progress
from musabridge.install import recipes


@dataclass(frozen=True)
class Recipe:
    # The versions that have been tried. The newest that fits the request is chosen.
    tried: Sequence[str] = ()
    # For the project's own build. They win over the user's.
    variables: Mapping[str, str] = field(default_factory=dict)
    # By name, why a requirement is left out, at any depth. Build requirements count too.
    leave_out: Mapping[str, str] = field(default_factory=dict)
    # Further requirements, as pip takes them.
    add: Sequence[str] = ()
    # Raises MusabridgeError if the project must not be installed here. It runs before any download.
    check: Callable[[], None] | None = None
    # Takes the source folder, a folder of its own that outlives an interrupted run, and the progress line.
    # Returns files by their place in the wheel. It runs with the variables of `musabridge run` set.
    extra_files: Callable[[Path, Path, Progress], Mapping[str, Path]] | None = None


PLAIN = Recipe()


def find(name: str) -> Recipe:
    for module in pkgutil.iter_modules(recipes.__path__):
        if canonicalize_name(module.name) == canonicalize_name(name):
            recipe: Recipe = importlib.import_module(f"{recipes.__name__}.{module.name}").RECIPE
            return recipe
    return PLAIN
