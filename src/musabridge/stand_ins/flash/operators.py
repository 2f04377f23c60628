"""Chooses who computes a call: the device's attention directly, `mate`, or our tiles.

The last two are behind operators of their own, so that torch.compile need not trace their loops and lengths.
"""

from typing import Any

import torch
from torch import Tensor

from musabridge.stand_ins.flash import mate, tiles
from musabridge.stand_ins.flash.call import ENDLESS, Layout, Rules, is_dense
from musabridge.stand_ins.flash.checks import check_call, refusal
from musabridge.stand_ins.flash.groups import groups

# The tensors come first, so that autograd can save them as they stand.
_CALL = (
    "Tensor q, Tensor k, Tensor v, Tensor? slopes, Tensor? seed, Tensor? query_starts, Tensor? key_starts, "
    "Tensor? key_firsts, Tensor? key_ends, Tensor? pages, Tensor? items, "
    "SymInt most_queries, SymInt most_keys, float dropout, float? scale, int before, int after, float softcap"
)
_TENSORS = 11
_FORWARD, _BACKWARD = "musabridge::flash_attention", "musabridge::flash_attention_backward"
torch.library.define(_FORWARD, f"({_CALL}, bool wants_logsumexp) -> (Tensor, Tensor)")
torch.library.define(
    _BACKWARD, f"(Tensor gradient, Tensor? out, Tensor? logsumexp, {_CALL}) -> (Tensor, Tensor, Tensor)"
)


def attend(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, layout: Layout, rules: Rules) -> Tensor:
    check_call(q, k, v, slopes, layout, rules)
    if _is_direct(q, k, v, slopes, layout, rules):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        with torch.autocast(q.device.type, enabled=False):
            out = tiles.fused(q, k, v, None, rules.after == 0, rules.scale, rules.dropout)
        return out.transpose(1, 2).contiguous()
    result: Tensor = torch.ops.musabridge.flash_attention(
        q, k, v, slopes, _seed(q, rules), *layout, *rules, False
    )[0]
    return result


def attend_with_logsumexp(
    q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, layout: Layout, rules: Rules
) -> tuple[Tensor, Tensor, Tensor | None]:
    """It gives the seed of dropout too."""
    check_call(q, k, v, slopes, layout, rules)
    seed = _seed(q, rules)
    out, logsumexp = torch.ops.musabridge.flash_attention(q, k, v, slopes, seed, *layout, *rules, True)
    return out, logsumexp.detach(), seed


def _seed(q: Tensor, rules: Rules) -> Tensor | None:
    """From the device's generator, which `manual_seed` and checkpointing govern."""
    return q.new_empty(2, dtype=torch.int64).random_() if rules.dropout else None


def _is_direct(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, layout: Layout, rules: Rules) -> bool:
    """Whether one `scaled_dot_product_attention` serves best. Autograd then computes nothing twice."""
    if not is_dense(layout) or slopes is not None or rules.softcap or q.numel() == 0 or k.numel() == 0:
        return False
    is_level = q.size(1) == k.size(1) or q.size(1) == 1
    if not (rules.after == ENDLESS or (rules.after == 0 and is_level)):
        return False
    if rules.before != ENDLESS and rules.before < k.size(1) - 1:
        return False
    is_training = torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad)
    if not is_training and mate.serves(q, k, v, slopes, layout, rules):
        return False
    # Otherwise torch_musa keeps every weight, or the mask of dropout.
    keeps_nothing = tiles.has_flash_form(q, v) and not rules.dropout
    return keeps_nothing or q.size(0) * q.size(1) * q.size(2) * k.size(1) <= tiles.SCORES_AT_ONCE // 2


