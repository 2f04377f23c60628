"""Twelve ordinary workloads on the NVIDIA emulator, beside native CUDA. Exits 1 if a target is missed.

    workloads.py [NAME ...]

Each side has one process, and the two take turns at each workload. It needs transformers, diffusers,
timm, torchvision and torch_geometric. Weights and inputs are random, and the same on both sides.
"""

import gc
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch
from workload_models import WORKLOADS

SIDES = {
    "cuda": [],
    "musa": [sys.executable, "-m", "musabridge", "run", "--emulate", "nvidia", "--no-fallback"],
}
MEAN, WORST, MEMORY, ERROR = 1.20, 1.6, 1.25, 0.05


def measure(name: str, file: str) -> dict[str, float]:
    torch.manual_seed(0)
    step, probe = WORKLOADS[name]()
    torch.save(probe().detach().float().cpu(), file)
    step(), step()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    times: list[float] = []
    while len(times) < 9 and sum(times) < 3:
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return {"seconds": statistics.median(times), "bytes": torch.cuda.max_memory_allocated()}


def serve() -> None:
    warnings.simplefilter("ignore")
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        print(json.dumps(measure(*json.loads(line))), file=answers, flush=True)
        gc.collect()
        torch.cuda.empty_cache()


def ask(worker: Any, *question: str) -> Any:
    print(json.dumps(question), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline() or sys.exit(f"{question[0]} failed"))


def main(names: list[str]) -> int:
    words = [sys.executable, __file__, "--serve"]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = {side: subprocess.Popen([*launcher, *words], **pipes) for side, launcher in SIDES.items()}
    rows = []
    print(f"{'':16} {'CUDA':>9} {'time':>6} {'memory':>6} {'error':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for name in names or WORKLOADS:
            cuda, musa = (ask(worker, name, f"{folder}/{side}") for side, worker in workers.items())
            expected, actual = (torch.load(Path(folder, side)) for side in SIDES)
            error = float((actual - expected).norm() / expected.norm())
            rows.append((musa["seconds"] / cuda["seconds"], musa["bytes"] / cuda["bytes"], error))
            print(
                "{:16} {:6.1f} ms {:6.2f} {:6.2f} {:8.1e}".format(name, cuda["seconds"] * 1000, *rows[-1]),
                flush=True,
            )
    for worker in workers.values():
        worker.communicate()
    times, memories, errors = zip(*rows, strict=True)
    mean = statistics.geometric_mean(times)
    print(f"geometric mean {mean:.2f} (target {MEAN}), worst {max(times):.2f} (target {WORST})")
    return int(
        not (
            mean <= MEAN
            and max(times) <= WORST
            and max(memories) <= MEMORY
            and all(each <= ERROR for each in errors)
        )
    )


if __name__ == "__main__":
    sys.exit(serve() if sys.argv[1:] == ["--serve"] else main(sys.argv[1:]))  # type: ignore[func-returns-value]
