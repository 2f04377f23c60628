"""Moore Threads' cards, as far as open sources describe them."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from musabridge.core import settings
from musabridge.core.architectures import Architecture, Version, architecture_for


@dataclass(frozen=True)
class Card:
    name: str
    capability: Version
    has_mccl: bool
    # The shared memory of a block: what it gets unasked, and the most that it can ask for.
    shared_kib: tuple[int, int]

    @property
    def architecture(self) -> Architecture:
        return architecture_for(self.capability)


# torch_musa's README.md says which have MCCL. The S4000's shared memory is from the probe in
# b1tg/tinygrad's extra/musa, and the others' from public porting notes.
CARDS = {
    card.name: card
    for card in (
        Card("S80", (2, 1), has_mccl=False, shared_kib=(28, 28)),
        Card("S3000", (2, 1), has_mccl=False, shared_kib=(28, 28)),
        Card("S4000", (2, 2), has_mccl=True, shared_kib=(72, 72)),
        Card("S5000", (3, 1), has_mccl=True, shared_kib=(48, 192)),
    )
}
DEFAULT = CARDS["S5000"]


def emulated() -> Card:
    return CARDS[settings.choice(settings.CARD, *CARDS) or DEFAULT.name]


def identity(domain: int, bus: int, device: int) -> uuid.UUID:
    """A card's UUID, by which programs tell whether two processes share it. Containers share the boot id."""
    boot = uuid.UUID(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    return uuid.uuid5(boot, f"{domain}:{bus}:{device}")
