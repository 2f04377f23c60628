"""Streams, events, the allocator and `torch.musa`."""

import copy
import inspect
import itertools
import json
import random
import subprocess

import pytest
import torch
from support import ROOT, occupy_stream
from torch.multiprocessing.reductions import StorageWeakRef

pytestmark = pytest.mark.usefixtures("musa")


def test_functions_have_torch_musas_parameters():
    theirs = json.loads((ROOT / "tests" / "torch_musa_names.json").read_text())
    from musabridge.backend.musa.absent import ABSENT

    shared = [
        name for name, parameters in theirs.items() if parameters is not None and hasattr(torch.musa, name)
    ]
    assert len(shared) > 70
    for name in set(shared) - set(ABSENT):
        ours = inspect.signature(getattr(torch.musa, name)).parameters
        assert list(ours)[: len(theirs[name])] == theirs[name], name  # CUDA's later options may follow.


def test_work_is_pending_after_the_call_and_other_streams_run_on():
    x = torch.ones(4, device="cuda")
    side = torch.cuda.Stream()
    (x + 1).cpu()
    with torch.cuda.stream(side):
        (x * 3).cpu()  # On NVIDIA's cards, a kernel's first launch waits for the whole device.
    occupy_stream()
    y = x + 1
    done = torch.cuda.current_stream().record_event()
    with torch.cuda.stream(side):
        assert (x * 3).tolist() == [3] * 4
    assert not done.query() and not torch.cuda.current_stream().query()
    assert y.tolist() == [2] * 4 and done.query()


def test_waiting_for_a_stream_orders_work_and_events_time_it():
    side, (start, end) = torch.cuda.Stream(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    x = torch.zeros(4, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        start.record()
        occupy_stream(0.1)
        x += 1
        end.record()
    torch.cuda.current_stream().wait_stream(side)
    assert x.tolist() == [1] * 4 and start.elapsed_time(end) > 50


def test_backward_runs_on_the_forward_stream():
    x, side, seen = torch.ones(2, device="cuda", requires_grad=True), torch.cuda.Stream(), []
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = x * 2
        y.register_hook(lambda _: seen.append(torch.cuda.current_stream()))
        loss = y.sum()
    torch.cuda.current_stream().wait_stream(side)
    loss.backward()
    assert seen == [side] and x.grad.tolist() == [2, 2]


@pytest.mark.parametrize("recorded", [False, True])
def test_record_stream_delays_reuse(recorded):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.empty(3 << 20, device="cuda")
        address, side = x.data_ptr(), torch.cuda.Stream()
        with torch.cuda.stream(side):
            occupy_stream(0.2)
        if recorded:
            x.record_stream(side)
        del x
        assert (torch.empty(3 << 20, device="cuda").data_ptr() == address) != recorded
    side.synchronize()


@pytest.mark.usefixtures("steady_memory")
def test_blocks_never_overlap_and_all_memory_comes_back():
    torch.cuda.empty_cache()
    before, chance, live = torch.cuda.memory_stats(), random.Random(0), []
    for _ in range(500):
        live.append(torch.empty(int(2 ** chance.uniform(0, 24)), dtype=torch.uint8, device="cuda"))
        if chance.random() < 0.6:
            live.pop(chance.randrange(len(live)))
    spans = sorted((each.data_ptr(), each.data_ptr() + each.nbytes) for each in live)
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))
    assert (
        sum(each["allocated_size"] for each in torch.cuda.memory_snapshot() if not each["device"])
        == torch.cuda.memory_allocated()
    )
    assert "Reserved memory" in torch.cuda.memory_summary()
    live.clear()
    torch.cuda.empty_cache()
    after = torch.cuda.memory_stats()
    assert all(after[name] == value for name, value in before.items() if name.endswith(".current"))


