"""mcc over the host's compiler: preprocesses for both sides, joins them, rewrites kernels, and compiles."""

import os
import re
from pathlib import Path

from musabridge.emulator.mcc import checks, lacking, linking, shared_memory
from musabridge.emulator.mcc.compiler import Compiler, refuse
from musabridge.emulator.mcc.options import RELOCATABLE
from musabridge.emulator.mcc.passes import Passes
from musabridge.emulator.mcc.rewriting import rewrite

# Kernels read memory as any type, and let integers wrap. Warnings are off, because they would be g++'s and
# not mcc's.
_AS_DEVICE_CODE = ("-fno-strict-aliasing", "-fwrapv", "-fno-math-errno", "-fno-plt", "-w")
# -O3 costs build time and gains nothing on code that is written for one thread at a time.
_INSTEAD = {"-O3": "-O2"}
_DEVICE_HEADER = re.compile(r"/(?:ATen(?:/native)?|c10)/[cm]u[ds]a/")


class CpuCompiler(Compiler):
    def run(self) -> None:
        host, device = self.preprocess(self.root / "include")
        if self.options.action == "-E":
            Path(self.output).write_bytes(os.fsencode(host))
            return
        rewritten = self.scratch / "rewritten.ii"
        is_relocatable = RELOCATABLE in self.options.for_nvcc
        text = rewrite(self._joined(host, device), is_relocatable)
        rewritten.write_bytes(os.fsencode(text + (linking.NEEDS_LINK if is_relocatable else "")))
        flags = [_INSTEAD.get(flag, flag) for flag in self.options.for_host]
        if "clang" not in self.call([*self.host_compiler, "--version"]):
            # Otherwise two extensions would share the `__shared__` variables of functions with the same name.
            flags.append("-fno-gnu-unique")
        self.call([*self.host_compiler, *flags, *_AS_DEVICE_CODE, "-c", str(rewritten), "-o", self.output])
        symbols = self.call(["readelf", "-sWC", self.output]) if Path(self.output).is_file() else ""
        refuse(shared_memory.excesses(symbols, self.options.architecture, self.source))

    def _joined(self, host: str, device: str) -> str:
        if self._own_code(host) == self._own_code(device):
            return host
        passes = Passes(host, device, self._is_same_on_both_sides)
        if headers := list(map(self._as_included, passes.device_only_headers())):
            passes = Passes(*self.preprocess(self.root / "include", headers), self._is_same_on_both_sides)
        return passes.joined()

    def _as_included(self, path: str) -> str:
        """By name, so that the MUSA copy of one of torch's headers is found before the original."""
        folder = next((each for each in self.torch_folders if path.startswith(each)), None)
        return os.path.relpath(path, Path(folder).parent) if folder else path

    def _is_same_on_both_sides(self, path: str) -> bool:
        return self.is_library(path) and not _DEVICE_HEADER.search(path)

    def _own_code(self, text: str) -> list[str]:
        passages = checks.passages(text, lambda path: not self._is_same_on_both_sides(path))
        return [word for passage in passages for word in passage.text.split()]

    def explain(self, errors: str) -> str:
        return "".join(f"{note}\n" for note in lacking.notes(errors))
