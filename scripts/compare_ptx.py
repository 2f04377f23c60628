"""Compare translated PTX with the real instructions on an NVIDIA GPU (compute capability 9.0).

    compare_ptx.py FOLDER [--compile-only]

Writes one standalone program to FOLDER, builds it with nvcc and runs it. It exits 1 on any difference,
and leaves FOLDER/ptx_recorded.json, which is tests/port/ptx_recorded.json when examples change.
"""

import argparse
import json
import struct
import subprocess
import sys
from pathlib import Path

from musabridge.port import INCLUDE_DIR

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from port import ptx_examples as ptx

COMPARED, RECORDED = 4096, 40
MAIN = """
#include <stdio.h>
#include <vector>
__global__ void run(const u64* inputs, u64* memory, u64* results) {
  alignas(16) __shared__ u64 tiles[BLOCK_SIZE][2];
  const size_t n = (size_t(blockIdx.y) * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  const u64* x = inputs + 4 * n;
  for (int side = 0; side < 2; ++side) {
    u64* m = memory + 8 * n + 4 * side;
    for (int k = 0; k < 4; ++k) m[k] = x[k];
    __threadfence();
    u64* tile = tiles[threadIdx.x];
    results[2 * n + side] = side ? translated(blockIdx.y, x, m, tile) : real(blockIdx.y, x, m, tile);
  }
}
int main() {
  const size_t n = size_t(EXAMPLES) * COUNT;
  std::vector<u64> host(4 * n);
  if (fread(host.data(), 32, n, stdin) != n) return 2;
  u64* device;
  cudaMalloc(&device, 14 * 8 * n);
  cudaMemcpy(device, host.data(), 32 * n, cudaMemcpyHostToDevice);
  run<<<dim3(COUNT / BLOCK_SIZE, EXAMPLES), BLOCK_SIZE>>>(device, device + 4 * n, device + 12 * n);
  cudaMemcpy(host.data(), device + 12 * n, 16 * n, cudaMemcpyDeviceToHost);
  if (cudaError_t error = cudaGetLastError()) return fprintf(stderr, "%s\\n", cudaGetErrorString(error)), 1;
  fwrite(host.data(), 16, n, stdout);
}
"""


def build(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "musa_fp16.h").write_text("#include <cuda_fp16.h>\n")
    source, program = folder / "compare.cu", folder / "compare"
    sizes = {"__MUSACC__": "", "EXAMPLES": len(ptx.EXAMPLES), "COUNT": COMPARED, "BLOCK_SIZE": ptx.BLOCK_SIZE}
    defines = "".join(f"#define {name} {value}\n" for name, value in sizes.items())
    source.write_text(
        defines + ptx.PRELUDE + ptx.function("real", False) + ptx.function("translated", True) + MAIN
    )
    subprocess.run(
        ["nvcc", "-arch=sm_90", "-I", INCLUDE_DIR, "-I", folder, source, "-o", program], check=True
    )
    return program


def compare(program: Path) -> int:
    inputs = ptx.packed_inputs(COMPARED)
    output = subprocess.run([program], input=inputs, stdout=subprocess.PIPE, check=True).stdout
    results = list(struct.iter_unpack("2Q", output))
    recorded, failures = {}, 0
    for number, example in enumerate(ptx.EXAMPLES):
        pairs = results[number * COMPARED : (number + 1) * COMPARED]
        if example in ptx.ON_ONE_THREAD:
            recorded[example.name] = " ".join(f"{real:x}" for real, _ in pairs[:RECORDED])
        if wrong := [n for n, pair in enumerate(pairs) if not ptx.agree(example, *pair)]:
            failures += 1
            given = struct.unpack_from("4Q", inputs, 32 * (number * COMPARED + wrong[0]))
            values = [f"{value:x}" for value in (*given, *pairs[wrong[0]])]
            print(
                f"{example.name}: {len(wrong)} differ; {values[:4]} gave {values[4]}, translated {values[5]}"
            )
    program.with_name("ptx_recorded.json").write_text(json.dumps(recorded, indent=0) + "\n")
    print(f"{len(ptx.EXAMPLES) - failures} of {len(ptx.EXAMPLES)} examples agree on {COMPARED} inputs each.")
    return 1 if failures else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--compile-only", action="store_true")
    args = parser.parse_args()
    built = build(args.folder.resolve())
    sys.exit(0 if args.compile_only else compare(built))
