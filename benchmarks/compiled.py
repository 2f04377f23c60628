"""torch.compile without a Triton against eager code, on the CPU emulator. Exits 1 if it is slower.

The model is so small that the host's time decides. The emulator's own computing is left out of both sides,
by counting only the CPU time of the calling thread.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import musabridge

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from models import Gpt2


def seconds(model: Callable[[torch.Tensor], torch.Tensor], ids: torch.Tensor) -> float:
    start = time.thread_time()
    loss = model(ids)
    if loss.requires_grad:
        loss.backward()  # type: ignore[no-untyped-call]
    elapsed = time.thread_time() - start
    torch.cuda.synchronize()
    return elapsed


def main() -> int:
    musabridge.activate("cpu")
    torch.autograd.set_multithreading_enabled(False)
    model, ids = Gpt2(256, 32, 2, 4).cuda(), torch.randint(256, (2, 8), device="cuda")
    sides, ratios = (model, torch.compile(model)), []
    for name, trains in ("inference", False), ("training", True):
        with torch.set_grad_enabled(trains):
            rounds = [[seconds(side, ids) for side in sides] for _ in range(50)]
        eager, compiled = map(min, zip(*rounds, strict=True))
        ratios.append(compiled / eager)
        print(f"{name}: compiled takes {ratios[-1]:.2f} times eager's {eager * 1000:.1f} ms (target 1)")
    return int(max(ratios) > 1)


if __name__ == "__main__":
    sys.exit(main())
