"""Replays a graph of 200 small operators on an NVIDIA GPU, under the emulator and on native CUDA.

Each side runs in a process of its own, several times in turn, and its best median counts.
"""

import argparse
import statistics
import subprocess
import sys
import time

import torch

import musabridge

TARGET = 1.10
ROUNDS, REPLAYS = 3, 200


def replay_seconds() -> float:
    torch.manual_seed(0)
    x, bias, weight = (torch.randn(shape).cuda() / 8 for shape in ((32, 64), (64,), (64, 64)))

    def two_hundred_operators() -> torch.Tensor:
        y = x
        for _ in range(25):
            z = torch.relu(y @ weight + bias)
            y = torch.softmax(torch.tanh(z * 0.5) + y, -1) * x
        return y

    expected, graph = two_hundred_operators(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = two_hundred_operators()
    times = []
    for _ in range(15):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(REPLAYS):
            graph.replay()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / REPLAYS)
    torch.testing.assert_close(actual, expected)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", choices=("cuda", "musa"), help=argparse.SUPPRESS)
    side = parser.parse_args().side
    if side:
        if side == "musa":
            musabridge.activate("nvidia")
        return print(replay_seconds())
    if not torch.cuda.is_available():
        return print("Graph replay: not measured, since it needs an NVIDIA GPU.")
    rounds = [
        [
            float(subprocess.check_output([sys.executable, __file__, "--side", each]))
            for each in ("cuda", "musa")
        ]
        for _ in range(ROUNDS)
    ]
    native, ours = map(min, zip(*rounds, strict=True))
    print(
        f"Graph replay: {ours / native:.2f} x {native * 1e6:.0f} us (target {TARGET})",
        f"on {torch.cuda.get_device_name()}",
    )


if __name__ == "__main__":
    main()
