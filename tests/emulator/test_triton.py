import importlib.util

import pytest
from support import EMULATOR, cli

PROGRAM = """
import torch, triton, triton.language as tl

@triton.autotune([triton.Config({}, num_warps=each) for each in (1, 2)], [], restore_value=["x"])
@triton.jit
def double(x, size: tl.constexpr):
    at = x + tl.arange(0, size)
    tl.store(at, 2 * tl.load(at))

with torch.cuda.stream(torch.cuda.Stream()):
    torch.cuda._sleep(100_000_000)
    x = torch.arange(4.0, device="cuda")
    double[(1,)](x, 4)
    print(x)
"""


AS_ON_A_GPU = """
import torch, triton, triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def compute(table, out):
    at = tl.arange(0, 16)
    square = at[:, None] * 16 + at[None, :]
    x = tl.load(tl.load(table).to(tl.pointer_type(tl.bfloat16)) + square)
    tl.store(out + square, libdevice.tanh(tl.dot(x * x, x)).to(tl.bfloat16))

x, out = torch.zeros(2, 16, 16, dtype=torch.bfloat16, device="cuda")
table = torch.tensor([x.data_ptr()], device="cuda")
compute[(1,)](table, out)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    compute[(1,)](table, out)
x.copy_(torch.randn(16, 16) / 2)
graph.replay()
expected = ((x * x).cpu().float() @ x.cpu().float()).tanh().bfloat16()
assert (out.cpu() != expected).sum() <= 2
torch.testing.assert_close(out.cpu(), expected)
"""

ALIASED = """
import torch, triton, triton.language as tl
from triton.language import store

power = tl.exp2

@triton.jit
def compute(x, out):
    store(out + tl.program_id(0), power(tl.load(x + tl.program_id(0))))

def grid(arguments):
    arguments["x"] = arguments["x"] + 1
    return (arguments["x"].numel(),)

x, out = torch.arange(3.0, device="cuda"), torch.zeros(3, device="cuda")
compute[grid](x, out)
assert out.round().tolist() == [2, 4, 8], out
"""

COMPILED = """
import copy, sys, torch
from torch._inductor import metrics

nn = torch.nn
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Flatten(2), nn.Linear(36, 16))
model = model.append(nn.TransformerEncoderLayer(16, 2, 32, 0, batch_first=True)).cuda()
twin = copy.deepcopy(model)
fast = torch.compile(twin, mode=sys.argv[1])
for batch in 4, 4, 4, 4, 6, 6, 6:
    x = torch.randn(batch, 3, 8, 8, device="cuda")
    # Two forward passes before the backward one.
    losses = [run(x).sin().mean() + run(x * 2).cos().mean() for run in (model, fast)]
    sum(losses).backward()
    states = [([p.grad for p in own.parameters()], list(own.buffers())) for own in (model, twin)]
    torch.testing.assert_close(*zip(losses, states), rtol=1e-3, atol=1e-3)
assert metrics.generated_kernel_count
"""

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


@pytest.mark.skipif(EMULATOR != "nvidia", reason="the interpreter does not serve Inductor")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_generates_kernels_that_train(mode, tmp_path):
    (tmp_path / "program.py").write_text(COMPILED)
    done = cli(
        "run",
        "--emulate",
        "nvidia",
        "--no-fallback",
        tmp_path / "program.py",
        mode,
        TORCHINDUCTOR_CACHE_DIR=tmp_path,
    )
    assert "no Triton" not in done.stderr


def test_a_triton_kernel_runs_on_the_current_stream(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    printed = cli("run", "--emulate", EMULATOR, tmp_path / "program.py").stdout
    assert printed == "tensor([0., 2., 4., 6.], device='musa:0')\n"


def test_a_captured_kernel_follows_a_pointer_and_computes_in_bfloat16(tmp_path):
    (tmp_path / "program.py").write_text(AS_ON_A_GPU)
    cli("run", "--emulate", EMULATOR, tmp_path / "program.py")


def test_a_kernel_calls_aliases_and_its_grid_replaces_an_argument(tmp_path):
    (tmp_path / "program.py").write_text(ALIASED)
    cli("run", "--emulate", EMULATOR, tmp_path / "program.py")
