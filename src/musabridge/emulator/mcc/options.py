"""mcc's command line, which is Clang's. Anything else is refused, as mcc would refuse it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from musabridge.core import cards

_MACROS = ("-D__MUSA__=1", "-D__MUSACC__=", "-D__MUSACC_VER_MAJOR__=5", "-D__MUSACC_VER_MINOR__=1")
RELOCATABLE = "--relocatable-device-code=true"
_PAIRS = (
    "-o",
    "-x",
    "-MF",
    "-MT",
    "-I",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-include",
    "-D",
    "-U",
    "-L",
    "-l",
)
_IGNORED_PAIRS = ("-mllvm", "-Xclang")
_SEARCH = ("-I", "-isystem", "-iquote", "-idirafter")
# Clang's options, and nvcc's words for each. Tried in order.
_OPTIONS = (
    # Clang's -ffast-math affects host code too. We imitate only a part, because all of it would break the
    # emulator's own maths.
    (r"-ffast-math", "--use_fast_math -Xcompiler=-freciprocal-math"),
    (r"-fmusa-flush-denormals-to-zero", "--ftz=true"),
    (r"-ffp-contract=off", "--fmad=false"),
    (r"-gline-tables-only", "-lineinfo"),
    (r"-fgpu-rdc", RELOCATABLE),
    (r"-mtgpu|-Od3|-mathx-disable-fp64|-MM?D|-MP", ""),
    (r"-Wno-(?:c\+\+11-narrowing|address-of-temporary|reserved-user-defined-literal|invalid-constexpr)", ""),
    (r"-std=(?:c|gnu)\+\+1[14]", "-std=c++17"),  # The emulator's own headers need it.
    (r"-std=(?:c|gnu)(\+\+\w+)", r"-std=c\1"),
    (r"-O[0-3]|-g|-w|-shared", r"\g<0>"),
    (
        r"-forward-unknown.*|-ftz.*|-fmad.*|-fatbin|-m64|-maxrregcount.*|-gencode.*|-Wno-deprecated-gpu-targets",
        None,
    ),
    (r"-[fmW][^\s,]+|-O\w*|-g\w+|-pthread|-pipe", r"-Xcompiler=\g<0>"),
)


class UsageError(Exception):
    pass


@dataclass
class Options:
    action: str | None = None
    inputs: list[str] = field(default_factory=list)
    output: str | None = None
    # Of all the targets, only this one is compiled.
    architecture: int = field(default_factory=lambda: cards.emulated().architecture.macro)
    search: list[tuple[str, str]] = field(default_factory=list)
    macros: list[str] = field(default_factory=list)
    forced_includes: list[str] = field(default_factory=list)
    depfile: str | None = None
    for_nvcc: list[str] = field(default_factory=list)

    @property
    def predefined(self) -> list[str]:
        return [*_MACROS, f"-DMUSA_EMULATOR_ARCH={self.architecture}"]

    @property
    def for_host(self) -> list[str]:
        """Those of `for_nvcc` that a host compiler takes."""
        words = (word.removeprefix("-Xcompiler=") for word in self.for_nvcc)
        return [word for word in words if not word.startswith("--") and word != "-lineinfo"]


def parse(arguments: Sequence[str]) -> Options:
    options, words = Options(), iter(arguments)
    language, targets = None, []
    for word in words:
        if pair := next((name for name in (*_IGNORED_PAIRS, *_PAIRS) if _is_option(word, name)), None):
            value = word[len(pair) :] or next(words, None)
            if value is None:
                raise UsageError(f"argument to '{pair}' is missing")
            language = value if pair == "-x" else language
            _set(options, pair, value)
        elif word in ("-c", "-E"):
            options.action = word
        elif target := re.fullmatch(r"--(?:offload|cuda-gpu)-arch=(.*)", word):
            if not re.fullmatch(r"mp_(?:10|2[12]|3[12])", target[1]):
                raise UsageError(f"unsupported MUSA gpu architecture: {target[1]}")
            targets.append(int(target[1][3:]) * 10)
        elif word.startswith("-"):
            options.for_nvcc += _for_nvcc(word)
        elif language == "musa" or word.endswith((".mu", ".muh")):
            options.inputs.append(word)
        else:
            raise UsageError(f"{word} is not a MUSA source; put '-x musa' before it")
    if len(options.inputs) != 1 or options.action is None:
        raise UsageError("the emulator's mcc takes one source and -c or -E, or links with -rdc=true")
    if sum(word.startswith("-std=") for word in options.for_nvcc) > 1:
        raise UsageError("-std may be given only once")
    # nvcc, unlike Clang, objects to two levels.
    levels = [word for word in options.for_nvcc if re.fullmatch(r"-O\d", word)]
    options.for_nvcc = [*dict.fromkeys(word for word in options.for_nvcc if word not in levels), *levels[-1:]]
    if targets and options.architecture not in targets:
        options.architecture = max(targets)
    return options


def _is_option(word: str, name: str) -> bool:
    """nvcc's -lineinfo must not pass for a library."""
    return word == name or (name in ("-I", "-D", "-U", "-L", "-isystem") and word.startswith(name))


def _set(options: Options, name: str, value: str) -> None:
    if name in _SEARCH:
        options.search.append((name, value))
    elif name in ("-D", "-U"):
        options.macros.append(name + value)
        if name + value == "-D__CLANG_CUDA_APPROX_TRANSCENDENTALS__":
            # This is nvcc's only way to get approximate functions. It also divides approximately, which mcc
            # would not.
            options.for_nvcc.append("--use_fast_math")
    elif name == "-include":
        options.forced_includes.append(value)
    elif name == "-o":
        options.output = value
    elif name == "-MF":
        options.depfile = value
    elif name == "-mllvm" and (limit := re.fullmatch(r"-mtgpu-maxregcnt=(\d+)", value)):
        options.for_nvcc.append(f"--maxrregcount={limit[1]}")


def _for_nvcc(word: str) -> list[str]:
    for pattern, template in _OPTIONS:
        if match := re.fullmatch(pattern, word):
            if template is None:
                break
            return match.expand(template).split()
    raise UsageError(f"unknown argument: '{word}'")
