"""That the stand-in for flash_attn computes on the device, and on `mate` if that is here, as on the CPU."""

import itertools

import torch
from torch import Tensor

from musabridge.selftest.check import expect
from musabridge.selftest.comparison import difference
from musabridge.stand_ins.flash.call import Layout, rules

_RULES = (
    rules(0, None, True, (-1, -1), 0),
    rules(0, None, False, (3, 1), 0),
    rules(0, None, False, (-1, -1), 2),
)


def _forms(device: str) -> dict[str, tuple[tuple[int, ...], tuple[int, ...], Layout]]:
    """The leading sizes of the queries and of the keys. Some queries see no key."""

    def ints(*values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=device)

    packed = Layout(ints(0, 5, 12, 18), ints(0, 7, 12, 20), most_queries=7, most_keys=8)
    return {
        "a batch": ((2, 9), (2, 6), Layout()),
        "packed sequences": ((18,), (20,), packed),
        "a cache": ((2, 2), (3, 8), Layout(key_firsts=ints(2, 0), key_ends=ints(7, 1), items=ints(2, 0))),
        "a paged cache": ((2, 1), (3, 16), Layout(key_ends=ints(21, 4), pages=ints([2, 0], [1, 0]))),
    }


def flash_attention() -> None:
    from musabridge.stand_ins.flash.operators import attend, attend_with_logsumexp

    on_device = _forms("musa")
    for (name, (queries, keys, layout)), how in itertools.product(_forms("cpu").items(), _RULES):
        shapes = (*queries, 4, 64), (*keys, 2, 64), (*keys, 2, 64)
        given = [torch.randn(shape, device="cpu").half() for shape in shapes]
        expected = attend_with_logsumexp(given[0], given[1], given[2], None, layout, how)[:2]
        q, k, v = (x.to("musa") for x in given)
        call = q, k, v, None, on_device[name][2], how
        for actual, wanted in zip((attend(*call), attend_with_logsumexp(*call)[1]), expected, strict=True):
            problem = difference(actual, wanted, torch.float16)
            expect(not problem, f"for {name} and {how}: {problem}")


CHECKS = (flash_attention,)
