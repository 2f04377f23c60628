"""Every environment variable that musabridge reads. Being variables, they reach child processes.

`scripts/generate_variables_page.py` makes docs/variables.md from this table.
"""

import os
import re
from collections.abc import Mapping

from musabridge.core.errors import MusabridgeError

# By the heading of the page, and then by name: what each means.
TABLE: dict[str, dict[str, str]] = {}
_RUNNING, _CARDS, _EMULATOR = "Running programs", "Choosing GPUs", "The emulator"
_BUILDING, _TORCHADA, _INTERNAL = "Building", "torchada's variables", "Set by musabridge"
_ON, _OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")


def _variable(heading: str, name: str, meaning: str) -> str:
    TABLE.setdefault(heading, {})[name] = meaning
    return name


# fmt: off
ACTIVE = _variable(_RUNNING, "MUSABRIDGE_ACTIVE",
    "Switch: `import torch` activates musabridge. Activation sets it for child processes; `0` exempts one.")
EMULATE = _variable(_RUNNING, "MUSABRIDGE_EMULATE",
    "The same as `--emulate`. `auto` emulates on the CPU if there is no MUSA installation and no card.")
DISABLE = _variable(_RUNNING, "MUSABRIDGE_DISABLE",
    "List of patches to leave out; `musabridge.status()` names them.")
AWARE_PACKAGES = _variable(_RUNNING, "MUSABRIDGE_AWARE_PACKAGES",
    "List of further packages or modules that get the [MUSA-aware view](programs.md#the-two-views).")
VIEW = _variable(_RUNNING, "MUSABRIDGE_VIEW",
    "`musa` gives the MUSA-aware view to the whole process. Saved files then say `musa` too.")
CUDA_CAPABILITY = _variable(_RUNNING, "MUSABRIDGE_CUDA_CAPABILITY", "The declared CUDA level, such as `8.0`.")
CUDA_VERSION = _variable(_RUNNING, "MUSABRIDGE_CUDA_VERSION", "The declared CUDA toolkit, `12.4` by default.")
REPORT = _variable(_RUNNING, "MUSABRIDGE_REPORT",
    "Switch behind `--report`: at exit, print [what fell back to the host](report.md), and what it cost.")
NO_FALLBACK = _variable(_RUNNING, "MUSABRIDGE_NO_FALLBACK",
    "Switch behind `--no-fallback`: an operator that would fall back to the host is an error.")
NO_KERNELS = _variable(_RUNNING, "MUSABRIDGE_NO_KERNELS",
    "Switch: turns off [musabridge's own kernels](operators.md#our-kernels), which need mcc.")
NO_MATE = _variable(_RUNNING, "MUSABRIDGE_NO_MATE",
    "Switch: [flash_attn](flash-attn.md#what-computes-a-call) does not use the vendor's `mate`.")
_variable(_RUNNING, "MUSA_LAUNCH_BLOCKING",
    "Switch: every launch waits, so that an error is raised by the call that caused it.")
SDK_ROOTS = (
    _variable(_RUNNING, "MUSA_HOME", "The folder of the MUSA SDK."),
    _variable(_RUNNING, "MUSA_PATH", "The same, if `MUSA_HOME` is not set."),
)

CUDA_DEVICES = _variable(_CARDS, "CUDA_VISIBLE_DEVICES",
    "The GPUs that a process sees. Empty or `-1` asks for the CPU.")
MUSA_DEVICES = _variable(_CARDS, "MUSA_VISIBLE_DEVICES",
    "The same. musabridge [keeps the two equal](programs.md#choosing-cards).")

STRICT = _variable(_EMULATOR, "MUSABRIDGE_EMULATOR_STRICT",
    "Switch, on by default: host code that touches device memory stops the program, as on a GPU.")
CARD = _variable(_EMULATOR, "MUSABRIDGE_EMULATOR_CARD", "As `--card`: the [card](emulator.md#cards) to play.")
_variable(_EMULATOR, "MUSABRIDGE_EMULATOR_DEVICES", "Number of GPUs that the CPU emulator has, 2 by default.")
_variable(_EMULATOR, "MUSABRIDGE_EMULATOR_MEMORY",
    "Memory of each emulated GPU in MiB. The default is half of the machine's memory.")
_variable(_EMULATOR, "MUSABRIDGE_EMULATOR_TIMEOUT",
    "A kernel counts as hung if no block finishes for this many seconds: 30 by default, 0 for never.")
_variable(_EMULATOR, "MUSABRIDGE_EMULATOR_FAULTS",
    "List of [occasional defects](emulator.md#defects) to show every time.")
CUDA_HOME = _variable(_EMULATOR, "CUDA_HOME",
    "The CUDA toolkit, for `--emulate nvidia`. Activation then points it and `PATH` at the `nvcc` stand-in.")

CACHE_DIR = _variable(_BUILDING, "MUSABRIDGE_CACHE_DIR", "The folder of the [build cache](cache.md).")
CACHE_LIMIT = _variable(_BUILDING, "MUSABRIDGE_CACHE_LIMIT",
    "Its [size limit](cache.md#size), `1G` by default.")
