"""What the nvcc stand-in says about itself, in the forms that build tools read."""

from collections.abc import Callable
from pathlib import Path

from musabridge.core.architectures import Architecture, cuda_capability, cuda_version
from musabridge.core.programs import COMPILER_WRAPPERS
from musabridge.port.guards import declared_levels

_HELP = "Usage: nvcc [options] <inputfile>\n\nPorts CUDA sources and compiles them for MUSA with mcc."


def _version() -> str:
    """CMake looks for the quoted words. Scripts read what follows `release` or `V`."""
    release = "{}.{}".format(*cuda_version())
    return (
        "musabridge's stand-in for \"nvcc: NVIDIA (R) Cuda compiler driver\", over MUSA's mcc\n"
        f"Cuda compilation tools, release {release}, V{release}.0\n"
        f"Build cuda_{release}.r{release}/musabridge"
    )


def _levels(prefix: str) -> str:
    return "\n".join(f"{prefix}_{level // 10}" for level in sorted(set(declared_levels().values())))


QUERIES: dict[str, Callable[[], str]] = {
    "version": _version,
    "help": lambda: _HELP,
    "gpu-arch": lambda: _levels("compute"),
    "gpu-code": lambda: _levels("sm"),
}


def steps(home: Path, target: Architecture) -> str:
    """For `-v`. From this CMake learns the toolkit's folders, the default architecture and the linker."""
    libraries = f'"-L{home}/lib64"'
    lines = (
        f"TOP={home}",
        f"NVVMIR_LIBRARY_DIR={home}/nvvm/libdevice",
        f"PATH={home / COMPILER_WRAPPERS}",
        f'INCLUDES="-I{home}/include"',
        f"LIBRARIES={libraries}",
        "mcc, in place of -arch compute_{}{}".format(*cuda_capability(target)),
        f"c++ {libraries} -lcudadevrt -lcudart_static -lrt -lpthread -ldl",
    )
    return "\n".join(f"#$ {line}" for line in lines)
