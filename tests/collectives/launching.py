"""Starts two_ranks.py without torchrun, which would take half as long again."""

import contextlib
import subprocess
from pathlib import Path

from support import COMMAND, environment

PROGRAM = Path(__file__).with_name("two_ranks.py")
LOOPBACK = {"NCCL_SOCKET_IFNAME": "=lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": 1}


@contextlib.contextmanager
def started(command, log, **variables):
    """Its output goes to a file: a pipe that nobody reads would fill, and stop both ranks."""
    with log.open("w") as output:
        process = subprocess.Popen(
            [*COMMAND, "run", *map(str, command)],
            env=environment(**LOOPBACK | variables),
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    with process:
        try:
            yield process
        finally:
            process.terminate()


def run_ranks(flags, checks, folder, statuses=(0, 0), **variables):
    """Each rank's output."""
    variables |= {"FOLDER": folder, "STORE": f"file://{folder}/store", "WORLD_SIZE": 2}
    command, logs = [*flags, PROGRAM, *checks.split()], [folder / f"{rank}.log" for rank in range(2)]
    with (
        started(command, logs[0], RANK=0, LOCAL_RANK=0, **variables) as first,
        started(command, logs[1], RANK=1, LOCAL_RANK=1, **variables) as second,
    ):
        ended = first.wait(), second.wait()
    outputs = [log.read_text() for log in logs]
    assert ended == statuses, "\n".join(outputs)
    return outputs