CXX = _variable(_BUILDING, "CXX", "The C++20 compiler.")
ARCHITECTURE_LISTS = (
    _variable(_BUILDING, "TORCH_MUSA_ARCH_LIST",
        "Architectures, as `22;31` or `2.2,3.1`. The default is the visible GPUs'; `--offload-arch` wins."),
    _variable(_BUILDING, "MTGPU_TARGET", "The same, if `TORCH_MUSA_ARCH_LIST` is not set."),
)
EXCLUDED_FOLDERS = (
    _variable(_BUILDING, "MUSABRIDGE_EXCLUDE_DIRS",
        "More folders of [dependencies](extensions.md#dependencies), which are not ported."),
    _variable(_BUILDING, "TORCHADA_EXCLUDE_DIRS", "The same."),
)
MCC = _variable(_BUILDING, "PYTORCH_MCC", "The command to run in place of the SDK's `mcc`.")
JOBS = _variable(_BUILDING, "MAX_JOBS",
    "How many files torch, `install` and `check --compile` compile at once.")
NVCC_FLAGS = (
    _variable(_BUILDING, "NVCC_PREPEND_FLAGS", "Flags that go before those of each `nvcc` command."),
    _variable(_BUILDING, "NVCC_APPEND_FLAGS", "Flags that go after them."),
)

FORCE_CUDA_AVAILABLE = _variable(_TORCHADA, "TORCHADA_FORCE_CUDA_AVAILABLE",
    "Switch: `torch.cuda.is_available()` is true for aware packages too, except torch itself.")
GRAPH_ROTATION = _variable(_TORCHADA, "TORCHADA_GRAPH_ROTATION",
    "Switch, on by default: on torch_musa, [graph executables are rotated](torch-musa.md#graphs).")
GRAPH_EXECUTABLES = _variable(_TORCHADA, "TORCHADA_GRAPH_EXEC_CAP",
    "How many graphs may have an executable at once, 1900 by default.")
_variable(_TORCHADA, "TORCHADA_PLATFORM",
    "Overrides what the [stand-in](torchada.md) reports. It does not switch musabridge off.")

AGREED_DEVICES = _variable(_INTERNAL, "MUSABRIDGE_AGREED_DEVICES",
    "The last value that both `*_VISIBLE_DEVICES` had. It tells a child which one its parent changed.")
DERIVED = _variable(_INTERNAL, "MUSABRIDGE_DERIVED",
    "The [twins](#cudas-variables) that musabridge has set. It tells a child process which are the user's.")
CUDA_TOOLKIT = _variable(_INTERNAL, "MUSABRIDGE_CUDA_TOOLKIT",
    "NVIDIA's real toolkit, once `CUDA_HOME` names the stand-in.")
PYTHON = _variable(_INTERNAL, "MUSABRIDGE_PYTHON", "The Python that the `nvcc` stand-in runs on.")
INSTALLATION = _variable(_INTERNAL, "MUSABRIDGE_INSTALLATION",
    "Tells the stand-in where musabridge, torch and the SDK lie, so that they can be moved.")
LENDER = _variable(_INTERNAL, "MUSABRIDGE_LENDER",
    "Where an [isolated build](building.md#pip-build-and-uv) finds the installed torch and musabridge.")
REPORT_FOLDER = _variable(_INTERNAL, "MUSABRIDGE_REPORT_FOLDER",
    "Where the processes of one job gather their [report](report.md).")
for _name in ("CUDACXX", "Torch_ROOT", "CMAKE_CXX_COMPILER_LAUNCHER", "CMAKE_CXX_LINKER_LAUNCHER"):
    _variable(_INTERNAL, _name, "Points [CMake](building.md#cmake) at musabridge's stand-ins.")
TORCH_AUTOLOAD = _variable(_INTERNAL, "TORCH_DEVICE_BACKEND_AUTOLOAD",
    "Switched on, so that `import torch` loads musabridge and torch_musa.")
# fmt: on

# What a child needs in order to use the same provider in the same way.
INHERITED = (
    *TABLE[_RUNNING], *TABLE[_EMULATOR].keys() - {CUDA_HOME},
    CACHE_DIR, CACHE_LIMIT, CUDA_TOOLKIT, PYTHON, INSTALLATION, REPORT_FOLDER, TORCH_AUTOLOAD,
)  # fmt: skip


def flag(variable: str, environment: Mapping[str, str] = os.environ) -> bool:
    value = environment.get(variable, "")
    if value.lower() not in (*_ON, *_OFF):
        raise MusabridgeError(f"{variable}={value!r} is neither on nor off.", "Use 1 or 0.")
    return value.lower() in _ON


def count(variable: str) -> int | None:
    value = os.environ.get(variable)
    if value and not (value.isdecimal() and int(value)):
        raise MusabridgeError(
            f"{variable}={value!r} is not a count.", "Give a number from 1 up, or unset it."
        )
    return int(value) if value else None


def names(variable: str, environment: Mapping[str, str] = os.environ) -> list[str]:
    return re.findall(r"[^,\s]+", environment.get(variable, ""))


def choice(variable: str, *allowed: str) -> str | None:
    value = os.environ.get(variable) or None
    if value is not None and value not in allowed:
        raise MusabridgeError(f"{variable}={value!r} is not known.", f"Use one of: {', '.join(allowed)}.")
    return value
