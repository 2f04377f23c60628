"""What `reduce-overhead` does with a compiled function."""

import pytest
import torch

pytestmark = pytest.mark.usefixtures("musa")


def replayed(function, static=(), mutated=()):
    from musabridge.redirect.compiler.replay import Replayed

    calls = []
    graphed = Replayed(lambda inputs: calls.append(None) or function(*inputs), static, mutated)
    return lambda *inputs: graphed(list(inputs)), calls


def values(start, *shape):
    return torch.arange(start, start + torch.Size(shape).numel(), device="cuda").float().view(shape)


def test_results_outlive_later_runs_and_share_memory_as_they_did():
    def function(x, weight, number):
        y = x * weight + number
        return y, y.T, x[1], weight, None

    run, calls = replayed(function, static=[1])
    weight, inputs = values(1, 3), [values(start, 3, 3)[1:] for start in range(4)]
    results = [run(x, weight, 5) for x in inputs]
    assert len(calls) == 2
    for x, result in zip(inputs, results, strict=True):
        torch.testing.assert_close(list(result), list(function(x, weight, 5)))
        assert [each.data_ptr() for each in result[1:4]] == [
            each.data_ptr() for each in (result[0], x[1], weight)
        ]


def test_writes_reach_the_callers_tensors_wherever_they_lie():
    run, _ = replayed(lambda a, b: (a.add_(1), b.mul_(2)), static=[0], mutated=[0, 1])
    a, b = values(0, 2), values(1, 2)
    for step in range(6):
        a = a.clone() if step > 3 else a
        run(a, b)
    assert (a.tolist(), b.tolist()) == ([6, 7], [64, 128])


def test_each_size_has_its_graph_and_the_hosts_work_has_none():
    run, calls = replayed(lambda x, n: [x[:n] + 1])
    for _ in range(3):
        assert [run(values(0, 4), n)[0].tolist() for n in (1, 2)] == [[1], [1, 2]]
    on_host, host_calls = replayed(lambda x: [torch.linalg.svdvals(x)])
    assert [on_host(values(start, 1, 1))[0].item() for start in range(4)] == [0, 1, 2, 3]
    assert (len(calls), len(host_calls)) == (4, 4)
