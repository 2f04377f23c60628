"""The cost of the redirect for each call, as a ratio to the same call without it, spelled `musa`.

Both sides are timed in one process, in alternation, by switching the redirect on and off. torchada cannot
be switched off, so it gets a process of its own on the same device, timed before and after its import.
"""

import argparse
import json
import os
import subprocess
import sys
import timeit
import types

import torch

import musabridge

# statement, highest ratio allowed, nanoseconds allowed instead
CALLS = (
    ("torch.empty(4)", 1.03, 0),
    ("host.to(torch.float64)", 1.03, 0),
    ("host + host", 1.03, 0),
    ("gpu.is_cuda", 1.5, 50),
    ("gpu.device.type", 1.5, 50),
    ("torch.device('cuda')", 1.5, 50),
    ("torch.empty(4, device='cuda')", 1.15, 0),
    ("torch.zeros(4, device='cuda')", 1.15, 0),
    ("gpu.to('cuda')", 1.15, 0),
    ("host.to('cuda')", 1.15, 0),
)
# A call that torchada leaves alone. It cancels the machine's drift between that process's two timings.
CONTROL = "host.neg()"
ROUNDS = 60


def measure(spelling: str, best: dict[str, float]) -> None:
    scope = {
        "__name__": "program",
        "torch": torch,
        "host": torch.ones(4),
        "gpu": torch.ones(4, device="musa"),
    }
    for statement in (CONTROL, *(call[0] for call in CALLS)):
        timer = timeit.Timer(statement.replace("'cuda'", repr(spelling)), globals=scope)
        best[statement] = min(
            best.get(statement, float("inf")), *(each / 300 * 1e9 for each in timer.repeat(3, 300))
        )
        torch.musa.synchronize()


def ours(emulate: str) -> tuple[dict[str, float], dict[str, float]]:
    without: dict[str, float] = {}
    within: dict[str, float] = {}
    for _ in range(ROUNDS):
        musabridge.activate(emulate)
        measure("cuda", within)
        musabridge.deactivate()
        measure("musa", without)
    return without, within


def torchada_ratios(emulate: str) -> dict[str, float]:
    musabridge.activate(emulate)
    musabridge.deactivate()
    without: dict[str, float] = {}
    within: dict[str, float] = {}
    for _ in range(ROUNDS):
        measure("musa", without)
    # torchada looks for torch_musa, whose module is torch.musa.
    stand_in = sys.modules["torch_musa"] = types.ModuleType("torch_musa")
    stand_in.__getattr__ = lambda name: getattr(torch.musa, name)
    stand_in.__version__ = torch.__version__
    __import__("torchada")
    for _ in range(ROUNDS):
        measure("cuda", within)
    drift = within[CONTROL] / without[CONTROL]
    return {statement: within[statement] / without[statement] / drift for statement in within}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emulate", default="cpu")
    parser.add_argument("--torchada", help="a folder that holds the torchada package")
    parser.add_argument("--as-torchada", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_torchada:
        return print(json.dumps(torchada_ratios(args.emulate)))

    rival = {}
    if args.torchada:
        environment = {**os.environ, "PYTHONPATH": args.torchada, "TORCHADA_PLATFORM": "musa"}
        command = [sys.executable, __file__, "--as-torchada", "--emulate", args.emulate]
        rival = json.loads(subprocess.check_output(command, env=environment, text=True).splitlines()[-1])
    without, within = ours(args.emulate)
    print(f"{'call':<32}{'plain ns':>10}{'ratio':>8}{'target':>8}{'':>8}{'torchada':>10}")
    for statement, limit, allowance in CALLS:
        ratio = within[statement] / without[statement]
        met = ratio <= limit or within[statement] - without[statement] <= allowance
        theirs = f"{rival[statement]:.2f}" if rival else ""
        print(
            f"{statement:<32}{without[statement]:>10.0f}{ratio:>8.2f}{limit:>8}"
            f"{'met' if met else 'MISSED':>8}{theirs:>10}"
        )


if __name__ == "__main__":
    main()
