"""Fills the folder that stands in for CUDA_HOME, in steps. This is where the builder meets a provider.

`create` writes the scripts and headers. `prepare` adds what needs torch, and `prepare_to_link`
what needs a compiler, each at the first build that asks for it.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from musabridge import compile_cache, emulator
from musabridge.build import assertions, flags, forwarding
from musabridge.build.toolchain import Toolchain, VendorMissingError, named_architectures
from musabridge.compile_cache import eviction, keys
from musabridge.core.architectures import architecture_for, cuda_version
from musabridge.core.atomic import atomic_write, staged
from musabridge.core.errors import MusabridgeError, naming_files
from musabridge.core.sdk import Sdk, find_sdk
from musabridge.cuda_home import cmake, scripts
from musabridge.cuda_home.home import LAUNCHER, NVCC, ORIGIN, RUNTIME, Home
from musabridge.emulator.mcc import layout

_EMPTY_ARCHIVE = "!<arch>\n"


class Toolkit:
    def __init__(self, home: Home) -> None:
        self._home, self._path, self._installation = home, home.path, home.installation
        self._places = home.installation.places

    def create(self) -> None:
        home, installation = self._home, self._installation
        with self._building():
            if home.is_usable():
                return
            home.entry.clear()
            for name in ("include", "lib64"):
                (self._path / name).mkdir()
            for name in (NVCC, LAUNCHER, scripts.PREPARE, scripts.SMI):
                scripts.write(home, name)
            cmake.write(self._path)
            release = {"cuda": {"version": "{}.{}.0".format(*cuda_version())}}
            atomic_write(self._path / "version.json", json.dumps(release))
            if installation.emulator:
                layout.write_headers(self.sdk().root, installation.source)
                layout.write_libraries(self.sdk().root, installation.source)
                scripts.write(home, scripts.MCC)
            if installation.emulator or installation.source:
                forwarding.write(self._path / "include", self.sdk().include, self._link)
                self._name_libraries(self.sdk())
            origin = {
                "is_ours": installation.is_ours,
                "emulator": installation.emulator,
                "fingerprint": installation.fingerprint,
                "linked": installation.linked_folders(),
            }
            atomic_write(self._path / ORIGIN, json.dumps(origin))
            home.entry.publish()

    def prepare(self) -> Toolchain:
        """The toolchain, ready to compile."""
        if toolchain := Toolchain.load(self._path, self._places):
            return toolchain
        sdk, platform = self.sdk(), self._installation.emulator
        # Before the lock is taken, since importing torch may activate musabridge.
        from musabridge.build import torch_support

        self._check_torch()
        with self._building():
            if toolchain := Toolchain.load(self._path, self._places):
                return toolchain
            includes = [sdk.include, *([sdk.include / "nvidia"] if platform == "nvidia" else [])]
            toolchain = Toolchain(
                str(self._path), str(sdk.mcc), [*map(str, includes)], [str(sdk.lib)], bool(platform)
            )
            torch_support.describe(toolchain, self._installation.is_ours)
            if not platform:  # Our own emulators report torch's assertions as they are.
                assertions.enforce(toolchain)
            toolchain.save(self._places)
        return toolchain

    def prepare_to_link(self) -> Toolchain:
        toolchain = self.prepare()
        if toolchain.can_link():
            return toolchain
        from musabridge import backend
        from musabridge.build import torch_support

        self._check_torch()
        sdk, platform = self.sdk(), self._installation.emulator
        runtime = emulator.sdk(platform) if platform else sdk
        parts = [emulator.part(platform)] if platform else []
        parts += [backend.part(runtime)] if self._installation.is_ours else []
        compile_cache.ensure_built(*parts)
        with self._building():
            # No run path leads to our backend. The loader must use the copy that is active, or fail.
            run_paths = [runtime.lib, *map(Path, toolchain.provider_library_dirs)]
            if platform:
                run_paths += layout.write_libraries(sdk.root, self._installation.source)
            self._link_runtime(sdk, runtime)
            torch_support.build_shims(toolchain)
            toolchain.entries = [str(compile_cache.location(part)) for part in parts]
            toolchain.run_paths = list(map(str, run_paths))
            toolchain.save(self._places)
        return toolchain

    def prepare_runtime(self) -> list[Path]:
        """For a link that uses nothing of torch. Gives the folders from which the SDK's libraries load."""
        sdk, platform = self.sdk(), self._installation.emulator
        if not platform:
            return [sdk.lib]
        with self._building():
            self._link_runtime(sdk, emulator.sdk(platform))
            return layout.write_libraries(sdk.root, self._installation.source)

    def architectures(self) -> list[str]:
        """What to compile for, where the flags do not say."""
        if chosen := named_architectures() or self.prepare().architectures:
            return chosen
        import torch

        musa = getattr(torch, "musa", None)
        cards = [musa.get_device_capability(index) for index in range(musa.device_count())] if musa else []
        if not cards:
            raise MusabridgeError(
                "No MUSA GPU is visible, so the architecture to compile for is not known.",
                "Set TORCH_MUSA_ARCH_LIST, for example to `22;31` for the MTT S4000 and S5000.",
            )
        return sorted({architecture_for(card).name for card in cards})

    @contextmanager
    def _building(self) -> Iterator[None]:
        with self._home.entry.building(), naming_files(self._path):
            yield
        eviction.enforce_limit(self._home.entry)

    def sdk(self) -> Sdk:
        """The one to build extensions with."""
        if root := self._path / "sdk" if self._installation.emulator else self._installation.source:
            return Sdk(root)
        try:
            find_sdk()
        except MusabridgeError as broken:
            raise VendorMissingError(broken.cause, broken.remedy) from None
        raise VendorMissingError(
            "Building an extension needs the MUSA SDK, and none was found.", "Install it, or set MUSA_HOME."
        )

    def _check_torch(self) -> None:
        """A build tool may have put another torch on the path, which must not end up in this entry."""
        import torch

        imported, expected = Path(torch.__file__).parent, Path(self._places["torch"])
        if keys.contents(imported / "version.py") != keys.contents(expected / "version.py"):
            raise MusabridgeError(
                f"The build imports the torch in {imported}, and musabridge was started on {expected}.",
                "Build against the installed torch: give pip `--no-build-isolation`.",
            )

    def _name_libraries(self, sdk: Sdk) -> None:
        """For CMake, which looks for the files, and for a link by a C compiler."""
        for cuda, musa in flags.LIBRARIES.items():
            for name in (f"lib{cuda}.so", f"lib{cuda}_static.a") if sdk.library(musa).is_file() else ():
                self._link(self._path / "lib64" / name, sdk.library(musa))
        for name in flags.UNNEEDED_LIBRARIES:
            atomic_write(self._path / "lib64" / f"lib{name}.a", _EMPTY_ARCHIVE)

    def _link_runtime(self, sdk: Sdk, runtime: Sdk) -> None:
        """For the programs that were linked so."""
        lib64, musart = self._path / "lib64", runtime.library("musart")
        links = {lib64 / musart.name: musart}
        if self._installation.emulator:
            names = (
                sdk.lib / layout.RUNTIME_LINK,
                lib64 / layout.RUNTIME_LINK,
                self._path / RUNTIME / musart.name,
            )
            links |= dict.fromkeys(names, musart)
        for link, target in links.items():
            if target.is_file():
                self._link(link, target)

    def _link(self, link: Path, target: Path) -> None:
        """Relative within the cache, so that it can be moved."""
        source = self._installation.source
        is_inside = target.is_relative_to(self._path.parent) and not (
            source and target.is_relative_to(source)
        )
        link.parent.mkdir(exist_ok=True)
        # A linker of another build may be reading the old one.
        with staged(link) as partial:
            partial.symlink_to(os.path.relpath(target, link.parent) if is_inside else target)
