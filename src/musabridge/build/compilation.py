"""Compiles one source: ports it, runs mcc or the host compiler on the port, and reports on the original."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from musabridge.build import dependencies, depfile, flags, remedies
from musabridge.build.command import Command
from musabridge.build.scope import Scope, holds_nvidia_toolkit, holds_torch, real
from musabridge.build.shadow import Shadow
from musabridge.build.toolchain import Toolchain, names_architecture
from musabridge.compile_cache.cache import remove
from musabridge.core.architectures import ARCHITECTURES, Architecture
from musabridge.core.errors import MusabridgeError, blaming
from musabridge.port import INCLUDE_DIR
from musabridge.port.guards import declared_levels
from musabridge.port.names import translate_header

_NATIVE_SUFFIXES = (".mu", ".muh")
_STABLE_HEADERS = ("torch/csrc/stable/", "torch/headeronly/")
_SHOWN_FINDINGS = 10
_LIKE_NVCC = str(Path(__file__).with_name("include") / "like_nvcc")
_QUOTED_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*"')


def run(words: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise MusabridgeError(
            f"The compiler {words[0]} does not run: {error.strerror}.",
            "Kernels need the MUSA SDK's mcc (set MUSA_HOME), and C++ needs g++ (or set CXX).",
        ) from None


def _uses_torch(command: Command, toolchain: Toolchain) -> bool:
    """Whether the command uses torch's headers. Those of another torch are an error.

    A build tool may have found its own torch, and the result would not fit the torch that loads it.
    """
    installed = {real(f"{each}/c10") for each in (*toolchain.torch_includes, *toolchain.provider_includes)}
    named = [folder for _, folder in command.search if holds_torch(folder)]
    if named and real(named[0] / "c10") not in installed:
        raise MusabridgeError(
            f"The build uses the torch in {named[0]}, and the one that runs on MUSA is in "
            f"{toolchain.torch_includes[0]}.",
            "Take the first off the include path. For pip, `--no-build-isolation` may do that.",
        )
    own = set(map(real, toolchain.torch_includes))
    return bool(named) or any(real(each) in own for _, each in command.search)


def targets(command: Command, toolchain: Toolchain) -> list[Architecture]:
    """The cards that it is built for. A C++ file names none."""
    words = [*command.flags, *command.device_flags]
    named = [word.partition("=")[2] for word in words if names_architecture([word])]
    names = named or toolchain.architectures
    return [ARCHITECTURES[name] for name in names if name in ARCHITECTURES] or [*ARCHITECTURES.values()]


class Compilation:
    def __init__(self, command: Command, toolchain: Toolchain, source: Path, folder: Path) -> None:
        """`folder` receives the ported sources, in place of whatever it holds."""
        self.command, self.toolchain, self.source = command, toolchain, source.absolute()
        self.is_device, self._targets = command.is_device(source), targets(command, toolchain)
        # Once it has run: the originals of every file that the compiler read.
        self.prerequisites: list[Path] = []

        torch = set(map(real, toolchain.torch_includes))
        ours = [toolchain.home, str(INCLUDE_DIR), *toolchain.sdk_includes, *toolchain.provider_includes]
        # conda's torch keeps its headers in the environment's `include`, and links to them.
        linked = [str(each) for folder in torch for each in folder.glob("*") if each.is_symlink()]
        self._known = {*map(real, [*ours, _LIKE_NVCC, *linked]), *torch}
        placed = self._known | {real(toolchain.forwarding_headers)}
        self._uses_torch = _uses_torch(command, toolchain)
        self._search = [
            (option, each)
            for option, each in command.search
            if real(each) not in placed and each.is_dir() and not holds_nvidia_toolkit(each)
        ]
        self._scope = Scope([self.source.parent, *command.project_folders], self._known)

        remove(folder)
        with blaming(folder, "made"):
            folder.mkdir(parents=True)
        in_order = sorted(
            self._search, key=lambda pair: ("-iquote", "-I", "-isystem", "-idirafter").index(pair[0])
        )
        self._shadow = Shadow(
            folder,
            [each for _, each in in_order],
            self._scope,
            self._targets,
            command.replacements,
            self.is_device,
        )

    def run(self, *action: str) -> int:
        """Run the compiler with `action`, such as `-c -o FILE`, and pass on its output and status."""
        listing = self._shadow.root / ".dependencies"
        ported = self._shadow.add(self.source, is_given=True)
        retries: list[str] = []
        while True:
            forced = [
                word for name in self.command.forced_includes for word in ("-include", self._forced(name))
            ]
            words = [*self._compiler(), *self._include_flags(), *forced, *retries, "-MD", "-MF", str(listing)]
            done = run([*words, *action, *self._language(), str(ported)])
            read = depfile.read(listing)
            # A macro or a dependency may name a project header. The compiler then saw it unported.
            missed = [path for path in read if self._is_unported(path)] or self._unadapted(read)
            if not missed:
                break
            for path in missed:
                self._shadow.add(path)
            # A new flag defeats ccache, which does not notice that a header now hides the one that it saw.
            retries.append(f"-DMUSABRIDGE_RETRY_{len(retries)}")
        self.prerequisites = [Path(os.path.normpath(real(path.parent) / path.name)) for path in read]
        self.prerequisites = list(map(self._shadow.original, self.prerequisites))
        sys.stdout.buffer.write(done.stdout)
        errors = os.fsdecode(done.stderr).replace(f"{self._shadow.root}/", "/")
        sys.stderr.buffer.write(os.fsencode(remedies.added_to(errors) if self.is_device else errors))
        sys.stderr.buffer.write(
            os.fsencode("".join(f"{note}\n" for note in self._notes(done.returncode != 0)))
        )
        if done.returncode and self.toolchain.stable_problem:
            self._refuse_stable_abi([os.fsdecode(done.stderr), *map(str, read)])
        return done.returncode

    def _refuse_stable_abi(self, evidence: Sequence[str]) -> None:
        """Called only once the compiler has failed, since a project may skip such code on an older torch."""
        for folder in _STABLE_HEADERS:
            if self._shadow.includes_from(folder) and any(folder in text for text in evidence):
                raise MusabridgeError(
                    f"{self.source} uses torch's stable ABI, and {self.toolchain.stable_problem}.",
                    "Install a released torch 2.9 or newer (with torch_musa, upgrade the two together).",
                )

    def _compiler(self) -> list[str]:
        command = self.command
        words = [*command.flags, *([f"-std={command.standard}"] if command.standard else [])]
        # Our helper headers need C++14.
        words = [re.sub(r"^(-std=\w+\+\+)(?:98|03|0x|11)$", r"\g<1>14", word) for word in words]
        if self._uses_torch:
            words = [*self.toolchain.provider_defines, *words]
        if not self.is_device:
            return [*command.host_compiler, *words]
        words = [word for word in words if not flags.HOST_ONLY.fullmatch(word)]
        if self.source.suffix in _NATIVE_SUFFIXES:
            # torch's builder switches half's operators off. A .mu file expects torch_musa's builder, which
            # leaves them on.
            words = [word for word in words if not word.startswith("-D__MUSA_NO_")]
        else:
            words += ["-include", "musabridge_prelude.h"]
        defaults = [*flags.LIKE_NVCC, *([] if command.standard else ["-std=c++17"])]
        levels = sorted({declared_levels()[arch.macro] for arch in self._targets})
        words.append(f"-DMUSABRIDGE_CUDA_ARCH_LIST={','.join(map(str, levels))}")
        return [*self.toolchain.mcc_command, *defaults, *words, *command.device_flags]

    def _language(self) -> list[str]:
        language = "musa" if self.is_device else self.command.language
        return ["-x", language] if language else []

    def _forced(self, name: str) -> str:
        for folder in (Path.cwd(), *(each for _, each in self._search)):
            if (folder / name).is_file():
                is_ours = self._scope.is_project(folder / name) or self._shadow.has(folder / name)
                return str(self._shadow.add(folder / name) if is_ours else folder / name)
        renamed = translate_header(name)
        return renamed.target if renamed else name

    def _include_flags(self) -> Iterator[str]:
        toolchain, shadow = self.toolchain, self._shadow
        pairs: list[tuple[str, Path | str]] = []
        if self._uses_torch:
            pairs += [
                ("-isystem", each) for each in (*toolchain.provider_includes, *toolchain.torch_includes)
            ]
        originals = list(shadow.opaque_folders)
        pairs += [("-idirafter", shadow.mirror_folder(folder)) for folder in originals]
        for option, folder in self._search:
            if self._scope.is_project(folder):
                pairs.append((option, shadow.mirror_folder(folder)))
                originals.append(folder)
            else:
                # A dependency's root may hold a folder of given sources.
                twin = shadow.twin(real(folder))
                pairs += [(option, each) for each in (twin, folder) if each.is_dir()]
        if self.is_device:
            pairs.append(("-isystem", _LIKE_NVCC))
        pairs += [("-isystem", each) for each in (str(INCLUDE_DIR), *toolchain.sdk_includes)]
        twins = ((option, shadow.twin(folder)) for option, folder in dependencies.default_folders())
        pairs += [(option, twin) for option, twin in twins if twin.is_dir()]
        pairs += [("-idirafter", each) for each in (*originals, toolchain.forwarding_headers)]
        for option, each in dict.fromkeys(pairs):
            yield from (option, str(each))

    def _is_unported(self, path: Path) -> bool:
        # An include that a macro names may lie in any folder.
        folders = ("/",) if self._shadow.opaque_folders else tuple(f"{folder}/" for _, folder in self._search)
        text = str(path)
        return (
            not text.startswith(f"{self._shadow.root}/")
            and text.startswith(folders)
            and self._scope.is_project(path)
            and not self._shadow.has(path)
        )

    def _unadapted(self, read: Sequence[Path]) -> list[Path]:
        """What to mirror, so that the compiler reads the adapted copy of each dependency that needs one."""
        shadow = self._shadow
        headers = list(dependencies.foreign(read, {*self._known, shadow.root}))
        differing = [path for path in headers if shadow.adapted(path)]
        if not differing:
            return []
        # A quoted include looks beside the including file first, so that must be in the tree too.
        leading = (path for path in headers if _QUOTED_INCLUDE.search(path.read_bytes()))
        if missed := [path for path in (*differing, *leading) if not shadow.has(path)]:
            return missed
        raise MusabridgeError(
            f"{differing[0]}:{_first_difference(differing[0], shadow)}: this means something else "
            "under MUSA, and the compiler does not find the header's adapted copy.",
            "Name the folder of that library with -I, and include the header relative to it.",
        )

    def _notes(self, failed: bool) -> Iterator[str]:
        """The porter's errors matter only if the compiler failed: it may never have compiled those lines."""
        read = set(map(str, self.prerequisites))
        findings = [each for each in self._shadow.findings if each.path in read or not read]
        for severity in ("error", "warning") if failed else ("warning",):
            yield from [str(each) for each in findings if each.severity == severity][:_SHOWN_FINDINGS]


def _first_difference(path: Path, shadow: Shadow) -> int:
    original, adapted = path.read_bytes().split(b"\n"), shadow.adapted(path)
    assert adapted
    lines = adapted.data.split(b"\n")[-len(original) :]
    return next((at for at, (old, new) in enumerate(zip(original, lines, strict=False), 1) if old != new), 1)
