"""vLLM's platform for CUDA, without the parts that exist only for NVIDIA's cards."""

import os
from typing import Any

from vllm.platforms.cuda import CudaPlatform

from musabridge.integrations.vllm import refusals


class MusaPlatform(CudaPlatform):  # type: ignore[misc]
    @classmethod
    def import_kernels(cls) -> None:
        import vllm._moe_C_stable_libtorch  # noqa: F401  The base class only warns if this fails.

        refusals.cover_unbuilt_operators()

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        refusals.check(vllm_config, cls.supports_fp8())
        super().check_and_update_config(vllm_config)

    @classmethod
    def get_valid_backends(cls, *args: Any, **kwargs: Any) -> Any:
        valid, reasons = super().get_valid_backends(*args, **kwargs)
        return [each for each in valid if each.backend.name in refusals.ATTENTION], reasons

    @classmethod
    def get_compile_backend(cls) -> str:
        """Triton's interpreter does not serve Inductor."""
        return "eager" if os.environ.get("TRITON_INTERPRET") == "1" else str(super().get_compile_backend())

    @classmethod
    def get_device_communicator_cls(cls) -> str:
        return f"{__package__}.communicator.MusaCommunicator"

    @classmethod
    def use_custom_allreduce(cls) -> bool:
        return False

    def is_sleep_mode_available(self) -> bool:
        """It maps memory through NVIDIA's driver."""
        return False
