"""Reads a command line, nvcc's or the host compiler's, into one form in MUSA's terms."""

import os
import re
import shlex
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl

from musabridge.build import flags
from musabridge.core import settings
from musabridge.core.errors import MusabridgeError
from musabridge.port import musa_name, port_source

DEVICE_SUFFIXES = (".cu", ".cuh", ".mu", ".muh")
_HOST_SUFFIXES = (".c", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".C")
# The stand-in's own options, through which torch's builder speaks to it.
HOST, PROJECT, BUILD = "--musabridge-host", "--musabridge-project", "--musabridge-build"
REPLACE = "--musabridge-replace"

_Query = Literal["version", "help", "gpu-arch", "gpu-code"]
Mode = Literal["link", "compile", "preprocess", "dependencies", "archive", "device-link", _Query]
_MODES: dict[str, Mode] = {
    "-c --compile -dw --device-w": "compile",
    "-E --preprocess": "preprocess",
    "-M -MM --generate-dependencies --generate-nonsystem-dependencies": "dependencies",
    "-link --link": "link",
    "-lib --lib": "archive",
    "-dlink --device-link": "device-link",
    "-V --version": "version",
    "-h --help": "help",
    "-arch-ls --list-gpu-arch": "gpu-arch",
    "-code-ls --list-gpu-code": "gpu-code",
}
# nvcc splits every -D at its commas, and mcc never does. A value that matches this can only be meant as
# several definitions.
_DEFINITIONS = re.compile(r"\w+(?:,.+|=[^,()<>{}]*(?:,[A-Za-z_]\w*=[^,]*)+)")
_DEFINE = re.compile(r"#define (\w+(?:\(.*?\))?) (.*)")
# Options of g++ whose value is the next word.
_HOST_PAIRS = "-Xpreprocessor -Xassembler -Xclang -mllvm -isysroot --sysroot -imacros -target --param -B"
_LINKER_PAIRS = "-Xlinker -z -u -T"


@dataclass
class Command:
    mode: Mode = "link"
    sources: list[Path] = field(default_factory=list)
    output: Path | None = None
    language: str | None = None
    standard: str | None = None
    # Pairs of an option, such as -isystem, and a folder.
    search: list[tuple[str, Path]] = field(default_factory=list)
    forced_includes: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    device_flags: list[str] = field(default_factory=list)
    # Objects, libraries and the linker's options, in their order.
    link: list[str] = field(default_factory=list)
    host_compiler: list[str] = field(
        default_factory=lambda: shlex.split(os.environ.get(settings.CXX) or "c++")
    )
    wants_depfile: bool = False
    depfile: Path | None = None
    dependency_target: str | None = None
    phony_targets: bool = False
    is_relocatable: bool = False
    is_verbose: bool = False
    project_folders: list[Path] = field(default_factory=list)
    replacements: dict[str, str] = field(default_factory=dict)
    # Set by torch's builder, whose build folder may keep the ported sources.
    build_key: str | None = None

    def is_device(self, source: Path) -> bool:
        return self.language in ("cu", "musa") if self.language else source.suffix in DEVICE_SUFFIXES


def parse(words: Iterable[str]) -> Command:
    """An option that no table knows goes to the compiler as it is, so mcc's own options work too."""
    words = list(words)
    is_host = bool(words) and words[0].startswith(HOST)
    if not is_host:
        before, after = (_shell_words(os.environ.get(name, "")) for name in settings.NVCC_FLAGS)
        words = [*before, *words, *after]
    reader = _Reader(Command(), is_nvcc=not is_host)
    reader.read(words)
    return reader.command


def _spread(table: dict[str, Callable[..., object]]) -> dict[str, Callable[..., object]]:
    return {name: action for names, action in table.items() for name in names.split()}


def _shell_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise MusabridgeError(
            f"The options {text!r} cannot be read: {error}.", "Mend their quotes."
        ) from None


def _commas(text: str) -> list[str]:
    """nvcc's lists. A comma stays where it is escaped or in double quotes."""
    return [item.replace("\\,", ",") for item in re.findall(r'(?:\\,|"[^"]*"|[^,])+', text)]


