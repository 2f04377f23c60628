"""CUDA's and NCCL's variables, and the MUSA twin that is set from each.

A twin that the user has set is left alone. `settings.DERIVED` records the values that were set here, so that
this process and its children can tell the two apart.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from musabridge.core import allocator_options, settings

PATCH = "variables"
Environment = Mapping[str, str]


@dataclass(frozen=True)
class Twin:
    name: str
    # Of those that are set, the first counts.
    sources: tuple[str, ...]
    # What the variable does on our backend and in collectives that pass through the host.
    ours: str = ""
    # None leaves the twin unset.
    translate: Callable[[str], str | None] = str


def _twin(source: str, ours: str = "", translate: Callable[[str], str | None] = str) -> Twin:
    name = source.replace("CUDA", "MUSA").replace("NCCL", "MCCL").replace("CUBLAS", "MUBLAS")
    return Twin(name, (source,), ours, translate)


def _twins(prefix: str, endings: str) -> list[Twin]:
    return [_twin(prefix + ending) for ending in endings.split()]


LAUNCH_BLOCKING = _twin("CUDA_LAUNCH_BLOCKING", "Every launch waits.")
DEVICE_ORDER = _twin("CUDA_DEVICE_ORDER")
ALLOCATOR = Twin(
    "PYTORCH_MUSA_ALLOC_CONF",
    ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"),
    "`max_split_size_mb` is obeyed.",
    allocator_options.translate,
)
SOCKET_INTERFACE = _twin("NCCL_SOCKET_IFNAME", "Chooses the interface, whatever `GLOO_SOCKET_IFNAME` says.")
DEBUG = _twin("NCCL_DEBUG", "`INFO` and `TRACE` print each group's ranks and interface.")
NAN_CHECK = _twin("TORCH_NCCL_NAN_CHECK", "Sending a NaN is an error.")
HIGH_PRIORITY = _twin("TORCH_NCCL_HIGH_PRIORITY", "MCCL's streams have a high priority.")
# Each has an older name too.
BLOCKING_WAIT = [_twin(f"{start}NCCL_BLOCKING_WAIT", "`wait()` blocks the host.") for start in ("TORCH_", "")]
ERROR_HANDLING = [
    _twin(f"{start}NCCL_ASYNC_ERROR_HANDLING", "With `0` or `2`, a failed group never ends the process.")
    for start in ("TORCH_", "")
]

# Grouped by where each twin's name was seen.
TABLE = {
    "Read by torch_musa": [
        LAUNCH_BLOCKING,
        ALLOCATOR,
        # CUDA needs the value 1, but torch_musa only checks whether the variable is set.
        _twin("PYTORCH_NO_CUDA_MEMORY_CACHING", "Freed memory goes back to the driver.", {"1": "1"}.get),
        _twin("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "Allows TF32 in products."),
        _twin("CUBLAS_WORKSPACE_CONFIG"),
        _twin("PYTORCH_USE_CUDA_DSA"),
        _twin("PYTORCH_CUDA_DSA_STACKTRACING"),
        DEBUG,
        NAN_CHECK,
        HIGH_PRIORITY,
        *BLOCKING_WAIT,
        *ERROR_HANDLING,
        *_twins(
            "TORCH_NCCL_",
            """AVOID_RECORD_STREAMS COORD_CHECK_MILSEC CUDA_EVENT_CACHE
            DEBUG_INFO_PIPE_FILE DEBUG_INFO_TEMP_FILE DESYNC_DEBUG DUMP_ON_TIMEOUT ENABLE_MONITORING
            ENABLE_TIMING HEARTBEAT_TIMEOUT_SEC LOG_CPP_STACK_ON_UNCLEAN_SHUTDOWN
            PROPAGATE_ERROR RANKS_PER_ROOT RETHROW_CUDA_ERRORS TRACE_BUFFER_SIZE TRACE_CPP_STACK
            WAIT_TIMEOUT_DUMP_MILSEC""",
        ),
        *_twins("NCCL_", "DESYNC_DEBUG ENABLE_TIMING"),
    ],
    # The driver and MCCL are closed source, so scripts are the only evidence for these.
    "Set by public launch scripts for MUSA": [
        DEVICE_ORDER,
        *_twins("CUDA_", "DEVICE_MAX_CONNECTIONS MODULE_LOADING"),
        SOCKET_INTERFACE,
        *_twins(
            "NCCL_",
            """BUFFSIZE CHECK_POINTERS CROSS_NIC DEBUG_FILE DEBUG_SUBSYS GRAPH_FILE IB_DISABLE IB_GID_INDEX
            IB_HCA IB_QPS_PER_CONNECTION IB_RETRY_CNT IB_ROCE_VERSION_NUM IB_TC IB_TIMEOUT MAX_NCHANNELS
            MIN_NCHANNELS NET_SHARED_BUFFERS P2P_DISABLE SHM_DISABLE""",
        ),
    ],
}
TWINS = {twin.name: twin for twins in TABLE.values() for twin in twins}
BY_SOURCE = {source: twin for twin in TWINS.values() for source in twin.sources}

# A library that `ctypes` may open, its twin, and how the names of their symbols begin.
LIBRARIES = (
    ("cudart", "musart", "cuda", "musa"),
    ("nccl", "mccl", "nccl", "mccl"),
    ("cublas", "mublas", "cublas", "mublas"),
    ("cublasLt", "mublasLt", "cublas", "mublas"),
    ("curand", "murand", "curand", "murand"),
)

_CUDA_PREFIXES = (
    "CUDA_", "CUBLAS", "CUDNN_", "CUFFT_", "NCCL_", "NVIDIA_TF32_", "PYTORCH_CUDA_", "PYTORCH_NVML_",
    "TORCH_BLAS_PREFER_CUBLAS", "TORCH_CUDA_", "TORCH_CUDNN_", "TORCH_NCCL_",
)  # fmt: skip
# These describe an installation, and ask for nothing.
_DESCRIPTIONS = ("_HOME", "_PATH", "_ROOT", "_VERSION")


def setting(*twins: Twin) -> str:
    """The value of the first twin that is set."""
    return next(filter(None, (os.environ.get(twin.name) for twin in twins)), "")


def is_on(*twins: Twin) -> bool:
    """As torch.distributed reads its switches."""
    return setting(*twins).lower() in ("1", "y", "yes", "t", "true")


def changes(environment: Environment, twins: Iterable[Twin] = TWINS.values()) -> dict[str, str | None]:
    """The assignments that bring these twins up to date. None stands for a deletion."""
    derived = _derived(environment)
    wanted: dict[str, str | None] = {}
    for twin in twins:
        if environment.get(twin.name) in (derived.pop(twin.name, None), None):
            source = next((name for name in twin.sources if name in environment), None)
            wanted[twin.name] = value = source and twin.translate(environment[source])
            if value is not None:
                derived[twin.name] = value
    wanted[settings.DERIVED] = urlencode(sorted(derived.items()), errors="surrogateescape") or None
    return {name: value for name, value in wanted.items() if value != environment.get(name)}


def completed(environment: Environment) -> dict[str, str]:
    if PATCH in settings.names(settings.DISABLE, environment):
        return dict(environment)
    return {
        name: value for name, value in {**environment, **changes(environment)}.items() if value is not None
    }


def without_derived(environment: Environment) -> dict[str, str]:
    derived = _derived(environment)
    return {
        name: value
        for name, value in environment.items()
        if name != settings.DERIVED and derived.get(name) != value
    }


def without_twin(environment: Environment = os.environ) -> list[str]:
    """The variables and allocator options that are set, and mean nothing on MUSA."""
    known = {*BY_SOURCE, *(name for names in settings.TABLE.values() for name in names)}
    variables = {name for name in environment if name.startswith(_CUDA_PREFIXES)} - known
    return sorted(name for name in variables if not name.endswith(_DESCRIPTIONS)) + [
        f"{name}={option}"
        for name in ALLOCATOR.sources
        for option in allocator_options.split(environment.get(name, ""))
        if allocator_options.is_lacking(option)
    ]


def _derived(environment: Environment) -> dict[str, str]:
    record = environment.get(settings.DERIVED, "")
    return dict(parse_qsl(record, keep_blank_values=True, errors="surrogateescape"))
