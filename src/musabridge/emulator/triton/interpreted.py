"""On the CPU emulator, a program's own Triton kernels run through Triton's interpreter."""

import functools
import importlib
import os
import sys
from typing import Any

from musabridge.patching import Journal, Patch, imports

_TUNER, _BACKENDS, _INTERPRETER = "triton.runtime.autotuner", "triton.backends", "triton.runtime.interpreter"

_JIT = "triton.runtime.jit"
_LIBDEVICES = ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice")


class _Driver:
    """Servers take Triton for absent unless one of its drivers is active."""

    @staticmethod
    def is_active() -> bool:
        return True

    @property
    def utils(self) -> "_Driver":
        return self

    def get_device_properties(self, index: int) -> dict[str, int]:
        card = sys.modules["torch"].cuda.get_device_properties(index)
        return {
            "max_shared_mem": card.shared_memory_per_block_optin,
            "multiprocessor_count": card.multi_processor_count,
        }

    def get_benchmarker(self) -> Any:
        return importlib.import_module("triton.testing").do_bench

    def get_current_device(self) -> int:
        return int(sys.modules["torch"].musa.current_device())

    def get_active_torch_device(self) -> Any:
        return sys.modules["torch"].device("musa", self.get_current_device())

    def get_current_target(self) -> Any:
        major, minor = sys.modules["torch"].musa.get_device_capability()
        return sys.modules[f"{_BACKENDS}.compiler"].GPUTarget("musa", major * 10 + minor, 32)


def _be_the_only_driver(journal: Journal) -> None:
    module = sys.modules[_BACKENDS]
    for backend in module.backends.values():
        journal.replace(backend.driver, "is_active", staticmethod(lambda: False))
    # torch.compile asks each backend's compiler for its extensions of the language.
    journal.set_item(module.backends, "interpreter", module.Backend(module.BaseBackend, _Driver))


def _mend_interpreter(journal: Journal) -> None:
    for name in ("launches", "narrow_floats"):
        importlib.import_module(f"{__package__}.{name}").apply(journal, sys.modules[_INTERPRETER])


def _supply_libdevice(journal: Journal, name: str) -> None:
    from musabridge.emulator.triton import libdevice

    libdevice.apply(journal, sys.modules["triton.language"], sys.modules[name])


def _interpret_earlier_kernels(journal: Journal) -> None:
    """Those defined before the activation, which may include Triton's own library."""
    compiled = sys.modules[_JIT].JITFunction

    def interpreted(kernel: Any) -> Any:
        return importlib.import_module(_INTERPRETER).InterpretedFunction(kernel.fn)

    journal.replace(compiled, "run", lambda kernel, *args, **kwargs: interpreted(kernel).run(*args, **kwargs))
    journal.replace(
        compiled, "__call__", lambda kernel, *args, **kwargs: interpreted(kernel)(*args, **kwargs)
    )


def _apply(journal: Journal) -> None:
    journal.set_item(os.environ, "TRITON_INTERPRET", "1")
    # An interpreter's times say nothing, so all configurations tie, and the first is taken.
    imports.after_import(
        journal,
        _TUNER,
        lambda: journal.replace(sys.modules[_TUNER].Autotuner, "_bench", lambda *_, **__: [0.0] * 3),
    )
    imports.after_import(journal, _BACKENDS, lambda: _be_the_only_driver(journal))
    imports.after_import(journal, _INTERPRETER, lambda: _mend_interpreter(journal))
    for name in _LIBDEVICES:
        imports.after_import(journal, name, functools.partial(_supply_libdevice, journal, name))
    if _JIT in sys.modules:
        _interpret_earlier_kernels(journal)


PATCH = Patch("interpreted_triton", _apply, "torch")
