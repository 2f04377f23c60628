"""Collectives on GPU tensors, from gloo's all-reduce, broadcast and all-to-all on host copies.

With those three, what NCCL offers and gloo lacks also works: every dtype, uneven sizes, AVG and PREMUL_SUM.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from musabridge.backend import _C

_Kind: Any = c10d.ReduceOp.RedOpType
# As NCCL does. gloo would add the bytes.
_ON_BOOLEANS = {_Kind.SUM: _Kind.MAX, _Kind.PRODUCT: _Kind.MIN}


def host_bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8)


def room_for(*tensors: Tensor) -> Tensor:
    return torch.empty(sum(tensor.nbytes for tensor in tensors), dtype=torch.uint8, device="cpu")


def store(tensor: Tensor, data: Tensor) -> None:
    """`data` is bytes, or elements of the tensor's type."""
    if data.storage_offset() * data.itemsize % tensor.itemsize:
        data = data.clone()
    # Through `data`, so that autograd does not see it: it does not see NCCL either.
    tensor.data.copy_(data.view(tensor.dtype).view(tensor.shape))


class Group:
    """Each method returns once its results are on the device."""

    def __init__(self, boxed: Any) -> None:
        _C.refuse_capture("A collective", "it passes through the host", "communicate outside the graph")
        self.gloo: Any = c10d.ProcessGroup.unbox(boxed)._get_backend(torch.device("musa"))
        self.rank, self.size = self.gloo.rank(), self.gloo.size()

    def reduced(self, tensors: Sequence[Tensor], boxed_op: Any) -> Tensor:
        """The reduction over all ranks of the tensors laid end to end, on the host."""
        number, tensor_factor, factor = torch.ops.musabridge.describe_reduction(boxed_op)
        kind, dtype = _Kind(number), tensors[0].dtype
        host = torch.cat([tensor.detach().cpu().reshape(-1) for tensor in tensors])
        if dtype.is_floating_point and dtype.itemsize < 4:
            host = host.float()
        if kind == _Kind.PREMUL_SUM:
            host *= factor if tensor_factor is None else tensor_factor.item()
        options = c10d.AllreduceOptions()
        basic = _Kind.SUM if kind in (_Kind.AVG, _Kind.PREMUL_SUM) else kind
        options.reduceOp = c10d.ReduceOp(_ON_BOOLEANS.get(basic, basic) if dtype == torch.bool else basic)
        self.gloo.allreduce([host.view(torch.uint8) if dtype == torch.bool else host], options).wait()
        if kind == _Kind.AVG:
            host = host.div(self.size, rounding_mode=None if dtype.is_floating_point else "trunc")
        return host.to(dtype)

    def all_reduce(self, tensor: Tensor, op: Any) -> None:
        if tensor.is_sparse:
            host = tensor.cpu()
            self.gloo.allreduce([host]).wait()
            tensor.copy_(host.to(tensor.device))
        else:
            store(tensor, self.reduced([tensor], op))

    def reduce(self, tensor: Tensor, op: Any, root: int) -> None:
        total = self.reduced([tensor], op)
        if self.rank == root:
            store(tensor, total)

    def reduce_scatter(self, output: Tensor, parts: Sequence[Tensor], op: Any) -> None:
        self._check_count(parts)
        store(output, self.reduced(parts, op).split([part.numel() for part in parts])[self.rank])

    def broadcast(self, tensor: Tensor, root: int) -> None:
        options = c10d.BroadcastOptions()
        options.rootRank = root
        data = host_bytes(tensor) if self.rank == root else room_for(tensor)
        self.gloo.broadcast([data], options).wait()
        if self.rank != root:
            store(tensor, data)

    def exchange(self, outputs: Sequence[Tensor | None], inputs: Sequence[Tensor | None]) -> None:
        """Sends each input to the rank at its place, and receives each output from there."""
        self._check_count(outputs)
        self._check_count(inputs)
        own_output, own_input = outputs[self.rank], inputs[self.rank]
        if own_output is not None and own_input is not None and own_output.nbytes != own_input.nbytes:
            raise ValueError(
                f"An input of shape {list(own_input.shape)} and type {own_input.dtype} does not fit "
                f"its output of shape {list(own_output.shape)} and type {own_output.dtype}."
            )
        copies = {id(each): host_bytes(each) for each in {*inputs} if each is not None}
        sent = [room_for() if each is None else copies[id(each)] for each in inputs]
        sizes = [0 if each is None else each.nbytes for each in outputs]
        received = room_for(*(each for each in outputs if each is not None))
        self.gloo.alltoall_base(
            received, torch.cat(sent), sizes, [*map(len, sent)], c10d.AllToAllOptions()
        ).wait()
        for output, data in zip(outputs, received.split(sizes), strict=True):
            if output is not None:
                store(output, data)

    def all_gather(self, outputs: Sequence[Tensor], tensor: Tensor) -> None:
        self.exchange(outputs, [tensor] * self.size)

    def only_at(self, rank: int, tensor: Tensor) -> list[Tensor | None]:
        if not 0 <= rank < self.size:
            raise ValueError(f"invalid root rank: {rank}")
        return [tensor if each == rank else None for each in range(self.size)]

    def shares(self, tensor: Tensor, rows: Sequence[int] = ()) -> Sequence[Tensor]:
        """Each rank's part of a tensor: equal ones, or so many of its rows."""
        if rows:
            return tensor.detach().split_with_sizes(rows)
        if tensor.numel() % self.size or not tensor.is_contiguous():
            raise ValueError(
                f"Expected a contiguous tensor that divides by {self.size}, not {list(tensor.shape)}."
            )
        return tensor.detach().view(self.size, tensor.numel() // self.size).unbind()

    def _check_count(self, tensors: Sequence[Tensor | None]) -> None:
        if len(tensors) != self.size:
            raise ValueError(
                f"Expected a list of {self.size} tensors, one for each rank, not {len(tensors)}."
            )
