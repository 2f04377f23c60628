"""A normalisation layer whose forward and backward passes are the kernels of rms_norm.cu."""

from importlib.util import find_spec

import torch

torch.ops.load_library(find_spec("fused_norm._C").origin)


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return torch.ops.fused_norm.forward(x, weight)

    @staticmethod
    def backward(context, gradient):
        return torch.ops.fused_norm.backward(gradient.contiguous(), *context.saved_tensors)


class RMSNorm(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x):
        return _RMSNorm.apply(x.contiguous(), self.weight)
