"""Trains a small network to tell two spirals apart. Written for CUDA: nothing here knows about MUSA."""

import math

import torch
from fused_norm import RMSNorm
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

assert torch.cuda.is_available(), "this script needs a GPU"
device = torch.device("cuda")
print("Training on", torch.cuda.get_device_name())
torch.manual_seed(0)

norm, x = RMSNorm(100).cuda(), torch.randn(8, 100, device=device, requires_grad=True)
outputs = norm(x), nn.functional.rms_norm(x, [100], norm.weight, 1e-6)
ours, torchs = ((y, *torch.autograd.grad(y.sin().sum(), (x, norm.weight))) for y in outputs)
torch.testing.assert_close(ours, torchs)
print("The kernels' results and gradients are those of torch's rms_norm")

labels = torch.arange(1024) % 2
radius = torch.rand(1024) * 0.9 + 0.1
angle = 2 * math.pi * radius + math.pi * labels
points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
loader = DataLoader(TensorDataset(points, labels), batch_size=128, shuffle=True, pin_memory=True)

layers = nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), RMSNorm(64), nn.GELU(), nn.Linear(64, 2)
model = nn.Sequential(*layers).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)

for epoch in range(1, 21):
    for inputs, targets in loader:
        inputs, targets = inputs.to(device, non_blocking=True), targets.to(device, non_blocking=True)
        loss = nn.functional.cross_entropy(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if epoch % 5 == 0:
        print(f"epoch {epoch:2}  loss {loss.item():.4f}")

accuracy = (model(points.cuda()).argmax(dim=1) == labels.cuda()).float().mean()
print(f"accuracy {accuracy.item():.1%}, peak memory {torch.cuda.max_memory_allocated() // 1024} KiB")
print("The result, as torch prints it:", accuracy)
