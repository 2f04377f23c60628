"""vLLM's communicator for CUDA, on MCCL."""

from typing import Any

from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator
from vllm.distributed.device_communicators.pynccl_wrapper import NCCLLibrary

from musabridge.core.errors import MusabridgeError


class MusaCommunicator(CudaCommunicator):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # vLLM wants all of NCCL's functions, though only symmetric memory calls these.
        functions = NCCLLibrary.exported_functions
        functions[:] = [each for each in functions if not each.name.startswith("ncclCommWindow")]
        # If the library did not load, vLLM would skip some collectives without a word.
        try:
            NCCLLibrary()
        except (OSError, AttributeError) as error:
            raise MusabridgeError(
                f"vLLM needs MCCL for several cards: {error}", "Install MCCL, or run a server for each card."
            ) from None
        super().__init__(*args, **kwargs)
