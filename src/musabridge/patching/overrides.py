"""Displacing a kernel in torch's dispatcher."""

import sys
import warnings
from collections.abc import Callable
from typing import Any


def expect_override() -> None:
    """Hide torch's warning about it. The filter stays, since restoring filters would race other threads."""
    warnings.filterwarnings("ignore", r"(?s).*Overriding a previously registered kernel")


def allow_override(namespace: str, overload: str, key: str) -> None:
    """Let the next `Library.impl` displace this kernel, even Python's. torch 2.7 has no option for that."""
    expect_override()
    sys.modules["torch.library"]._impls.discard(f"{namespace}/{overload}/{key}")


def below_autocast(kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `kernel` with MUSA's autocast off.

    A kernel written for CUDA's autocast switches off only CUDA's, and would then call itself for ever.
    """
    torch = sys.modules["torch"]
    with torch._C._ExcludeDispatchKeyGuard(torch.DispatchKeySet(torch.DispatchKey.AutocastPrivateUse1)):
        return kernel(*args, **kwargs)
