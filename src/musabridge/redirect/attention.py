"""FlexAttention's device check, and the flash attention that SGLang and vLLM-Omni import."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

from musabridge.patching import Journal, patch

_FLEX = "torch.nn.attention.flex_attention"
# Moore Threads' flash attention, which their `mate` package installs.
_PROVIDER = "flash_attn_interface"
_SGLANG = "sgl_kernel.flash_attn"


def _validate_device(original: Callable[..., None], query: torch.Tensor, *others: torch.Tensor) -> None:
    if query.device.type != "musa":
        original(query, *others)


@patch("FlexAttention", after=_FLEX)
def _flex_attention(journal: Journal) -> None:
    journal.wrap(sys.modules[_FLEX], "_validate_device", _validate_device)


def _has_provider() -> bool:
    return _PROVIDER in sys.modules or importlib.util.find_spec(_PROVIDER) is not None


class _Alias:
    """Asked first, since sgl_kernel's own module calls NVIDIA's kernels."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name == _SGLANG and _has_provider() else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[_SGLANG] = importlib.import_module(_PROVIDER)


class _Missing:
    """Asked last, about what is not installed."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # A program that only asks whether a module exists must still be told that it does not.
        if (
            name not in (_PROVIDER, "sgl_kernel")
            or sys._getframe(2).f_code.co_name != "_find_and_load_unlocked"
        ):
            return None
        if name == _PROVIDER:
            raise ModuleNotFoundError(
                f"No module named {name!r}. On MUSA, install Moore Threads' `mate` package for it.",
                name=name,
            )
        return ModuleSpec(name, None, is_package=True) if _has_provider() else None


@patch("sgl_kernel.flash_attn")
def _imports(journal: Journal) -> None:
    journal.insert(sys.meta_path, 0, _Alias())
    journal.insert(sys.meta_path, len(sys.meta_path), _Missing())
    journal.on_undo(lambda: sys.modules.pop(_SGLANG, None))


def _without_only_qv(original: Callable[..., Any], *args: Any, only_qv: bool = False, **kwargs: Any) -> Any:
    if only_qv:
        raise NotImplementedError(
            f"This {_PROVIDER} has no only_qv; upgrade `mate`, or choose another attention backend."
        )
    return original(*args, **kwargs)


def _forward_with_lse(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    window_size_left: int = -1,
    window_size_right: int = -1,
    **options: Any,
) -> tuple[Any, ...]:
    """What ring attention needs of the private forward function: the output and its log-sum-exp."""
    options.setdefault("window_size", (window_size_left, window_size_right))
    output, lse, *_ = sys.modules[_PROVIDER].flash_attn_func(q, k, v, return_softmax_lse=True, **options)
    return output, lse, None, None


@patch("flash_attn_interface", after=_PROVIDER)
def _provider(journal: Journal) -> None:
    module = sys.modules[_PROVIDER]
    parameters = {
        name: inspect.getfullargspec(inspect.unwrap(value))
        for name, value in vars(module).items()
        if name.startswith("flash_attn") and inspect.isfunction(value)
    }
    for name, spec in parameters.items():
        names = [*spec.args, *spec.kwonlyargs]
        if "only_qv" not in names and not spec.varkw:
            journal.wrap(module, name, _without_only_qv)
        if (
            name == "flash_attn_func"
            and "return_softmax_lse" in names
            and not hasattr(module, "_flash_attn_forward")
        ):
            journal.add(module, "_flash_attn_forward", _forward_with_lse)
