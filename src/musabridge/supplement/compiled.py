"""The supplement's native part. It needs torch's headers, and nothing of the SDK."""

import functools
from pathlib import Path
from typing import Any

import torch

from musabridge import compile_cache, routing

_MODULE = "_musabridge_supplement"
_SOURCES = Path(__file__).with_name("csrc")
# The compositions that only torch_musa needs.
_COMPOSITIONS = [f"{__package__}.{name}" for name in ("adam", "clamp")]

PART = compile_cache.Part(
    "supplement",
    [
        compile_cache.torch_library(
            f"{_MODULE}.so",
            [[*routing.sources(), *sorted(_SOURCES.glob("*.cpp"))]],
            # Hidden, so that this router shares nothing with any other in the process.
            [*routing.COMPILE_FLAGS, "-fvisibility=hidden"],
            python=True,
        )
    ],
    inputs=[_SOURCES, routing.SOURCES],
)


def _is_capturing() -> bool:
    musa = vars(torch)["musa"]
    return hasattr(musa, "MUSAGraph") and bool(musa.is_current_stream_capturing())


def _stream() -> int:
    return int(vars(torch)["musa"].current_stream().musa_stream)


@functools.cache
def extension() -> Any:
    module = compile_cache.import_extension(PART, _MODULE)
    module.set_capture_query(_is_capturing)
    routing.give_python_routes(
        routing.Router("PrivateUse2", module, module.fail_if_any, _stream), *_COMPOSITIONS
    )
    return module
