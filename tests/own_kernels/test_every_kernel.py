"""Every operator that has a kernel runs it, in a call that is compared with the CPU's."""

import pytest
import torch
from backend.operators import opinfo

pytestmark = [pytest.mark.usefixtures("musa"), pytest.mark.filterwarnings("ignore")]

# OpInfo's entries, by the dtype in which they reach a kernel.
ENTRIES = {
    torch.float32: """
        __getitem__ index_put index_add index_copy index_reduce.mean index_reduce.amin scatter_reduce.prod
        scatter_reduce.amax scatter_reduce.mean cdist cummax logcumsumexp fft.rfftn fft.irfft2 fft.hfft
        fft.fftn grid_sampler_2d grid_sampler_3d _upsample_bilinear2d_aa cholesky cholesky_inverse
        cholesky_solve geqrf lu_unpack ormqr triangular_solve linalg.cholesky linalg.det linalg.slogdet
        linalg.householder_product linalg.inv linalg.lu linalg.lu_solve linalg.qr linalg.solve
        linalg.solve_triangular
    """.split()
    + [
        f"nn.functional.{name}"
        for name in """
        embedding_bag ctc_loss pdist max_pool3d adaptive_max_pool3d fractional_max_pool2d
        fractional_max_pool3d avg_pool3d adaptive_avg_pool3d max_unpool2d max_unpool3d pad.reflect
        pad.replicate_negative interpolate.nearest interpolate.nearest-exact interpolate.linear
        interpolate.bilinear interpolate.bicubic interpolate.trilinear
    """.split()
    ],
    torch.float64: "mm baddbmm nn.functional.avg_pool2d nn.functional.max_pool2d".split(),
    torch.complex64: "addmm addmv vdot gather scatter index_select linalg.solve linalg.qr cholesky".split()
    + "cat flip roll trace masked_select masked_fill where unfold".split(),
}


@pytest.mark.parametrize(
    ("dtype", "name"), [(dtype, name) for dtype, names in ENTRIES.items() for name in names]
)
def test_some_samples(dtype, name, launches):
    if name in ("grid_sampler_3d", "cholesky") and name not in opinfo.database():
        pytest.skip("this torch has no such entry")
    findings = opinfo.check(name, dtype, limit=3)
    assert (launches or name == "masked_fill") and findings.routes["forward"].ever_on_device
    assert dtype == torch.complex64 or not findings.samples["host"]


def _added_thrice(function, *shape):
    x = torch.randn(shape, device="cuda", requires_grad=True)
    y = function(x)
    gradient = torch.randn_like(y) * 10.0 ** torch.randint_like(y, -3, 4)
    return [torch.autograd.grad(y, x, gradient, retain_graph=True)[0] for _ in range(3)]


SUMS = {
    "upsampling": lambda x: torch.ops.aten.upsample_bilinear2d(x, (90, 90), False),
    "padding": lambda x: torch.ops.aten.replication_pad2d(x, (40, 40, 40, 40)),
    "grid": lambda x: torch.nn.functional.grid_sample(
        x, torch.rand(2, 70, 70, 2, device="cuda"), align_corners=True
    ),
    "pooling": lambda x: torch.nn.functional.adaptive_max_pool3d(x, (9, 30, 30)),
}


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("name", SUMS)
def test_deterministic_mode_orders_sums(name, monkeypatch):
    from musabridge.backend import _C

    runs, original = [], _C.launch
    monkeypatch.setattr(_C, "launch", lambda *given: runs.append(given[3]) or original(*given))
    torch.manual_seed(1)
    unordered = _added_thrice(SUMS[name], 2, 3, 4, 4)[0]
    assert set(runs) == {1}
    torch.use_deterministic_algorithms(True)
    try:
        torch.manual_seed(1)
        first, *others = _added_thrice(SUMS[name], 2, 3, 4, 4)
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(first.equal, others)) and max(runs) > 1
    torch.testing.assert_close(first, unordered, rtol=1e-3, atol=1e-1)


