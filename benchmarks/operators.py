"""A GPT-2-small training step against the same step without musabridge, and `isfinite` behind queued work.

On the CPU emulator the reference is eager CPU. With `--emulate nvidia` it is native CUDA, and the peak
memory counts the emulator's own temporaries too. Each side runs in a process of its own.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

import musabridge

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from models import Gpt2

# precision, batch, length, timed steps
CASES = {
    "cpu": [("float32", 2, 256, 3)],
    "nvidia": [("bfloat16", 32, 1024, 8), ("bfloat16", 64, 1024, 8), ("float32", 16, 1024, 4)],
}
TARGETS = {"cpu": 1.5, "nvidia": 1.15}


def train(device: str, precision: str, batch: int, length: int, steps: int) -> dict[str, float]:
    torch.manual_seed(0)
    model, ids = Gpt2().to(device), torch.randint(50257, (batch, length)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    times = []
    for _ in range(steps + 2):
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
            loss = model(ids)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        getattr(torch, device).synchronize()
        times.append(time.perf_counter() - start)
    peak = 0 if device == "cpu" else getattr(torch, device).max_memory_allocated()
    if device == "musa" and musabridge.status()["emulator"] == "nvidia":
        peak += torch._C._cuda_memoryStats(0)["allocated_bytes"]["all"]["peak"]
    return {"seconds": statistics.median(times[2:]), "peak": peak, "loss": loss.item()}


def isfinite_share() -> float:
    x = torch.ones(1 << 16, device="musa")
    shares = []
    for _ in range(9):
        start = time.perf_counter()
        torch.musa._sleep(int(0.07 * torch.musa.get_device_properties(0).clock_rate * 1000))
        queued = time.perf_counter()
        torch.isfinite(x)
        returned = time.perf_counter()
        torch.musa.synchronize()
        shares.append((returned - queued) / (time.perf_counter() - start))
    return statistics.median(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emulate", choices=CASES, default="cpu")
    parser.add_argument("--one", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        if args.one[0] == "musa":
            musabridge.activate(args.emulate)
        return print(json.dumps(train(*args.one)))

    for case in CASES[args.emulate]:
        command = [sys.executable, __file__, "--emulate", args.emulate, "--one"]
        reference = "cpu" if args.emulate == "cpu" else "cuda"
        plain, ours = (
            json.loads(subprocess.check_output([*command, json.dumps([each, *case])]))
            for each in (reference, "musa")
        )
        memory = (
            f", memory {ours['peak'] / plain['peak']:.2f} x {plain['peak'] / 2**30:.1f} GiB"
            if plain["peak"]
            else ""
        )
        print(
            f"GPT-2 step, {case[0]}, {case[1]} x {case[2]}: time {ours['seconds'] / plain['seconds']:.2f} x "
            f"{plain['seconds'] * 1000:.0f} ms{memory} (target {TARGETS[args.emulate]}); "
            f"loss {ours['loss']:.4f} against {plain['loss']:.4f}"
        )
    musabridge.activate(args.emulate)
    print(
        f"isfinite behind 70 ms of work: {isfinite_share():.2%} of it (target 1%)",
        f"on {torch.musa.get_device_name()}",
    )


if __name__ == "__main__":
    main()
