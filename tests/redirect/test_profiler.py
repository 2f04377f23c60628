import ctypes
import json

import pytest
import torch
from support import occupy_stream
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile, record_function, schedule

import musabridge
from musabridge.core.sdk import find_library

pytestmark = pytest.mark.usefixtures("musa")
BOTH = [ProfilerActivity.CPU, ProfilerActivity.CUDA]


@pytest.fixture
def x(musa):
    x = torch.ones(256, 256, device="cuda")
    (x @ x).cpu()
    return x


def gpu_rows(session):
    events = session.events()
    return [each for each in events if each.device_type == DeviceType.CUDA and not each.is_user_annotation]


def products(session):
    """How many have a kernel."""
    return sum(each.name == "aten::mm" and bool(each.kernels) for each in session.events())


@pytest.mark.parametrize("disabled", [[], ["profiler.kernels"]])
@pytest.mark.parametrize("activities", [BOTH, None])
def test_operators_have_time_and_memory_on_the_gpu(x, activities, disabled):
    musabridge.activate(disable=disabled)
    with profile(activities=activities, profile_memory=True) as session:
        with record_function("wait"):
            occupy_stream(0.05)
        y = x @ x
    events = {event.key: event for event in session.key_averages()}
    assert events["wait"].device_time_total > 40_000 and events["aten::mm"].device_memory_usage >= y.nbytes
    assert events["aten::mm"].device_time_total > 0 and bool(gpu_rows(session)) != bool(disabled)
    assert "aten::mm" in session.key_averages().table(sort_by="cuda_time_total")
    assert ProfilerActivity.CUDA in torch.profiler.supported_activities()


def test_the_trace_has_a_lane_for_each_stream(x, tmp_path):
    host = torch.ones(1 << 18)
    with profile(activities=BOTH) as session:
        with record_function("step"):
            (x @ x).cpu()
        with torch.cuda.stream(torch.cuda.Stream()):
            host.cuda()
    session.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    def first(category, name=""):
        return next(each for each in events if each.get("cat") == category and name in each["name"])

    kernel, upload, product = first("kernel"), first("gpu_memcpy", "HtoD"), first("cpu_op", "aten::mm")
    assert kernel["args"]["External id"] == product["args"]["External id"] and kernel["dur"] > 0
    assert product["ts"] <= kernel["ts"] + 1000 and kernel["ts"] < first("gpu_memcpy", "DtoH")["ts"]
    assert upload["args"]["bytes"] == host.nbytes and upload["tid"] != kernel["tid"]
    assert first("gpu_user_annotation", "step")["tid"] == kernel["tid"]
    names = [each["args"] for each in events if each["ph"] == "M" and each["pid"] == kernel["pid"] == 0]
    assert {"labels": "GPU 0"} in names and f"stream {upload['tid']}" in str(names)
    arrow = [
        each for each in events if each.get("cat") == "ac2g" and each["id"] == kernel["args"]["correlation"]
    ]
    assert {(each["ph"], each["tid"]) for each in arrow} == {("s", product["tid"]), ("f", kernel["tid"])}


@pytest.mark.usefixtures("two_devices")
def test_rows_name_their_card(x):
    other = x.to("cuda:1")
    with profile(activities=BOTH) as session:
        (other @ other).cpu()
    # Once an earlier test has captured an index's check, each wait copies the first card's flags too.
    rows = {("Memcpy" in each.name, each.device_index) for each in gpu_rows(session)}
    assert rows - {(True, 0)} == {(False, 1), (True, 1)}


def test_our_own_kernels_and_the_backward_thread_are_seen(x):
    loss = torch.special.i0(x.requires_grad_()).sum()
    with profile(activities=BOTH) as session:
        loss.backward()
    [node] = [each for each in session.events() if each.name == "I0Backward0"]
    assert node.device_time_total > 0 and any(
        "for_each_item" in each.name or "elementwise" in each.name for each in gpu_rows(session)
    )


def test_the_gpu_alone_and_the_host_alone(x):
    for activity, has_gpu in (ProfilerActivity.CUDA, True), (ProfilerActivity.CPU, False):
        with profile(activities=[activity]) as session:
            x @ x
        assert bool(gpu_rows(session)) == has_gpu != ("aten::mm" in session.key_averages().table())


def test_a_replay_shows_the_graphs_kernels(x):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        x + x + x
    with profile(activities=BOTH) as session:
        graph.replay()
    assert len(gpu_rows(session)) >= 2 and any("GraphLaunch" in each.name for each in session.events())


def test_a_schedule_records_its_active_steps(x):
    counts = []
    steps = schedule(wait=1, warmup=1, active=2, repeat=2)
    with profile(
        activities=BOTH, schedule=steps, on_trace_ready=lambda done: counts.append(products(done))
    ) as session:
        for _ in range(8):
            x @ x
            session.step()
    assert counts == [2, 2]


def test_collection_can_pause(x):
    with profile(activities=BOTH) as session:
        for enabled in True, False, False, True:
            session.toggle_collection_dynamic(enabled, [ProfilerActivity.CUDA])
            x @ x
    assert products(session) == 2


def test_a_failure_of_mupti_is_an_error_and_not_an_empty_lane(x):
    give_no_buffer = ctypes.CFUNCTYPE(None)(lambda: None)
    with pytest.raises(musabridge.MusabridgeError, match="muptiActivityFlushAll"), profile(activities=BOTH):
        ctypes.CDLL(find_library("mupti")).muptiActivityRegisterCallbacks(give_no_buffer, give_no_buffer)
        x @ x


def test_code_for_musa_sees_its_own_device_type(x):
    names = {"__name__": "sglang", "profile": profile, "activities": BOTH, "x": x}
    exec("with profile(activities=activities) as session: x @ x", names)
    assert {each.device_type for each in names["session"].events()} == {
        DeviceType.CPU,
        DeviceType.PrivateUse1,
    }


def test_the_older_profiler_times_with_events(x):
    with torch.autograd.profiler.profile(use_device="cuda") as session:
        x @ x
    assert session.key_averages().total_average().device_time_total > 0