class _Reader:
    def __init__(self, command: Command, is_nvcc: bool) -> None:
        self.command, self.is_nvcc = command, is_nvcc
        self.waiting: deque[str] = deque()
        self.switches = _spread(self._switches() | (self._nvcc_switches() if is_nvcc else {}))
        self.settings = _spread(self._settings() | (self._nvcc_settings() if is_nvcc else {}))

    def _setter(self, name: str, convert: Callable[..., object]) -> Callable[..., object]:
        return lambda *value: setattr(self.command, name, convert(*value))

    def _switches(self) -> dict[str, Callable[..., object]]:
        modes = {names: self._setter("mode", lambda mode=mode: mode) for names, mode in _MODES.items()}
        return modes | {
            "-MD -MMD --generate-dependencies-with-compile --generate-nonsystem-dependencies-with-compile": (
                self._setter("wants_depfile", lambda: True)
            ),
            "-MP --generate-dependency-targets": self._setter("phony_targets", lambda: True),
            "-shared --shared": lambda: self.command.link.append("-shared"),
            "--debug": lambda: self.command.flags.append("-g"),
            "force_mcc": self._setter("language", lambda: "musa"),
        }

    def _settings(self) -> dict[str, Callable[..., object]]:
        command = self.command
        pairs: dict[str, Callable[..., object]] = {
            name: lambda value, name=name: command.flags.extend((name, value)) for name in _HOST_PAIRS.split()
        }
        pairs |= {
            name: lambda value, name=name: command.link.extend((name, value))
            for name in _LINKER_PAIRS.split()
        }
        return pairs | {
            "-o --output-file": self._setter("output", Path),
            "-x --x": self._setter("language", str),
            "-std --std": self._setter("standard", str),
            "-MF --dependency-output": self._setter("depfile", Path),
            "-MT -MQ --dependency-target-name": self._setter("dependency_target", str),
            "-I --include-path": lambda value: self._search("-I", value),
            "-isystem --system-include": lambda value: self._search("-isystem", value),
            "-iquote": lambda value: self._search("-iquote", value),
            "-idirafter": lambda value: self._search("-idirafter", value),
            "-include --pre-include": command.forced_includes.append,
            "-D --define-macro": self._define,
            "-U --undefine-macro": lambda name: command.flags.append(f"-U{musa_name(name)}"),
            "-L --library-path": lambda value: command.link.append(f"-L{value}"),
            "-l --library": lambda value: command.link.extend(f"-l{name}" for name in _commas(value)),
            HOST: self._setter("host_compiler", _shell_words),
            PROJECT: lambda value: command.project_folders.append(Path(value)),
            BUILD: self._setter("build_key", str),
            REPLACE: lambda value: command.replacements.update(parse_qsl(value, keep_blank_values=True)),
        }

    def _nvcc_switches(self) -> dict[str, Callable[..., object]]:
        extend = self.command.device_flags.extend
        translated: dict[str, Callable[..., object]] = {
            names: lambda to=to: extend(to.split()) for names, to in flags.SWITCHES.items()
        }
        return translated | {
            "-dc --device-c": lambda: self.waiting.extendleft(("-c", "-rdc=true")),
            "-v --verbose": self._setter("is_verbose", lambda: True),
        }

    def _nvcc_settings(self) -> dict[str, Callable[..., object]]:
        translated: dict[str, Callable[..., object]] = {
            names: lambda value, names=names: self._translate(names, value) for names in flags.SETTINGS
        }
        return translated | {
            "-Xcompiler --compiler-options": self._host_options,
            "-Xlinker --linker-options": lambda value: self.command.link.append(f"-Wl,{value}"),
            "-optf --options-file": self._options_file,
            "-rdc --relocatable-device-code": self._setter("is_relocatable", lambda value: value == "true"),
            "--optimize": lambda level: self.command.flags.append(f"-O{level}"),
            # Ignored. torch passes CC here, and a C compiler could not link C++.
            "-ccbin --compiler-bindir": lambda _: None,
        }

    def read(self, words: Iterable[str]) -> None:
        self.waiting.extend(words)
        while self.waiting:
            word = self.waiting.popleft()
            name, equals, value = word.partition("=")
            if self.is_nvcc and name in flags.REFUSED.split():
                raise MusabridgeError(
                    f"nvcc's option {word} has no counterpart on MUSA.",
                    "Compile to an object or a library instead, with -c or -shared, and name it with -o.",
                )
            if word in self.switches:
                self.switches[word]()
            elif name in self.settings:
                self.settings[name](value if equals else self._value_of(name))
            elif self.is_nvcc and name == "-Werror" and (equals or self._next_is_warning_kind()):
                self.waiting.appendleft(f"-{word}")
            elif joined := re.match(r"-(?:[IDULlo]|isystem|iquote|idirafter|M[FT])(?=.)", word):
                self.settings[joined[0]](word[joined.end() :])
            else:
                self._other(word)

    def _value_of(self, name: str) -> str:
        if not self.waiting:
            raise MusabridgeError(f"The option {name} lacks its value.", "Give one after it.")
        return self.waiting.popleft()

    def _next_is_warning_kind(self) -> bool:
        return bool(self.waiting and re.fullmatch(r"[a-z][a-z,-]+", self.waiting[0]))

    def _other(self, word: str) -> None:
        command = self.command
        if word.startswith("@"):
            self._options_file(word[1:])
        elif not word.startswith("-"):
            suffix = Path(word).suffix
            is_linked = suffix in (".o", ".a") or ".so" in Path(word).suffixes
            has_source_role = bool(word) and not is_linked and (command.language or command.mode != "link")
            if suffix in (*DEVICE_SUFFIXES, *_HOST_SUFFIXES) or has_source_role:
                command.sources.append(Path(word))
            elif word:
                command.link.append(word)
        elif word.startswith("-Wl,"):
            command.link.append(word)
        elif not self.is_nvcc or re.fullmatch(r"-O\w?|-g\d?|-w", word):
            command.flags.append(word)
        elif not re.fullmatch(r"-t\d+", word):
            command.device_flags.append(word)

    def _search(self, option: str, value: str) -> None:
        is_list = self.is_nvcc and not os.path.isdir(value)  # noqa: PTH112
        self.command.search += [
            (option, Path(each).absolute()) for each in (_commas(value) if is_list else [value])
        ]

    def _define(self, definition: str) -> None:
        if self.is_nvcc and _DEFINITIONS.fullmatch(definition) and len(several := _commas(definition)) > 1:
            self.waiting.extendleft(f"-D{each}" for each in reversed(several))
            return
        name, equals, value = definition.replace("\\,", ",").partition("=")
        ported = port_source(os.fsencode(value), f"-D{name}")
        # The module's name is not ported, even if it is a toolkit name, because Python looks the module up by
        # it.
        if name != "TORCH_EXTENSION_NAME":
            value = (
                self._without_preamble(os.fsdecode(ported.data))
                if ported.needs_helpers
                else os.fsdecode(ported.data)
            )
        # A project's own `-DcudaFree=musaFree` must not become a definition of itself.
        self.command.flags.append(f"-D{name if musa_name(name) == value else musa_name(name)}{equals}{value}")

    def _without_preamble(self, ported: str) -> str:
        """The porter's macros and headers become flags."""
        preamble, _, text = ported.partition("#line 1\n")
        self.command.flags += [f"-D{name}={body}" for name, body in _DEFINE.findall(preamble)]
        self.command.forced_includes += re.findall(r"#include <(.*)>", preamble)
        return text

    def _translate(self, names: str, value: str) -> None:
        to = flags.SETTINGS[names]
        if isinstance(to, dict):
            if value not in to:
                option = names.split()[0]
                raise MusabridgeError(f"{option}={value} is not known.", f"Use one of: {', '.join(to)}.")
            to = to[value]
        self.command.device_flags += [word.replace("{}", value) for word in to.split()]

    def _host_options(self, value: str) -> None:
        """nvcc hands these to a shell, so they may carry quotes."""
        words = [word for item in _commas(value) for word in _shell_words(item)]
        _Reader(self.command, is_nvcc=False).read(words)

    def _options_file(self, name: str) -> None:
        try:
            text = Path(name).read_text()
        except (OSError, UnicodeError) as error:
            raise MusabridgeError(f"The options file cannot be read: {error}", "Check its path.") from None
        self.waiting.extendleft(reversed(_shell_words(text)))
