"""Who provides `torch.musa`."""

from dataclasses import dataclass
from typing import Literal

from musabridge.core.capabilities import Capabilities
from musabridge.core.sdk import Sdk

EMULATORS = ("cpu", "nvidia")
# Emulate on the CPU, but only where no MUSA installation exists at all.
AUTO = "auto"
# torch_musa's _inductor/utils.py names the first. On its emulator, NVIDIA's stands in.
_TRITON_BACKENDS = {"sdk": ("mtgpu", "musa"), "nvidia": ("nvidia",)}
_TORCH_MUSA = Capabilities(
    is_known_to_libraries=True,
    traces_kernels=True,
    has_dynamo_interface=True,
    has_tf32_flags=True,
    has_own_layouts=True,
)


@dataclass(frozen=True)
class Provider:
    kind: Literal["registered", "torch_musa", "sdk", "emulator"]
    sdk: Sdk | None = None
    emulator: str | None = None

    @property
    def is_ours(self) -> bool:
        return self.kind in ("sdk", "emulator")

    @property
    def capabilities(self) -> Capabilities:
        if self.kind == "torch_musa":
            return _TORCH_MUSA
        return Capabilities(triton_backends=_TRITON_BACKENDS.get(self.emulator or self.kind, ()))

    def __str__(self) -> str:
        if self.sdk:
            return f"musabridge's backend on the MUSA SDK at {self.sdk.root}"
        if self.emulator:
            return f"musabridge's backend on the emulator ({self.emulator})"
        return "torch_musa" if self.kind == "torch_musa" else "the torch.musa that is already registered"
