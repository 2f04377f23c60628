"""Makes torch.utils.cpp_extension build for MUSA.

Its public functions and classes stay torch's own. Only the steps that run a compiler change, and only for
extensions that use CUDA or ask about the GPU.
"""

import os
import shlex
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol
from urllib.parse import urlencode

from musabridge.build import ninja
from musabridge.build.command import BUILD, DEVICE_SUFFIXES, HOST, PROJECT, REPLACE, parse
from musabridge.build.device_use import asks_about_gpu
from musabridge.build.flags import TORCH_CUDA_LIBRARIES
from musabridge.build.scope import real
from musabridge.build.toolchain import Toolchain, build_key, names_architecture, offload_flags
from musabridge.core.architectures import ARCHITECTURES, cuda_capability
from musabridge.port.replacements import check_replacements

Original = Callable[..., Any]


class Toolkit(Protocol):
    """What fills the folder that stands in for CUDA_HOME. It knows the provider, and the builder does not."""

    def prepare(self) -> Toolchain: ...
    def prepare_to_link(self) -> Toolchain: ...
    def architectures(self) -> list[str]: ...


class TorchBuilder:
    """Each public method wraps a function of torch's, which it receives first."""

    def __init__(self, module: ModuleType, home: Path, toolkit: Toolkit) -> None:
        self._module = module
        self._toolchain, self._linker = toolkit.prepare, toolkit.prepare_to_link
        self._targets = toolkit.architectures
        self._nvcc, self._cuda_include = str(home / "bin" / "nvcc"), str(home / "include")

    def is_cuda_file(self, original: Original, path: str) -> bool:
        return Path(path).suffix in DEVICE_SUFFIXES

    def architecture_flags(self, original: Original, cflags: Sequence[str] | None = None) -> list[str]:
        """Some projects read these. The stand-in drops them."""
        if any("arch" in flag and "TORCH_EXTENSION_NAME" not in flag for flag in cflags or ()):
            return []
        levels = sorted({"{}{}".format(*cuda_capability(ARCHITECTURES[name])) for name in self._targets()})
        return [f"-gencode=arch=compute_{level},code=sm_{level}" for level in levels]

    def include_paths(self, original: Original, *args: Any, **kwargs: Any) -> list[str]:
        paths: list[str] = original(*args, **kwargs)
        if not _asks_for_gpu(*args, **kwargs):
            return paths
        toolchain = self._toolchain()
        paths = [path for path in paths if path != self._cuda_include]
        has_torch = {*map(real, paths)} & {*map(real, toolchain.torch_includes)}
        provider = toolchain.provider_includes if has_torch else []
        return [*provider, *paths, *toolchain.sdk_includes, self._cuda_include]

    def library_paths(self, original: Original, *args: Any, **kwargs: Any) -> list[str]:
        paths: list[str] = original(*args, **kwargs)
        if not _asks_for_gpu(*args, **kwargs):
            return paths
        cuda_names = str(Path(self._cuda_include).with_name("lib64"))
        return list(dict.fromkeys([*self._linker().library_dirs, *paths, cuda_names]))

    def build_extensions(self, original: Original, command: Any) -> None:
        """At this late point, subclasses have finished changing their extensions and fetching sources."""
        rules = _rule_flags(command.get_mapping_rule())
        for extension in command.extensions:
            if self._needs_port(extension, command.include_dirs or ()):
                self._adapt(extension, rules)
        compiler = command.compiler
        compiler.src_extensions = [*compiler.src_extensions, ".mu", ".muh"]
        plain = compiler._compile

        def compile_one(
            output: str, source: str, suffix: str, before: list[str], after: list[str], *rest: Any
        ) -> None:
            """The route without ninja."""
            if not _is_marked(after):
                plain(output, source, suffix, before, after, *rest)
            elif suffix in DEVICE_SUFFIXES:
                compiler.spawn([*self._device([*before, *after]), source, "-o", output])
            else:
                host = getattr(compiler, "compiler_so_cxx", None) if suffix != ".c" else None
                program, *options = host or compiler.compiler_so
                launched = [program, options.pop(0)] if options and options[0][0] != "-" else [program]
                compiler.spawn([*self._host(launched, [*options, *before, *after]), source, "-o", output])

        compiler._compile = compile_one
        original(command)

    def _needs_port(self, extension: Any, shared_folders: Iterable[Any]) -> bool:
        if any(Path(source).suffix in DEVICE_SUFFIXES for source in extension.sources):
            return True
        if self._cuda_include in map(os.path.normpath, extension.include_dirs):
            return True
        given = extension.extra_compile_args
        flags = [f"-I{folder}" for folder in (*extension.include_dirs, *shared_folders)]
        flags += given.get("cxx", ()) if isinstance(given, dict) else given
        return _asks(extension.sources, flags)

    def _adapt(self, extension: Any, rules: Sequence[str]) -> None:
        given = extension.extra_compile_args
        flags = dict(given) if isinstance(given, dict) else {"cxx": given, "nvcc": given}
        if _is_marked(flags.get("cxx", ())):
            return
        toolchain = self._linker()
        # Flags that a project wrote for mcc replace those that it wrote for nvcc.
        flags["nvcc"] = flags.pop("mcc", flags.get("nvcc", []))
        # mcc links device code in the last step, with the rest.
        flags = {key: value for key, value in flags.items() if not key.endswith("_dlink")}
        for key in ("cxx", "nvcc"):
            flags[key] = [*flags.get(key, ()), *_marks(extension.sources), *rules]
        extension.extra_compile_args = flags
        extension.include_dirs = list(map(os.fspath, extension.include_dirs))
        own = [name for name in extension.libraries if name not in TORCH_CUDA_LIBRARIES]
        extension.libraries = toolchain.libraries([*own, "torch_cuda", "cudart"])
        extension.extra_link_args = toolchain.link_words(extension.extra_link_args, extension.libraries)

    def write_ninja_file(self, original: Original, **given: Any) -> None:
        cflags = [*(given["cflags"] or ()), *(given["post_cflags"] or ())]
        on_path = any(flag.endswith(shlex.quote(self._cuda_include)) for flag in cflags)
        if not (
            given["with_cuda"] or on_path or _is_marked(cflags) or _asks(given["sources"], _words(cflags))
        ):
            original(**given)
            return
        self._linker()
        sources = [str(Path(source).absolute()) for source in given["sources"]]
        marks = [] if _is_marked(cflags) else _marks(sources)
        compiler = shlex.split(self._module.get_cxx_compiler())
        steps = []
        for source, output in zip(sources, _distinct(given["objects"]), strict=True):
            if given["with_cuda"] and Path(source).suffix in DEVICE_SUFFIXES:
                words = self._device([*_words(given["cuda_cflags"], given["cuda_post_cflags"]), *marks])
            else:
                words = self._host(compiler, [*_words(cflags), *marks])
            steps.append(ninja.Step(output, [source], [*words, "-c", source, "-o", output], has_depfile=True))
        if library := given["library_target"]:
            objects = [step.output for step in steps]
            # torch leaves its own folders unquoted, and users write $ORIGIN as ninja needs it.
            quoted = [
                shlex.quote(flag) if _is_folder_flag(flag) else flag.replace("$$", "$")
                for flag in given["ldflags"]
            ]
            words = [self._nvcc, f"{HOST}={shlex.join(compiler)}", *objects, *_words(quoted), "-ltorch_cuda"]
            steps.append(ninja.Step(library, objects, [*words, "-o", library]))
        ninja.write(Path(given["path"]), steps)

    def _device(self, flags: Sequence[str]) -> list[str]:
        return [self._nvcc, *flags, *([] if names_architecture(flags) else offload_flags(self._targets()))]

    def _host(self, compiler: Sequence[str], flags: Sequence[str]) -> list[str]:
        if "force_mcc" in flags:
            # Python's own flags for C are meant for gcc.
            for_gcc = set(shlex.split(sysconfig.get_config_var("CFLAGS") or "")) - {"-DNDEBUG"}
            flags = [flag for flag in flags if not (flag in for_gcc and flag.startswith(("-f", "-W")))]
            flags += [] if names_architecture(flags) else offload_flags(self._targets())
        return [self._nvcc, f"{HOST}={shlex.join(compiler)}", *flags]


