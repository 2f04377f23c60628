"""Every operator that CUDA has and the CPU lacks runs, or is refused with a remedy of its own."""

import re
import sys

import pytest
import torch
from routing import cuda_only_cases
from routing.cuda_only_cases import assert_close, attended, drawn, starts, with_gradients
from support import EMULATOR, ROOT, execute, needs_torch

from musabridge.routing.refusals import REFUSED, REMEDIES

aten = torch.ops.aten


@pytest.fixture(scope="module")
def cuda_only():
    """By key, from torch's own table, which a build without CUDA has too."""
    from pathlib import Path

    import torchgen
    import yaml

    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    found = {kind: set() for kind in ("", "Sparse", "SparseCsr", "Quantized", "NestedTensor")}
    for entry in yaml.load(table.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        keys = set(re.findall(r"\w+", " ".join(entry.get("dispatch", ()))))
        for kind, names in found.items():
            # The CPU's kernels are no fallback for the last two kinds.
            has_host = f"{kind}CPU" in keys and kind not in ("Quantized", "NestedTensor")
            if (
                f"{kind}CUDA" in keys
                and not has_host
                and not any("Composite" in key for key in keys if not kind)
            ):
                names.add(entry["func"].partition("(")[0])
    return found


def is_refused(name):
    return name in REFUSED or name.partition(".")[0] in REFUSED


@pytest.mark.usefixtures("musa")
def test_each_has_a_route_or_a_remedy_and_not_both(cuda_only):
    from musabridge.backend import _C

    def runs(name):
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "PrivateUse1")
        return has_kernel or bool(_C.route_names(name))

    assert len(cuda_only[""]) > 60
    assert [name for name in sorted(cuda_only[""]) if runs(name) == is_refused(name)] == []


# Parts of fused attention, which no call of a public function reaches on this device.
INNER = re.compile(r"_scaled_dot_product_|_transform_bias|_nested_tensor_softmax_with|_test_")


@pytest.mark.usefixtures("musa")
@pytest.mark.parametrize("kind", ["Sparse", "SparseCsr", "Quantized", "NestedTensor"])
def test_each_for_other_kinds_of_tensor_has_a_kernel(kind, cuda_only):
    names = [name for name in sorted(cuda_only[kind]) if not (is_refused(name) or INNER.match(name))]
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    assert [name for name in names if not has_kernel(f"aten::{name}", f"{kind}PrivateUse1")] == []


def test_the_manual_lists_each(cuda_only):
    page = (ROOT / "docs/cuda-operators.md").read_text()
    patterns = [each.replace("*", ".*") for each in re.findall(r"`([\w*]+)(?:\.\w+)?`", page)]
    names = {name.partition(".")[0] for name in cuda_only[""] | cuda_only["SparseCsr"]}
    assert [name for name in sorted(names) if not any(re.fullmatch(each, name) for each in patterns)] == []
    assert [text for text in REMEDIES if text[1:] not in page.replace("`", "")] == []


@pytest.mark.usefixtures("musa")
def test_a_refusal_gives_its_remedy():
    x = torch.ones(32, 32, device="cuda")
    with pytest.raises(NotImplementedError, match="Remedy: keep the pruned weights dense"):
        torch._cslt_compress(x.half())
    with pytest.raises(NotImplementedError, match=r"Remedy: call torch\.linalg\.solve"):
        torch.sparse.spsolve(x.to_sparse_csr(), x[0])
    with pytest.raises(NotImplementedError, match="Remedy: check the operands"):
        torch._convert_weight_to_int4pack(x.byte(), 3)


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.float16, 2e-2)])
@pytest.mark.parametrize("case", cuda_only_cases.CASES, ids=lambda case: case.__name__)
def test_values(case, dtype, error):
    expected = case("cpu")
    for _ in range(3):  # The third follows a plan, if there is one.
        assert_close(case("cuda", dtype), expected, error)


if EMULATOR == "nvidia":

    def test_the_expected_values_are_those_of_cuda():
        """In a process without our device: autograd serves only one kind of accelerator."""
        assert execute([sys.executable, cuda_only_cases.__file__]).stdout.count("agrees\n") == len(
            cuda_only_cases.CASES
        )


