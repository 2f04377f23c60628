"""A route declines before it writes anything, and what fails after that is an error."""

import pytest
import torch

pytestmark = pytest.mark.usefixtures("musa")


def composition_of(op):
    from musabridge.routing.composed.registry import COMPOSITIONS

    return COMPOSITIONS[op]


def trips():
    from musabridge.backend import _C

    return sum(_C.fallback_counts().values())


@pytest.mark.parametrize("error", [RuntimeError, NotImplementedError, ZeroDivisionError])
@pytest.mark.parametrize("part", ["accepts", "body"])
@pytest.mark.parametrize(
    ("op", "call"),
    [
        (torch.ops.aten.expm1.default, torch.expm1),
        (torch.ops.aten.expm1.default, torch.expm1_),
        (torch.ops.aten.trace.default, torch.trace),
    ],
)
def test_an_exception_in_a_composition_is_never_a_retry(monkeypatch, op, call, part, error):
    def fail(*args, **kwargs):
        raise error("from the composition")

    x = torch.ones(2, 2, device="cuda")
    monkeypatch.setattr(composition_of(op), part, fail)
    before = trips()
    with pytest.raises(error, match="from the composition"):
        call(x)
    assert trips() == before and x.tolist() == [[1, 1]] * 2


def test_a_declined_call_goes_to_the_host_without_running_the_body(monkeypatch):
    composition = composition_of(torch.ops.aten.trace.default)
    monkeypatch.setattr(composition, "accepts", lambda args, kwargs: False)
    monkeypatch.setattr(composition, "body", pytest.fail)
    before = trips()
    assert torch.ones(2, 2, device="cuda").trace().item() == 2
    assert trips() == before + 1


def test_a_nested_decline_does_not_excuse_a_later_exception(monkeypatch):
    def body(x):
        torch.nn.functional.hardtanh(torch.ones(2, dtype=torch.int64, device="cuda"))
        raise RuntimeError("from the composition")

    monkeypatch.setattr(composition_of(torch.ops.aten.trace.default), "body", body)
    with pytest.raises(RuntimeError, match="from the composition"):
        torch.ones(2, 2, device="cuda").trace()


def test_a_mudnn_failure_inside_a_composition_is_not_hidden():
    from musabridge.backend import _C

    x, before = torch.ones((), device="cuda"), trips()
    _C.remove_guards(["rank_zero"])
    try:
        with pytest.raises(RuntimeError, match="failed on the MUSA device"):
            x.expm1()
    finally:
        _C.remove_guards([])
    assert trips() == before


def test_a_kernel_cannot_decline_once_it_has_begun():
    """This one fills in its source before it looks at its target."""
    before = trips()
    with pytest.raises(RuntimeError, match="after the kernel had begun"):
        torch.empty(0, device="cuda").scatter_(0, torch.zeros(1, dtype=torch.int64, device="cuda"), 1.0)
    assert trips() == before


def test_filling_new_memory_does_not_stop_a_kernel_from_declining():
    torch.use_deterministic_algorithms(True)
    try:
        x = torch.tensor([3], device="cuda")
        assert x.floor().item() == torch.floor(x, out=x.new_empty(0)).item() == 3
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_kernel_may_decline_after_its_shape_rule_has_converted_an_operand():
    assert (torch.tensor([True, False], device="cuda") ** 2).tolist() == [1, 0]
