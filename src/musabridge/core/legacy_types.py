"""`FloatTensor` and its relatives for the `musa` device, which torch defines only for its own devices."""

from typing import Any

import torch

DTYPES = {
    "BFloat16Tensor": torch.bfloat16,
    "BoolTensor": torch.bool,
    "ByteTensor": torch.uint8,
    "CharTensor": torch.int8,
    "DoubleTensor": torch.float64,
    "FloatTensor": torch.float32,
    "HalfTensor": torch.float16,
    "IntTensor": torch.int32,
    "LongTensor": torch.int64,
    "ShortTensor": torch.int16,
}


class LegacyType(type):
    dtype: torch.dtype
    layout = torch.strided
    is_cuda = is_musa = True
    is_sparse = is_sparse_csr = False

    @staticmethod
    def target(device: Any) -> torch.device:
        target = torch.device("musa" if device is None else device)
        if target.type != "musa":
            raise RuntimeError(f"legacy constructor expects a GPU, but device {target} was passed")
        return target

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> torch.Tensor:
        target = cls.target(device)
        if args and (isinstance(args[0], torch.Tensor) or torch.is_storage(args[0])):
            return torch.empty(0, dtype=cls.dtype, device=args[0].device).new(*args, **kwargs)
        host: torch.Tensor = getattr(torch, cls.__name__)(*args, **kwargs)
        return host.to(target)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch.Tensor) and (
            instance.device.type,
            instance.dtype,
            instance.layout,
        ) == ("musa", cls.dtype, cls.layout)


class SparseLegacyType(LegacyType):
    layout = torch.sparse_coo
    is_sparse = True

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> torch.Tensor:
        beside = args[0].device if args and isinstance(args[0], torch.Tensor) else cls.target(device)
        return torch.empty(0, dtype=cls.dtype, layout=cls.layout, device=beside).new(*args, **kwargs)


def legacy_types(module: str, kind: type[LegacyType] = LegacyType) -> dict[str, LegacyType]:
    return {name: kind(name, (), {"dtype": dtype, "__module__": module}) for name, dtype in DTYPES.items()}
