"""`torch.musa.mccl`."""


def version() -> tuple[int, int, int]:
    """Zeros: the process group stages through gloo, so no check for a feature of MCCL should pass."""
    return 0, 0, 0
