"""The kernels of torch.distributed's operators.

Each names all its arguments, so that one which a later torch adds is an error and is never dropped.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from musabridge.collectives.staging import Group, musa, room_for, store
from musabridge.core.errors import MusabridgeError

Item = TypeVar("Item")
Tensors = Sequence[Tensor]
Kernel = Callable[..., Any]

KERNELS: dict[str, Kernel] = {}
# The transfers that each thread has begun inside a coalescing block.
_coalesced = threading.local()


def finished_work(results: Tensors) -> Any:
    work = torch.ops.musabridge.new_work()
    torch.ops.musabridge.finish_work(work, results, -1)
    return work


def start_coalescing() -> None:
    _coalesced.works = []


def end_coalescing() -> Any:
    for work in vars(_coalesced).pop("works", []):
        c10d.Work.unbox(work).wait()
    return c10d.Work.unbox(finished_work([]))


def _kernel(name: str, returns_outputs: bool = False) -> Callable[[Kernel], Kernel]:
    """For a function that has finished when it returns, which satisfies any `async_op`.

    It gets a `Group` that knows the call's timeout. An operator's first argument is its outputs.
    """

    def add(function: Kernel) -> Kernel:
        if not hasattr(torch.ops.c10d, name):  # This torch is older than the operator.
            return function
        names = [each.name for each in getattr(torch.ops.c10d, name).default._schema.arguments]

        def kernel(*args: Any) -> Any:
            given = dict(zip(names, args, strict=False))  # Trailing defaults are left out.
            for spelling in ("async_op", "asyncOp"):  # torch 2.7 spells it `asyncOp`.
                given.pop(spelling, None)
            given["process_group"] = Group(given["process_group"], given.pop("timeout", -1))
            function(*given.values())
            work = finished_work(torch.utils._pytree.tree_leaves(args[0]))
            return (args[0], work) if returns_outputs else work

        KERNELS[name] = kernel
        return function

    return add


def _only(tensors: Sequence[Item], place: int = 0) -> Item:
    """The list's one tensor. A longer list would mean several GPUs in one process, which NCCL refuses too."""
    if len(tensors) != 1:
        raise ValueError(f"Expecting one tensor only but got {len(tensors)}.")
    if place:
        raise ValueError(f"invalid root tensor: {place}")
    return tensors[0]


@_kernel("allreduce_", returns_outputs=True)
def _all_reduce(tensors: Tensors, group: Group, op: Any, sparse_indices: Tensor | None) -> None:
    if sparse_indices is not None:
        raise MusabridgeError("all_reduce cannot be limited to `sparse_indices`.", "Pass a sparse tensor.")
    group.all_reduce(_only(tensors), op)


@_kernel("allreduce_coalesced_")
def _all_reduce_each(tensors: Tensors, group: Group, op: Any) -> None:
    for tensor in tensors:
        group.all_reduce(tensor, op)


@_kernel("reduce_")
def _reduce(tensors: Tensors, group: Group, op: Any, root: int, root_tensor: int) -> None:
    group.reduce(_only(tensors, root_tensor), op, root)


@_kernel("broadcast_", returns_outputs=True)
def _broadcast(tensors: Tensors, group: Group, root: int, root_tensor: int) -> None:
    group.broadcast(_only(tensors, root_tensor), root)


@_kernel("allgather_", returns_outputs=True)
def _all_gather(outputs: Sequence[Tensors], inputs: Tensors, group: Group) -> None:
    group.all_gather(_only(outputs), _only(inputs))


@_kernel("allgather_coalesced_")
def _all_gather_by_rank(outputs: Sequence[Tensors], inputs: Tensors, group: Group) -> None:
    for tensor, *parts in zip(inputs, *outputs, strict=True):
        group.all_gather(parts, tensor)


@_kernel("_allgather_base_", returns_outputs=True)
def _all_gather_into(output: Tensor, tensor: Tensor, group: Group) -> None:
    group.all_gather(group.shares(output), tensor)


@_kernel("allgather_into_tensor_coalesced_")
def _all_gather_into_each(outputs: Tensors, inputs: Tensors, group: Group) -> None:
    for output, tensor in zip(outputs, inputs, strict=True):
        _all_gather_into(output, tensor, group)


@_kernel("reduce_scatter_", returns_outputs=True)
def _reduce_scatter(outputs: Tensors, inputs: Sequence[Tensors], group: Group, op: Any) -> None:
    group.reduce_scatter(_only(outputs), _only(inputs), op)


@_kernel("_reduce_scatter_base_", returns_outputs=True)
def _reduce_scatter_from(output: Tensor, tensor: Tensor, group: Group, op: Any) -> None:
    group.reduce_scatter(output, group.shares(tensor), op)


@_kernel("reduce_scatter_tensor_coalesced_")
def _reduce_scatter_from_each(outputs: Tensors, inputs: Tensors, group: Group, op: Any) -> None:
    for output, tensor in zip(outputs, inputs, strict=True):
        _reduce_scatter_from(output, tensor, group, op)


@_kernel("gather_")
def _gather(outputs: Sequence[Tensors], inputs: Tensors, group: Group, root: int) -> None:
    parts = _only(outputs) if group.rank == root else [None] * group.size
    group.exchange(parts, group.only_at(root, _only(inputs)))


@_kernel("gather_into_tensor_", returns_outputs=True)
def _gather_into(output: Tensor, tensor: Tensor, group: Group, root: int) -> None:
    _gather([group.shares(output)] if group.rank == root else [], [tensor], group, root)


@_kernel("scatter_", returns_outputs=True)
def _scatter(outputs: Tensors, inputs: Sequence[Tensors], group: Group, root: int) -> None:
    parts = _only(inputs) if group.rank == root else [None] * group.size
    group.exchange(group.only_at(root, _only(outputs)), parts)


@_kernel("alltoall_", returns_outputs=True)
def _all_to_all(outputs: Tensors, inputs: Tensors, group: Group) -> None:
    group.exchange(outputs, inputs)


@_kernel("alltoall_base_")
def _all_to_all_single(
    output: Tensor, tensor: Tensor, group: Group, output_rows: list[int], input_rows: list[int]
) -> None:
    group.exchange(group.rows(output, output_rows), group.rows(tensor, input_rows))


@_kernel("barrier")
def _barrier(tensor: Tensor, group: Group, device_ids: list[int]) -> None:
    for device in device_ids or [tensor.get_device()]:
        musa().current_stream(device).synchronize()
    group.barrier()


def _in_background(transfer: Any, tensor: Tensor, then: Callable[[], int]) -> Any:
    """Runs a send or receive without waiting, because two ranks may both send before either receives.

    `then` gives the source rank.
    """
    work = torch.ops.musabridge.new_work()
    stream = musa().current_stream(tensor.device)
    is_inference = torch.is_inference_mode_enabled()

    def finish() -> None:
        try:
            transfer.wait()
            with musa().stream(stream), torch.inference_mode(is_inference):
                source = then()
        except Exception as error:
            torch.ops.musabridge.fail_work(work, str(error))
        else:
            torch.ops.musabridge.finish_work(work, [tensor], source)

    vars(_coalesced).get("works", []).append(work)
    threading.Thread(target=finish, daemon=True).start()
    return work


def _send(tensors: Tensors, group: Any, target: int, tag: int) -> Any:
    tensor, staged = _only(tensors), Group(group)
    return _in_background(staged.gloo.send([staged.host_bytes(tensor)], target, tag), tensor, lambda: -1)


def _receive(method: str, tensors: Tensors, group: Any, *source_and_tag: int) -> Any:
    tensor = _only(tensors)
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
