import copy
import gc

import pytest
import torch
from support import run
from torch import nn

pytestmark = pytest.mark.usefixtures("musa")


def captured(function, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = function()
    return graph, result


def test_capture_runs_nothing_and_replay_reads_the_inputs_anew():
    x = torch.ones(3, device="cuda")
    graph, y = captured(lambda: x.add_(1) * 2)
    assert x.tolist() == [1, 1, 1]
    x.fill_(5)
    graph.replay()
    graph.replay()
    assert (x.tolist(), y.tolist()) == ([7, 7, 7], [14, 14, 14])


def test_replay_does_not_write_to_memory_that_was_allocated_since():
    x = torch.ones(1000, device="cuda")
    stream = torch.cuda.Stream()
    graph, y = captured(lambda: ((x + 1) * 3 - x).sum(), stream=stream)
    torch.cuda.empty_cache()
    with torch.cuda.stream(stream):
        others = [torch.zeros(1000, device="cuda") for _ in range(8)]
        graph.replay()
        assert y.item() == 5000 and not torch.stack(others).any()


def test_a_pool_is_shared_on_request_and_freed_with_its_last_graph():
    x = torch.ones(1 << 20, device="cuda")
    gc.collect()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    first, _ = captured(lambda: (x + 1).sum())
    with_one = torch.cuda.memory_reserved()
    second, _ = captured(lambda: (x + 2).sum(), pool=first.pool())
    assert before < with_one == torch.cuda.memory_reserved() and second.pool() == first.pool()
    del first, second, _
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.rand(7, device="cuda"),
        lambda: torch.randn(7, device="cuda") + torch.randn(7, device="cuda"),
        lambda: torch.randint(1000, (7,), device="cuda"),
        lambda: nn.functional.dropout(torch.ones(64, device="cuda"), 0.5),
        lambda: torch.multinomial(torch.ones(4, 500, device="cuda"), 1),
        lambda: torch.normal(torch.zeros(7, device="cuda"), torch.ones(7, device="cuda")),
    ],
)
def test_each_replay_draws_what_eager_code_would(draw):
    torch.manual_seed(1)
    eager = [draw().tolist() for _ in range(2)]
    torch.manual_seed(1)
    graph, out = captured(draw)
    replayed = [graph.replay() or out.tolist() for _ in range(2)]
    assert replayed == eager and eager[0] != eager[1]


def test_a_graph_keeps_to_the_generator_state_that_it_captured():
    generator, other = torch.Generator("cuda").manual_seed(1), torch.Generator("cuda").manual_seed(2)
    expected = torch.rand(4, device="cuda", generator=torch.Generator("cuda").manual_seed(2))
    own = generator.graphsafe_get_state()
    generator.graphsafe_set_state(other)
    graph, out = captured(lambda: torch.rand(4, device="cuda", generator=generator))
    generator.graphsafe_set_state(own)
    graph.replay()
    assert torch.equal(out, expected) and generator.get_offset() == 0 < other.get_offset()


@pytest.mark.parametrize(
    ("operation", "words"),
    [
        (lambda x: x.sum().item(), "host would have to wait"),
        (lambda x: x + torch.ones(2).cuda(), "host would have to wait"),
        (lambda x: x.nonzero(), "host would have to wait"),
        (lambda x: torch.linalg.eigvalsh(x.diag()), r"eigh.*runs on the host"),
        (lambda x: torch.cuda.synchronize(), "stream is capturing"),
        (lambda x: torch.cuda.current_stream().synchronize(), "stream is capturing"),
    ],
)
def test_what_cannot_be_captured_is_an_error_and_the_device_goes_on(operation, words):
    x = torch.ones(2, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match=f"(?s){words}.*Remedy"), torch.cuda.graph(graph):
        x.add_(1)
        operation(x)
    with pytest.raises(RuntimeError, match="no successful capture"):
        graph.replay()
    assert not torch.cuda.is_current_stream_capturing() and (x + 1).tolist() == [2, 2]


def test_a_side_stream_joins_the_capture_and_must_be_waited_for():
    x, side = torch.ones(2, device="cuda"), torch.cuda.Stream()

    def fork(join):
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            y = x * 3
        if join:
            main.wait_stream(side)
            return y + 1

    graph, out = captured(lambda: fork(join=True))
    x.fill_(2)
    graph.replay()
    assert out.tolist() == [7, 7]
    with pytest.raises(RuntimeError, match="was not waited for"):
        captured(lambda: fork(join=False))


