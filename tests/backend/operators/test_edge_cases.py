"""Every composition and every row of the table, against CUDA's recorded answers to the edge cases.

A case that has no answer on record is compared with the CPU's kernel.
"""

import builtins
import math
from unittest import mock

import pytest
import torch
from backend.operators.edge_answers import calls, recorded
from backend.operators.edge_cases import CASES
from support import occupy_stream
from torch.nn import functional

from musabridge.backend.mudnn.table import TABLE

pytestmark = pytest.mark.usefixtures("musa")

# (relative, absolute)
TOLERANCES = {
    torch.float64: (1e-6, 1e-9),
    torch.float32: (1e-4, 1e-6),
    torch.float16: (4e-3, 1e-3),
    torch.bfloat16: (3e-2, 1e-2),
}
# CUDA has no operators by the names that torch keeps for other devices.
REACHED_THROUGH = {
    "convolution_overrideable": "convolution",
    "convolution_backward_overrideable": "convolution_backward",
    "_scaled_dot_product_fused_attention_overrideable": "scaled_dot_product_attention",
}
# Whole layers and quantized tensors, which these cases cannot express. routing/cuda_only_cases.py has them.
COMPARED_ELSEWHERE = [
    f"musabridge.routing.composed.{name}" for name in ("attention", "quantization", "synonyms", "transformer")
]
# Which of two equal zeros wins, or the sign of a sum of zeros, differs among torch's own kernels too.
# The CPU's gelu, which the emulator uses, loses the sign on some processors.
EITHER_ZERO = """
    gelu relu maximum minimum clamp clamp_min clamp_max hardtanh lerp normal _softmax_backward_data
    _log_softmax_backward_data
""".split()
# So does whether an infinity among the terms ends as itself or as NaN.
NAN_OR_INFINITY = """
    gelu var_mean std_mean _softmax_backward_data native_layer_norm native_layer_norm_backward
    native_batch_norm _native_batch_norm_legit _fused_adam_ _fused_adamw_
""".split()
# Where CUDA's answer is none to follow.
UNRELIABLE = {
    # It reads saved statistics as if they were contiguous, or refuses what is not.
    **dict.fromkeys(
        """
        native_layer_norm_backward _fused_rms_norm_backward batch_norm_backward_elemt native_group_norm
        native_group_norm_backward _weight_norm_interface _weight_norm_interface_backward
        """.split(),
        lambda call: call.expanded,
    ),
    # It sorts a NaN by its sign bit, which the conversion to bfloat16 happens to set.
    "sort.stable": lambda call: call.dtype == torch.bfloat16,
    # In float64 alone, an infinity makes its whole row NaN.
    "_fused_rms_norm": lambda call: call.dtype == torch.float64,
    # Older releases take some widths that the recorded one refuses.
    "softshrink": lambda call: torch.__version__ < "2.11" and isinstance(recorded().get(call.key), str),
    # Its out= form leaves a batch dimension on a single image.
    "col2im": lambda call: call.op._overloadname == "out",
    # Older releases abort at a step of 0.
    "unfold_backward": lambda call: torch.__version__ < "2.11" and call.case[4] == 0,
    # It has no kernel.
    "_amp_foreach_non_finite_check_and_unscale_": lambda call: call.dtype == torch.bfloat16,
}
if torch.__version__ < "2.8":
    # Its CPU kernels, which the emulator uses, lose the sign of a zero.
    EITHER_ZERO += ["elu"]


def composed():
    from musabridge.routing.composed.registry import COMPOSITIONS

    return {op.name().removeprefix("aten::"): composition for op, composition in COMPOSITIONS.items()}


def agrees(name, dtype, actual, expected):
    family = name.partition(".")[0]
    if family in NAN_OR_INFINITY and not math.isfinite(expected):
        return not math.isfinite(actual)
    if actual == expected == 0 and family not in EITHER_ZERO:
        return math.copysign(1, actual) == math.copysign(1, expected)
    relative, absolute = TOLERANCES[dtype]
    return math.isclose(actual, expected, rel_tol=relative, abs_tol=absolute) or (
        math.isnan(actual) and math.isnan(expected)
    )


def compared_part(name, call, answer):
    """Without the order of ties, a total weight that CUDA leaves unset, or the peaks of lost weights."""
    if name.startswith("_fused_adam"):
        return answer[:4]
    unset = name == "nll_loss2d_forward" and call.case[3] == 0
    return answer[:1] if unset or (name == "topk" and call.expanded) else answer


