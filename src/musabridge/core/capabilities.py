"""What the provider in use does by itself. The parts ask this, never who the provider is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Capabilities:
    # transformers and accelerate find it, and take their own MUSA branches.
    is_known_to_libraries: bool = False
    # Its profiler has rows for kernels, without our tracer.
    traces_kernels: bool = False
    # It tells Dynamo about its streams and events.
    has_dynamo_interface: bool = False
    # It reads TF32 flags of its own, and not torch's.
    has_tf32_flags: bool = False
    # Its convolutions choose their results' memory format by rules of its own.
    has_own_layouts: bool = False
    # Triton's backends that can generate code for its device, where musabridge is to connect Inductor to one.
    triton_backends: tuple[str, ...] = ()


_declared = Capabilities()


def declare(capabilities: Capabilities) -> None:
    global _declared
    _declared = capabilities


def current() -> Capabilities:
    return _declared
