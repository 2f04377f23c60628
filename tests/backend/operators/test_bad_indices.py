"""An index out of range is reported by the backend's own check. The emulator's muDNN has none."""

import io
import time

import pytest
import torch
from backend.operators import opinfo
from support import cpu_emulator_only, occupy_stream, run
from torch.nn import functional

aten = torch.ops.aten
REPORT = "device-side assert triggered in"


@pytest.fixture(autouse=True)
def backend(musa):
    from musabridge.backend import _C

    yield _C
    _C.remove_guards([])
    _C.forget_failed_checks()


def on_device(values):
    return torch.tensor(values).cuda()


def pick(index=3):
    return on_device([1.0, 2, 3]).gather(0, on_device([index]))


def unpool(x, index):
    image = x.view(1, 1, 1, 3)
    return aten.adaptive_max_pool2d_backward(image[..., :1], image, index.view(1, 1, 1, 1))


# Each with the name that its error gives. `x` has three elements.
FROM_ZERO = [
    ("gather", lambda x, i: x.gather(0, i)),
    ("gather", lambda x, i: x.expand(2, 3).gather(1, i.expand(2, 4))),
    ("index_select", lambda x, i: x.index_select(0, i.int())),
    ("embedding", lambda x, i: functional.embedding(i, x[:, None])),
    ("embedding_dense_backward", lambda x, i: aten.embedding_dense_backward(x[None], i, 3, -1, True)),
    ("scatter", lambda x, i: x.scatter(0, i, x)),
    ("scatter_", lambda x, i: x.scatter_(0, i, 5)),
    ("scatter_add", lambda x, i: x.scatter_add(0, i, x)),
    ("index_add", lambda x, i: x.index_add(0, i, x[:1])),
    ("index_copy", lambda x, i: x.index_copy(0, i, x[:1])),
    ("nll_loss_forward", lambda x, i: functional.cross_entropy(x[None], i)),
    ("nll_loss2d_forward", lambda x, i: functional.nll_loss(x.view(1, 3, 1, 1), i.view(1, 1, 1), x)),
    ("nll_loss_backward", lambda x, i: aten.nll_loss_backward(x[0], x[None], i, None, 1, -100, x[0])),
    ("adaptive_max_pool2d_backward", unpool),
]
FROM_THE_END_TOO = [
    ("index", lambda x, i: x[i]),
    ("index", lambda x, i: x.repeat(3, 1)[i * 0, i]),
    ("index", lambda x, i: x.repeat(3, 1)[i, i * 0]),
    ("take", lambda x, i: x.take(i)),
    ("put_", lambda x, i: x.clone().put_(i, x[:1])),
    ("index_fill_", lambda x, i: x.index_fill(0, i, 5)),
    ("_index_put_impl_", lambda x, i: x.index_put((i,), x[:1])),
    ("_index_put_impl_", lambda x, i: x.repeat(3, 1).index_put((i * 0, i), x[:1], accumulate=True)),
    ("_index_put_impl_", lambda x, i: x[:1].expand(3).index_put_((i,), x.sum())),
]


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.filterwarnings("ignore:Use of index_put_ on expanded")
@pytest.mark.parametrize(
    ("name", "call", "lowest"),
    [(*case, 0) for case in FROM_ZERO] + [(*case, -3) for case in FROM_THE_END_TOO],
)
def test_each_operator_reports_an_index_just_outside(backend, name, call, lowest):
    for index in lowest, 2:
        expected = call(torch.tensor([1.0, 2, 3]), torch.tensor([index]))
        torch.testing.assert_close(call(on_device([1.0, 2, 3]), on_device([index])).cpu(), expected)
    for index in lowest - 1, 3, 2**31 - 1:
        result = call(on_device([1.0, 2, 3]), on_device([index]))
        with pytest.raises(RuntimeError, match=f"{REPORT} aten::{name}: an index is out of range .* size 3"):
            result.cpu()
        backend.forget_failed_checks()


@pytest.mark.parametrize("index", [-1, 3])
def test_one_hot_reports_a_bad_class(index):
    with pytest.raises(RuntimeError, match=f"{REPORT}|Class values must be"):
        functional.one_hot(on_device([index]), 3).cpu()


