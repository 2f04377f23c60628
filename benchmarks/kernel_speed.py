"""Time ported kernels against their originals on one NVIDIA GPU, and exit 1 if a ratio misses its target.

FOLDER holds both builds, in `cuda` and `musa`: `make gpu-extensions` leaves them there. The two sides take
turns. A kernel's time is its best over all turns, measured with events around a queue of launches.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

LAUNCHERS = {"cuda": [], "musa": [sys.executable, "-m", "musabridge", "run", "--emulate", "nvidia"]}
TURNS, REPEATS, LAUNCHES = 2, 7, 20
Kernels = Iterator[tuple[str, Callable[[], object]]]


def random(*size: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.randn(*size, device="cuda").to(dtype)


def projects(folder: Path) -> Kernels:
    """Launchers are called directly, to keep torch's own kernels out of the time where that is possible."""
    sys.path.insert(0, str(folder))
    import causal_conv1d_cuda as conv
    import spatial_correlation_sampler_backend as correlation

    weight, bias = random(4096, 4, dtype=torch.float32), random(4096, dtype=torch.float32)
    for layout, x in (
        ("", random(8, 4096, 2048)),
        (", channels last", random(8, 2048, 4096).transpose(1, 2)),
    ):
        out, sums = torch.empty_like(x), (torch.zeros_like(weight), torch.zeros_like(bias))
        given = x, weight, bias
        yield (
            f"causal_conv1d_fwd{layout}",
            partial(conv.causal_conv1d_fwd, *given, None, None, out, None, True),
        )
        backward = *given, x, None, None, None, out, *sums, None, True
        yield f"causal_conv1d_bwd{layout}", partial(conv.causal_conv1d_bwd, *backward)
    images = [random(4, 64, 64, 64, dtype=torch.float32) for _ in range(2)]
    yield "correlation forward", partial(correlation.forward, *images, 1, 1, 21, 21, 0, 0, 1, 1, 1, 1, 1, 1)


def vllm(folder: Path) -> Kernels:
    torch.ops.load_library(folder / "vllm.so")
    ops, x = torch.ops._C, random(8192, 8192)
    yield "silu_and_mul", partial(ops.silu_and_mul, random(8192, 4096), x)
    yield "rms_norm", partial(ops.rms_norm, torch.empty_like(x), x, random(8192), 1e-6)
    yield "fused_add_rms_norm", partial(ops.fused_add_rms_norm, x, random(8192, 8192), random(8192), 1e-6)
    positions = torch.arange(8192).cuda()
    yield "rotary_embedding", partial(ops.rotary_embedding, positions, x, None, 128, random(8192, 128), True)
    tables, lengths = torch.randperm(8192).int().view(64, 128).cuda(), torch.full((64,), 2048).int().cuda()
    one = torch.ones(()).cuda()
    for dtype in (torch.float16, torch.bfloat16):
        out, query = (random(64, 32, 128, dtype=dtype) for _ in range(2))
        caches = random(8192, 8, 16, 16, 8, dtype=dtype), random(8192, 8, 128, 16, dtype=dtype)
        rest = 8, 0.1, tables, lengths, 16, 2048, None, "auto", one, one, 0, 0, 0, 64, 0
        yield f"paged_attention_v1, {dtype}", partial(ops.paged_attention_v1, out, query, *caches, *rest)


# Each suite, and the most that its ported kernels may take. vLLM's have inline PTX to translate.
SUITES = {"projects": (projects, 1.03), "vllm": (vllm, 1.10)}


def microseconds(launch: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(LAUNCHES):  # The host gets ahead of the GPU, so its own time does not count.
            launch()
        start.record()
        for _ in range(LAUNCHES):
            launch()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / LAUNCHES)
    return min(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--side", choices=LAUNCHERS, help="measure only this side, and print JSON")
    args = parser.parse_args()
    if args.side:
        kernels = (
            (suite, *each) for suite in args.suites for each in SUITES[suite][0](args.folder / args.side)
        )
        print(json.dumps([(suite, name, microseconds(launch)) for suite, name, launch in kernels]))
        return 0

    best: dict[tuple[str, str], dict[str, float]] = {}
    for side, launcher in list(LAUNCHERS.items()) * TURNS:
        words = [*launcher, sys.executable, __file__, os.fspath(args.folder), *args.suites, "--side", side]
        for suite, name, time in json.loads(subprocess.check_output(words).splitlines()[-1]):
            times = best.setdefault((suite, name), {})
            times[side] = min(time, times.get(side, time))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    missed = False
    for (suite, name), times in best.items():
        ratio, target = times["musa"] / times["cuda"], SUITES[suite][1]
        missed |= ratio > target
        print(
            f"{name:40} {times['cuda']:8.1f} us, ported {times['musa']:8.1f} us: {ratio:.3f} (limit {target})"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
