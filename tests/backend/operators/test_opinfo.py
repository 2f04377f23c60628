"""PyTorch's own OpInfo samples against the CPU: a few of the main operators' here, all in `make opinfo`."""

import collections

import pytest
import torch
from backend.operators import opinfo, opinfo_routes

pytestmark = [pytest.mark.usefixtures("musa"), pytest.mark.filterwarnings("ignore")]

# The OpInfos that reach the operator table.
NATIVE = (
    """
    abs sqrt rsqrt exp expm1 log log2 log10 log1p sin cos tan acos atan tanh erf floor ceil round trunc
    reciprocal sigmoid sign neg isnan isinf isfinite logical_not clamp clamp_min clamp_max add sub rsub mul
    div.no_rounding_mode div.trunc_rounding div.floor_rounding floor_divide remainder fmod pow maximum
    minimum eq ne lt le gt ge logical_and logical_or logical_xor addcmul addcdiv where fill zero_
    masked_fill mm bmm addmm baddbmm matmul sum mean prod amax amin any all linalg.vector_norm var std
    max.reduction_with_dim min.reduction_with_dim argmax argmin softmax log_softmax _softmax_backward_data
    cumsum cumprod sort topk cat stack gather index_select scatter scatter_add native_layer_norm
    native_batch_norm _native_batch_norm_legit native_dropout_backward uniform normal randn
    lerp rand_like
    randn_like randint
""".split()
    + [
        f"nn.functional.{name}"
        for name in """
        silu relu mish hardswish hardsigmoid gelu leaky_relu elu softplus threshold embedding linear conv1d
        conv2d conv_transpose1d conv_transpose2d max_pool2d avg_pool2d adaptive_avg_pool2d
        adaptive_max_pool2d layer_norm rms_norm group_norm batch_norm scaled_dot_product_attention dropout
        cross_entropy
    """.split()
    ]
)
DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool)
SLICES = 16
# Their values cannot be compared with the CPU's, or between two calls.
RANDOM = ("uniform", "normal", "randn", "rand_like", "randn_like", "randint")
REPEATABLE = [name for name in NATIVE if name not in RANDOM]


@pytest.fixture
def check(request):
    """Checks an entry's values and routes, given a limit for each dtype. Gives the count of its samples."""
    is_recording = request.config.getoption("--record-routes", False)

    def check(name, limits):
        samples = collections.Counter()
        for dtype, limit in limits.items():
            findings = opinfo.check(name, dtype, limit)
            samples += findings.samples
            if is_recording and request.node.get_closest_marker("opinfo"):
                request.node.user_properties.append(("routes", opinfo_routes.observed(name, dtype, findings)))
            else:
                opinfo_routes.check(name, dtype, findings)
        request.node.user_properties.append(("samples", dict(samples)))
        return samples

    return check


def on_device(op, limit):
    """The arguments of some samples that draw nothing."""
    for sample in opinfo.samples(op.full_name, torch.float32, limit):
        if not opinfo.is_random(op, sample):
            first, args, kwargs = opinfo.moved_together((sample.input, sample.args, sample.kwargs), "musa")
            yield (first, *args), kwargs


@pytest.mark.parametrize("name", NATIVE)
def test_some_samples(name, check):
    samples = check(name, {torch.float32: 4, torch.bfloat16: 2, torch.int64: 2})
    assert samples["shapes" if name in RANDOM else "device"]


def test_a_worse_route_is_noticed(monkeypatch):
    from musabridge.routing import composed

    monkeypatch.setattr(
        composed.registry.COMPOSITIONS[torch.ops.aten.flip.default], "accepts", lambda *_: False
    )
    findings = opinfo.check("flip", torch.float32, limit=4)
    assert findings.samples["host"] and not findings.samples["device"]
    with pytest.raises(AssertionError, match="--record-routes"):
        opinfo_routes.check("flip", torch.float32, findings)


@opinfo.without_stacks()
def test_opinfos_bad_input_raises_what_torch_raises():
    """test_bad_input.py has cases for every operator. OpInfo has these for some."""

    def error_on(device, op, sample):
        first, args, kwargs = opinfo.moved_together((sample.input, sample.args, sample.kwargs), device)
        try:
            op(first, *args, **kwargs)
        except Exception as error:
            return type(error)

    refused = 0
    for op in map(opinfo.database().get, NATIVE):
        for case in op.error_inputs("cpu") if op.error_inputs_func else ():
            if not opinfo.is_caught_on_the_device(case.error_regex):
                expected = error_on("cpu", op, case.sample_input)
                assert error_on("musa", op, case.sample_input) is expected, (op.name, case.error_regex)
                refused += expected is not None
    assert refused


@pytest.mark.parametrize("name", REPEATABLE)
@torch.no_grad()
def test_in_place_and_out_forms_agree(name):
    op, compared = opinfo.database()[name], 0
    if not (op.supports_out or op.inplace_variant):
        pytest.skip("it has neither form")
    for (first, *args), kwargs in on_device(op, limit=6):
        expected = op(first, *args, **kwargs)
        results = torch.utils._pytree.tree_leaves(expected)
        if op.supports_out:
            for make in lambda like: like.new_empty(0), lambda like: like.new_empty(*like.shape, 2)[..., 0]:
                outs = tuple(map(make, results))
                actual = op(first, *args, **kwargs, out=outs if len(outs) > 1 else outs[0])
                assert all(a is b for a, b in zip(actual if len(outs) > 1 else [actual], outs, strict=True))
                torch.testing.assert_close(outs, results, equal_nan=True)
                compared += 1
        if op.inplace_variant and first.shape == expected.shape:
            target = first.clone()
            op.inplace_variant(target, *args, **kwargs)
            torch.testing.assert_close(target, expected.to(target.dtype), equal_nan=True)
            compared += 1
    assert compared


@pytest.mark.parametrize("name", REPEATABLE)
@torch.no_grad()
def test_a_graph_replays_what_it_could_capture(name):
    op, compared = opinfo.database()[name], 0
    for args, kwargs in on_device(op, limit=4):
        with opinfo.noting_fallbacks(routes := {}, "forward"):
            expected = op(*args, **kwargs)
        if routes["forward"]:
            continue
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            actual = op(*args, **kwargs)
        graph.replay(), graph.replay()
        torch.testing.assert_close(actual, expected, equal_nan=True)
        compared += 1
    assert compared


@pytest.mark.opinfo
@pytest.mark.parametrize("name", NATIVE)
def test_every_sample_of_the_table(name, check):
    assert check(name, dict.fromkeys(DTYPES))["shapes" if name in RANDOM else "device"]


@pytest.mark.opinfo
@pytest.mark.parametrize("part", range(SLICES))
def test_every_other_operator(part, check):
    """Those that are composed, and those that fall back. Listing them by name would slow every collection."""
    failures = []
    for name in sorted(set(opinfo.database()) - set(NATIVE))[part::SLICES]:
        try:
            samples = check(name, {torch.float32: 8, torch.int64: 8})
            assert set(samples) != {"unusable"}, "the CPU ran none of its samples"
        except Exception as error:
            failures.append(f"{name}: {type(error).__name__}: {error}")
    assert not failures, "\n\n".join(failures)
