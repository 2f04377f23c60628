"""Makes traced code take the branches that it takes when run eagerly."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect.cuda_devices import reported_cuda_version
from musabridge.redirect.forwarding import translating
from musabridge.redirect.views import traced_code_sees_cuda


def _variables(name: str) -> Any:
    return sys.modules[f"torch._dynamo.variables.{name}"]


def _constant(value: Any) -> Any:
    return _variables("constant").ConstantVariable.create(value)


def _is_cuda(original: Callable[..., Any], variable: Any, tracer: Any) -> Any:
    if variable.device is None or variable.device.type != "musa":
        return original(variable, tracer)
    return _constant(True)


def _build_variable(
    original: Callable[..., Any], tracer: Any, value: Any, source: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """`torch.version.cuda` is a constant of the traced code. A guard would read it in another view."""
    if getattr(source, "member", None) == "cuda" and getattr(source.base, "member", None) == "version":
        return _constant(reported_cuda_version(traced_code_sees_cuda()))
    return original(tracer, value, source, *args, **kwargs)


@patch("dynamo", after="torch._dynamo")
def _dynamo(journal: Journal) -> None:
    journal.wrap(_variables("tensor").TensorVariable, "method_attr_is_cuda", _is_cuda)
    journal.wrap(_variables("base").VariableTracker, "build", _build_variable)
    # Left in the graph, these would be answered for whoever runs it.
    for query in (torch.cuda.is_available, torch.cuda.get_device_capability, torch.cuda.get_arch_list):
        journal.set_item(_variables("torch").constant_fold_functions, query, None)


@patch("FakeTensor", after="torch._subclasses.fake_tensor")
def _fake_tensor(journal: Journal) -> None:
    # A fake factory call ends above the kernels that redirect the real one.
    journal.wrap(torch._subclasses.fake_tensor.FakeTensor, "__new__", translating)
