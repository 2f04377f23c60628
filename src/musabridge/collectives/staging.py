"""Collectives on GPU tensors, from gloo's all-reduce, broadcast and all-to-all on host copies.

With those three, what NCCL offers and gloo lacks also works: every dtype, uneven sizes, AVG and PREMUL_SUM.
"""

import datetime
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from musabridge.collectives.reduction import Reduction
from musabridge.core import twins
from musabridge.core.errors import MusabridgeError


def musa() -> Any:
    return vars(torch)["musa"]


def room_for(*tensors: Tensor) -> Tensor:
    return torch.empty(sum(tensor.nbytes for tensor in tensors), dtype=torch.uint8, device="cpu")


def store(tensor: Tensor, data: Tensor) -> None:
    """`data` is bytes, or elements of the tensor's type."""
    if data.storage_offset() * data.itemsize % tensor.itemsize:
        data = data.clone()
    # Through `data`, so that autograd does not see it: it does not see NCCL either.
    tensor.data.copy_(data.view(tensor.dtype).view(tensor.shape))


def _check_same_dtype(*tensors: Tensor | None) -> None:
    if len(dtypes := {str(each.dtype) for each in tensors if each is not None}) > 1:
        raise TypeError(f"Inputs and outputs must have the same type, not {' and '.join(sorted(dtypes))}.")


def _check_fits(output: Tensor | None, tensor: Tensor | None) -> None:
    if output is not None and tensor is not None and output.numel() != tensor.numel():
        raise ValueError(
            f"An input of shape {list(tensor.shape)} does not fit its output of shape {list(output.shape)}."
        )


class Group:
    """Each method returns once its results are on the device."""

    def __init__(self, boxed: Any, timeout_ms: int = -1) -> None:
        if musa().is_current_stream_capturing():
            raise MusabridgeError(
                "A collective cannot be captured in a graph: it passes through the host.",
                "Communicate outside the graph.",
            )
        group: Any = c10d.ProcessGroup.unbox(boxed)
        self.gloo: Any = group._get_backend(torch.device("musa"))
        self.rank, self.size = self.gloo.rank(), self.gloo.size()
        self._timeout_ms = timeout_ms
        self._refuses_nan = twins.is_on(twins.NAN_CHECK) and group.name() != "gloo"

    def host_bytes(self, tensor: Tensor) -> Tensor:
        return self._download(tensor).contiguous().reshape(-1).view(torch.uint8)

    def barrier(self) -> None:
        self.gloo.barrier(self._options(c10d.BarrierOptions)).wait()

    def all_reduce(self, tensor: Tensor, op: Any) -> None:
        total = self._reduced([tensor], op)
        if tensor.is_sparse:
            tensor.copy_(total.to(tensor.device))
        else:
            store(tensor, total)

    def reduce(self, tensor: Tensor, op: Any, root: int) -> None:
        self._check_root(root)
        total = self._reduced([tensor], op)
        if self.rank == root:
            store(tensor, total)

    def reduce_scatter(self, output: Tensor, parts: Sequence[Tensor], op: Any) -> None:
        self._check_count(parts)
        _check_same_dtype(output, *parts)
        _check_fits(output, parts[self.rank])
        store(output, self._reduced(parts, op).split([part.numel() for part in parts])[self.rank])

    def broadcast(self, tensor: Tensor, root: int) -> None:
        self._check_root(root)
        data = self.host_bytes(tensor) if self.rank == root else room_for(tensor)
        self.gloo.broadcast([data], self._options(c10d.BroadcastOptions, rootRank=root)).wait()
        if self.rank != root:
            store(tensor, data)

    def exchange(self, outputs: Sequence[Tensor | None], inputs: Sequence[Tensor | None]) -> None:
        """Sends each input to the rank at its place, and receives each output from there."""
        self._check_count(outputs)
        self._check_count(inputs)
        _check_same_dtype(*outputs, *inputs)
        _check_fits(outputs[self.rank], inputs[self.rank])
        copies = {id(each): self.host_bytes(each) for each in {*inputs} if each is not None}
        sent = [room_for() if each is None else copies[id(each)] for each in inputs]
        sizes = [0 if each is None else each.nbytes for each in outputs]
        received = room_for(*(each for each in outputs if each is not None))
        self.gloo.alltoall_base(
            received, torch.cat(sent), sizes, [*map(len, sent)], self._options(c10d.AllToAllOptions)
        ).wait()
        for output, data in zip(outputs, received.split(sizes), strict=True):
            if output is not None:
                store(output, data)

    def all_gather(self, outputs: Sequence[Tensor], tensor: Tensor) -> None:
        self.exchange(outputs, [tensor] * self.size)

    def only_at(self, rank: int, tensor: Tensor) -> list[Tensor | None]:
        self._check_root(rank)
        return [tensor if each == rank else None for each in range(self.size)]

    def rows(self, tensor: Tensor, counts: Sequence[int]) -> Sequence[Tensor]:
        """Splits a tensor's rows among the ranks: by `counts`, or evenly if that is empty."""
        if not counts and len(tensor) % self.size:
            raise ValueError(f"The tensor's {len(tensor)} rows do not divide among {self.size} ranks.")
        return tensor.detach().split_with_sizes(counts or [len(tensor) // self.size] * self.size)

    def shares(self, tensor: Tensor) -> Sequence[Tensor]:
        """Each rank's equal part of a tensor's elements."""
        if tensor.numel() % self.size or not tensor.is_contiguous():
            raise ValueError(
                f"Expected a contiguous tensor that divides by {self.size}, not {list(tensor.shape)}."
            )
        return tensor.detach().view(self.size, tensor.numel() // self.size).unbind()

    def _reduced(self, tensors: Sequence[Tensor], op: Any) -> Tensor:
        """On the host, the reduction over all ranks of a sparse tensor, or of dense ones end to end."""
        reduction = Reduction(op, tensors[0])
        hosts = [self._download(tensor) for tensor in tensors]
        total = reduction.operand(hosts[0] if hosts[0].is_sparse else torch.cat([*map(torch.ravel, hosts)]))
        self.gloo.allreduce([total], self._options(c10d.AllreduceOptions, reduceOp=reduction.gloo_op)).wait()
        return reduction.result(total, self.size)

    def _download(self, tensor: Tensor) -> Tensor:
        host = tensor.detach().cpu()
        if self._refuses_nan and host.is_floating_point() and host.float().isnan().any():
            raise MusabridgeError(
                f"Rank {self.rank} is about to send a NaN, which {twins.NAN_CHECK.sources[0]} forbids.",
                "Look at the step that made this tensor.",
            )
        return host

    def _options(self, kind: Any, **values: Any) -> Any:
        options = kind()
        if self._timeout_ms >= 0:  # Otherwise the group's timeout applies.
            options.timeout = datetime.timedelta(milliseconds=self._timeout_ms)
        for name, value in values.items():
            setattr(options, name, value)
        return options

    def _check_root(self, rank: int) -> None:
        if not 0 <= rank < self.size:
            raise ValueError(f"invalid root rank: {rank}")

    def _check_count(self, tensors: Sequence[Tensor | None]) -> None:
        if len(tensors) != self.size:
            raise ValueError(
                f"Expected a list of {self.size} tensors, one for each rank, not {len(tensors)}."
            )
