"""TorchScript: `is_cuda`, a device's name and comparisons of devices answer as they do in eager code.

The interpreter and its optimiser answer these themselves, so the graphs are rewritten, with operators that
mean the same on an NVIDIA machine, or that saving exchanges for such.
"""

import functools
import gc
import io
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from musabridge.core.errors import MusabridgeError
from musabridge.patching import Journal, patch
from musabridge.redirect.compiler.lite import load_lite
from musabridge.redirect.forwarding import as_musa
from musabridge.redirect.views import module_sees_cuda

_QUESTIONS = ("prim::is_cuda", "prim::type", "aten::is_autocast_enabled")
_KINDS = (*_QUESTIONS, "aten::str", "aten::eq", "aten::ne")
# TorchScript looks names up in its caller's frame. Our wrapper and the journal's add this many frames in
# between.
_OWN_FRAMES = 2
_done_in_shared_unit: set[str] = set()


@dataclass(frozen=True)
class OwnOperator:
    """An operator of ours, for an answer that TorchScript has none for.

    Saving replaces it with `plain_name`.
    """

    name: str
    signature: str
    answer: Callable[..., Any]
    plain_name: str
    plain_call: str


# TorchScript can ask this only of CUDA and of the CPU.
_AUTOCAST_QUERY = OwnOperator(
    "musabridge::is_autocast_enabled",
    "() -> bool",
    lambda: torch.is_autocast_enabled("musa"),
    "aten::is_autocast_enabled",
    "torch.is_autocast_enabled",
)
# For aware packages. A script's own `torch.device("cuda")` is not redirected until it is used.
_TRUE_NAME = OwnOperator("musabridge::true_name", "(str name) -> str", as_musa, "aten::str", "str")
OWN_OPERATORS = (_AUTOCAST_QUERY, _TRUE_NAME)


@functools.cache
def _define_operators() -> None:
    torch.library._keep_alive.append(library := torch.library.Library("musabridge", "FRAGMENT"))
    for each in OWN_OPERATORS:
        name = each.name.partition("::")[2]
        library.define(name + each.signature, alias_analysis="CONSERVATIVE")
        library.impl(name, each.answer, "CompositeExplicitAutograd")


def _disarm_autocast(function: Any) -> str | None:
    """Makes a GPU autocast block raise when it is reached, and gives the message.

    TorchScript turns such a block into casts that apply to CUDA's own tensors alone.
    """
    graph, message = function.graph, None
    for node in graph.findAllNodes("prim::CallMethod"):
        receiver, *arguments = node.inputs()
        kind = re.fullmatch(
            r"__torch__\.torch\.(cuda\.)?amp\.autocast_mode\..*autocast", str(receiver.type())
        )
        if kind and node.s("name") == "__init__" and (kind[1] or arguments[0].toIValue() != "cpu"):
            message = (
                f"{function.name} has a GPU autocast block, which TorchScript would ignore on MUSA.\n"
                "  Remedy: put the block around the call of the scripted code, or use torch.compile."
            )
            with graph.insert_point_guard(node):
                graph.insert("prim::RaiseException", [graph.insertConstant(message)])
    return message


def _replacement(graph: Any, node: Any, sees_cuda: bool) -> Any:
    """A value to use in place of the node's, inserted before it; or None."""

    def named(device: Any, operator: str) -> Any:
        words = map(graph.insertConstant, ("musa", "cuda"))
        return graph.insert("aten::replace", [graph.insert(operator, [device]), *words])

    kind, inputs = node.kind(), list(node.inputs())
    if kind == "aten::is_autocast_enabled":
        return graph.insert(_AUTOCAST_QUERY.name, [])
    if kind == "prim::is_cuda":
        name = named(graph.insert("prim::device", inputs), "prim::type")
        return graph.insert("aten::eq", [name, graph.insertConstant("cuda")])
    if any(each.type().kind() != "DeviceObjType" for each in inputs):
        return None
    if kind in ("aten::eq", "aten::ne"):
        return graph.insert(kind, [named(each, "aten::str") for each in inputs])
    if sees_cuda:
        return named(inputs[0], kind)
    is_of_tensor = inputs[0].node().kind() == "prim::device"
    return None if is_of_tensor else graph.insert(_TRUE_NAME.name, [graph.insert(kind, inputs)])


def _rewrite(unit: Any, done: set[str]) -> dict[str, str]:
    """Gives the reason for each function that it refuses."""
    refused = {}
    for function in unit.get_functions():
        if function.qualified_name in done:
            continue
        done.add(function.qualified_name)
        if reason := _disarm_autocast(function):
            refused[function.qualified_name] = reason
        graph = function.graph
        sees_cuda = module_sees_cuda(function.qualified_name.removeprefix("__torch__."))
        for node in [node for kind in _KINDS for node in graph.findAllNodes(kind)]:
            with graph.insert_point_guard(node):
                value = _replacement(graph, node, sees_cuda)
            if value is not None:
                node.output().replaceAllUsesWith(value)
                node.destroy()
    return refused


