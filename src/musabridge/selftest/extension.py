"""Builds one CUDA extension through torch's own loader, and checks what its kernels compute."""

import functools
import math
from collections.abc import Iterable
from pathlib import Path

import torch
from torch.utils import cpp_extension

from musabridge.core.architectures import architecture_for, cuda_capability
from musabridge.redirect.forwarding import musa
from musabridge.selftest.check import Check, NotApplicableError, expect, named, run_python

_NAME = "musabridge_selftest"
# The flags whose translations for mcc are inferred, or are shown by only one source.
_FLAGS = ["--use_fast_math", "--fmad=false", "-lineinfo", "-maxrregcount=64", "--expt-relaxed-constexpr"]
_FAILING = f"""
import sys, torch
torch.ops.load_library(sys.argv[1])
x = torch.zeros(1, device="musa")
torch.musa.synchronize()
try:
    torch.ops.{_NAME}.launch(x, "checked")
    x.tolist()
except RuntimeError as error:
    print("\\nreported" if "MUSA error" in str(error) else error, flush=True)
"""


@functools.cache
def _build_error() -> str | None:
    source = Path(__file__).with_suffix(".cu")
    try:
        cpp_extension.load(_NAME, [str(source)], extra_cuda_cflags=_FLAGS, is_python_module=False)
    except Exception as error:
        # The commands are long, and would crowd out the compiler's messages.
        return "\n".join(line[:300] for line in str(error).splitlines())
    return None


def _launch(kernel: str, x: torch.Tensor) -> list[float]:
    getattr(torch.ops, _NAME).launch(x, kernel)
    return x.tolist()


def _need_build() -> None:
    if _build_error():
        raise NotApplicableError("the extension did not build")


def _gives(kernel: str, inputs: Iterable[float], expected: Iterable[float]) -> None:
    _need_build()
    found, wanted = _launch(kernel, torch.tensor(list(inputs)).float().to("musa")), list(expected)
    expect(found == wanted, f"got {found}, and CUDA gives {wanted}")


def build() -> None:
    expect(not _build_error(), str(_build_error()))


def current_stream() -> None:
    """On any other stream, the kernel would run before its input is written."""
    _need_build()
    x = torch.zeros(1, device="musa")
    _launch("doubled", x)  # Loading a kernel may wait for the whole GPU.
    with torch.cuda.stream(torch.cuda.Stream()):
        musa()._sleep(200_000_000)
        expect(_launch("doubled", x.fill_(3)) == [6], "the kernel did not run on the current stream")


def architecture() -> None:
    card = architecture_for(musa().get_device_capability())
    major, minor = cuda_capability(card)
    _gives("levels", [0, 0], [major * 100 + minor * 10, 32])


def shuffles() -> None:
    firsts = [lane - lane % 32 for lane in range(256)]
    _gives("shuffles", range(256), (sum(range(first, first + 32)) + first for first in firsts))


def votes() -> None:
    """Each warp of 32 must hear only its own lanes."""
    warps = [[0] * 32, [0] * 31 + [1], [1] * 32, [1] + [0] * 31]
    answers = [0, 0x18000, 0x3FFFF, 0x10000]
    _gives("votes", (lane for warp in warps for lane in warp), (each for each in answers for _ in range(32)))


def shared_memory() -> None:
    _gives("reversed", range(256), reversed(range(256)))


def fast_math() -> None:
    _gives("fast_math", [math.nan, math.inf, 1, 2**30], [1, 1, 0, 2**30])


def unfused() -> None:
    """Fused, the product would keep its last bit, and the sum would be 2**-24."""
    _gives("unfused", [1 + 2**-12, 1 + 2**-12, -1 - 2**-11], [0, 1 + 2**-12, -1 - 2**-11])


def half() -> None:
    _gives("halves", [2049, 2051, 1e6], [2048, 2052, math.inf])


def ptx() -> None:
    _gives("saturated", [300, -300, 2.5, math.nan], [127, -128, 2, 0])


def kernel_assert() -> None:
    """In another process, since a failed assertion leaves the GPU unusable there."""
    _gives("checked", [1, 2], [1, 2])
    library = next(path for path in torch.ops.loaded_libraries if _NAME in Path(path).name)
    done = run_python(_FAILING, library)
    is_reported = done.stdout.splitlines().count("reported") == 1
    expect(is_reported, f"a failed assertion raised no error: {done.stdout}{done.stderr}")


def checks() -> dict[str, Check]:
    return named(
        build,
        current_stream,
        architecture,
        shuffles,
        votes,
        shared_memory,
        fast_math,
        unfused,
        half,
        ptx,
        kernel_assert,
    )
