"""Padding, rotary embedding, norms and the cross entropy."""

import importlib

import plain_attention as plain
import pytest
import torch
from plain_attention import assert_near, assert_same_with_gradients, exact, integers, random, starts
from torch.nn import functional as F

from musabridge import MusabridgeError


@pytest.fixture
def module(fa):
    return lambda name: importlib.import_module(f"flash_attn.{name}")


def test_padding(module):
    padding, x = module("bert_padding"), random(2, 4, 3, 8)
    mask, unused = integers([[0, 1, 1, 0], [1, 1, 1, 0]]), integers([[0, 0, 0, 1], [0, 0, 0, 0]])
    _, *rest, longest, used = padding.unpad_input(x, mask, unused)
    assert [each.tolist() for each in (*rest, used)] == [[1, 2, 3, 4, 5, 6], [0, 3, 6], [2, 3]]
    assert (longest, rest[1].dtype, used.dtype) == (3, torch.int32, torch.int32)

    def there_and_back(x):
        tokens, places, *_ = padding.unpad_input(x, mask.bool())
        return padding.pad_input(tokens, places, 2, 4)

    assert_same_with_gradients(there_and_back, lambda x: x * mask.cpu()[..., None, None], x)
    lengths = integers([[2, 1, 0, 0], [4, 0, 0, 0]])
    tokens, places, totals, longest = padding.unpad_input_for_concatenated_sequences(x, lengths)
    assert (places.tolist(), totals.tolist(), longest) == ([0, 1, 2, 4, 5, 6, 7], [0, 2, 3, 7], 4)
    assert torch.equal(tokens, torch.cat([x[0, :3], x[1]]))
    assert_same_with_gradients(
        lambda x: torch.cat(padding.index_first_axis_residual(x, places[1:2])), lambda x: x[[1, 0, 1]], x
    )


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("form", ["number", "tensor", "packed"])
def test_rotary(module, interleaved, inplace, form):
    rotary, (cos, sin), x = module("layers.rotary"), random(2, 9, 6), random(2, 3, 2, 16)
    positions, options = {
        "number": ([2, 3, 4] * 2, {"seqlen_offsets": 2}),
        "tensor": ([6, 7, 8, 0, 1, 2], {"seqlen_offsets": integers([6, 0])}),
        "packed": (
            [1, 2, 4, 5, 6, 7],
            {"seqlen_offsets": integers([1, 0, 4]), "cu_seqlens": starts([2, 0, 4])},
        ),
    }[form]
    x = x.flatten(0, 1) if form == "packed" else x

    def reference(x, sin=sin):
        return plain.rotated(x.view(6, 2, 16), cos, sin, positions, interleaved).view_as(x)

    options["interleaved"], before = interleaved, exact(x)
    assert_near(
        module("ops.triton.rotary").apply_rotary(x, cos, sin, conjugate=True, **options),
        reference(before, -sin),
    )
    if form == "number":
        assert_near(rotary.apply_rotary_emb_torch(x, cos[2:5], sin[2:5], interleaved), reference(before))
    assert_same_with_gradients(
        lambda x: rotary.apply_rotary_emb(x, cos, sin, inplace=inplace, **options), reference, x
    )
    assert_near(x, reference(before) if inplace else before)


@pytest.mark.parametrize("scale_base", [None, 8])
@pytest.mark.parametrize("form", ["qkv", "grouped", "kv"])
def test_the_rotary_module(module, form, scale_base):
    layer = module("layers.rotary").RotaryEmbedding(8, 100, scale_base=scale_base, device="cuda")
    positions, steps = torch.arange(5.0)[:, None], torch.arange(0.0, 8, 2)
    angles = positions / 100 ** (steps / 8)
    decay = ((steps + 3.2) / 11.2) ** ((positions - 2) / scale_base) if scale_base else 1

    def function(x):
        if form == "kv":
            q, kv = layer(x[:, :, 0], x[:, :, 1:], seqlen_offset=2)
            return torch.cat([q[:, :, None], kv], 2)
        grouped = {"num_heads_q": 2} if form == "grouped" else {}
        return layer(x.flatten(2, 3) if grouped else x, seqlen_offset=2, **grouped).view_as(x)

    def reference(x):
        q, k = (
            plain.rotated(x[0, :, part], angles.cos() * factor, angles.sin() * factor, [2, 3, 4], False)
            for part, factor in enumerate([decay, 1 / decay])
        )
        return torch.stack([q, k, x[0, :, 2]], 1)[None]

    x = random(1, 3, 3, 2, 12, dtype=torch.float32)
    with torch.inference_mode():  # Its tables must not reach autograd.
        function(x.clone())
    expected = reference(exact(x))
    assert_same_with_gradients(function, reference, x)
    assert_near(x, expected)
    assert layer.state_dict() == {}


def test_rotary_refusals(module):
    rotary, (cos, sin), x = module("layers.rotary"), random(2, 4, 6), random(2, 3, 2, 16)
    with pytest.raises(MusabridgeError, match="4 positions"):
        rotary.apply_rotary_emb(x, cos, sin, seqlen_offsets=2)
    with pytest.raises(MusabridgeError, match="heads of 8"):
        rotary.apply_rotary_emb(x[..., :8], cos, sin)
    with pytest.raises(MusabridgeError, match="max_seqlen"):
        rotary.RotaryEmbedding(8)(x, num_heads_q=2, seqlen_offset=integers([0, 1]))


@pytest.mark.parametrize("is_rms", [False, True])
def test_norms(module, is_rms):
    norms = module("ops.triton.layer_norm")
    norm, rows = norms.rms_norm_fn if is_rms else norms.layer_norm_fn, random(3, dtype=torch.float32)

    def function(x, weight, bias, residual):
        options = {"rowscale": rows, "prenorm": True, "zero_centered_weight": True}
        return torch.cat(norm(x, weight, bias, residual, weight1=bias, **options))

    def reference(x, weight, bias, residual):
        total = x * exact(rows)[:, None] + residual
        centred = total if is_rms else total - total.mean(1, keepdim=True)
        normal = centred / (centred.square().mean(1, keepdim=True) + 1e-6).sqrt()
        return torch.cat([normal * (weight + 1) + bias, normal * (bias + 1), total])

    assert_same_with_gradients(function, reference, random(3, 8), random(8), random(8), x := random(3, 8))
    out, total = norms.RMSNorm(8, dropout_p=0.5, device="cuda").eval()(x, prenorm=True, residual_in_fp32=True)
    assert_near(out, F.rms_norm(exact(x), [8], eps=1e-5))
    assert (out.dtype, total.dtype) == (torch.float16, torch.float32)
    with pytest.raises(MusabridgeError, match="residual_out"):
        norm(x, x[0], None, out=x)


def test_the_cross_entropy(module):
    labels, kept = torch.tensor([3, -100, 0, 6]), [0, 2, 3]
    loss = module("losses.cross_entropy").CrossEntropyLoss(
        label_smoothing=0.1, logit_scale=0.5, lse_square_scale=0.01, inplace_backward=True
    )

    def reference(logits):
        scores = logits[kept] / 2
        total = scores.logsumexp(1)
        return (total - 0.9 * scores[range(3), labels[kept]] - 0.1 * scores.mean(1) + 0.01 * total**2).mean()

    assert_same_with_gradients(lambda x: loss(x, labels.cuda()), reference, random(4, 7, dtype=torch.float32))