@pytest.mark.usefixtures("no_fallback")
def test_tiles_of_queries_join_up(monkeypatch):
    monkeypatch.setattr("musabridge.routing.composed.tiled_attention._SCORES_AT_ONCE", 20)
    for case in (
        cuda_only_cases.flash_of_packed_sequences_in_a_window,
        cuda_only_cases.efficient_is_causal_from_the_start,
    ):
        assert_close(case("cuda"), case("cpu"), 1e-4)


@pytest.mark.usefixtures("no_fallback")
def test_a_query_that_sees_no_key_gives_zeros():
    def call(device):
        q, k, v = drawn(device, torch.float32, (1, 1, 4, 8), (1, 1, 2, 8), (1, 1, 2, 8))
        attend = aten._scaled_dot_product_flash_attention
        y = attended(q, k, v, shift=-2, after=0) if device == "cpu" else attend(q, k, v, 0.0, True)
        return with_gradients(y[0], q, k, v)

    assert_close(call("cuda"), call("cpu"), 1e-4)


@pytest.mark.usefixtures("no_fallback")
def test_the_gradient_drops_what_the_result_dropped():
    q, k = drawn("cuda", torch.float32, *[(1, 2, 16, 16)] * 2)
    v = torch.eye(16, device="cuda").expand_as(q)
    weights = aten._scaled_dot_product_flash_attention(q, k, v, 0.25)[0]
    kept = weights.detach() != 0
    assert 0.65 < kept.float().mean() < 0.85
    assert not kept.equal(aten._scaled_dot_product_flash_attention(q, k, v, 0.25)[0] != 0)
    expected = (q @ k.mT / 4).softmax(3) * kept / 0.75
    torch.testing.assert_close(with_gradients(weights, q, k), with_gradients(expected, q, k))


@pytest.mark.usefixtures("no_fallback")
def test_gradients_for_parts_of_the_keys_add_up_as_in_ring_attention():
    q, k, v, d = drawn("cuda", torch.float32, *[(1, 2, 4, 8)] * 4)
    y, sums, *rest = aten._scaled_dot_product_flash_attention(q, k, v)
    with torch.no_grad():
        first, second = (
            aten._scaled_dot_product_flash_attention_backward(
                d, q, *part, y, sums, *rest[:4], 0.0, False, *rest[4:6]
            )
            for part in zip(k.chunk(2, 2), v.chunk(2, 2), strict=True)
        )
    joined = first[0] + second[0], torch.cat([first[1], second[1]], 2)
    torch.testing.assert_close(joined, torch.autograd.grad(y, (q, k), d))


@needs_torch("2.10", "varlen_attn")
@pytest.mark.usefixtures("musa")
def test_varlen_attn():
    from torch.nn.attention.varlen import varlen_attn

    def call(device):
        q, k, v = drawn(device, torch.float32, *[(7, 2, 8)] * 3)
        if device == "cpu":
            y = cuda_only_cases.attended_in_parts(q, k, v, [0, 2, 7], [0, 2, 7], True)[0]
        else:
            y = varlen_attn(q, k, v, *starts(device, [0, 2, 7], [0, 2, 7]), 5, 5)
        return with_gradients(y, q, k, v)

    assert_close(call("cuda"), call("cpu"), 1e-4)


@needs_torch("2.10", "scaled_mm")
@pytest.mark.usefixtures("no_fallback")
def test_scaled_mm():
    a, b, rows, columns = (
        each.detach() for each in drawn("cuda", torch.float32, (16, 32), (16, 32), (16, 1), (1, 16))
    )
    a, b, by_row = (
        a.to(torch.float8_e4m3fn),
        b.to(torch.float8_e4m3fn).T,
        torch.nn.functional.ScalingType.RowWise,
    )
    y = torch.nn.functional.scaled_mm(a, b, rows, by_row, columns, by_row)
    assert_close(y, (a.float() @ b.float() * rows * columns).cpu(), 2e-2)
