"""float64 `log_`, through `log`.

Affects: torch_musa before 2.11.0.post2, whose in-place kernel does not handle float64.
Delete when: that is the oldest supported torch_musa.
"""

from typing import Any

import torch

from musabridge.patching import Journal
from musabridge.workarounds.bounds import workaround
from musabridge.workarounds.kernels import replace_kernels


@workaround("log_", fixed_in="2.11.0.post2")
def _log(journal: Journal) -> None:
    own = torch.library.get_kernel("aten::log_", "PrivateUse1")

    def log_(keys: torch.DispatchKeySet, x: torch.Tensor) -> Any:
        return x.copy_(x.log()) if x.dtype == torch.float64 else own.call_boxed(keys, x)

    replace_kernels(journal, {"log_": log_}, with_keyset=True)
