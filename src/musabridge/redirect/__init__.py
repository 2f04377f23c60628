"""Makes `cuda` mean `musa` at run time, on whatever provides `torch.musa`. One module per area of torch."""

from musabridge.patching import patches_in
from musabridge.redirect import (
    amp,
    cuda_absent,
    cuda_devices,
    cuda_memory,
    cuda_random,
    cuda_streams,
    cuda_tools,
    data_parallel,
    devices,
    dynamo,
    serialization,
    tensors,
    third_party,
    views,
    visible_devices,
)

PATCHES = patches_in(
    views,
    visible_devices,
    devices,
    tensors,
    serialization,
    cuda_devices,
    cuda_streams,
    cuda_memory,
    cuda_random,
    cuda_tools,
    cuda_absent,
    amp,
    data_parallel,
    dynamo,
    third_party,
)
