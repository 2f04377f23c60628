"""GPT-2, a Llama-style block and ResNet-18, for tests and benchmarks."""

import torch
from torch import nn
from torch.nn import functional


class Gpt2Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = (
            each.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for each in self.qkv(self.norms[0](x)).chunk(3, 2)
        )
        x = x + self.project(
            functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        )
        return x + self.mlp(self.norms[1](x))


class Gpt2(nn.Module):
    """The defaults are GPT-2 small's, with the vocabulary padded to a multiple of 64."""

    def __init__(self, vocabulary=50304, width=768, heads=12, layers=12):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(1024, width)
        self.blocks = nn.Sequential(*(Gpt2Block(width, heads) for _ in range(layers)), nn.LayerNorm(width))
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, ids):
        x = self.tokens(ids) + self.positions(torch.arange(ids.size(1), device=ids.device))
        logits = functional.linear(self.blocks(x), self.tokens.weight)
        return functional.cross_entropy(logits.flatten(0, 1), ids.roll(-1, 1).flatten())


class LlamaBlock(nn.Module):
    """RMSNorm, rotary positions, grouped-query attention and SwiGLU."""

    def __init__(self, width=64, heads=4, kv_heads=2):
        super().__init__()
        self.size, self.counts = width // heads, (heads, kv_heads, kv_heads)
        self.norms = nn.ModuleList([nn.RMSNorm(width), nn.RMSNorm(width)])
        self.qkv = nn.Linear(width, sum(self.counts) * self.size, bias=False)
        self.project, self.down = nn.Linear(width, width, bias=False), nn.Linear(2 * width, width, bias=False)
        self.gate_and_up = nn.Linear(width, 4 * width, bias=False)

    def rotated(self, x):
        rates = 10000 ** (-torch.arange(0, self.size, 2, device=x.device) / self.size)
        angles = torch.outer(torch.arange(x.size(2), device=x.device), rates).repeat(1, 2)
        first, second = x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

    def forward(self, x):
        q, k, v = (
            self.qkv(self.norms[0](x)).unflatten(2, (-1, self.size)).transpose(1, 2).split(self.counts, 1)
        )
        mixed = functional.scaled_dot_product_attention(
            self.rotated(q), self.rotated(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        gate, up = self.gate_and_up(self.norms[1](x)).chunk(2, -1)
        return (x + self.down(functional.silu(gate) * up)).square().mean()


def convolution(inputs, outputs, size, stride):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.main = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.ReLU(True), convolution(outputs, outputs, 3, 1)
        )
        self.skip = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return functional.relu(self.main(x) + self.skip(x))


class ResNet18(nn.Sequential):
    def __init__(self):
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        stem = convolution(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
        super().__init__(*stem, *map(Residual, widths, widths[1:]), *head)

    def forward(self, images):
        return functional.cross_entropy(
            super().forward(images), torch.arange(len(images), device=images.device)
        )
