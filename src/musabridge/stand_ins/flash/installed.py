"""Whether an installed flash attention can run here. Every child process asks, so this imports none."""

import importlib.util
import re
from pathlib import Path

from musabridge.core.errors import MusabridgeError

# The compiled modules that NVIDIA's releases 1 and 2 import.
_KERNELS = re.compile(rb"import (flash_attn(?:_2)?_cuda)\b")
_KERNELS_OF_3 = re.compile(rb"import flash_attn_3(_cuda|\._C)\b")


def source_of(module: str) -> Path | None:
    """A mere folder of that name has none."""
    spec = importlib.util.find_spec(module)
    return Path(spec.origin) if spec and spec.origin else None


def needs_nvidia(package: Path) -> bool:
    """Whether this `flash_attn` imports kernels that are missing, or were built for NVIDIA's cards."""
    interface = package / "flash_attn_interface.py"
    if not (interface.is_file() and (imported := _KERNELS.search(interface.read_bytes()))):
        return False
    if (kernels := source_of(imported[1].decode())) is None:
        return True
    from musabridge.core.nvidia_packages import binary_evidence

    try:
        return binary_evidence(kernels) is not None
    except MusabridgeError:  # The file is damaged. Its import says so, to the programs that need it.
        return False


def has_mate() -> bool:
    """NVIDIA's FlashAttention 3 installs a module of the same name as mate's."""
    source = source_of("flash_attn_interface")
    return source is not None and not _KERNELS_OF_3.search(source.read_bytes())
