"""Collectives on the NVIDIA emulator, beside native CUDA, on one GPU. Exits 1 if a target is missed.

One rank moves no data between cards, so this measures what musabridge adds to a step: its work on the host,
its streams and events, and its operators. The plain step shows how much of that is the operators'.
"""

import gc
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

SIDES = {
    "cuda": [],
    "musa": [sys.executable, "-m", "musabridge", "run", "--emulate", "nvidia", "--no-fallback"],
}
STEP_TARGET, RETURN_TARGET, QUEUED_SECONDS = 1.15, 0.01, 0.07
LAYERS, WIDTH, HEADS, WORDS, BATCH, LENGTH = 8, 2048, 16, 32000, 8, 1024


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in self.qkv(x).chunk(3, -1))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def sharded(model: nn.Sequential) -> nn.Module:
    for part in (*(each for each in model if isinstance(each, Block)), model):
        fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    return model


WRAPPERS: dict[str, Callable[[nn.Sequential], nn.Module]] = {
    "plain": lambda model: model,
    "DDP": nn.parallel.DistributedDataParallel,
    "FSDP2": sharded,
}


def timed(action: Callable[[], object]) -> tuple[float, float]:
    """Until it returns, and until the GPU has finished."""
    start = time.perf_counter()
    action()
    returned = time.perf_counter() - start
    torch.cuda.synchronize()
    return returned, time.perf_counter() - start


def step_seconds(wrapper: str) -> float:
    with torch.device("cuda"):
        blocks = (Block() for _ in range(LAYERS))
        layers = nn.Sequential(
            nn.Embedding(WORDS, WIDTH), *blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)
        )
        tokens = torch.randint(WORDS, (BATCH, LENGTH))
    model, losses = WRAPPERS[wrapper](layers), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16, enabled=wrapper != "FSDP2"):
            loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1).float(), tokens.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())

    times = [timed(step)[1] for _ in range(12)][3:]
    assert losses[-1] < losses[0], f"{wrapper} does not learn"
    return statistics.median(times)


def all_reduce_seconds() -> dict[str, float]:
    x, cycles = torch.ones(1 << 24, device="cuda"), 10**8
    timed(lambda: (torch.cuda._sleep(1), dist.all_reduce(x)))
    cycles = int(cycles * QUEUED_SECONDS / timed(lambda: torch.cuda._sleep(cycles))[1])

    def behind_work() -> tuple[float, float]:
        torch.cuda._sleep(cycles)
        return timed(lambda: dist.all_reduce(x, async_op=True))

    returned, queued = map(statistics.median, zip(*(behind_work() for _ in range(7)), strict=True))
    each = timed(lambda: [dist.all_reduce(x) for _ in range(500)])[0] / 500
    return {"returned": returned, "queued": queued, "each": each}


def measure() -> None:
    os.environ["NCCL_SOCKET_IFNAME"] = "=lo"
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    seconds = all_reduce_seconds()
    for wrapper in WRAPPERS:
        seconds[wrapper] = step_seconds(wrapper)
        gc.collect()
        torch.cuda.empty_cache()
    dist.destroy_process_group()
    print(f"\n{json.dumps(seconds)}")


def main() -> int:
    if not torch.cuda.is_available():
        print("Collectives: not measured, since it needs an NVIDIA GPU.")
        return 0
    outputs = (
        subprocess.check_output([*each, sys.executable, __file__, "--measure"]) for each in SIDES.values()
    )
    cuda, musa = (json.loads(output.splitlines()[-1]) for output in outputs)
    share = musa["returned"] / musa["queued"]
    print(f"On {torch.cuda.get_device_name()}:")
    print(
        f"all_reduce behind {musa['queued'] * 1e3:.0f} ms returns in {musa['returned'] * 1e6:.0f} us: "
        f"{share:.2%} (target {RETURN_TARGET:.0%}); CUDA's in {cuda['returned'] * 1e6:.0f} us"
    )
    print(f"host time of an all_reduce: {musa['each'] * 1e6:.0f} us; CUDA's {cuda['each'] * 1e6:.0f} us")
    for name in WRAPPERS:
        target = "" if name == "plain" else f" (target {STEP_TARGET})"
        print(f"{name} step: {musa[name] / cuda[name]:.2f} x {cuda[name] * 1e3:.1f} ms{target}")
    return int(
        share >= RETURN_TARGET or any(musa[name] > STEP_TARGET * cuda[name] for name in ("DDP", "FSDP2"))
    )


if __name__ == "__main__":
    sys.exit(measure() if sys.argv[1:] == ["--measure"] else main())  # type: ignore[func-returns-value]
