"""Twelve ordinary workloads on the NVIDIA emulator, beside native CUDA. Exits 1 if a target is missed.

    workloads.py [NAME ...]

Each side has one process, and the two take turns at each step. It needs transformers, diffusers,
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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from workload_models import WORKLOADS

SIDES = {
    "cuda": [],
    "musa": [sys.executable, "-m", "musabridge", "run", "--emulate", "nvidia", "--no-fallback"],
}
MEAN, WORST, MEMORY, ERROR = 1.20, 1.6, 1.25, 0.05
STEPS = 11


class Side:
    """What a worker process does when it is asked."""

    def prepare(self, name: str, file: str) -> None:
        vars(self).clear()
        gc.collect()
        torch.cuda.empty_cache()
        torch.manual_seed(0)
        self.step, probe = WORKLOADS[name]()
        torch.save(probe().detach().float().cpu(), file)
        self.seconds(), self.seconds()
        torch.cuda.reset_peak_memory_stats()

    def seconds(self) -> float:
        start = time.perf_counter()
        self.step()
        torch.cuda.synchronize()
        return time.perf_counter() - start

    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_allocated()


def serve() -> None:
    warnings.simplefilter("ignore")
    side, answers, sys.stdout = Side(), sys.stdout, sys.stderr
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(side, method)(*arguments)), file=answers, flush=True)


def ask(worker: Any, *question: str) -> Any:
    print(json.dumps(question), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline() or sys.exit(f"A worker failed at: {' '.join(question)}"))


def measure(workers: dict[str, Any], name: str, folder: str) -> tuple[float, float, float, float]:
    """CUDA's seconds, the ratios of time and memory, and the error."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda side: ask(workers[side], "prepare", name, f"{folder}/{side}"), workers))
    rounds = [[ask(worker, "seconds") for worker in workers.values()] for _ in range(STEPS)]
    cuda, musa = map(statistics.median, zip(*rounds, strict=True))
    cuda_bytes, musa_bytes = (ask(worker, "peak_bytes") for worker in workers.values())
    expected, actual = (torch.load(Path(folder, side)) for side in workers)
    return cuda, musa / cuda, musa_bytes / cuda_bytes, float((actual - expected).norm() / expected.norm())


def main(names: list[str]) -> int:
    words = [sys.executable, __file__, "--serve"]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = {side: subprocess.Popen([*launcher, *words], **pipes) for side, launcher in SIDES.items()}
    rows = []
    print(f"{'':16} {'CUDA':>9} {'time':>6} {'memory':>6} {'error':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for name in names or WORKLOADS:
            seconds, *row = measure(workers, name, folder)
            rows.append(row)
            print("{:16} {:6.1f} ms {:6.2f} {:6.2f} {:8.1e}".format(name, seconds * 1000, *row), flush=True)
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
