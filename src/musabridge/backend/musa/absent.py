"""The names of torch_musa that this backend has no counterpart for. Using one says why."""

from typing import Any

from musabridge.core.refused_names import OF_OUR_BACKEND


def _absent(name: str, reason: str) -> type:
    """A class, so that it also serves in annotations and instance checks."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            f"musabridge's backend has no torch.musa.{name}: {reason}, or install torch_musa."
        )

    return type(name, (), {"__new__": refuse, "__module__": "torch.musa"})


ABSENT = {name: _absent(name, reason) for reason, names in OF_OUR_BACKEND.items() for name in names}
