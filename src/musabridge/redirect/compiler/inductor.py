"""torch.compile's default backend."""

import functools
import importlib.util
import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch

from musabridge.core import capabilities
from musabridge.patching import Journal, imports, patch
from musabridge.redirect.compiler import generation

# Before torch 2.9, AOTAutograd's cache holds only what Inductor has generated.
CACHES_ATEN_GRAPHS = torch.__version__ >= "2.9"
is_compiling_to_aten = ContextVar("is_compiling_to_aten", default=False)


def _has_providers_triton() -> bool:
    """Whether torch_musa has set Inductor up to generate kernels for `musa`."""
    from torch._inductor.codegen import common

    if capabilities.current().triton_backends:
        return False
    common.init_backend_registration()
    return bool(common.get_scheduling_for_device("musa") and importlib.util.find_spec("triton"))


def _uses_musa(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> bool:
    traced = [node.meta.get("example_value", node.meta.get("val")) for node in graph.graph.nodes]
    values = torch.utils._pytree.tree_leaves([inputs, traced])
    return any(isinstance(each, torch.Tensor) and each.device.type == "musa" for each in values)


@functools.cache
def _say_no_triton() -> None:
    print(
        "musabridge: this device has no Triton, so torch.compile runs ATen's kernels without fusing them",
        file=sys.stderr,
    )


def _compile(
    original: Callable[..., Any], model_: Any, example_inputs_: Sequence[Any], *args: Any, **kwargs: Any
) -> Any:
    if (
        not isinstance(model_, torch.fx.GraphModule)
        or not _uses_musa(model_, example_inputs_)
        or _has_providers_triton()
    ):
        return original(model_, example_inputs_, *args, **kwargs)
    if torch._inductor.virtualized.V.aot_compilation is True:
        raise NotImplementedError(
            "AOTInductor needs torch_musa and its Triton; use torch.export or torch.compile."
        )
    if generation.is_ours():
        # Inductor applies the settings, also to the backward graph, and then calls this again.
        given = inspect.signature(original).bind(model_, example_inputs_, *args, **kwargs)
        current = torch._inductor.config
        wanted = {
            name: value
            for name, value in generation.settings().items()
            if operator.attrgetter(name)(current) != value
        }
        given.arguments["config_patches"] = {**(given.arguments.get("config_patches") or {}), **wanted}
        return original(*given.args, **given.kwargs)
    from musabridge.redirect.compiler import aten_compiler

    _say_no_triton()
    token = is_compiling_to_aten.set(True)
    try:
        return aten_compiler.compile_graph(model_, example_inputs_)
    finally:
        is_compiling_to_aten.reset(token)


def _replayed(original: Callable[..., Any], model: Any, static_input_idxs: Any = (), **options: Any) -> Any:
    from musabridge.redirect.compiler.replay import Replayed

    return Replayed(model, static_input_idxs, options.get("mutated_input_idxs", ()))


def _check_devices(original: Callable[..., Any], nodes: dict[torch.device, Any]) -> Any:
    """Lets Inductor capture a graph that is all on one `musa` device. By itself it accepts only `cuda`."""
    is_one = [device.type for device in nodes if device.type != "meta"] == ["musa"]
    return None if is_one else original(nodes)


@patch("inductor", after="torch._inductor.compile_fx")
def _inductor(journal: Journal) -> None:
    module = sys.modules["torch._inductor.compile_fx"]
    journal.wrap(module, "compile_fx", _compile)
    if capabilities.current().triton_backends:
        journal.wrap(module, "cudagraphify", _replayed)
        journal.wrap(
            sys.modules["torch._inductor.cudagraph_utils"],
            "check_multiple_devices_or_any_cpu_nodes",
            _check_devices,
        )


def _after_cache_hit(original: Callable[..., Any], graph: Any, cache_info: Any, constants: Any) -> Any:
    """Skips Inductor's steps for our ATen graphs. torch 2.9 assumes that Inductor made every cached graph."""
    return (graph, cache_info) if hasattr(graph, "aten_program") else original(graph, cache_info, constants)


def _prepare_module(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Has torch 2.9 compile the backward graph at once. Later releases have a setting for that."""
    forced = {"force_non_lazy_backward_lowering": True} if is_compiling_to_aten.get() else {}
    return original(*args, **kwargs | forced)


@patch("inductor.cache", after="torch._inductor.codecache")
def _cache(journal: Journal) -> None:
    if not CACHES_ATEN_GRAPHS:
        return
    codecache = sys.modules["torch._inductor.codecache"]
    journal.wrap(codecache.FxGraphCache, "cache_hit_post_compile", _after_cache_hit)
    if not hasattr(importlib.import_module("torch._functorch.config"), "force_non_lazy_backward_lowering"):
        name = "torch._functorch.aot_autograd"
        imports.after_import(
            journal,
            name,
            lambda: journal.wrap(sys.modules[name], "prepare_aot_module_simplified", _prepare_module),
        )
