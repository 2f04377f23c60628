"""Runs an interpreted kernel as the device would: on its memory, in stream order, and in graphs.

The interpreter by itself works on copies of its arguments, so it could follow no pointer that a tensor holds.
"""

import ctypes
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from musabridge.core.errors import MusabridgeError
from musabridge.patching import Journal

_Function = ctypes.CFUNCTYPE(None)
_LANGUAGE = ("triton.language.core", "triton.language.math")
# The interpreter's state is global.
_one_at_a_time = threading.RLock()
# What graphs call, for as long as any might be replayed, and the errors of the current replay.
_captured: list[Any] = []
_failures: list[BaseException] = []
# The modules whose functions the running kernel has called.
_prepared: set[str] = set()


@functools.cache
def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libmusart.so")


def _as_kernel(device: int, run: Callable[[], object], failures: list[BaseException]) -> None:
    def guarded() -> None:
        try:
            with np.errstate(all="ignore"):  # Lanes that are masked off often divide by zero.
                run()
        except BaseException as error:  # ctypes would only print it.
            failures.append(error)

    with _one_at_a_time:
        _prepared.clear()
        _runtime().musaEmulatorCallAsKernel(device, _Function(guarded))


def _replay_and_wait(original: Callable[..., Any], *args: Any) -> None:
    """The graph's thread needs the GIL, which the program might hold during a later wait."""
    original(*args)
    if _captured:
        torch.musa.current_stream().synchronize()  # type: ignore[attr-defined]
    if _failures:
        raise _failures.pop()


def _settle_grid(executor: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Gives the arguments by name. As on a GPU, the grid's function sees them, and may replace some."""
    names = inspect.getfullargspec(executor.fn).args
    given = inspect.getcallargs(
        executor.fn, *args, **{name: kwargs[name] for name in names if name in kwargs}
    )
    if callable(executor.grid):
        executor.grid = executor.grid(given)
    return given


def _frozen(interpreter: Any, original: Any, executor: Any, given: dict[str, Any]) -> Callable[[], object]:
    """As in a real capture, the launch keeps addresses and no tensor."""
    values = {
        name: value if name in executor.constexprs else interpreter._implicit_cvt(value)
        for name, value in given.items()
    }
    return functools.partial(original, executor, **values)


def _launch(interpreter: Any, original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> None:
    musa = torch.musa  # type: ignore[attr-defined]
    device, stream = musa.current_device(), musa.current_stream()
    given = _settle_grid(executor, args, kwargs)
    if musa.is_current_stream_capturing():
        run = _frozen(interpreter, original, executor, given)
        _captured.append(node := _Function(lambda: _as_kernel(device, run, _failures)))
        if status := _runtime().musaLaunchHostFunc(ctypes.c_void_p(stream.musa_stream), node, None):
            raise MusabridgeError(f"A Triton kernel's capture gave error {status}.", "Capture it again.")
        return
    # On the caller's thread, where a debugger can step through the kernel.
    stream.synchronize()
    failures: list[BaseException] = []
    _as_kernel(device, lambda: original(executor, **given), failures)
    if failures:
        raise failures.pop()


def _call_by_name(tl: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(tl, name)(*args, **kwargs)


def _follow_aliases(tl: Any, namespace: dict[str, Any]) -> None:
    """The interpreter patches `tl.exp`, and would miss a module's own `exp = tl.exp`."""
    for alias, value in list(namespace.items()):
        if inspect.isfunction(value) and value.__module__ in _LANGUAGE and hasattr(tl, value.__name__):
            namespace[alias] = functools.partial(_call_by_name, tl, value.__name__)


def _prepare_once(tl: Any, original: Callable[[Any], Any], function: Any) -> Any:
    """The interpreter patches the language again at each call of a function, which takes most of its time."""
    if function.__module__ in _prepared:
        return None
    _prepared.add(function.__module__)
    if not function.__module__.startswith("triton."):
        _follow_aliases(tl, function.__globals__)
    return original(function)


def apply(journal: Journal, interpreter: Any) -> None:
    executor = interpreter.GridExecutor
    journal.replace(executor, "_init_args_hst", lambda _, args, kwargs: (args, kwargs))
    journal.replace(executor, "_restore_args_dev", lambda *_: None)
    journal.wrap(interpreter, "_patch_lang", functools.partial(_prepare_once, interpreter.tl))
    journal.wrap(executor, "__call__", functools.partial(_launch, interpreter))
    journal.wrap(torch.musa.MUSAGraph, "replay", _replay_and_wait)  # type: ignore[attr-defined]
