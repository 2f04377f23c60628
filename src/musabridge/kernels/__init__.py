"""Our own device kernels, and the calls of muBLAS, muFFT and muSOLVER: the route after muDNN.

They need only mcc and the SDK's runtime, so they serve any provider. Nothing more is imported until an
operator asks for them.
"""

import functools
import importlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from musabridge import routing
from musabridge.core import settings
from musabridge.core.sdk import Sdk

_MODULES = """
    attention bags cells complex_moves ctc distances elementwise float8 fourier grids indexing int4
    layer_norm linear_algebra lists max_pooling optimizers products resampling scaled_products sequences
    sweeps vision
""".split()


@dataclass(frozen=True)
class Tools:
    """What compiles the kernels on this machine."""

    sdk: Sdk
    # Changes with the SDK.
    key: str
    # For mcc's process.
    variables: Mapping[str, str]
    # Makes the SDK ready to link against, and gives the folders that its libraries load from.
    prepare: Callable[[], Sequence[Path]]


def _no_tools() -> Tools | None:
    return None


tools: Callable[[], Tools | None] = _no_tools


def offer(find_tools: Callable[[], Tools | None]) -> None:
    global tools
    if not settings.flag(settings.NO_KERNELS):
        tools = functools.cache(find_tools)
        routing.offer_kernels(_load)


@functools.cache
def take_recurrent_layers() -> object:
    """For a provider that leaves them to torch's composition. Gives what keeps the registration alive."""
    import torch

    def run(*arguments: Any) -> Any:
        return importlib.import_module(f"{__name__}.recurrent").run(*arguments)

    library = torch.library.Library("aten", "IMPL")
    for op, key in itertools.product(
        (torch.ops.aten.lstm.input, torch.ops.aten.gru.input), ("PrivateUse1", "AutogradPrivateUse1")
    ):
        library.impl(op, functools.partial(run, op), key)
    return library


def import_all() -> None:
    for name in _MODULES:
        importlib.import_module(f"{__name__}.{name}")


def _load(name: str) -> int:
    from musabridge.kernels import registry

    import_all()
    return registry.load(name)
