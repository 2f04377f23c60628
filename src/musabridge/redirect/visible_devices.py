"""Follows a program that sets CUDA_VISIBLE_DEVICES or MUSA_VISIBLE_DEVICES while it runs."""

import itertools
import os
import warnings
from collections.abc import Callable
from typing import Any

from musabridge.core import device_masks
from musabridge.core.errors import MusabridgeError
from musabridge.core.settings import AGREED_DEVICES, CUDA_DEVICES, MUSA_DEVICES
from musabridge.patching import Journal, patch
from musabridge.redirect.forwarding import musa

# True if the mask changed after the provider counted its cards, but before the first use of a GPU.
_is_overtaken = False


def device_count() -> int:
    """As on CUDA, the count follows the mask until the first use of a GPU.

    A launcher may only need the count.
    """
    if _is_overtaken and not musa().is_initialized():
        wanted = _wanted()
        if not {*wanted} <= {*_counted()}:
            raise _too_late()
        return len(wanted)
    return int(musa().device_count())


def _counted() -> list[str]:
    mask, count = device_masks.counted_under[0], musa().device_count()
    return list(map(str, range(count))) if mask in (None, "all") else device_masks.cards(mask)[:count]


def _wanted() -> list[str]:
    mask, counted_mask = os.environ.get(AGREED_DEVICES), device_masks.counted_under[0]
    sees_all = counted_mask in (None, "all")
    if mask == counted_mask or (sees_all and mask in (None, "all")):
        return _counted()
    if mask in (None, "all"):
        return ["all"]
    # A mask ends at a card that the machine lacks, so "0,1,2,3" is no change where there are two.
    count = musa().device_count()
    return list(
        itertools.takewhile(
            lambda card: not (sees_all and card.isdecimal() and int(card) >= count), device_masks.cards(mask)
        )
    )


def _too_late() -> MusabridgeError:
    mask = os.environ.get(AGREED_DEVICES)
    change = f"{CUDA_DEVICES} was unset" if mask is None else f"{CUDA_DEVICES}={mask} took effect"
    return MusabridgeError(
        f"{change} after the GPUs were counted, so this process would use other cards than it asks for.",
        "Set it in the shell or before `import torch`, and start the program with `musabridge run`.",
    )


def _check_obeyed() -> None:
    mask = os.environ.get(AGREED_DEVICES)
    # Any runtime may have read the mask for good when it was first asked to count its cards.
    sees_more = mask not in (None, "all") and musa().device_count() > len(device_masks.cards(mask))
    if sees_more or (device_masks.counted_under and _wanted() != _counted()):
        raise _too_late()


def _check_at_first_use() -> None:
    global _is_overtaken
    _is_overtaken = device_masks.counted_under not in ([], [os.environ.get(AGREED_DEVICES)])
    musa()._lazy_call(_check_obeyed)


def _mirror(original: Callable[..., None], name: Any, *value: Any) -> None:
    original(name, *value)
    variable = os.fsdecode(name)
    if variable not in (CUDA_DEVICES, MUSA_DEVICES) or device_masks.is_mirroring.get():
        return
    mask = os.fsdecode(value[0]) if value else None
    is_new = mask != os.environ.get(AGREED_DEVICES)
    device_masks.set_both(mask, besides=variable)
    if is_new and musa().is_initialized():
        warnings.warn(
            f"{variable} changed after the first use of a GPU. As with CUDA, only children will see it.",
            stacklevel=4,
        )
    elif is_new:
        _check_at_first_use()


@patch("visible_devices")
def _visible_devices(journal: Journal) -> None:
    device_masks.reconcile()
    if not musa().is_initialized() and (MUSA_DEVICES in os.environ or device_masks.counted_under):
        _check_at_first_use()  # The provider may have counted before the activation.
    # os.environ calls these two.
    journal.wrap(os, "putenv", _mirror)
    journal.wrap(os, "unsetenv", _mirror)
