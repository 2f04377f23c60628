"""What the CPU refuses, the device refuses with the same exception, and before it has written anything."""

import contextlib
import functools

import pytest
import torch
from backend.operators import bad_input, opinfo
from backend.operators.bad_input import Blank
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves, tree_map

from musabridge.backend.mudnn.table import TABLE
from musabridge.routing.schemas import kernel_forms, native_functions

pytestmark = [pytest.mark.usefixtures("musa"), pytest.mark.filterwarnings("ignore")]


def attempt(function, arguments, device):
    """The error if there is one, and whether the operands are as they were."""

    def made():
        return tree_map(lambda each: each.make(device) if isinstance(each, Blank) else each, arguments)

    operands = made()
    try:
        # The CPU's fast paths have limits of their own, which say nothing of CUDA.
        with sdpa_kernel(SDPBackend.MATH) if device == "cpu" else contextlib.nullcontext():
            function(operands)
    except Exception as error:
        pairs = zip(tree_leaves(operands), tree_leaves(made()), strict=True)
        tensors = [
            (a.cpu(), b.cpu()) for a, b in pairs if isinstance(a, torch.Tensor) and a.dtype != torch.bits8
        ]
        # torch's own kernels too may resize an output before they have checked all.
        return error, all(torch.equal(a, b) for a, b in tensors if a.shape == b.shape)
    return None, True


def has_failed():
    try:
        torch.musa.synchronize()
    except getattr(torch, "AcceleratorError", RuntimeError):
        return True
    return False


def call(op, operands):
    return op(**operands)


def differentiate(op, operands):
    given = {name: value for name, value in operands.items() if name != "gradient"}
    leaf = next(iter(given.values())).requires_grad_()
    return torch.autograd.grad(op(**given), leaf, operands["gradient"])


def calls(row):
    """For each form of the row's operator: a function, a good call of it, and the spoiled ones."""
    from musabridge.routing.composed.registry import overload

    if op := bad_input.GRADIENTS.get(row.operator):
        good = bad_input.good_arguments(row, op)
        good["gradient"] = next(iter(good.values()))
        spoiled = [{**good, "gradient": each} for each in bad_input.spoiled_tensors(good["gradient"])]
        yield op, functools.partial(differentiate, op), good, spoiled
        return
    forms = [overload(str(form.func.name)) for form in kernel_forms(native_functions()[row.operator])]
    for op in [bad_input.FRONTS[row.operator]] if row.operator in bad_input.FRONTS else forms:
        good = bad_input.good_arguments(row, op)
        if outs := [
            argument.name
            for argument in op._schema.arguments
            if argument.is_out and argument.name not in good
        ]:
            plain = tree_map(lambda each: each.make("cpu") if isinstance(each, Blank) else each, good)
            results = tree_leaves(overload(row.operator)(**plain))
            good |= {name: Blank(tuple(x.shape), x.dtype) for name, x in zip(outs, results, strict=True)}
        yield op, functools.partial(call, op), good, bad_input.spoiled_arguments(op, good)


# Some releases have no scaled product for the CPU. own_kernels/test_float8.py has its bad input.
@pytest.mark.parametrize(
    "row", [row for row in TABLE if row.operator != "_scaled_mm"], ids=lambda row: row.operator
)
def test_bad_input_raises_what_torch_raises(row, monkeypatch):
    if row.operator not in native_functions():
        pytest.skip("this torch lacks the operator")
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Another such fast path.
    refused, problems = 0, []
    for op, function, good, spoiled in calls(row):
        with opinfo.noting_fallbacks(routes := {}, "call"):
            assert attempt(function, good, "cpu") == attempt(function, good, "musa") == (None, True), op
        assert not routes["call"], f"The good call of {op} misses the kernel."
        for arguments in spoiled:
            expected, _ = attempt(function, arguments, "cpu")
            if expected is None or opinfo.is_caught_on_the_device(str(expected)):
                continue
            if "abs_cpu\" not implemented for 'Bool'" in str(expected):  # CUDA has this kernel.
                continue
            refused += 1
            error, is_intact = attempt(function, arguments, "musa")
            if type(error) is not type(expected) or not is_intact:
                change = {name: value for name, value in arguments.items() if good.get(name) != value}
                problems.append(f"{op} with {change}: {error!r:.70}, {is_intact=}, not {expected!r:.130}")
                if has_failed():  # Every later call would fail too.
                    pytest.fail(f"{problems[-1]}\nThe device has failed since.")
    assert refused
    assert not problems, "\n".join(problems)
