"""The functions of `torch._C` that programs call in place of `torch.cuda`'s."""

import torch

from musabridge.patching import Journal, patch
from musabridge.redirect.forwarding import forwarder

# Not `_cuda_getDeviceCount`, by which torch recognises a CUDA build.
_PUBLIC_TWINS = {
    "_cuda_emptyCache": "empty_cache",
    "_cuda_getDevice": "current_device",
    "_cuda_isCurrentStreamCapturing": "is_current_stream_capturing",
    "_cuda_isInBadFork": "_is_in_bad_fork",
    "_cuda_setDevice": "set_device",
    "_cuda_synchronize": "synchronize",
}


@patch("cuda.private")
def _private(journal: Journal) -> None:
    for name, twin in _PUBLIC_TWINS.items():
        journal.add(torch._C, name, forwarder(twin))
    if not hasattr(torch._C, "_cuda_clearCublasWorkspaces"):
        # Without cuBLAS, there are no workspaces to clear.
        journal.add(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)
