"""torchvision: its autocast rules, and JPEG files to and from the GPU. It has both only for CUDA."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from musabridge.patching import Journal, patch
from musabridge.patching.overrides import below_autocast, expect_override

_AUTOCAST = "AutocastPrivateUse1"
_IN_FLOAT32 = "deform_conv2d nms ps_roi_align ps_roi_pool roi_align roi_pool".split()


def _widened(x: Tensor) -> Tensor:
    is_eligible = x.device.type == "musa" and x.is_floating_point() and x.dtype != torch.float64
    return x.float() if is_eligible else x


def _in_float32(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Floating results get the first operand's type again."""
    results = below_autocast(op, *tree_map_only(Tensor, _widened, args), **kwargs)
    return tree_map_only(Tensor, lambda y: y.to(args[0].dtype) if y.is_floating_point() else y, results)


def _library(journal: Journal, namespace: str) -> torch.library.Library:
    library = torch.library.Library(namespace, "IMPL")
    journal.on_undo(library._destroy)
    return library


@patch("torchvision.autocast", after="torchvision")
def _autocast(journal: Journal) -> None:
    library = _library(journal, "torchvision")
    for name in filter(functools.partial(hasattr, torch.ops.torchvision), _IN_FLOAT32):
        op = getattr(torch.ops.torchvision, name).default
        # Newer releases register theirs from Python, and Moore Threads' fork may have its own.
        if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _AUTOCAST):
            library.impl(op, functools.partial(_in_float32, op), _AUTOCAST)


def _decode(files: list[Tensor], mode: int, device: torch.device) -> list[Tensor]:
    """As on CUDA, the images are contiguous, and not turned as their EXIF data says."""
    return [torch.ops.image.decode_jpeg(each, mode, False).contiguous().to(device) for each in files]


def _encode(images: list[Tensor], quality: int) -> list[Tensor]:
    return [torch.ops.image.encode_jpeg(each.cpu(), quality).to(each.device) for each in images]


@patch("torchvision.jpeg", after="torchvision", optional=True)
def _jpeg(journal: Journal) -> None:
    """The host's codec takes the place of nvJPEG."""
    expect_override()
    library = _library(journal, "image")
    for name, kernel, key in (
        ("decode_jpegs_cuda", _decode, "CPU"),
        ("encode_jpegs_cuda", _encode, "PrivateUse1"),
    ):
        if hasattr(torch.ops.image, name):
            library.impl(name, kernel, key)