def _finish(unit: Any, done: set[str]) -> None:
    for reason in _rewrite(unit, done).values():
        raise NotImplementedError(reason)


def _asks_for_the_device(graph: Any) -> bool:
    return any(graph.findAllNodes(kind) for kind in _QUESTIONS)


@functools.cache  # At the first activation only, since it searches the heap.
def _check_earlier_scripts() -> None:
    """A function that has run keeps its optimised graph, and a loaded module's functions are out of reach."""
    unit: Any = torch.jit._state._python_cu
    has_any_run = torch._C._last_executed_optimized_graph() is not None
    stale = [each.name for each in unit.get_functions() if has_any_run and _asks_for_the_device(each.graph)]
    for module in gc.get_referrers(torch.jit.RecursiveScriptModule):
        is_module = type(module) is torch.jit.RecursiveScriptModule
        if is_module and unit.get_class(module._c._type().qualified_name()) != module._c._type():
            methods = map(module._c._get_method, module._c._method_names())
            stale += [each.name for each in methods if _asks_for_the_device(each.inlined_graph)]
    if stale:
        raise MusabridgeError(
            f"The TorchScript function {stale[0]} asks for a tensor's device, and was loaded or may have "
            "run before activation. It would take the CPU's branch.",
            "Put `import musabridge.auto` first in the program, or use `musabridge run`.",
        )


def _load(original: Callable[..., Any], unit: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(unit, *args, **kwargs)
    _finish(unit, set())
    return result


def _load_archive(original: Callable[..., Any], unit: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
    module = _load(original, unit, source, *args, **kwargs)
    # A flatbuffer is compiled into a unit of its own.
    return module if unit.get_class(module._type().qualified_name()) else _in_reachable_unit(module)


def _in_reachable_unit(module: Any) -> Any:
    """Loads the module again into a compilation unit that Python made.

    Only there can Python reach its functions.
    """
    return torch.jit.load(io.BytesIO(module.save_to_buffer()))._c


def _attribute(original: Callable[..., Any], module: Any, name: str) -> Any:
    """Turns a loaded module's `cuda` devices into `musa` ones, so that they equal those that Python makes."""
    value = original(module, name)
    if isinstance(value, torch.device | list | tuple | dict):
        return tree_map_only(torch.device, as_musa, value)
    return value


def _new_unit(original: Callable[..., None], unit: Any, lang: str = "", _frames_up: int = 0) -> None:
    original(unit, lang, _frames_up + _OWN_FRAMES)
    _finish(unit, set())


def _define(original: Callable[..., None], unit: Any, src: str, rcb: Any = None, _frames_up: int = 0) -> None:
    original(unit, src, rcb, _frames_up + _OWN_FRAMES)
    _finish(unit, set())


@patch("TorchScript")
def _script(journal: Journal) -> None:
    _define_operators()  # Now, because files that musabridge 0.1.0 saved may call one.
    unit: Any = torch.jit._state._python_cu
    _check_earlier_scripts()
    _rewrite(unit, _done_in_shared_unit)
    lock, depth = threading.RLock(), 0

    def in_shared_unit(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Compilations nest, and until the outermost ends some graphs are half made."""
        nonlocal depth
        with lock:
            depth += 1
            try:
                result = original(*args, **kwargs)
            finally:
                depth -= 1
            if depth == 0:
                _finish(unit, _done_in_shared_unit)
            return result

    for name in ("_jit_script_compile", "_jit_script_class_compile", "_jit_script_compile_overload"):
        journal.wrap(torch._C, name, in_shared_unit)
    for name in ("create_script_module", "compile_unbound_method"):
        journal.wrap(torch.jit._recursive, name, in_shared_unit)
    journal.wrap(torch._C.ScriptModule, "_define", in_shared_unit)
    for name in ("import_ir_module", "import_ir_module_from_buffer"):
        journal.wrap(torch._C, name, _load_archive)
    for name in ("_load_jit_module_from_file", "_load_jit_module_from_bytes"):
        journal.wrap(torch._C, name, lambda original, *args: _in_reachable_unit(original(*args)))
    for name in ("_load_for_lite_interpreter", "_load_for_lite_interpreter_from_buffer"):
        journal.wrap(torch._C, name, load_lite)
    journal.wrap(torch._C, "_import_ir_module_from_package", _load)
    journal.wrap(torch._C.ScriptModule, "getattr", _attribute)
    journal.wrap(torch._C.CompilationUnit, "__init__", _new_unit)
    journal.wrap(torch._C.CompilationUnit, "define", _define)
