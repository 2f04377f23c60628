"""Looks at this Python's installed packages and variables, importing none of the packages."""

import functools
import importlib.metadata
import importlib.util
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from musabridge.check import rules
from musabridge.check.target import Target
from musabridge.core import nvidia_packages
from musabridge.core.errors import MusabridgeError
from musabridge.port.findings import Finding, Severity

# In place of a file's path.
_VARIABLES = "environment"
_KIND = "nvidia-installed"
_WORK_WITHOUT_THEIR_KERNELS = ("bitsandbytes", "triton")


@functools.cache
def has_port(module: str) -> bool:
    """Whether this module is installed, from no build for NVIDIA's cards."""
    # A mere folder of that name has no origin.
    if not ((spec := importlib.util.find_spec(module)) and spec.origin):
        return False
    names = importlib.metadata.packages_distributions().get(module, ())
    return not any(
        nvidia_packages.distribution_evidence(importlib.metadata.distribution(name)) for name in names
    )


def has_triton(backends: Collection[str]) -> bool:
    """With one of these backends, if any is named."""
    spec = importlib.util.find_spec("triton")
    folders = [Path(each, "backends") for each in (spec and spec.submodule_search_locations) or ()]
    return any(not backends or any((folder / name).is_dir() for name in backends) for folder in folders)


def findings(imported: Collection[str] | None, target: Target) -> Iterator[Finding]:
    """`imported` are the packages that the project imports. Without a project, every package counts."""
    # As in an import, the first of a name hides the others.
    distributions = {
        canonicalize_name(name): each
        for each in reversed(list(importlib.metadata.distributions()))
        if (name := each.metadata["Name"])
    }
    used = None if imported is None else _distributions_of(imported)
    for name, distribution in sorted(distributions.items()):
        place = str(distribution.locate_file(""))
        try:
            found = _judged(name, distribution, target)
        except MusabridgeError as error:
            yield Finding(place, 1, "warning", "unreadable", error.cause, error.remedy)
            continue
        if found:
            severity, why, remedy = found
            message = f"{name} {distribution.version} is installed, and {why}."
            if severity == "error" and used is not None and name not in used:
                severity, message = "warning", f"{message} The project does not import it itself."
            yield Finding(place, 1, severity, _KIND, message, remedy)
    for variable, value in sorted(os.environ.items()):
        for problem in rules.for_variable(variable, value):
            yield Finding(_VARIABLES, 1, "warning", problem.kind, problem.message, problem.remedy)


def _judged(
    name: str, distribution: importlib.metadata.Distribution, target: Target
) -> tuple[Severity, str, str] | None:
    package = nvidia_packages.for_distribution(name)
    if package and not (package.has_stand_in or package.has_port):
        return "note" if package.is_idle else "error", "is only for NVIDIA's cards", package.remedy
    if not (evidence := nvidia_packages.distribution_evidence(distribution)):
        return None
    why = f"was built for NVIDIA's cards: {evidence}"
    if package:
        return "note" if package.has_stand_in else "error", why, package.remedy
    if name in rules.TORCH_FAMILY and target.torch_musa:
        return "error", why, "Install the build that Moore Threads publishes for your torch_musa."
    if name in rules.TORCH_FAMILY or name in _WORK_WITHOUT_THEIR_KERNELS:
        return "note", why, "None is needed: under musabridge, it does not use those kernels."
    return "error", why, rules.REBUILD


def _distributions_of(modules: Collection[str]) -> set[str]:
    """One that records no modules is taken to have its own name."""
    providers = importlib.metadata.packages_distributions()
    return {canonicalize_name(name) for module in modules for name in providers.get(module, [module])}
