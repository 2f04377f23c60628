"""What musabridge takes for granted about MCCL. These call the library itself, on two cards if there are."""

import contextlib
import ctypes
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from musabridge.core import twins
from musabridge.core.sdk import find_header, find_library, mccl_serves
from musabridge.selftest.check import NotApplicableError, expect, run_python

# NCCL's numbers, which callers through ctypes have built in.
_TYPES = {
    0: torch.int8, 1: torch.uint8, 2: torch.int32, 4: torch.int64,
    6: torch.float16, 7: torch.float32, 8: torch.float64, 9: torch.bfloat16,
}  # fmt: skip
_BYTE, _FLOAT, _SUM = 1, 7, 0
# By number, what each operation makes of a 2 and a 4.
_RESULTS = (6, 8, 4, 2, 3)
_OTHER_NAMES = "mcclInt mcclUint32 mcclUint64 mcclHalf mcclFloat32 mcclDouble"


class _Id(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


def _library() -> Any:
    library = find_library("mccl")
    if not (library and mccl_serves(vars(torch)["musa"].get_device_capability(0))):
        raise NotApplicableError("this SDK or card has no MCCL")
    return ctypes.CDLL(str(library))


class _Rank:
    def __init__(self, library: Any, meeting: _Id, rank: int, size: int) -> None:
        self.library, self.handle, self.device = library, ctypes.c_void_p(), torch.device("cuda", rank)
        with torch.cuda.device(rank):
            self.stream = torch.cuda.Stream()
            self.call("CommInitRank", ctypes.byref(self.handle), size, meeting, rank)

    def call(self, name: str, *arguments: Any) -> None:
        result = getattr(self.library, f"mccl{name}")(*arguments)
        expect(result == 0, f"mccl{name} gave {result}")

    @contextlib.contextmanager
    def between_events(self) -> Iterator[None]:
        """As a process group queues its work."""
        current = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(current)
        with torch.cuda.device(self.device):
            yield
        current.wait_stream(self.stream)

    def queue(self, name: str, buffers: list[torch.Tensor], count: int, *numbers: int) -> None:
        pointers = [ctypes.c_void_p(each.data_ptr()) for each in buffers]
        stream = ctypes.c_void_p(self.stream.cuda_stream)
        self.call(name, *pointers, ctypes.c_size_t(count), *numbers, self.handle, stream)

    def all_reduce(
        self, given: torch.Tensor, result: torch.Tensor, kind: int = _FLOAT, op: int = _SUM
    ) -> None:
        with self.between_events():
            self.queue("AllReduce", [given, result], len(given), kind, op)

    def full(self, value: float, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.full((3,), value, dtype=dtype).to(self.device)


def _at_once(action: Callable[[Any], Any], items: Any) -> list[Any]:
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(action, items))


@contextlib.contextmanager
def _ranks(least: int = 1) -> Iterator[list[_Rank]]:
    """Connected ranks that have already communicated. Each is made by one thread, and used by others."""
    os.environ.setdefault(twins.SOCKET_INTERFACE.name, "=lo")
    library, meeting, size = _library(), _Id(), min(torch.cuda.device_count(), 2)
    if size < least:
        raise NotApplicableError("it needs two cards")
    expect(library.mcclGetUniqueId(ctypes.byref(meeting)) == 0, "mcclGetUniqueId failed")
    ranks = _at_once(lambda rank: _Rank(library, meeting, rank, size), range(size))
    _at_once(lambda rank: (rank.all_reduce(x := rank.full(1), x), x.tolist()), ranks)
    yield ranks
    _at_once(lambda rank: rank.handle and rank.call("CommAbort", rank.handle), ranks)


def mccl_names() -> None:
    _library()
    if not (header := find_header("mccl.h")):
        raise NotApplicableError("this SDK has no headers")
    missing = {*_OTHER_NAMES.split()} - {*re.findall(r"\w+", header.read_text("latin-1"))}
    expect(not missing, f"mccl.h lacks {', '.join(sorted(missing))}")


def mccl_numbers() -> None:
    """The data types and reductions have NCCL's numbers.

    With one card, only the types' sizes can be checked.
    """

    def check(rank: _Rank) -> None:
        for kind, dtype in _TYPES.items():
            for op, expected in enumerate(_RESULTS if len(ranks) == 2 else [2] * len(_RESULTS)):
                given, result = rank.full(2 + 2 * rank.device.index, dtype), rank.full(0, dtype)
                rank.all_reduce(given[:2], result, kind, op)
                seen = result.tolist()
                expect(seen == [expected, expected, 0], f"operation {op} on type {kind} gave {seen}")

    with _ranks() as ranks:
        _at_once(check, ranks)


def mccl_moves_bytes() -> None:
    """An odd number of them, at odd addresses. A group of calls sends and receives at once."""

    def check(rank: _Rank) -> None:
        own, peer = rank.device.index, 1 - rank.device.index
        start = torch.zeros(5, 3, dtype=torch.uint8)
        start[:2] = own + 1
        rows = start.to(rank.device)
        common, sent, received, *gathered = rows
        with rank.between_events():
            rank.queue("Broadcast", [common, common], 3, _BYTE, 1)
            rank.queue("AllGather", [sent, gathered[0]], 3, _BYTE)
            rank.call("GroupStart")
            rank.queue("Recv", [received], 3, _BYTE, peer)
            rank.queue("Send", [sent], 3, _BYTE, peer)
            rank.call("GroupEnd")
        expected = [[value] * 3 for value in (2, own + 1, peer + 1, 1, 2)]
        expect(rows.tolist() == expected, f"rank {own} has {rows.tolist()}, and not {expected}")

    with _ranks(least=2) as ranks:
        _at_once(check, ranks)


def mccl_only_queues() -> None:
    def check(rank: _Rank) -> None:
        x = rank.full(1)
        with torch.cuda.device(rank.device):
            torch.cuda._sleep(500_000_000)
        rank.all_reduce(x, x)
        expect(not rank.stream.query(), "mcclAllReduce waited for the work before it")
        expect(x.tolist() == [len(ranks)] * 3, f"the sum is {x.tolist()}")

    with _ranks() as ranks:
        _at_once(check, ranks)


def mccl_in_graphs() -> None:
    one_at_a_time = threading.Lock()

    def check(rank: _Rank) -> None:
        with one_at_a_time, torch.cuda.device(rank.device):
            given, result, graph = rank.full(0), rank.full(0), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
                rank.all_reduce(given, result)
                result += 1
        all_captured.wait(60)
        for value in (1, 5):
            given.fill_(value)
            with torch.cuda.device(rank.device):
                graph.replay()
            expect(result.tolist() == [value * len(ranks) + 1] * 3, f"a replay gave {result.tolist()}")

    with _ranks() as ranks:
        all_captured = threading.Barrier(len(ranks))
        _at_once(check, ranks)


def mccl_aborts() -> None:
    """Waiting for a rank is no error. Another thread can abort the wait, and the stream then goes on."""
    with _ranks(least=2) as (first, _):
        first.all_reduce(x := first.full(1), x)
        time.sleep(0.1)
        expect(not first.stream.query(), "a collective finished without its second rank")
        error = ctypes.c_int(-1)
        _at_once(lambda rank: rank.call("CommGetAsyncError", rank.handle, ctypes.byref(error)), [first])
        expect(error.value == 0, f"mcclCommGetAsyncError reports {error.value} for a rank that only waits")
        _at_once(lambda rank: rank.call("CommAbort", rank.handle), [first])
        first.handle = ctypes.c_void_p()
        first.stream.synchronize()


def mccl_interface() -> None:
    """An interface that does not exist is refused, which shows that the variable is read."""
    _library()
    code = "import ctypes as c, torch; print(c.CDLL('libnccl.so.2').ncclGetUniqueId((c.c_char * 128)()))"
    done = run_python(code, env=os.environ | {twins.SOCKET_INTERFACE.name: "=absent9"})
    expect(done.returncode == 0, done.stderr[-400:])
    expect(done.stdout.split()[-1] != "0", f"{twins.SOCKET_INTERFACE.name} is ignored")


CHECKS = (
    mccl_names,
    mccl_numbers,
    mccl_moves_bytes,
    mccl_only_queues,
    mccl_in_graphs,
    mccl_aborts,
    mccl_interface,
)