def test_an_assertion_in_a_graph_is_checked_at_each_replay():
    code = """
        import torch
        x, graph = torch.ones(1, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            torch._assert_async(x.sub_(1) >= 0)
        for _ in range(2):
            graph.replay()
            print(x.item(), flush=True)
    """
    done = run(code, status=1)
    assert done.stdout == "0.0\n" and "MUSA error" in done.stderr


def test_pinned_copies_are_replayed():
    source, target = torch.ones(2).pin_memory(), torch.zeros(2).pin_memory()
    graph, _ = captured(lambda: target.copy_(source.cuda(non_blocking=True) * 2, non_blocking=True))
    source.fill_(4)
    graph.replay()
    torch.cuda.synchronize()
    assert target.tolist() == [8, 8]


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_a_whole_training_step_is_replayed(options):
    eager = nn.Sequential(
        nn.Embedding(9, 8), nn.LayerNorm(8), nn.GELU(), nn.Dropout(0.2), nn.Linear(8, 9)
    ).cuda()
    tokens = torch.arange(9, device="cuda")

    def trainer(model):
        optimizer = torch.optim.AdamW(model.parameters(), capturable=True, **options)

        def step():
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(tokens), tokens).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

        torch.manual_seed(0)
        with torch.cuda.stream(stream):
            stream.wait_stream(torch.cuda.default_stream())
            step()
        torch.cuda.synchronize()
        return step

    stream, graphed = torch.cuda.Stream(), copy.deepcopy(eager)
    step = trainer(eager)
    step(), step()
    graph, _ = captured(trainer(graphed), stream=stream)
    graph.replay(), graph.replay()
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict())


def test_an_optimizer_that_counts_on_the_host_is_refused():
    weight = nn.Parameter(torch.ones(2, device="cuda"))
    weight.grad = torch.ones_like(weight)
    with pytest.raises(RuntimeError, match="capturable=True"):
        captured(torch.optim.Adam([weight]).step)


def test_make_graphed_callables():
    eager = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).cuda()
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(eager), (torch.zeros(3, 4, device="cuda"),))
    x = torch.randn(3, 4, device="cuda")
    for model in (eager, graphed):
        model(x).square().sum().backward()
    torch.testing.assert_close(graphed[0].weight.grad, eager[0].weight.grad)


def test_misuse_is_an_error():
    graph = torch.cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match="non-default stream"):
        graph.capture_begin()
    x = torch.zeros(1, device="cuda")
    with torch.cuda.graph(cuda_graph=graph):
        x.add_(1)
    with pytest.raises(RuntimeError, match="already holds a capture"), torch.cuda.graph(graph):
        pass
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    with pytest.raises(RuntimeError, match="graphs do not nest"):
        captured(graph.replay)
    with pytest.warns(UserWarning, match="empty"):
        captured(lambda: None)


@pytest.mark.skipif(not hasattr(torch.accelerator, "Graph"), reason="this torch has no generic graphs")
def test_torch_accelerator_graph():
    x = torch.zeros(1, device="cuda")
    graph = torch.accelerator.Graph()
    with torch.cuda.stream(torch.cuda.Stream()), graph:
        assert torch.accelerator.current_stream().is_capturing()
        x.add_(2)
    graph.replay()
    assert x.item() == 2


def test_more_graphs_than_the_driver_has_executables():
    x = torch.zeros(1, device="cuda")
    graphs = [captured(lambda: x.add_(1))[0] for _ in range(3000)]
    for graph in graphs:
        graph.replay()
    assert x.item() == 3000


def test_the_emulator_has_the_drivers_limit():
    code = """
        import ctypes, torch
        x, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.add_(1)
        instantiate = ctypes.CDLL("libcudart.so").cudaGraphInstantiateWithFlags
        live, made, handle = 1, ctypes.c_void_p(), ctypes.c_void_p(graph.raw_cuda_graph())
        while live < 3000 and instantiate(ctypes.byref(made), handle, ctypes.c_ulonglong(0)) == 0:
            live += 1
        print(live)
    """
    assert run(code).stdout == "2048\n"
