"""Starts `vllm serve` on this machine, and stops it with all its processes."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

NAME = "model"
LOCAL = {
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "NCCL_SOCKET_IFNAME": "=lo",
    "GLOO_SOCKET_IFNAME": "lo",
}


def under(emulator):
    return [sys.executable, "-m", "musabridge", "run", "--emulate", emulator, "--no-fallback", "vllm"]


@contextlib.contextmanager
def serving(vllm, model, options, log, **variables):
    """`vllm` is the command. Gives a client of the OpenAI API."""
    import openai

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [*vllm, "serve", model, "--served-model-name", NAME, "--host", "127.0.0.1", "--port", port]
    with Path(log).open("w") as output:
        process = subprocess.Popen(
            list(map(str, [*command, *options])),
            env=os.environ | LOCAL | {name: str(value) for name, value in variables.items()},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while "Application startup complete" not in Path(log).read_text():
            if process.poll() is not None:
                raise RuntimeError(f"The server did not start:\n{Path(log).read_text()[-20000:]}")
            time.sleep(0.2)
        yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
