"""mcc over Clang 14, of which it is a fork. This judges the language, and makes no object that could run."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from musabridge.core.errors import MusabridgeError
from musabridge.emulator.mcc import clang_headers
from musabridge.emulator.mcc.layout import SETTINGS
from musabridge.emulator.mcc.options import UsageError, parse

_PROGRAM = "clang++-14"
_PACKAGE = Path(__file__).parents[2]
# mcc's own words, and Clang's for each. All others pass as they are.
_SPELLINGS = {
    r"-fmusa-flush-denormals-to-zero": "-fcuda-flush-denormals-to-zero",
    r"-x musa": "-x cuda",
    r"--(?:offload|cuda-gpu)-arch=.*|-mllvm -mtgpu-.*|-mtgpu|-Od3|-mathx-disable-fp64": "",
}
_PAIRS = ("-x", "-mllvm", "-isystem", "-idirafter")
# The device pass goes as far as code, since refused PTX is an error only there.
_PASSES = (("--cuda-host-only", "-fsyntax-only"), ("--cuda-device-only", "-S"))
# These stand for the SDK's headers, so the build must not take them for a dependency's.
_JUDGES_OWN = re.compile(rb"/lib/clang/14|/clang-(?:toolkit|names)-[0-9a-f]{16}/")


def command() -> list[str]:
    """What to run in place of mcc. Raises if Clang or its headers cannot be had."""
    _find()
    clang_headers.prepare()
    # Not with -m, which would look for modules in the project's folder first.
    path = f"import sys; sys.path[0] = {str(_PACKAGE.parent)!r}"
    return [sys.executable, "-c", f"{path}; from {__name__} import main; sys.exit(main(sys.argv[1:]))"]


def _find() -> str:
    if program := shutil.which(_PROGRAM):
        return program
    raise MusabridgeError(
        f"Compiling without the MUSA SDK needs {_PROGRAM}, and it is not on PATH.",
        "Install Clang 14: on Debian or Ubuntu, the package clang-14.",
    )


def main(arguments: Sequence[str]) -> int:
    try:
        options = parse(arguments)
        program, (toolkit, include) = _find(), clang_headers.prepare()
    except (UsageError, MusabridgeError) as error:
        print(f"mcc: error: {error}", file=sys.stderr)
        return 1
    words = [program, f"--cuda-path={toolkit}", "--cuda-gpu-arch=sm_80", "-Wno-unknown-cuda-version", "-w"]
    words += ["-Xclang", "-fcuda-allow-variadic-functions"]  # For NVIDIA's libcu++.
    words += [*options.predefined, "-include", "clang_prelude.h"]
    words += [*_for_clang(arguments), "-isystem", str(include), "-isystem", f"{toolkit}/include"]
    read: list[bytes] = []
    for side in _PASSES:
        status = subprocess.run([*words, *side]).returncode
        if options.depfile and (listing := Path(options.depfile)).exists():
            read += re.findall(rb"(?:\\.|[^\s\\])+", listing.read_bytes().partition(b": ")[2])
            listing.write_bytes(b"object: " + b" ".join(filterfalse(_JUDGES_OWN.search, read)) + b"\n")
        if status:
            return 1
    return 0


def _for_clang(arguments: Sequence[str]) -> Iterator[str]:
    words = iter(arguments)
    for word in words:
        option = [word, next(words)] if word in _PAIRS else [word]
        spelt = (new for old, new in _SPELLINGS.items() if re.fullmatch(old, " ".join(option)))
        if (new := next(spelt, None)) is not None:
            yield from new.split()
        elif len(option) == 1 or not _holds_emulators_headers(Path(option[1])):
            yield from option


def _holds_emulators_headers(folder: Path) -> bool:
    """Those for g++, or the forwarding headers that link to them."""
    return any((folder.parent / sdk / SETTINGS).exists() for sdk in ("", "sdk"))
