"""The `musa` device on stock PyTorch, written against the MUSA SDK's interface alone."""

import atexit
import functools
import importlib
import sys
from pathlib import Path
from typing import Any

from musabridge import compile_cache, routing
from musabridge.compile_cache import keys
from musabridge.core.sdk import MUDNN_HEADERS, Sdk

_HERE = Path(__file__).parent
_SOURCES = _HERE / "csrc"
_MUDNN_SOURCES = _HERE / "mudnn" / "csrc"
_MODULE = "_musabridge_backend"
_GENERATED = "operators.cpp"


@functools.cache
def part(sdk: Sdk) -> compile_cache.Part:
    headers = ("musa_runtime_api.h", *MUDNN_HEADERS, "mudnn_version.h", "murand.h")
    libraries = sdk.compute_libraries()
    library = compile_cache.torch_library(
        f"{_MODULE}.so",
        [
            [*routing.sources(), *_sources("dispatch"), *sorted(_MUDNN_SOURCES.glob("*.cpp"))],
            [*_sources("runtime"), _SOURCES / "memory_bindings.cpp", _SOURCES / "module.cpp"],
            [Path(_GENERATED)],
        ],
        compile_flags=[
            sdk.optimization,
            *routing.COMPILE_FLAGS,
            "-iquote",
            _HERE,
            "-I",
            _HERE / "include",
            "-isystem",
            sdk.include,
        ],
        link_flags=["-L", sdk.lib, *(f"-l{name}" for name in libraries)],
        python=True,
    )
    generator = [_HERE / "mudnn" / f"{name}.py" for name in ("table", "categories", "generate")]
    generator.append(routing.SOURCES.with_name("schemas.py"))
    return compile_cache.Part(
        "backend",
        [library],
        inputs=[routing.SOURCES, _SOURCES, _MUDNN_SOURCES, _HERE / "include" / "musabridge", *generator],
        facts=[keys.headers(sdk.include, headers)],
        needs=list(map(sdk.library, libraries)),
        generated={_GENERATED: lambda: importlib.import_module(f"{__name__}.mudnn.generate").generate()},
    )


def register(built: compile_cache.Part) -> None:
    """Make the backend known to torch, for the rest of the process. No GPU is touched."""
    from musabridge.routing import fallbacks

    extension = register_device(built)
    routing.give_python_routes(
        routing.Router("PrivateUse3", extension, extension.fail_if_any, extension.raw_stream)
    )
    extension.route_everything()
    fallbacks.configure(extension)


def register_device(built: compile_cache.Part) -> Any:
    """With memory and views, but no operator that computes. Returns the compiled module."""
    import torch

    sys.modules[f"{__name__}._C"] = extension = compile_cache.import_extension(built, _MODULE)
    setattr(sys.modules[__name__], "_C", extension)  # noqa: B010
    torch.utils.rename_privateuse1_backend("musa")

    from musabridge.backend import musa, shapes
    from musabridge.backend.musa import sharing

    extension.register()
    torch._register_device_module("musa", musa)
    # Tensor.is_musa, Tensor.musa, Module.musa and the like.
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    vars(torch.version)["musa"] = str(extension.SDK_VERSION)
    atexit.register(_settle_checks)
    shapes.register()
    sharing.register()
    return extension


def _settle_checks() -> None:
    """At exit, reports a bad index that no wait has reported.

    A program that has already failed does not wait.
    """
    if not hasattr(sys, "last_value"):  # Set by an uncaught exception, Ctrl-C's included.
        sys.modules[f"{__name__}._C"].settle_checks_at_exit()


def _sources(folder: str) -> list[Path]:
    return sorted((_SOURCES / folder).glob("*.cpp"))