def check(name, call, backend):
    expected = recorded().get(call.key) or call.answer("cpu")
    # The host words errors. It also serves rare input, where the comparison is then with CUDA.
    rare = call.key in recorded() and (call.dtype == torch.float64 or call.expanded == "all")
    backend.forbid_fallbacks(not rare and not isinstance(expected, str))
    actual = call.answer("musa")
    if isinstance(expected, str):
        # Some of torch's releases say NotImplementedError where others say its base class.
        wanted = RuntimeError if expected == "NotImplementedError" else getattr(builtins, expected)
        assert isinstance(actual, str) and isinstance(call.error, wanted), call
    elif isinstance(actual, str):
        # Many of CUDA's kernels take an expanded out= for contiguous, and write past its end.
        has_out = any(each.is_out for each in call.op._schema.arguments)
        assert call.expanded == "all" and has_out and "single memory location" in str(call.error), (
            call,
            call.error,
        )
    else:
        assert [each[:2] for each in actual] == [each[:2] for each in expected], call
        for (*_, got), (*_, wanted) in zip(compared_part(name, call, actual), expected, strict=False):
            pairs = enumerate(zip(got, wanted, strict=True))
            assert not [(place, *pair) for place, pair in pairs if not agrees(name, call.dtype, *pair)], call


@pytest.fixture
def backend():
    from musabridge.backend import _C

    yield _C
    _C.forbid_fallbacks(False)
    _C.forget_failed_checks()


def test_no_operator_is_without_cases():
    names = {row.operator for row in TABLE}
    names |= {name for name, each in composed().items() if each.body.__module__ not in COMPARED_ELSEWHERE}
    # It needs what its forward saved. OpInfo's gradients check it.
    names.remove("_scaled_dot_product_fused_attention_overrideable_backward")
    names.remove("_scaled_mm")  # It takes none of these dtypes.
    assert {REACHED_THROUGH.get(name, name) for name in names} <= set(CASES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_the_answers_are_cudas(name, backend, monkeypatch, without_kernels):
    if name == "hardswish_backward" and torch.__version__ < "2.8":
        pytest.skip("this torch takes the other slope at the corners than the recorded one")
    if composition := composed().get(name):
        monkeypatch.setattr(composition, "body", mock.Mock(wraps=composition.body))
    reliable = [call for call in calls(name) if name not in UNRELIABLE or not UNRELIABLE[name](call)]
    for call in reliable:
        check(name, call, backend)
    if composition and reliable and "kernel" in backend.route_names(name):
        without_kernels()
        for call in reliable:
            check(name, call, backend)
    assert not composition or composition.body.called, "no case reaches the composition"


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("loss", [functional.smooth_l1_loss, functional.huber_loss, functional.mse_loss])
def test_a_nan_prediction_has_a_nan_gradient(loss):
    x = torch.tensor([math.nan, 0.0], device="cuda", requires_grad=True)
    loss(x, torch.zeros_like(x)).backward()
    assert x.grad.isnan().tolist() == [True, False]


VALUE_CHECKS = {
    "input should be between 0 and 1": lambda x: functional.binary_cross_entropy(x, torch.ones_like(x)),
    "target should be between 0 and 1": lambda x: functional.binary_cross_entropy(torch.ones_like(x), x),
    "probabilities should be between 0 and 1": torch.bernoulli,
    "must be a share": lambda x: torch._assert_async(((x >= 0) & (x <= 1)).all(), "must be a share"),
}


@pytest.mark.usefixtures("no_fallback", "backend")
@pytest.mark.parametrize("message", VALUE_CHECKS)
@pytest.mark.parametrize("value", [255.0, -0.5, math.nan])
def test_a_value_out_of_range_is_reported_at_the_next_wait(message, value):
    VALUE_CHECKS[message](torch.tensor([0.5, value], device="cuda"))
    with pytest.raises(RuntimeError, match=message):
        torch.cuda.synchronize()


def test_checking_values_does_not_make_the_host_wait():
    x = torch.tensor([0.0, 1], device="cuda")
    for call in VALUE_CHECKS.values():
        call(x)
    occupy_stream()
    for call in VALUE_CHECKS.values():
        call(x)
    assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
