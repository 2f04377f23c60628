import pytest
from support import EMULATOR, cli

PROGRAM = """
import torch, triton, triton.language as tl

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


@pytest.mark.skipif(EMULATOR != "nvidia", reason="only NVIDIA's emulator has a Triton")
def test_a_triton_kernel_runs_on_the_current_stream(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    printed = cli("run", "--emulate", "nvidia", tmp_path / "program.py").stdout
    assert printed == "tensor([0., 2., 4., 6.], device='musa:0')\n"
