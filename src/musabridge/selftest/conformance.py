"""Small CUDA programs, each compared with what an NVIDIA GPU gave.

A case is the text under a `### group/name` line, and leaves its result in `r`. To record the results of a
file of cases, run `python -m musabridge.selftest.conformance FILE` on real CUDA.
"""

import gc
import json
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from musabridge.selftest.check import Check, NotApplicableError, expect

FOLDER = Path(__file__).with_name("cases")
_IMPORTS = "import copy, functools, io, math, pickle, threading, torch\nfrom torch import nn"
# Before these releases, torch refuses the case on CUDA too.
_NEEDS_TORCH = {"ops/mm_out_dtype": "2.8", "stable/strings_lists_tuples_and_deleters": "2.9"}
_NEEDS_BFLOAT16 = ("kernel/half_types",)


def _raises(call: Callable[[], object]) -> str | None:
    try:
        call()
    except Exception as error:
        return type(error).__name__
    return None


def _close(tensor: Any, digits: int = 3) -> list[float]:
    return [round(value, digits) for value in tensor.detach().flatten().tolist()]


def _extension(name: str, source: str, **options: Any) -> Any:
    """Build CUDA source that registers operators in namespace `name`, and return them."""
    import torch
    from torch.utils.cpp_extension import load_inline

    if torch.__version__ >= "2.8":  # This only saves time.
        options["no_implicit_headers"] = True
    load_inline(name, "", source, is_python_module=False, **options)
    return getattr(torch.ops, name)


def _cases(file: Path) -> dict[str, str]:
    pieces = re.split(r"^### (\S+)\n", file.read_text(), flags=re.MULTILINE)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def _result(name: str, code: str) -> Any:
    # Outside musabridge's package, so that the case gets the CUDA view.
    program = sys.modules["program"] = ModuleType("program")
    gc.collect()  # Or an earlier case's tensors could be freed while this one counts memory.
    scope = vars(program)
    scope.update(raises=_raises, close=_close, extension=_extension, here=FOLDER)
    exec(_IMPORTS, scope)
    exec(compile(code, name, "exec"), scope)
    return json.loads(json.dumps(scope["r"]))


def _compare(name: str, code: str, expected: Any) -> None:
    import torch

    if name in _NEEDS_TORCH and torch.__version__ < _NEEDS_TORCH[name]:
        raise NotApplicableError(f"it needs torch {_NEEDS_TORCH[name]} or newer")
    if name in _NEEDS_BFLOAT16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise NotApplicableError("the card has no bfloat16 arithmetic")
    result = _result(name, code)
    expect(result == expected, f"got {result}, and CUDA gives {expected}")


def checks(stem: str = "cases") -> dict[str, Check]:
    expected = json.loads((FOLDER / f"{stem}.json").read_text())
    cases = _cases(FOLDER / f"{stem}.txt")
    return {name: partial(_compare, name, code, expected[name]) for name, code in cases.items()}


def _record(file: Path) -> None:
    rows = [f" {json.dumps(name)}: {json.dumps(_result(name, code))}" for name, code in _cases(file).items()]
    file.with_suffix(".json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    _record(Path(sys.argv[1]))
