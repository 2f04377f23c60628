"""Builds aten.cu and checks its kernels. It ends by printing the error of one that fails."""

from pathlib import Path

import torch
from torch.utils.cpp_extension import load

load("aten_kernels", [str(Path(__file__).with_suffix(".cu"))], is_python_module=False)
kernels = torch.ops.aten_kernels

for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
    x = torch.randint(-1, 2, (101, 5)).to(dtype).T
    rows, columns = (torch.zeros(size, dtype=dtype, device="cuda") for size in x.shape)
    kernels.sums(x.cuda(), rows, columns)
    torch.testing.assert_close((rows.cpu(), columns.cpu()), (x.abs().sum(1), x.sum(0)), rtol=0, atol=0)

graph, on_gpu = torch.cuda.CUDAGraph(), x.cuda()
with torch.cuda.graph(graph):
    kernels.sums(on_gpu, rows, columns)
graph.replay()
graph.replay()
assert torch.equal(columns.cpu(), 3 * x.sum(0))

z = torch.randn(9, dtype=torch.complex64)
kernels.exp_(exponentials := z.cuda())
torch.testing.assert_close(exponentials.cpu(), z.exp())

try:
    kernels.sums(on_gpu.fill_(torch.nan), rows, columns)
    torch.cuda.synchronize()
except RuntimeError as error:
    print(error)
