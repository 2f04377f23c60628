"""Makes `cuda` mean `musa` at run time, on whatever provides `torch.musa`. One module per area of torch."""

import importlib

from musabridge.patching import patches_in

# In the order of application.
_AREAS = """
    views importers visible_devices devices tensors interchange arrays fourier
    layouts.nested layouts.quantized layouts.sparse
    serialization.pickles serialization.scripts serialization.graphs
    cuda.devices cuda.streams cuda.graphs cuda.memory cuda.random cuda.tools cuda.absent cuda.private
    amp data_parallel distributed backends library profiler
    compiler.script compiler.dynamo compiler.higher_order compiler.inductor compiler.generation
    compiler.channels_last compiler.fuser
    attention fused_attention batching encoder c_libraries exiting
""".split()

PATCHES = patches_in(*(importlib.import_module(f"{__name__}.{area}") for area in _AREAS))
