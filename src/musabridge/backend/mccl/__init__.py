"""The `mccl` backend of torch.distributed, on the SDK's MCCL. It is compiled for the first group."""

import atexit
import functools
import os
import sys
from pathlib import Path
from typing import Any

import torch

from musabridge import backend, compile_cache, routing
from musabridge.compile_cache import keys
from musabridge.compile_cache.part import pybind_flags
from musabridge.core import twins
from musabridge.core.sdk import Sdk, find_library, mccl_serves

_SOURCES = Path(__file__).with_name("csrc")
_BACKEND = Path(backend.__file__).parent
_MODULE = "_musabridge_mccl"
# torch_musa names mcclBfloat16 only where it has defined this, to 220 or more, so mccl.h may depend on it.
_WITH_BFLOAT16 = "-DMARCH_TYPE=220"


class Mccl:
    def __init__(self, sdk: Sdk) -> None:
        self._sdk = sdk

    @functools.cached_property
    def part(self) -> compile_cache.Part | None:
        """None if the SDK or torch lacks what it needs."""
        sdk = self._sdk
        if not (torch.distributed.is_available() and (sdk.include / "mccl.h").is_file()):
            return None
        if not (mccl := find_library("mccl")):
            return None
        device = backend.part(sdk)
        linked = [compile_cache.location(device) / "lib" / device.libraries[0].filename, mccl]
        linked.append(sdk.library("musart"))
        library = compile_cache.torch_library(
            f"{_MODULE}.so",
            [sorted(_SOURCES.glob("*.cpp"))],
            compile_flags=[
                *routing.COMPILE_FLAGS,
                _WITH_BFLOAT16,
                *("-iquote", _BACKEND, "-I", _BACKEND / "include", "-isystem", sdk.include),
                *pybind_flags(),
            ],
            link_flags=linked,
            python=True,
        )
        headers = sorted((_BACKEND / "csrc" / "runtime").glob("*.h"))
        return compile_cache.Part(
            "process-group",
            [library],
            inputs=[_SOURCES, *headers, _BACKEND / "include" / "musabridge", routing.SOURCES / "failures.h"],
            facts=[keys.headers(sdk.include, ["mccl.h", "musa_runtime_api.h"])],
            needs=[mccl],
        )

    def lacking(self) -> str | None:
        """Why there can be no such group, if there cannot."""
        musa = vars(torch)["musa"]
        if not musa.device_count():
            return "no GPU is visible"
        if not mccl_serves(musa.get_device_capability(0)):
            return "this card has no MCCL"
        return None if self.part else "this SDK has no MCCL"

    @functools.cached_property
    def _extension(self) -> Any:
        built = self.part
        assert built
        compile_cache.ensure_built(built)
        module = compile_cache.import_extension(built, _MODULE)
        atexit.register(
            lambda: module.finish_at_exit(hasattr(sys, "last_value"))
        )  # Set by an uncaught exception.
        return module

    def create(self, group: Any, options: Any) -> Any:
        """From the two arguments that torch gives a backend's creator."""
        module, ranks = self._extension, group.global_ranks_in_group
        blocks = twins.is_on(*twins.BLOCKING_WAIT)
        settings = module.Settings(
            usual_device=int(
                os.environ.get("LOCAL_RANK", ranks[group.group_rank] if ranks else group.group_rank)
            ),
            is_high_priority=getattr(options, "is_high_priority_stream", False)
            or twins.is_on(twins.HIGH_PRIORITY),
            waits_block_host=blocks,
            refuses_nan=twins.is_on(twins.NAN_CHECK),
            ends_process=twins.setting(*twins.ERROR_HANDLING) not in ("0", "2") and not blocks,
        )
        return module.ProcessGroupMCCL(
            group.store, group.group_rank, group.group_size, group.timeout, group.group_id, settings
        )
