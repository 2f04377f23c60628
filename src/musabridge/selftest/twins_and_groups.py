"""What musabridge takes for granted about when variables are read, and about process groups."""

import os
import textwrap

import torch
import torch.distributed as dist

from musabridge.core import twins
from musabridge.selftest import mccl
from musabridge.selftest.check import NotApplicableError, expect, run_python


def _last_word(code: str, **variables: str) -> str:
    """The last word that `code` prints, when it runs after importing torch and then setting `variables`."""
    lines = f"import os, torch\nos.environ.update({variables})\n{textwrap.dedent(code)}"
    unset = {*twins.TWINS, *twins.BY_SOURCE}
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    done = run_python(lines, env=environment)
    expect(done.returncode == 0, f"with {', '.join(variables)} set after the import: {done.stderr[-400:]}")
    return done.stdout.split()[-1]


def late_variables() -> None:
    code = """
        x = torch.empty(1, device="cuda")
        torch.cuda._sleep(200_000_000)
        print(f"{torch.cuda.current_stream().query()},{torch.cuda.memory_stats()['max_split_size'] >> 20}")
    """
    seen = _last_word(code, CUDA_LAUNCH_BLOCKING="1", PYTORCH_CUDA_ALLOC_CONF="max_split_size_mb:64")
    expect(seen == "True,64", f"whether launches wait, and max_split_size_mb, are {seen} and not True,64")


def _needs_groups() -> None:
    if not dist.is_available():
        raise NotApplicableError("this torch has no torch.distributed")


def socket_interface() -> None:
    """An interface that does not exist is refused, which shows that the variable is read."""
    _needs_groups()
    code = """
        import torch.distributed as dist
        try:
            dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
            dist.all_reduce(torch.ones(1, device="cuda"))
            print("ignored", flush=True)
        except RuntimeError:
            print("refused", flush=True)
        os._exit(0)
    """
    expect(_last_word(code, NCCL_SOCKET_IFNAME="=absent9") == "refused", "NCCL_SOCKET_IFNAME is ignored")


def gloo_beside_nccl() -> None:
    _needs_groups()
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        for name, group in (("gloo", dist.new_group(backend="gloo")), ("nccl", None)):
            gathered = torch.zeros(3, device="cuda")
            dist.all_gather([gathered], torch.arange(3.0, device="cuda"), group)
            expect(gathered.tolist() == [0, 1, 2], f"the {name} group gathered {gathered.tolist()}")
    finally:
        dist.destroy_process_group()


CHECKS = late_variables, socket_interface, gloo_beside_nccl, *mccl.CHECKS
