"""What an installation of torch_musa has on disk for extension builds: an SDK, headers and libraries.

They lie in the cache. `musabridge run` must find the SDK, so laying it out needs no torch or compiler.
"""

import filecmp
import importlib.util
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from packaging.version import Version

from musabridge.compile_cache import cache, keys
from musabridge.compile_cache.cache import Entry
from musabridge.core import settings
from musabridge.core.atomic import atomic_write, staged
from musabridge.core.errors import MusabridgeError, naming_files
from musabridge.core.sdk import Sdk

_PACKAGE = Path(__file__).parents[1]
# The folder above the package, which is on the include path of torch_musa's extensions.
INCLUDE_ROOT = Path(__file__).with_name("torch_musa")
_SOURCES = (
    "emulator/mcc", "emulator/include", "backend/include", "port", "build/torch_headers.py",
    "stand_ins/vendor_files.py", "stand_ins/torch_musa/torch_musa/csrc",
)  # fmt: skip
# The current folder is taken off the path first, since a project may have a json.py.
_MCC = (
    "import sys; sys.path[:] = filter(None, sys.path); sys.path.insert(0, sys.argv[1]); import os; "
    "from musabridge.emulator.mcc.driver import main; "
    "sys.exit(main(os.path.realpath(sys.argv[2]).removesuffix('/bin/mcc'), sys.argv[3:]))"
)
_ASSERTION = re.compile(r"^#define ((?:CUDA|SYCL)_KERNEL_ASSERT(?:_MSG|_PRINTF)?)\(", re.MULTILINE)
_MACROS = ("torch/headeronly/macros/Macros.h", "c10/macros/Macros.h")


class VendorFiles:
    def __init__(self, version: str) -> None:
        spec = importlib.util.find_spec("torch")
        if spec is None or spec.origin is None:
            raise MusabridgeError("torch is not installed.", "Install it; the stand-in runs on stock torch.")
        self._version, self._torch = Version(version), Path(spec.origin).parent
        sources = [self._torch / "version.py", *(_PACKAGE / name for name in _SOURCES)]
        key = keys.digest(version, sys.executable, str(_PACKAGE), list(map(keys.contents, sources)))
        self._entry = Entry.named("torch-musa", key)
        self.sdk = Sdk(self._entry.path / "musa")
        self.headers = self._entry.path / "torch_musa/share/generated_cuda_compatible/include"
        self.libraries = self._entry.path / "torch_musa/lib"

    def install(self) -> None:
        if not self._entry.use():
            with self._entry.building(), naming_files(self._entry.path):
                if not self._entry.is_complete():
                    self._entry.clear()
                    self._write_sdk()
                    self._write_headers()
                    self.libraries.mkdir()
                    self._entry.publish()
        os.environ[settings.SDK_ROOTS[0]] = str(self.sdk.root)

    def add_runtime(self, runtime: Path) -> None:
        """Until the emulator is compiled, the SDK has only linker scripts."""
        from musabridge.emulator.mcc.layout import RUNTIME_LINK

        for copy in (self.sdk.lib / RUNTIME_LINK, self.sdk.library("musart")):
            _copy(runtime, copy)

    def add_library(self, name: str, library: Path) -> None:
        _copy(library, self.libraries / f"lib{name}.so")

    def _write_sdk(self) -> None:
        from musabridge.emulator.mcc import layout

        layout.write_headers(self.sdk.root, None)
        layout.write_libraries(self.sdk.root, None)
        self.sdk.mcc.parent.mkdir()
        command = shlex.join([sys.executable, "-c", _MCC, str(_PACKAGE.parent)])
        atomic_write(self.sdk.mcc, f'#!/bin/sh\nexec {command} "$0" "$@"\n', 0o755)

    def _write_headers(self) -> None:
        """torch_musa ships ported copies of torch's headers: `tools/cuda_porting/cuda_porting.py`."""
        from musabridge.build import torch_headers

        # The second is where conda keeps them.
        folders = self._torch / "include", Path(sys.base_prefix, "include")
        stock = next((folder for folder in folders if (folder / "c10").is_dir()), folders[0])
        supplied = _PACKAGE / "backend" / "include"
        torch_headers.write(self.headers, stock, supplied)
        for header in supplied.rglob("*.*h"):
            self._write_header(str(header.relative_to(supplied)), header.read_text())
        for header in INCLUDE_ROOT.rglob("*.h"):  # The package has these itself.
            (self.headers / header.relative_to(INCLUDE_ROOT)).unlink(missing_ok=True)
        self._blank_assertions(stock)

    def _blank_assertions(self, stock: Path) -> None:
        """`torch_patches/*_macros_Macros.h.patch`: on the device, and before 2.11 on the host too."""
        name = next(name for name in _MACROS if (stock / name).is_file())
        text = (self.headers / name).read_text()
        blanks = "".join(
            f"#undef {each}\n#define {each}(...)\n" for each in sorted({*_ASSERTION.findall(text)})
        )
        condition = "defined(__MUSA_ARCH__)" if self._version >= Version("2.11") else "1"
        self._write_header(name, f"#pragma once\n{text}\n#if {condition}\n{blanks}#endif\n")

    def _write_header(self, name: str, text: str) -> None:
        (self.headers / name).parent.mkdir(parents=True, exist_ok=True)
        (self.headers / name).write_text(text)


def _copy(library: Path, copy: Path) -> None:
    """Copies the library, because a link would dangle if its entry were evicted.

    In a read-only cache, an existing copy is used even if it differs.
    """
    if not (copy.is_file() and (cache.is_read_only() or filecmp.cmp(library, copy))):
        with staged(copy) as partial, naming_files(copy):
            shutil.copy2(library, partial)
