"""Examines the installation for `musabridge doctor`. One fault does not hide the others."""

import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from musabridge import compile_cache
from musabridge.activation import bring_up, children
from musabridge.activation.choice import (
    check_installed_torch,
    choose_provider,
    has_torch_musa,
    without_autoload,
)
from musabridge.compile_cache import cache, compiler
from musabridge.core import settings, twins
from musabridge.core.errors import MusabridgeError
from musabridge.core.provider import AUTO, Provider
from musabridge.core.sdk import find_sdk

Result = TypeVar("Result")

# In another process, which a broken driver may crash or hang.
_PROBE = """
import json, torch
torch.musa.current_device()
cards = [torch.musa.get_device_properties(index) for index in range(torch.musa.device_count())]
devices = [
    {"name": card.name, "capability": f"{card.major}.{card.minor}", "memory_mib": card.total_memory >> 20}
    for card in cards
]
from musabridge.kernels import families, launching
print(json.dumps([devices, families.unavailable(launching.architectures())]))
"""
_PROBE_SECONDS = 120


def diagnose(emulate: str | None) -> dict[str, Any]:
    problems: list[dict[str, str]] = []

    def attempt(check: Callable[[], Result]) -> Result | None:
        try:
            return check()
        except MusabridgeError as error:
            if (problem := {"cause": error.cause, "remedy": error.remedy}) not in problems:
                problems.append(problem)
            return None

    torch_version = attempt(check_installed_torch)
    provider = attempt(lambda: choose_provider(emulate, default=AUTO))
    sdk = attempt(find_sdk)  # An emulated torch_musa has brought its own by now.
    parts = attempt(lambda: _parts(provider)) if provider and torch_version else None
    built = bool(parts and attempt(lambda: all(map(compile_cache.is_built, parts))))
    if not built:
        for check in (compiler.find_compiler, compiler.check_python_headers, cache.check_writable):
            attempt(check)
    probed = attempt(lambda: _probe(provider)) if provider and built else None
    devices, no_kernels = probed or (None, None)
    torch_musa = _version("torch_musa") or ("unknown version" if has_torch_musa() else None)
    return {
        "python": platform.python_version(),
        "torch": torch_version or _version("torch"),
        "torch_musa": torch_musa,
        "sdk": sdk and str(sdk.root),
        "compiler": _compiler_version(),
        "cache": {"path": str(cache.cache_root()), "built": built},
        "provider": provider and str(provider),
        "workarounds": _workarounds(torch_musa) if parts else None,
        "devices": devices,
        "no_kernels": no_kernels,
        "twins": _twins(),
        "no_twin": twins.without_twin(),
        "problems": problems,
    }


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _compiler_version() -> str | None:
    try:
        return compiler.find_compiler().version
    except MusabridgeError:
        return None


def _parts(provider: Provider) -> list[compile_cache.Part]:
    try:
        with without_autoload():
            return bring_up.native_parts(provider)
    except (ImportError, OSError) as error:
        raise MusabridgeError(f"torch does not import: {error}", "Reinstall torch.") from None


def _workarounds(torch_musa: str | None) -> list[str]:
    from musabridge import workarounds

    return [name for name in workarounds.in_force(torch_musa) if name not in settings.names(settings.DISABLE)]


def _twins() -> list[str]:
    """What each of CUDA's variables comes to."""
    own, completed = twins.without_derived(os.environ), twins.completed(os.environ)
    return [
        f"{source} {'is overruled by' if twin.name in own else 'sets'} {twin.name}={completed[twin.name]}"
        for source, twin in twins.BY_SOURCE.items()
        if source in own and twin.name in completed
    ]


def _probe(provider: Provider) -> Any:
    """The devices, and the families of our kernels that cannot be had for them."""
    environment = {**os.environ, **children.variables(provider.emulator or AUTO)}
    remedy = "Check the driver (`mthreads-gmi`), CUDA_VISIBLE_DEVICES and MUSA_VISIBLE_DEVICES."
    try:
        done = subprocess.run(
            [sys.executable, "-c", _PROBE],
            env=environment,
            capture_output=True,
            text=True,
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise MusabridgeError(f"The GPUs did not answer within {_PROBE_SECONDS} s.", remedy) from None
    if done.returncode == 0:
        return json.loads(done.stdout.splitlines()[-1])
    message, _, own_remedy = done.stderr.partition("\n  Remedy: ")
    cause = (message.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
    raise MusabridgeError(f"No GPU can be used: {cause}", own_remedy.strip() or remedy)
