"""Signals, images and volumes, all seen as batches of volumes, and the windows that pool them."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from musabridge.kernels.launching import viewed


def as_volumes(x: Tensor, sides: int) -> slice:
    """The last `sides` dimensions are spatial, and the batch's may be absent."""

    def arranged(values: Sequence[int], filler: int) -> tuple[int, ...]:
        return *[filler] * (sides + 2 - x.dim()), *values[:-sides], *[filler] * (3 - sides), *values[-sides:]

    return viewed(x, arranged(x.shape, 1), arranged(x.stride(), 0))


def is_batch(x: Tensor, sides: int) -> bool:
    """Only the batch itself may be empty."""
    return x.dim() - sides in (1, 2) and 0 not in x.shape[-sides - 1 :]


class Window(NamedTuple):
    size: int
    stride: int
    padding: int
    dilation: int

    def places(self, length: int, rounds_up: bool) -> int:
        room = length + 2 * self.padding - self.dilation * (self.size - 1) - 1
        count = (room + rounds_up * (self.stride - 1)) // self.stride + 1
        # The last window must start before the trailing padding does.
        return count - (rounds_up and (count - 1) * self.stride >= length + self.padding)


def windows(
    x: Tensor,
    sides: int,
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[Window] | None:
    """None for arguments that torch refuses."""
    lists = [
        [each] if isinstance(each, int) else list(each) for each in (size, stride or size, padding, dilation)
    ]
    if not is_batch(x, sides) or any(len(each) not in (1, sides) for each in lists):
        return None
    found = [Window(*values) for values in zip(*(each * (sides // len(each)) for each in lists), strict=True)]
    is_sound = all(
        min(each.size, each.stride, each.dilation) > 0 and 0 <= each.padding <= each.size // 2
        for each in found
    )
    return found if is_sound else None


def counts(x: Tensor, found: Sequence[Window], rounds_up: bool) -> list[int]:
    return [
        each.places(length, rounds_up) for each, length in zip(found, x.shape[-len(found) :], strict=True)
    ]
