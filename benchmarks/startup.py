"""What activation adds to `import torch`, and how long a cold build takes on two cores."""

import os
import subprocess
import sys
import tempfile
import time

PROBE = """
import resource, time, torch
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
memory, start = peak(), time.perf_counter()
import musabridge
musabridge.activate("cpu")
print(time.perf_counter() - start, peak() - memory)
"""


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MUSABRIDGE_CACHE_DIR"] = cache
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", PROBE], check=True, capture_output=True)
        print(f"cold start       {time.perf_counter() - start:6.0f} s    (target 120)")
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "musabridge", "build", "--emulate", "cpu"], check=True, capture_output=True
        )
        print(f"all kernels      {time.perf_counter() - start:6.0f} s")
        runs = [
            tuple(map(float, subprocess.check_output([sys.executable, "-c", PROBE]).split()))
            for _ in range(5)
        ]
    seconds, mebibytes = sorted(runs)[len(runs) // 2]
    print(f"warm activation  {seconds:6.2f} s    (target 0.3)")
    print(f"                 {mebibytes:6.1f} MiB  (target 25)")


if __name__ == "__main__":
    main()
