"""That what musabridge does about torch_musa's habits is enough. Other providers pass unaided."""

import functools
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from musabridge.core.settings import CUDA_DEVICES, MUSA_DEVICES
from musabridge.redirect.forwarding import musa
from musabridge.selftest.check import NotApplicableError, expect, run_python


def _last_line(code: str, folder: str | None = None) -> str:
    done = run_python(code, cwd=folder)
    expect(done.returncode == 0, done.stderr)
    return done.stdout.splitlines()[-1]


def early_device_mask() -> None:
    """Nothing has read the mask by the time that torch_musa is looked for."""
    if musa().device_count() < 2:
        raise NotApplicableError("it needs two GPUs")
    mask = os.environ.get(MUSA_DEVICES, "all")
    second = "1" if mask == "all" else mask.split(",")[1]
    place = "torch.cuda.get_device_properties({}).pci_bus_id"
    code = f"import os; os.environ[{CUDA_DEVICES!r}] = {second!r}; import torch; "
    found = _last_line(f"{code}print(torch.cuda.device_count(), {place.format(0)})")
    wanted = _last_line(f"import torch; print(1, {place.format(1)})")
    expect(found == wanted, f"the count and the bus are {found} under the mask, and not {wanted}")


def checkpointed_dropout() -> None:
    def gradient(run: Callable[..., Any]) -> torch.Tensor:
        torch.manual_seed(0)
        x = torch.ones(256, device="musa", requires_grad=True)
        return torch.autograd.grad(run(lambda x: torch.dropout(x, 0.5, True) * x, x).sum(), x)[0]

    recomputed = gradient(functools.partial(checkpoint, use_reentrant=False))
    expect(torch.equal(recomputed, gradient(lambda block, x: block(x))), "dropout drew another mask")


def autocast_float64() -> None:
    x = torch.ones(4, 4, dtype=torch.float64, device="musa")
    with torch.autocast("musa"):
        found = [each.dtype for each in (x.exp(), x.sum(), x.float() @ x.float())]
    expect(found == [torch.float64, torch.float64, torch.float16], f"autocast gave {found}")


def importers() -> None:
    """torch imports torch_musa at the first use of a GPU, which must not count as the caller's import."""
    if "torch_musa" not in sys.modules:
        raise NotApplicableError("it needs torch_musa")
    with tempfile.TemporaryDirectory() as folder:
        for name, imported in (("for_cuda", "torch"), ("for_musa", "torch, torch_musa")):
            code = f"import {imported}\nkind = torch.ones(1, device='cuda').device.type"
            Path(folder, f"{name}.py").write_text(code)
        found = _last_line("import for_cuda, for_musa; print(for_cuda.kind, for_musa.kind)", folder)
    expect(found == "cuda musa", f"a module without that import and one with it see: {found}")


CHECKS = (early_device_mask, checkpointed_dropout, autocast_float64, importers)