class _Call:
    """The arguments that both operators have."""

    def __init__(
        self, q: Tensor, k: Tensor, v: Tensor, slopes: Tensor | None, seed: Tensor | None, *others: Any
    ) -> None:
        self.q, self.k, self.v = q, k, v
        self.layout, self.rules = (
            Layout(*others[: len(Layout._fields)]),
            Rules(*others[len(Layout._fields) :]),
        )
        self.slopes = slopes
        self._draws = None if seed is None else torch.Generator(q.device).manual_seed(int(seed[0]))

    def _batch(
        self, *operands: Tensor, is_key: Tensor | None = None, of: Tensor | None = None
    ) -> tiles.Batch:
        (q, k, v), slopes = operands, self.slopes
        if slopes is not None:
            slopes = slopes.expand(len(q), -1) if slopes.dim() == 1 or of is None else slopes[of]
        return tiles.Batch(q, k, v, self.rules, is_key, slopes, self._draws)

    def _packed(self, x: Tensor) -> Tensor:
        """What belongs to the queries, as one row of tokens."""
        return x.flatten(0, 1) if self.layout.query_starts is None else x

    def forward(self, wants_logsumexp: bool) -> tuple[Tensor, Tensor | None]:
        """The logsumexp has the dimensions of q, with the heads last."""
        q, k, v = self.q, self.k, self.v
        if is_dense(self.layout):
            return self._batch(q, k, v).forward(wants_logsumexp)
        out = q.new_zeros(*q.shape[:-1], v.size(-1))
        logsumexp = q.new_zeros(q.shape[:-1], dtype=torch.float32) if wants_logsumexp else None
        for sequences, queries, keys, is_key in groups(q, k, self.layout, self.rules):
            batch = self._batch(
                queries.read(self._packed(q)), keys.read(k), keys.read(v), is_key=is_key, of=sequences
            )
            for whole, part in zip((out, logsumexp), batch.forward(wants_logsumexp), strict=True):
                if whole is not None and part is not None:
                    queries.add_to(self._packed(whole), part)
        return out, logsumexp

    def backward(self, gradient: Tensor, out: Tensor | None, logsumexp: Tensor | None) -> list[Tensor]:
        q, k, v = self.q, self.k, self.v
        if is_dense(self.layout):
            return self._batch(q, k, v).backward(gradient, out, logsumexp)
        d_q, d_k, d_v = (x.new_zeros(x.shape) for x in (q, k, v))
        for sequences, queries, keys, is_key in groups(q, k, self.layout, self.rules):
            batch = self._batch(queries.read(q), keys.read(k), keys.read(v), is_key=is_key, of=sequences)
            parts = batch.backward(
                queries.without_padding(queries.read(gradient)),
                None if out is None else queries.read(out),
                # Under the logsumexp of the query that it repeats, a padded one's weights could overflow.
                None if logsumexp is None else queries.without_padding(queries.read(logsumexp), torch.inf),
            )
            for place, whole, part in zip((queries, keys, keys), (d_q, d_k, d_v), parts, strict=True):
                place.add_to(whole, part)
        return [d_q, d_k, d_v]


def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    call, wants_logsumexp = _Call(*arguments[:-1]), arguments[-1]
    with torch.no_grad(), torch._C._DisableAutocast():
        if mate.serves(call.q, call.k, call.v, call.slopes, call.layout, call.rules):
            out, logsumexp = mate.forward(call.q, call.k, call.v, call.layout, call.rules, wants_logsumexp)
        else:
            out, by_token = call.forward(wants_logsumexp)
            logsumexp = None if by_token is None else by_token.mT.contiguous()
    return out, out.new_empty(0, dtype=torch.float32) if logsumexp is None else logsumexp


def _backward(
    gradient: Tensor, out: Tensor | None, logsumexp: Tensor | None, *call: Any
) -> tuple[Tensor, ...]:
    with torch.no_grad(), torch._C._DisableAutocast():
        return tuple(_Call(*call).backward(gradient, out, None if logsumexp is None else logsumexp.mT))


def _forward_shapes(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    shape = (*q.shape[:-3], q.size(-2), q.size(-3)) if others[-1] else (0,)
    return q.new_empty(*q.shape[:-1], v.size(-1)), q.new_empty(shape, dtype=torch.float32)


def _backward_shapes(gradient: Tensor, out: Any, logsumexp: Any, *call: Any) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape) for x in call[:3])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:_TENSORS])
    ctx.numbers = inputs[_TENSORS:-1]


def _differentiate(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    call = *ctx.saved_tensors, *ctx.numbers
    gradients = torch.ops.musabridge.flash_attention_backward(gradient, None, None, *call)
    return *gradients, *[None] * (len(call) + 1 - len(gradients))


def _refuse_second_gradient(*_: Any) -> None:
    raise refusal("its gradient has no gradient.", "Write the attention out with matmul and softmax.")


torch.library.impl(_FORWARD, "default", _forward)
torch.library.impl(_BACKWARD, "default", _backward)
torch.library.register_fake(_FORWARD, _forward_shapes)
torch.library.register_fake(_BACKWARD, _backward_shapes)
torch.library.register_autograd(_FORWARD, _differentiate, setup_context=_save)
torch.library.register_autograd(_BACKWARD, _refuse_second_gradient)
