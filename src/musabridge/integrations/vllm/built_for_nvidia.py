"""vLLM imports this in place of a platform when its kernels are NVIDIA's binaries."""

from musabridge.core.errors import MusabridgeError

raise MusabridgeError(
    "This vLLM was built for NVIDIA's cards.", "Build it for MUSA with `musabridge install vllm==0.24.0`."
)
