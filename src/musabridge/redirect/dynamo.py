"""Makes traced code take the branches that it takes when run eagerly."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect.forwarding import translating


def _is_cuda(original: Callable[..., Any], variable: Any, tracer: Any) -> Any:
    if variable.device is None or variable.device.type != "musa":
        return original(variable, tracer)
    return sys.modules["torch._dynamo.variables.constant"].ConstantVariable.create(True)


@patch("dynamo", after="torch._dynamo")
def _dynamo(journal: Journal) -> None:
    journal.wrap(
        sys.modules["torch._dynamo.variables.tensor"].TensorVariable, "method_attr_is_cuda", _is_cuda
    )


@patch("FakeTensor", after="torch._subclasses.fake_tensor")
def _fake_tensor(journal: Journal) -> None:
    # A fake factory call ends above the kernels that redirect the real one.
    journal.wrap(torch._subclasses.fake_tensor.FakeTensor, "__new__", translating)