def _asks(sources: Iterable[str], flags: Sequence[str]) -> bool:
    command = parse([f"{HOST}=c++", *flags])
    command.sources = list(map(Path, sources))
    return asks_about_gpu(command)


def _asks_for_gpu(device_type: str = "cpu", *args: Any, **kwargs: Any) -> bool:
    """Callers pass `device.type`, which is `cuda` or `musa` depending on their view."""
    return device_type in ("cuda", "musa")


def _marks(sources: Iterable[str]) -> list[str]:
    folders = sorted({str(Path(source).absolute().parent) for source in sources})
    return [f"{BUILD}={build_key()}", *(f"{PROJECT}={folder}" for folder in folders)]


def _rule_flags(rules: dict[str, str]) -> list[str]:
    """On the command line, so that ninja compiles again when a rule changes."""
    check_replacements(rules)
    return [f"{REPLACE}={urlencode(rules)}"] if rules else []


def _is_marked(flags: Iterable[str]) -> bool:
    return any(flag.startswith(BUILD) for flag in flags)


def _is_folder_flag(flag: str) -> bool:
    return flag.startswith("-L") and os.path.isdir(flag[2:])  # noqa: PTH112


def _words(*groups: Sequence[str] | None) -> list[str]:
    """torch's flags are pieces of a shell command."""
    return shlex.split(" ".join(flag for group in groups for flag in group or ()))


def _distinct(objects: Sequence[str]) -> list[str]:
    """torch's JIT gives `k.cu` and `k.mu` the same object."""
    return [f"{name}.{at}.o" if name in objects[:at] else name for at, name in enumerate(objects)]
