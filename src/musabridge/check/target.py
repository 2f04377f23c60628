"""The machine that a project is checked for."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from musabridge.core import cards
from musabridge.core.architectures import cuda_capability

# A declared level promises data types.
_BFLOAT16, _FLOAT8 = (8, 0), (8, 9)


@dataclass(frozen=True)
class Target:
    oldest_torch: Version
    # The folder with a folder for each of musabridge's stand-ins.
    stand_ins: Path
    card: cards.Card = cards.DEFAULT
    # The release of torch_musa. None stands for musabridge's backend.
    torch_musa: Version | None = None
    # Whether a Triton for the card is installed. None where this is not the machine with the card.
    has_triton: bool | None = None
    # Tells whether a module can be imported from a build for MUSA. None likewise.
    has_port: Callable[[str], bool] | None = None

    @property
    def level(self) -> tuple[int, int]:
        return cuda_capability(self.card.architecture)

    @property
    def has_bfloat16(self) -> bool:
        return self.card.architecture.cuda_capability >= _BFLOAT16

    @property
    def has_float8(self) -> bool:
        return self.card.architecture.cuda_capability >= _FLOAT8

    @property
    def provider(self) -> str:
        return f"torch_musa {self.torch_musa}" if self.torch_musa else "musabridge's backend"

    def has_torch_musa_since(self, release: str | None) -> bool:
        return bool(release and self.torch_musa and self.torch_musa >= Version(release))
