"""That the runtime's IPC calls behave as CUDA's."""

from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.multiprocessing

from musabridge.redirect.forwarding import musa
from musabridge.selftest.check import expect

_BUSY_CYCLES = 500_000_000


def _write_late(pipe: Connection, given: torch.Tensor, event: Any) -> None:
    given.fill_(1)
    pipe.send(torch.full((1 << 10,), 7.0, device="musa"))
    pipe.recv()
    musa()._sleep(_BUSY_CYCLES)
    given.fill_(2)
    event.record()
    pipe.send("recorded")
    pipe.recv()


def shared_between_processes() -> None:
    """Writes are seen, an event orders them, and memory that is open outlives the process that made it."""
    _, given = (torch.zeros(100, device="musa") for _ in range(2))  # So that it lies inside its segment.
    context, event = torch.multiprocessing.get_context("spawn"), musa().Event(interprocess=True)
    pipe, childs_end = context.Pipe()
    child = context.Process(target=_write_late, args=(childs_end, given, event))
    child.start()
    childs_end.close()  # If the child fails, so does a read of the pipe.
    with pipe:
        received = pipe.recv()
        first = given.clone().cpu()
        pipe.send("go on")
        pipe.recv()
        event.wait()
        second = given.clone().cpu()
        pipe.send("end")
    child.join()
    expect(first.eq(1).all(), "another process's write to a shared tensor was lost")
    expect(second.eq(2).all(), "a stream did not wait for the event that another process had recorded")
    expect((received + 1).cpu().eq(8).all(), "a received tensor changed when its sender ended")


CHECKS = (shared_between_processes,)