BAD = {
    "scatter_reduce": lambda x, bad: x.scatter_reduce(0, bad, x, "amax"),
    "index_reduce": lambda x, bad: x.index_reduce(0, bad, x, "prod"),
    "index": lambda x, bad: x[None][bad * 0, bad],
    "index_put": lambda x, bad: x.index_put((bad,), x),
    "embedding_bag": lambda x, bad: torch.nn.functional.embedding_bag(bad[None], x[:, None]),
    "max_unpool": lambda x, bad: torch.nn.functional.max_unpool2d(x[None, None], bad[None, None], 1),
    "ctc_loss": lambda x, bad: torch.nn.functional.ctc_loss(x.expand(5, 1, 2), bad[None], [5], [2]),
    "lu_solve": lambda x, bad: torch.linalg.lu_solve(x.diag(), bad.int(), x[:, None]),
}


@pytest.mark.usefixtures("no_fallback", "failed_checks")
@pytest.mark.parametrize("name", BAD)
@pytest.mark.parametrize("index", [10**9, -(10**9)])
def test_a_bad_index_is_reported_at_the_next_wait(name, index):
    with pytest.raises(RuntimeError, match="out of range for a dimension of size 2"):
        BAD[name](torch.ones(2, device="cuda"), torch.tensor([1, index], device="cuda")).cpu()


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float32, torch.int64, torch.complex128])
@pytest.mark.parametrize(
    "part", [slice(None), slice(16, 48), slice(1, 33), slice(0, 33), slice(0, 64, 2)], ids=str
)
def test_rows_move_whole_or_by_element(dtype, part):
    def moved(x):
        rows, other = torch.tensor([[4, -1], [0, 2]], device=x.device), torch.tensor([1, 0], device=x.device)
        x = x[..., part]
        read = x[rows], x[:, other], x[rows, other], x[..., other]
        x[rows[1]] = x[3].clone()
        return [each.cpu() for each in (*read, x)]

    x = torch.randint(0, 3, (6, 3, 64)).to(dtype)
    torch.testing.assert_close(moved(x.cuda()), moved(x), rtol=0, atol=0)


@pytest.mark.usefixtures("no_fallback")
def test_a_large_expanded_index_is_never_written_out(launches):
    def spread_and_summed(x, index):
        index = index[:, None].expand(-1, 128)
        return x.clone().scatter_add_(0, index, x.gather(0, index))

    x, index = torch.randint(0, 9, (50, 128)).float(), torch.randint(0, 50, (8192,))
    assert spread_and_summed(x.cuda(), index.cuda()).cpu().equal(spread_and_summed(x, index))
    assert launches == ["indexing.indexed"] * 2


@pytest.mark.usefixtures("no_fallback")
def test_only_the_programs_own_gather_takes_our_kernel(launches):
    x, index = torch.randn(7, 11), torch.randint(0, 11, (7, 1))
    loss = torch.nn.functional.nll_loss(x.cuda(), index[:, 0].cuda())
    assert loss.item() == pytest.approx(-x.gather(1, index).mean().item(), abs=1e-6) and not launches
    assert x.cuda().gather(1, index.cuda()).cpu().equal(x.gather(1, index))
    assert launches == ["indexing.indexed"]


def test_a_gather_allocates_only_its_result():
    x, index = torch.ones(7, 13, device="cuda"), torch.zeros(7, 2, dtype=torch.int64, device="cuda")
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    x.gather(1, index)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 1


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        (torch.int32, (1031,)),
        (torch.int32, (2**31 - 1, -(2**31), -(2**30))),
        (torch.int16, (-7, 900, 13)),
        (torch.int8, (5, -100, -9)),
        (torch.uint8, (3, 255, 4)),
        (torch.int64, (2**62, 2**62 + 9, 2)),
        (torch.int64, (-(2**63), 2**63 - 1, 2**62)),
    ],
)
def test_a_range_of_integers_is_one_launch(dtype, bounds, launches):
    from musabridge.backend import _C

    planned = _C.planned_calls()
    for _ in range(3):
        assert torch.arange(*bounds, dtype=dtype, device="cuda").tolist() == list(range(*bounds))
    assert launches == ["indexing.range"] * (3 - (_C.planned_calls() > planned))


@pytest.mark.usefixtures("no_fallback")
def test_a_range_fills_a_strided_output():
    x = torch.zeros(8, dtype=torch.int32, device="cuda")
    torch.arange(1, 5, out=x[::2])
    assert x.tolist() == [1, 0, 2, 0, 3, 0, 4, 0]
