"""Compares a call on the device with the same call on the CPU."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only


def with_gradients(function, inputs, device):
    def moved(x):
        return x.detach().to(device, copy=True).requires_grad_(x.requires_grad)

    inputs = tree_map_only(torch.Tensor, moved, inputs)
    results = tree_leaves(function(*inputs))
    leaves = [x for x in tree_leaves(inputs) if getattr(x, "requires_grad", False)]
    outputs = [x for x in results if x.requires_grad]
    weights = [(torch.arange(x.numel()) % 7 / 4 - 0.5).view(x.shape).to(x) for x in outputs]
    return [
        x.detach().cpu()
        for x in (*results, *(torch.autograd.grad(outputs, leaves, weights) if leaves else ()))
    ]


def assert_as_on_cpu(function, *inputs, **tolerances):
    actual, expected = (with_gradients(function, inputs, device) for device in ("cuda", "cpu"))
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)
