"""The allocator's history, read as PyTorch's own viewer reads it."""

import pickle

import pytest
import torch
from support import needs_torch, occupy_stream
from torch.cuda import _memory_viz, memory

pytestmark = pytest.mark.usefixtures("musa", "steady_memory")
SIZE = (3 << 20) + 1


@pytest.fixture(autouse=True)
def _stopped(musa):
    torch.cuda.empty_cache()
    yield
    memory._record_memory_history(None)


def allocate(size=SIZE):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def trace(*actions):
    return [each for each in memory._snapshot()["device_traces"][0] if each["action"] in actions]


def callers(entry):
    return [frame["name"] for frame in entry["frames"] if frame["filename"] == __file__]


def block_at(address):
    """Takes no tensor: the first snapshot imports Inductor, which leaves its callers' frames in cycles."""
    blocks = (block for segment in memory._snapshot()["segments"] for block in segment["blocks"])
    return next(block for block in blocks if block["address"] == address)


def test_the_viewer_opens_a_dump(tmp_path):
    memory._record_memory_history(stacks="python")
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()), torch.profiler.record_function("step"):
        address = allocate().data_ptr()
    del pool
    kept = allocate()
    memory._dump_snapshot(tmp_path / "dump")
    snapshot = pickle.loads((tmp_path / "dump").read_bytes())
    life = [each for each in snapshot["device_traces"][0] if each["addr"] == address][:5]
    assert [
        each["action"] for each in life
    ] == "segment_alloc alloc free_requested free_completed segment_free".split()
    assert [each["size"] for each in life] == [20 << 20, SIZE, SIZE, SIZE, 20 << 20]
    assert (
        callers(life[1]) == ["allocate", "test_the_viewer_opens_a_dump"]
        and callers(life[2]) == callers(life[1])[1:]
    )
    start, end = snapshot["external_annotations"]
    assert start["name"] == "step" and start["time_us"] <= life[1]["time_us"] <= end["time_us"]
    assert callers(block_at(kept.data_ptr()))[0] == "allocate"
    assert "3.0MiB" in _memory_viz.trace(snapshot) and "total_reserved" in _memory_viz.segsum(snapshot)
    assert "allocate" in _memory_viz.memory(snapshot, format_flamegraph=str)
    assert "<script" in _memory_viz.trace_plot(snapshot)


@pytest.mark.parametrize(
    ("context", "on_block", "on_alloc", "on_free"),
    [
        (None, [], [], []),
        ("state", ["allocate"], [], []),
        ("alloc", ["allocate"], ["allocate"], ["allocate"]),
    ],
)
def test_context_chooses_what_has_a_stack(context, on_block, on_alloc, on_free):
    memory._record_memory_history(context=context, stacks="python")
    x = allocate()
    assert callers(block_at(x.data_ptr()))[:1] == on_block
    del x
    assert [callers(each)[:1] for each in trace("alloc", "free_requested")] == [on_alloc, on_free]


def test_only_the_last_entries_are_kept_and_stopping_forgets_them():
    memory._record_memory_history(True, trace_alloc_max_entries=4)
    kept = [allocate(size) for size in range(1, 10)]
    assert [each["size"] for each in trace("alloc")] == [len(each) for each in kept[-3:]]
    memory._record_memory_history(False)
    allocate()
    assert not trace("alloc", "snapshot")


def test_a_free_completes_once_other_streams_have_done():
    x = allocate()
    memory._record_memory_history(context=None)
    with torch.cuda.stream(other := torch.cuda.Stream()):
        occupy_stream(0.05)
    x.record_stream(other)
    del x
    assert len(trace("free_requested")) == 1 and not trace("free_completed")
    torch.cuda.empty_cache()
    assert len(trace("free_completed")) == 1


def test_the_backward_thread_is_recorded():
    x = torch.ones(1 << 10, device="cuda", requires_grad=True)
    loss = (x * x).sum()
    memory._record_memory_history(stacks="python")
    loss.backward()
    assert x.grad.data_ptr() in [each["addr"] for each in trace("alloc")]


def test_an_observer_sees_the_failed_allocation():
    seen, too_much = [], 1 << 50
    memory._record_memory_history(stacks="python")
    torch._C._cuda_attach_out_of_memory_observer(lambda *sizes: seen.append((sizes[:2], trace("oom"))))
    with pytest.raises(torch.OutOfMemoryError):
        allocate(too_much)
    [(told, [entry])] = seen
    assert told == (0, too_much) and entry["size"] == too_much > entry["device_free"] > 0 and callers(entry)


@needs_torch("2.11", "metadata and skipped actions")
def test_metadata_and_skipped_actions():
    memory._record_memory_history(context=None, skip_actions=["free_requested"])
    memory._set_memory_metadata("forward")
    allocate()
    memory._set_memory_metadata("")
    assert [each["user_metadata"] for each in trace("alloc", "free_requested")] == ["forward"]


@pytest.mark.parametrize(
    "option", [{"enabled": "on"}, {"context": "some"}, {"stacks": None}, {"skip_actions": ["x"]}]
)
def test_a_bad_option_is_named(option):
    with pytest.raises(RuntimeError, match=f"{next(iter(option))} to be one of"):
        memory._record_memory_history(**option)
