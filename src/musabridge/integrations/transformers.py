"""What transformers needs, beyond the two views."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from musabridge.core import capabilities
from musabridge.patching import Journal, patch

_TRANSFORMERS = "transformers.utils.import_utils"
_ARGUMENTS = "transformers.training_args"
_OLDEST_FLASH_ATTN = "2.3.3"


def _forget_answers() -> None:
    """transformers remembers whether there was a GPU."""
    for value in vars(sys.modules[_TRANSFORMERS]).values():
        if hasattr(type(value), "cache_clear"):
            value.cache_clear()


@patch("transformers", after=_TRANSFORMERS)
def _transformers(journal: Journal) -> None:
    _forget_answers()
    journal.on_undo(_forget_answers)
    # Told of CUDA, it would swap layers for kernels from its hub, which are built for NVIDIA's cards.
    journal.set_item(os.environ, "USE_HUB_KERNELS", os.environ.get("USE_HUB_KERNELS", "0"))


def _has_flash_attention(original: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
    is_recent = sys.modules[_TRANSFORMERS].is_flash_attn_greater_or_equal(_OLDEST_FLASH_ATTN)
    return original(*args, **kwargs) or bool(is_recent and vars(torch)["musa"].is_available())


@patch("transformers.flash_attn", after=_TRANSFORMERS, optional=True)
def _flash_attention(journal: Journal) -> None:
    module = sys.modules[_TRANSFORMERS]
    # Some releases list the installed packages once, at import, which may have been before the activation.
    listed = getattr(module, "PACKAGE_DISTRIBUTION_MAPPING", {})
    journal.set_item(listed, "flash_attn", listed.get("flash_attn", ["flash_attn"]))
    if capabilities.current().is_known_to_libraries:
        # Older releases accept flash_attn only with CUDA, and on torch_musa they are told that there is none.
        journal.wrap(module, "is_flash_attn_2_available", _has_flash_attention)


@patch("transformers.Trainer", after=_ARGUMENTS)
def _trainer(journal: Journal) -> None:
    """Its branch for torch_musa uses one card. With CUDA it uses all, and so has a larger batch."""
    if not capabilities.current().is_known_to_libraries:
        return
    arguments_type = sys.modules[_ARGUMENTS].TrainingArguments
    cached = vars(arguments_type)["_setup_devices"]
    name = "func" if hasattr(cached, "func") else "fget"  # The standard library's cache, or transformers'.
    set_up = getattr(cached, name)

    @functools.wraps(set_up)
    def on_all_cards(arguments: Any) -> Any:
        device = set_up(arguments)
        if device.type == "musa" and arguments.distributed_state.distributed_type == "NO":
            arguments._n_gpu = torch.cuda.device_count()
        return device

    replacement = type(cached)(on_all_cards)
    replacement.__set_name__(arguments_type, "_setup_devices")
    journal.add(arguments_type, "_setup_devices", replacement)
