"""The kernels of torch.distributed's operators. Their trailing arguments vary with torch."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from musabridge.backend.distributed.staging import Group, host_bytes, room_for, store
from musabridge.backend.musa import streams

Tensors = Sequence[Tensor]
Kernel = Callable[..., Any]

KERNELS: dict[str, Kernel] = {}
# The transfers that each thread has begun inside a coalescing block.
coalesced = threading.local()


def finished_work(results: Tensors) -> Any:
    work = torch.ops.musabridge.new_work()
    torch.ops.musabridge.finish_work(work, results, -1)
    return work


def _kernel(name: str, returns_outputs: bool = False) -> Callable[[Kernel], Kernel]:
    """For a function that has finished when it returns. An operator's first argument is its outputs."""

    def add(function: Kernel) -> Kernel:
        def kernel(outputs: Any, *args: Any) -> Any:
            function(outputs, *args)
            work = finished_work(torch.utils._pytree.tree_leaves(outputs))
            return (outputs, work) if returns_outputs else work

        KERNELS[name] = kernel
        return function

    return add


@_kernel("allreduce_", returns_outputs=True)
@_kernel("allreduce_coalesced_")
def _all_reduce(tensors: Tensors, group: Any, op: Any, *_: Any) -> None:
    for tensor in tensors:
        Group(group).all_reduce(tensor, op)


@_kernel("reduce_")
def _reduce(tensors: Tensors, group: Any, op: Any, root: int, *_: Any) -> None:
    for tensor in tensors:
        Group(group).reduce(tensor, op, root)


@_kernel("broadcast_", returns_outputs=True)
def _broadcast(tensors: Tensors, group: Any, root: int, *_: Any) -> None:
    for tensor in tensors:
        Group(group).broadcast(tensor, root)


@_kernel("allgather_", returns_outputs=True)
def _all_gather(outputs: Sequence[Tensors], inputs: Tensors, group: Any, *_: Any) -> None:
    for parts, tensor in zip(outputs, inputs, strict=True):
        Group(group).all_gather(parts, tensor)


@_kernel("allgather_coalesced_")
def _all_gather_by_rank(outputs: Sequence[Tensors], inputs: Tensors, group: Any, *_: Any) -> None:
    _all_gather([*zip(*outputs, strict=True)], inputs, group)


@_kernel("_allgather_base_", returns_outputs=True)
def _all_gather_into(output: Tensor, tensor: Tensor, boxed: Any, *_: Any) -> None:
    group = Group(boxed)
    group.all_gather(group.shares(output), tensor)


@_kernel("allgather_into_tensor_coalesced_")
def _all_gather_into_each(outputs: Tensors, inputs: Tensors, group: Any, *_: Any) -> None:
    for output, tensor in zip(outputs, inputs, strict=True):
        _all_gather_into(output, tensor, group)


@_kernel("reduce_scatter_", returns_outputs=True)
def _reduce_scatter(outputs: Tensors, inputs: Sequence[Tensors], group: Any, op: Any, *_: Any) -> None:
    for output, parts in zip(outputs, inputs, strict=True):
        Group(group).reduce_scatter(output, parts, op)


@_kernel("_reduce_scatter_base_", returns_outputs=True)
def _reduce_scatter_from(output: Tensor, tensor: Tensor, boxed: Any, op: Any, *_: Any) -> None:
    group = Group(boxed)
    group.reduce_scatter(output, group.shares(tensor), op)


@_kernel("reduce_scatter_tensor_coalesced_")
def _reduce_scatter_from_each(outputs: Tensors, inputs: Tensors, group: Any, op: Any, *_: Any) -> None:
    for output, tensor in zip(outputs, inputs, strict=True):
        _reduce_scatter_from(output, tensor, group, op)


@_kernel("gather_")
def _gather(outputs: Sequence[Tensors], inputs: Tensors, boxed: Any, root: int, *_: Any) -> None:
    group = Group(boxed)
    group.exchange(outputs[0] if group.rank == root else [None] * group.size, group.only_at(root, inputs[0]))


@_kernel("scatter_", returns_outputs=True)
def _scatter(outputs: Tensors, inputs: Sequence[Tensors], boxed: Any, root: int, *_: Any) -> None:
    group = Group(boxed)
    group.exchange(group.only_at(root, outputs[0]), inputs[0] if group.rank == root else [None] * group.size)


@_kernel("alltoall_", returns_outputs=True)
def _all_to_all(outputs: Tensors, inputs: Tensors, group: Any, *_: Any) -> None:
    Group(group).exchange(outputs, inputs)


@_kernel("alltoall_base_")
def _all_to_all_single(
    output: Tensor, tensor: Tensor, boxed: Any, output_rows: list[int], input_rows: list[int], *_: Any
) -> None:
    group = Group(boxed)
    group.exchange(group.shares(output, output_rows), group.shares(tensor, input_rows))


@_kernel("barrier")
def _barrier(tensor: Tensor, group: Any, *_: Any) -> None:
    gloo = Group(group).gloo
    streams.current_stream(tensor.device).synchronize()
    gloo.barrier(c10d.BarrierOptions()).wait()


def _in_background(transfer: Any, tensor: Tensor, then: Callable[[], int]) -> Any:
    """Two ranks may each send before either receives, so these cannot wait. `then` gives the source rank."""
    work = torch.ops.musabridge.new_work()
    stream = streams.current_stream(tensor.device)
    is_inference = torch.is_inference_mode_enabled()

    def finish() -> None:
        try:
            transfer.wait()
            with streams.stream(stream), torch.inference_mode(is_inference):
                source = then()
        except Exception as error:
            torch.ops.musabridge.fail_work(work, str(error))
        else:
            torch.ops.musabridge.finish_work(work, [tensor], source)

    vars(coalesced).get("works", []).append(work)
    threading.Thread(target=finish, daemon=True).start()
    return work


def _send(tensors: Tensors, group: Any, target: int, tag: int) -> Any:
    (tensor,) = tensors
    return _in_background(Group(group).gloo.send([host_bytes(tensor)], target, tag), tensor, lambda: -1)


def _receive(method: str, tensors: Tensors, group: Any, *source_and_tag: int) -> Any:
    (tensor,) = tensors
    data = room_for(tensor)
    transfer = getattr(Group(group).gloo, method)([data], *source_and_tag)

    def deliver() -> int:
        store(tensor, data)
        return int(transfer._source_rank())

    return _in_background(transfer, tensor, deliver)


KERNELS.update(
    send=_send,
    recv_=functools.partial(_receive, "recv"),
    recv_any_source_=functools.partial(_receive, "recv_anysource"),
)
