"""The installed torch's own description of its operators."""

import functools
from collections import defaultdict
from pathlib import Path

import torchgen
from torchgen.gen import parse_native_yaml
from torchgen.model import FunctionSchema, NativeFunction


@functools.cache
def native_functions() -> dict[str, NativeFunction]:
    folder = Path(torchgen.__file__).parent / "packaged" / "ATen" / "native"
    parsed = parse_native_yaml(str(folder / "native_functions.yaml"), str(folder / "tags.yaml"))
    functions = {str(function.func.name): function for function in parsed.native_functions}
    if "_fused_rms_norm_backward" not in functions:  # In torch 2.8 this name is another operator's.
        functions.pop("_fused_rms_norm", None)
    return functions


@functools.cache
def _by_signature() -> dict[FunctionSchema, list[NativeFunction]]:
    groups = defaultdict(list)
    for function in native_functions().values():
        groups[function.func.signature()].append(function)
    return groups


def related(function: NativeFunction) -> list[NativeFunction]:
    """The functional, in-place and out= forms of one operator."""
    return _by_signature()[function.func.signature()]


def kernel_forms(function: NativeFunction) -> list[NativeFunction]:
    """The forms that a row's kernel serves. torch derives the others from these."""
    if function.func.name.name.inplace or function.func.is_out_fn():
        return [function]
    return [form for form in related(function) if "generated" not in form.tags]
