"""The process in which checks run. It says which it has, then runs each one that it is sent."""

import faulthandler
import os
import resource
import sys
import warnings
from multiprocessing.connection import Connection

from musabridge.selftest import parts
from musabridge.selftest.check import Check, NotApplicableError, Result, expect


def _attempt(name: str, check: Check) -> Result:
    try:
        check()
    except NotApplicableError as reason:
        return Result(name, "skipped", str(reason))
    except Exception as error:
        kind = "" if type(error) is AssertionError else f"{type(error).__name__}: "
        return Result(name, "failed", f"{kind}{error}")
    return Result(name, "passed")


def _probe() -> None:
    """After a failed kernel, every call in the process fails."""
    import torch

    vars(torch)["musa"].synchronize()
    expect(torch.arange(2).to("musa").tolist() == [0, 1], "a copy to the GPU and back changes its values")


def main(part: str, descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    supervisor = Connection(descriptor)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    warnings.simplefilter("ignore")
    _probe()
    checks = parts.checks(part)
    supervisor.send(list(checks))
    while name := supervisor.recv():
        result = _attempt(name, checks[name])
        supervisor.send((result, _attempt("", _probe).outcome == "passed"))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
