"""A call whose signature has come twice follows a plan, and must give what the long way gives."""

import pytest
import torch
from backend.operators import opinfo
from backend.operators.test_opinfo import REPEATABLE
from torch.utils._pytree import tree_leaves, tree_map_only

pytestmark = [pytest.mark.usefixtures("musa"), pytest.mark.filterwarnings("ignore")]

IN_PYTHON = """
    __getitem__ index_put index_add scatter_reduce.amax roll flip isin histc logcumsumexp atan2 nonzero
    nn.functional.interpolate.bilinear nn.functional.pad.reflect nn.functional.nll_loss masked_select
""".split()


@pytest.fixture
def planned(musa):
    """How many operators of a call follow a plan."""
    from musabridge.backend import _C

    def count(call):
        before = _C.planned_calls()
        call()
        return _C.planned_calls() - before

    return count


def tensors(values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def compare_with_plans(name, dtype, limit):
    """The plan is recorded on other values, in other memory, than those that it is followed on."""
    from musabridge.backend import _C

    op = opinfo.database()[name]

    def results(values):
        first, args, kwargs = opinfo.moved_together(values, "musa")
        leaves = [each for each in tensors((first, args, kwargs)) if each.requires_grad]
        found = tensors(op(first, *args, **kwargs))
        outputs = [x for x in found if x.requires_grad and x.layout == torch.strided]
        if outputs and leaves:
            weights = [torch.ones_like(x) for x in outputs]
            found += tensors(torch.autograd.grad(outputs, leaves, weights, allow_unused=True))
        return [x.detach().cpu() for x in found], [x.stride() for x in found if x.layout == torch.strided]

    def halved(x):
        if x.layout != torch.strided or not x.is_floating_point() or x.is_neg():
            return x
        memory = x.detach().new_empty(0).set_(x.untyped_storage()) / 2
        return memory.as_strided(x.shape, x.stride(), x.storage_offset()).requires_grad_(x.requires_grad)

    for sample in opinfo.samples(name, dtype, limit):
        if opinfo.is_random(op, sample):
            continue
        values = sample.input, sample.args, sample.kwargs
        _C.forget_plans()
        expected = results(values)
        results(tree_map_only(torch.Tensor, halved, values))
        torch.testing.assert_close(results(values), expected, equal_nan=True)


@pytest.mark.parametrize("name", [*REPEATABLE, *IN_PYTHON])
def test_a_plan_gives_what_the_long_way_gives(name, planned):
    assert planned(lambda: compare_with_plans(name, torch.float32, 2)) or name in (
        "stack",
        "nn.functional.dropout",
    )


@pytest.mark.opinfo
@pytest.mark.parametrize("part", range(8))
def test_so_does_that_of_every_other_operator(part):
    failures = []
    # tensor_split only makes views, and its indices must stay on the host.
    for name in sorted(set(opinfo.database()) - {*REPEATABLE, "tensor_split"})[part::8]:
        try:
            if "empty" not in name and opinfo.check(name, torch.float32, 1).samples["device"]:
                compare_with_plans(name, torch.float32, 3)
        except Exception as error:
            failures.append(f"{name}: {type(error).__name__}: {error}")
    assert not failures, "\n\n".join(failures)


def test_the_third_call_is_the_first_to_follow_one(planned):
    x = torch.ones(5, device="cuda")
    assert [planned(lambda: x + x) for _ in range(4)] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "variants",
    [
        [lambda x: x * 2, lambda x: x * 3, lambda x: x * torch.tensor(4.0)],
        [lambda x: x.long() / 2, lambda x: x.long() // 2, lambda x: x.long() * 2.0, lambda x: x.long() * 2],
        [lambda x: x - x.clone(), lambda x: x - x.T, lambda x: x.T - x, lambda x: x[0] - x],
        [lambda x: x.clone().addmm_(x, x), lambda x: x.clone().addmm_(x, x.T)],
        [lambda x: torch.cumsum(x, 0, out=x.clone()), lambda x: torch.cumsum(y := x.clone(), 0, out=y)],
        [lambda x: x.to(torch.cfloat).mul(1j).exp(), lambda x: x.to(torch.cfloat).mul(1j).conj().exp()],
    ],
)
def test_calls_that_differ_do_not_share_one(variants):
    for call in 4 * variants:
        x = torch.randn(4, 4) * 5
        torch.testing.assert_close(call(x.cuda()).cpu(), call(x))


def test_an_overlap_is_refused_after_calls_without_one():
    x = torch.ones(16, device="cuda")
    for _ in range(3):
        x[:4].add_(x[8:12])
    with pytest.raises(RuntimeError, match="single memory location"):
        x[:4].add_(x[:8:1][2:6])


def test_the_default_dtype_counts():
    x = torch.ones(3, dtype=torch.int64, device="cuda")
    assert {(x / x).dtype for _ in range(3)} == {torch.float32}
    torch.set_default_dtype(torch.float64)
    try:
        assert (x / x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_call_that_reads_values_gets_none():
    for count in range(1, 6):
        mask = torch.arange(6, device="cuda") < count
        assert torch.ones(6, device="cuda")[mask].shape == (count,)
        assert torch.histc(mask.float() * count, 2).tolist() == [6 - count, count]


@pytest.mark.parametrize("draw", [torch.rand_like, torch.randn_like, lambda x: torch.dropout(x, 0.5, True)])
def test_draws_follow_the_seed(draw, planned):
    x, rounds = torch.ones(64, device="cuda"), []
    for _ in range(2):
        torch.manual_seed(1)
        assert planned(lambda: rounds.append(torch.stack([draw(x) for _ in range(4)]))) >= 2
    assert rounds[0].equal(rounds[1]) and len(rounds[0].unique(dim=0)) == 4


@pytest.mark.parametrize("select", [lambda x, index: x[index], lambda x, index: x.index_select(0, index)])
def test_indices_are_still_checked(select, planned):
    from musabridge.backend import _C

    x, (good, bad) = torch.ones(4, device="cuda"), (torch.tensor([at], device="cuda") for at in (1, 4))
    select(x, good), select(x, good), torch.cuda.synchronize()
    try:
        assert planned(lambda: select(x, bad))
        with pytest.raises(RuntimeError, match=r"aten::index.*out of range for a dimension of size 4"):
            torch.cuda.synchronize()
    finally:
        _C.forget_failed_checks()


def test_work_goes_to_the_current_stream():
    x, index, side = torch.zeros(4, device="cuda"), torch.tensor([1], device="cuda"), torch.cuda.Stream()
    for _ in range(3):
        x[index]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        picked = x.fill_(7)[index]
        assert picked.item() == 7


def test_temporaries_are_freed_as_early_as_without_one():
    x, peaks = torch.ones(8, 64, 64, device="cuda"), []
    for _ in range(3):
        torch.cuda.reset_peak_memory_stats()
        x.roll((1, 1, 1), (0, 1, 2))
        peaks.append(torch.cuda.max_memory_allocated())
    assert peaks[2] <= peaks[0]


def test_a_call_that_reaches_the_programs_own_kernel_gets_none():
    """Such a kernel may launch work that a plan would leave out."""
    calls, x = [], torch.arange(4.0, device="cuda")

    def amax(x, dim=(), keepdim=False):
        calls.append(x)
        return x.sort().values[-1].clone()

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("amax", amax, "PrivateUse1")
        assert [x.max().item() for _ in range(4)] == [3] * 4
    assert len(calls) == 4


@pytest.mark.parametrize("make", [torch.zeros, torch.ones])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
@pytest.mark.parametrize("dtype", [None, torch.int32, torch.bool, torch.complex64])
def test_a_planned_constant_is_a_tensor_of_its_own(make, shape, dtype):
    for _ in range(4):
        x = make(shape, dtype=dtype, device="cuda")
        torch.testing.assert_close(x.cpu(), make(shape, dtype=dtype))
        x.logical_not_().resize_(50).fill_(True)


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("shape", [(2,) * 9, (0, 2)])
def test_mudnn_takes_the_gathers_that_our_kernel_cannot(shape):
    x, index = torch.randn(shape), torch.randint(2, shape)
    for _ in range(3):
        assert x.cuda().gather(1, index.cuda()).cpu().equal(x.gather(1, index))