def test_running_out_of_memory_frees_the_cache_first_then_says_what_to_do():
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + (100 << 20)
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        for mebibytes in (60, 80):
            torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")
        with pytest.raises(torch.cuda.OutOfMemoryError, match=r"(?s)out of memory.*Remedy"):
            torch.empty(120 << 20, dtype=torch.uint8, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_pinned_memory_is_not_reused_under_a_pending_copy():
    torch.ones(1000).pin_memory().cuda()
    occupy_stream(0.2)
    on_device = torch.ones(1000).pin_memory().cuda(non_blocking=True)
    torch.zeros(1000).pin_memory()
    assert on_device.sum().item() == 1000


@pytest.mark.parametrize("size", [1000, 1 << 20])
def test_pinned_memory_comes_back_after_its_copy(size):
    addresses = set()
    for value in range(40):
        host = torch.full((size,), value).pin_memory()
        addresses.add(host.data_ptr())
        assert host.cuda(non_blocking=True)[-1].item() == value
    assert len(addresses) < 20


def test_a_large_copy_lets_go_of_its_memory_at_the_next_copy():
    small, large = torch.ones(4).pin_memory(), torch.ones(1 << 20).pin_memory()
    storage = StorageWeakRef(large.untyped_storage())
    large.cuda(non_blocking=True)
    del large
    torch.cuda.synchronize()
    assert not storage.expired()
    small.cuda(non_blocking=True)
    assert storage.expired()


def test_a_stream_waits_only_for_a_stream():
    with pytest.raises(TypeError, match="Expected a stream, but got Event"):
        torch.cuda.current_stream().wait_stream(torch.cuda.Event())


@pytest.mark.parametrize(
    "use",
    [lambda: torch.ones(1, device="cuda:9"), lambda: torch.cuda.set_device(9), lambda: torch.cuda.Stream(9)],
)
def test_a_device_out_of_range_names_the_remedy(use):
    with pytest.raises(RuntimeError, match=r"(?s)invalid device ordinal 9.*Remedy"):
        use()
    assert torch.ones(1, device="cuda").item() == 1


def test_resizing_keeps_values_and_copies_are_deep():
    x = torch.arange(4, device="cuda")
    twin = copy.deepcopy(x)
    assert x.resize_(1 << 20)[:4].tolist() == [0, 1, 2, 3]
    x.untyped_storage().resize_(0)
    assert x.untyped_storage().nbytes() == 0 and twin.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16, torch.complex64, torch.float8_e4m3fn])
@pytest.mark.parametrize(
    "route", [("cpu", "musa:0"), ("musa:0", "cpu"), ("musa:0", "musa:0"), ("musa:0", "musa:1")]
)
def test_copies_convert_broadcast_and_follow_strides(dtype, route):
    if route[1] == "musa:1" and torch.musa.device_count() < 2:
        pytest.skip("this NVIDIA machine has one GPU")

    def copied(source, target):
        result = torch.zeros(2, 4, 6, device=target, dtype=dtype)
        values = torch.arange(12.0).view(3, 4)
        result[..., ::2].copy_(values.to(source).T)
        result[0, :, 1::2].copy_(values.to(dtype).to(source).T.conj())
        return result.cpu().to(torch.complex64)

    torch.testing.assert_close(copied(*route), copied("cpu", "cpu"))


def test_what_the_backend_lacks_says_so():
    with pytest.raises(NotImplementedError, match="does not profile graphs"):
        torch.musa.update_musa_graph_with_profile()


def test_the_backend_loads_without_functions_that_some_sdks_lack():
    from musabridge.backend import _C

    needed = subprocess.check_output(["nm", "-Duj", _C.__file__], text=True).split()
    doubtful = """
        musaStreamGetCaptureInfo musaThreadExchangeStreamCaptureMode musaGraphInstantiateWithFlags
        musaGraphDebugDotPrint musaLaunchHostFunc
    """
    assert "musaGraphInstantiate" in needed and not set(doubtful.split()) & set(needed)


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("step", [1, 3, -1, -4, 2**61])
@pytest.mark.parametrize("start", [0, 1, 3, -7, 2**59])
def test_ranges_of_integers(start, step):
    for length in 0, 1, 2, 3, 4, 5, 12, 13:
        bounds = start, start + (length if step > 0 else -length), step
        assert torch.arange(*bounds, device="cuda").tolist() == list(range(*bounds))