@pytest.mark.parametrize(
    "call",
    [lambda x, i: x.index_select(0, i), lambda x, i: x.scatter(0, i, 9), unpool],
    ids=["read", "write", "pool"],
)
def test_mudnn_gets_the_index_clamped(backend, call):
    expected = call(torch.tensor([1.0, 2, 3]), torch.tensor([2]))
    result = call(on_device([1.0, 2, 3]), on_device([3]))
    backend.forget_failed_checks()
    assert torch.equal(result.cpu(), expected)
    backend.remove_guards(["index_range"])
    assert not torch.equal(call(on_device([1.0, 2, 3]), on_device([3])).cpu(), expected)


def poll(source):
    while not source.query():
        time.sleep(0.001)


WAITS = {
    "item": lambda x: x.item(),
    "print": repr,
    "save": lambda x: torch.save(x, io.BytesIO()),
    "fallback": lambda x: torch.linalg.svdvals(x.float().view(1, -1)),
    "upload": lambda x: torch.ones(1).cuda(),
    "device": lambda x: torch.cuda.synchronize(),
    "stream": lambda x: torch.cuda.current_stream().synchronize(),
    "event": lambda x: torch.cuda.current_stream().record_event().synchronize(),
    "stream query": lambda x: poll(torch.cuda.current_stream()),
    "event query": lambda x: poll(torch.cuda.current_stream().record_event()),
}


@pytest.mark.parametrize("wait", WAITS)
def test_every_wait_raises_and_goes_on_raising(wait):
    with torch.cuda.stream(torch.cuda.Stream()):
        result = pick()
        for each in wait, "item":
            with pytest.raises(RuntimeError, match=REPORT):
                WAITS[each](result)


def test_a_failed_download_leaves_its_target_alone():
    target = torch.zeros(1)
    with pytest.raises(RuntimeError, match=REPORT):
        target.copy_(pick())
    assert target.item() == 0


def test_the_check_does_not_make_the_host_wait():
    x, index = on_device([1.0, 2, 3]), on_device([1, 2])
    for _ in range(2):  # The first round loads the kernels, for which NVIDIA's driver waits.
        occupy_stream(0.3)
        x[index]
        busy = not torch.cuda.current_stream().query()
    assert busy


@cpu_emulator_only  # A GPU may give two streams one queue.
def test_reading_the_flags_waits_for_no_other_stream():
    pick(0).item()
    x, index, side = on_device([1.0, 2, 3]), on_device([3]), torch.cuda.Stream()
    with torch.cuda.stream(side):
        occupy_stream()
        result = x[index]
    torch.cuda.current_stream().synchronize()
    assert not side.query()
    torch.cuda.current_stream().wait_stream(side)
    with pytest.raises(RuntimeError, match=REPORT):
        result.item()


@pytest.mark.usefixtures("two_devices")
def test_a_result_cannot_escape_through_another_device():
    with pytest.raises(RuntimeError, match=REPORT):
        pick().to(1).item()


def test_a_later_good_replay_does_not_hide_a_bad_one():
    x, index, graph = on_device([1.0, 2, 3]), on_device([1]), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = x[index]
    graph.replay()
    assert result.item() == 2
    for value in 3, 0:
        index.fill_(value)
        graph.replay()
    with pytest.raises(RuntimeError, match=f"{REPORT} aten::index:"):
        result.item()


def test_an_assertion_gives_its_message():
    x = on_device([1.0, 2, 3])
    torch._assert_async((x > 0).all(), "never seen")
    assert x.sum().item() == 6
    torch._assert_async((x > 1).all(), "all must exceed 1")
    with pytest.raises(RuntimeError, match="all must exceed 1"):
        x.cpu()


def test_a_program_that_never_waits_fails_at_exit(tmp_path):
    code = f"""
        import torch
        log = open({str(tmp_path / "log")!r}, "w")
        log.write("kept")
        x, index, graph = torch.ones(3).cuda(), torch.tensor([3]).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):  # The process's first check, which allocates the flags.
            x[index]
        graph.replay()
    """
    assert REPORT in run(code, status=1).stderr
    assert (tmp_path / "log").read_text() == "kept"


def test_launch_blocking_raises_at_the_call_and_a_handled_failure_exits_cleanly():
    code = """
        import torch
        try:
            torch.ones(3).cuda().gather(0, torch.tensor([3]).cuda())
        except RuntimeError as error:
            print(error)
    """
    assert REPORT in run(code, MUSA_LAUNCH_BLOCKING=1).stdout


def test_mudnn_gathers_where_our_kernel_does_not(backend):
    backend.remove_guards(["index_range"])
    assert opinfo.check("gather", torch.float32).samples["device"]
