"""The older cards: their warps, shared memory and types."""

import pytest
from support import cpu_emulator_only, execute, run

from musabridge.core.provider import Provider
from musabridge.cuda_home import extensions

pytestmark = cpu_emulator_only

# A reduction that takes a warp for 32 lanes in one line and for warpSize in the next.
PROGRAM = """
#include <stdio.h>
__global__ void count(int* total) {
  int value = 1;
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(0xffffffff, value, step);
  if (threadIdx.x % warpSize == 0) atomicAdd(total, value);
}
int main() {
  int *device, got = 0;
  cudaMalloc(&device, sizeof got);
  cudaMemset(device, 0, sizeof got);
  count<<<1, 256>>>(device);
  const bool launched = cudaGetLastError() == cudaSuccess;
  cudaMemcpy(&got, device, sizeof got, cudaMemcpyDeviceToHost);
  cudaDeviceProp card;
  cudaGetDeviceProperties(&card, 0);
  const int most = card.sharedMemPerBlockOptin;
  const auto allows = [](int bytes) {
    return !cudaFuncSetAttribute(count, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  };
  printf("%d %d %d %d %d%d", launched, got, card.warpSize, most >> 10, allows(most), allows(most + 1));
}
"""


def build(folder, card, name, text, status=0):
    (folder / name).write_text(text)
    nvcc = extensions.cuda_home(Provider("emulator", emulator="cpu")) / "bin" / "nvcc"
    return execute(
        [nvcc, folder / name, "-o", folder / "program"], status, MUSABRIDGE_EMULATOR_CARD=card
    ).stderr


def output(folder, card):
    return execute([folder / "program"], MUSABRIDGE_EMULATOR_CARD=card)


@pytest.mark.parametrize(("card", "shared"), [("S80", 28), ("S4000", 72), ("S5000", 192)])
def test_a_ported_reduction_is_right_on_each(tmp_path, card, shared):
    build(tmp_path, card, "k.cu", PROGRAM)
    assert output(tmp_path, card).stdout == f"1 256 32 {shared} 10"


def test_unported_it_meets_warps_of_128_and_runs_only_on_its_card(tmp_path):
    build(tmp_path, "S4000", "k.mu", PROGRAM.replace("cuda", "musa"))
    assert output(tmp_path, "S4000").stdout == "1 64 128 72 10"
    elsewhere = output(tmp_path, "S5000")
    assert elsewhere.stdout.startswith("0 0") and "built for mp_22, and the card is mp_31" in elsewhere.stderr


def test_what_a_card_lacks_stops_the_build(tmp_path):
    tiles = """
        __global__ void tiles(int* out) {
          __shared__ int a[4000], b[4000];
          a[threadIdx.x] = b[threadIdx.x] = *out, __syncthreads(), *out = a[1] + b[2];
        }
        int main() {}
    """
    sums = """#include <cuda_bf16.h>
        __global__ void sums(__nv_bfloat16* x) { x[0] = __float2bfloat16(1),
          x[1] = x[0] + x[1]; }
        int main() {}
    """
    assert "tiles(int*) has 32000 bytes of shared memory" in build(tmp_path, "S80", "k.cu", tiles, 1)
    errors = build(tmp_path, "S80", "k.cu", sums, 1)
    assert "k.cu:3:" in errors and "no bfloat16 arithmetic" in errors
    build(tmp_path, "S4000", "k.cu", tiles + sums.replace("main", "other"))


def test_bfloat16_and_tf32_give_right_values_on_a_card_without_them():
    code = """
        import torch
        assert not torch.cuda.is_bf16_supported() and torch.cuda.get_device_properties(0).warp_size == 32
        torch.backends.cuda.matmul.allow_tf32 = True
        exact = torch.full((8, 8), 1 + 2**-15).cuda()
        assert (exact @ torch.eye(8).cuda() == exact).all()

        def step(device):
            torch.manual_seed(0)
            nn = torch.nn
            layers = nn.Conv1d(2, 4, 1), nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Softmax(-1)
            model = nn.Sequential(*layers).to(device).bfloat16()
            x = torch.randn(3, 6, 2).to(device).bfloat16().mT
            y = torch.cat([model(x), torch.ones(1, 4, 8, dtype=x.dtype, device=device)]).T.contiguous()
            y[1:, :, 0].square().sum().backward()
            return [each.float().cpu() for each in (y, *(each.grad for each in model.parameters()))]

        torch.testing.assert_close(step("cuda"), step("cpu"), atol=2e-2, rtol=2e-2)
    """
    assert "mm" in run(code, "--card", "S80", "--report").stderr
