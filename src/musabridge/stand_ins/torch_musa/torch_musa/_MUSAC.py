"""The private functions of the compiled module (`csrc/core/Module.cpp`)."""

from musabridge.backend.musa import _musa_getCurrentRawStream, memory, pools  # noqa: F401
from torch_musa.version import since

_musa_attach_out_of_memory_observer = memory._musa_attach_out_of_memory_observer
_musa_beginAllocateToPool = pools._musa_beginAllocateToPool
_musa_releasePool = pools._musa_releasePool
if since("2.11.0"):
    _musa_beginAllocateCurrentThreadToPool = pools._musa_beginAllocateCurrentThreadToPool
    _musa_endAllocateToPool = pools._musa_endAllocateToPool
else:
    _musa_endAllocateCurrentStreamToPool = pools._musa_endAllocateToPool
