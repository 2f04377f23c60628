"""Compiles a graph to calls of ATen's kernels, through AOTAutograd and its cache. It imports Inductor."""

import operator
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.aot_autograd import SerializableAOTDispatchCompiler
from torch._functorch.partitioners import default_partition
from torch._inductor.output_code import CompiledFxGraph, OutputCode
from torch.fx.graph_module import _format_import_block
from torch.package import sys_importer

from musabridge.redirect.compiler.inductor import CACHES_ATEN_GRAPHS

# A cache entry is saved once both graphs exist, so the backward one is compiled at once too.
_SETTINGS = ("bundled_autograd_cache", "force_non_lazy_backward_lowering")
# torch 2.9 caches no other type than Inductor's own.
_CacheableCode: Any = CompiledFxGraph if torch.__version__ < "2.10" else OutputCode


def _dimension_order(value: Any) -> list[int] | None:
    """From the widest stride to the narrowest, if the traced value is a dense GPU tensor."""
    if not isinstance(value, torch.Tensor) or value.device.type != "musa" or value.layout != torch.strided:
        return None
    sizes, strides = (
        [each if isinstance(each, int) else each.node.hint for each in numbers]
        for numbers in (value.shape, value.stride())
    )
    if value.dim() < 2 or None in (*sizes, *strides):
        return None
    order = sorted(range(value.dim()), key=lambda dim: -strides[dim])
    return (
        order if torch.empty_strided(sizes, strides, device="meta").permute(order).is_contiguous() else None
    )


def laid_out(tensor: torch.Tensor, order: list[int], inverse: list[int]) -> torch.Tensor:
    permuted = tensor.permute(order)
    return tensor if permuted.is_contiguous() else permuted.contiguous().permute(inverse)


def _keep_traced_layouts(module: torch.fx.GraphModule) -> None:
    """The graph's views rely on the strides that tracing predicted, and a kernel may choose others."""
    graph = module.graph
    for node in list(graph.nodes):
        producer = node.args[0] if node.target is operator.getitem else node
        op = getattr(producer, "target", None)
        is_new = isinstance(op, torch._ops.OpOverload) and not any(
            each.alias_info for each in op._schema.returns
        )
        if is_new and (order := _dimension_order(node.meta.get("val"))):
            inverse = [order.index(dim) for dim in range(len(order))]
            users = set(node.users)
            with graph.inserting_after(node):
                if order == sorted(order):
                    fixed = graph.call_method("contiguous", (node,))
                else:
                    fixed = graph.call_function(laid_out, (node, order, inverse))
            node.replace_all_uses_with(fixed, users.__contains__)
    for child in module.children():
        if isinstance(child, torch.fx.GraphModule):
            _keep_traced_layouts(child)
    module.recompile()


class _Program:
    """A graph as source code. A pickled GraphModule is traced again, which would freeze its factory calls."""

    def __init__(self, module: torch.fx.GraphModule) -> None:
        code = module.graph.python_code("self")
        self.source = _format_import_block(code.globals, sys_importer) + code.src
        attributes = {
            str(node.target): getattr(module, node.target) for node in module.graph.find_nodes(op="get_attr")
        }
        self.attributes = {
            name: _Program(value) if isinstance(value, torch.fx.GraphModule) else value
            for name, value in attributes.items()
        }

    def load(self) -> Callable[..., Any]:
        namespace: dict[str, Any] = {"__name__": __name__}
        exec(compile(self.source, "<compiled graph>", "exec"), namespace)
        owner = SimpleNamespace(
            **{
                name: value.load() if isinstance(value, _Program) else value
                for name, value in self.attributes.items()
            }
        )
        return namespace["forward"].__get__(owner)  # type: ignore[no-any-return]


class _AtenGraph(_CacheableCode):  # type: ignore[misc]
    """A graph of ATen calls, in the form that AOTAutograd's cache stores."""

    compiled_fn_runner = None  # CompiledFxGraph's destructor reads this.

    def __init__(self, module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> None:
        _keep_traced_layouts(module)
        self.aten_program = _Program(module)
        self.current_callable: Callable[..., Any] | None = module.forward
        self._boxed_call = True

    def __call__(self, inputs: Sequence[Any]) -> Any:
        assert self.current_callable
        return self.current_callable(*inputs)

    def prepare_for_serialization(self) -> None:
        self.current_callable = None

    def post_compile(self, *args: Any, **kwargs: Any) -> None:
        self.current_callable = self.aten_program.load()

    def set_triton_bundle(self, triton_bundle: Any) -> None:
        """It has no Triton kernels to bundle."""

    def __repr__(self) -> str:
        return self.aten_program.source


def _runs_as_traced(graph: torch.fx.GraphModule) -> bool:
    """Whether Dynamo itself will call the result, and the graph has no operator that traces at each call."""
    # Precompilation stores what the backend returns.
    is_stored = getattr(config, _SETTINGS[0], False) or getattr(
        torch._dynamo.config, "caching_precompile", False
    )
    has_subgraphs = any(isinstance(node.target, torch._ops.HigherOrderOperator) for node in graph.graph.nodes)
    return hasattr(graph, "compile_subgraph_reason") and not is_stored and not has_subgraphs


def compile_graph(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
    # The graph is not from Dynamo, so it consists of ATen calls already.
    if torch._guards.TracingContext.try_get() is None:
        return graph
    # Each direction needs its own compiler, because torch changes the backward one in place.
    forward, backward = (
        SerializableAOTDispatchCompiler(_AtenGraph, _AtenGraph) if CACHES_ATEN_GRAPHS else _AtenGraph
        for _ in range(2)
    )
    backend = aot_autograd(
        fw_compiler=forward,
        bw_compiler=backward,
        # Recomputing in the backward pass pays only where it is fused.
        partition_fn=default_partition,
        keep_inference_input_mutations=True,
    )
    with config.patch({name: True for name in _SETTINGS if hasattr(config, name)}):
        compiled = backend(graph, inputs)
    # Dynamo's graph makes the program's own calls. That is quicker than calling their decomposed parts from
    # Python. The ATen graph is still compiled, because programs that save the compiler's cache need an entry
    # there.
    return graph.forward if _runs_as_traced(graph) else compiled
