"""A plain CUDA program for torchrun. It runs the checks that its arguments name."""

import copy
import datetime
import os
import sys
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import ReduceOp

RANK = int(os.environ["RANK"])


def gpu(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="cuda")


def reductions():
    premultiplied = dist._make_nccl_premul_sum(0.5)
    for op, expected in (ReduceOp.SUM, 7), (ReduceOp.AVG, 3.5), (ReduceOp.MAX, 4), (premultiplied, 3.5):
        for dtype in torch.float32, torch.bfloat16:
            x = gpu([[3 + RANK] * 2] * 3, dtype).t()
            assert dist.all_reduce(x, op, async_op=True).wait(datetime.timedelta(seconds=60))
            assert x.tolist() == [[expected] * 3] * 2, op
    flags = gpu([True, bool(RANK), False])
    dist.all_reduce(flags)
    assert flags.view(torch.uint8).tolist() == [1, 1, 0]
    x = gpu([1 + RANK])
    dist.reduce(x, dst=1)
    assert x.item() == [1, 3][RANK]
    dist.reduce_scatter_tensor(x, gpu([1, 10]) + RANK)
    assert x.item() == [3, 21][RANK]
    dist.reduce_scatter(x, [gpu([1]), gpu([5 + RANK])], ReduceOp.PRODUCT)
    assert x.item() == [1, 30][RANK]
    assert dist.all_reduce(x, async_op=True).get_future().wait()[0].item() == 31


def every_type():
    names = "int8 uint8 int16 int32 int64 float16 bfloat16 float64 complex64 float8_e4m3fn"
    for dtype in (getattr(torch, name) for name in names.split()):
        x = torch.tensor([1 + RANK, 3]).to(dtype).cuda()
        dist.all_reduce(x)
        assert x.cpu().to(torch.complex64).tolist() == [3, 6], dtype
    for dtype in torch.float16, torch.bfloat16:  # Every value, so with ties, overflows and subnormals.
        values = torch.arange(-(2**15), 2**15).short().view(dtype)
        for shift in 1, 1000:
            dist.all_reduce(x := values.roll(shift * RANK).cuda())
            torch.testing.assert_close(x.cpu(), values + values.roll(shift), rtol=0, atol=0, equal_nan=True)


def asynchronous():
    x, side = gpu([0.0] * 4), torch.cuda.Stream()
    dist.all_reduce(x)
    torch.cuda._sleep(500_000_000)
    x += RANK + 1
    work = dist.all_reduce(x, async_op=True)
    assert not work.is_completed()
    with torch.cuda.stream(side):
        work.wait()
        assert not side.query()  # The host has not waited.
        assert x.tolist() == [3] * 4 and work.is_completed()
    doubled = dist.all_reduce(x, async_op=True).get_future().then(lambda done: done.value()[0] * 2)
    assert doubled.wait().tolist() == [12] * 4

    # Rank 0 goes on computing while its collective waits, and frees the input.
    gathered, others = gpu([0.0] * 2), dist.new_group(backend="gloo")
    if RANK == 0:
        dist.all_gather_into_tensor(gathered, gpu([5.0]), async_op=True)
        assert sum(gpu([-1.0]).item() for _ in range(3)) == -3
    dist.all_reduce(torch.ones(1), group=others)
    if RANK == 1:
        dist.all_gather_into_tensor(gathered, gpu([6.0]))
    torch.cuda.synchronize()
    assert gathered.tolist() == [5, 6]


def coalescing():
    xs = [gpu([RANK + 1.0] * size) for size in (1, 0, 3)]
    with dist._coalescing_manager(device=xs[0].device, async_ops=True) as block:
        for x in xs:
            dist.all_reduce(x)
    block.wait()
    assert torch.cat(xs).tolist() == [3] * 4
    # More than any buffer holds, so both must be under way at once.
    sent = torch.full((2, 1 << 22), RANK + 1.0, device="cuda")
    received = torch.zeros_like(sent.t().contiguous()).t()
    both = [dist.P2POp(dist.isend, sent, 1 - RANK), dist.P2POp(dist.irecv, received, 1 - RANK)]
    for work in dist.batch_isend_irecv(both):
        work.wait()
    assert received.min().item() == received.max().item() == 2 - RANK


def captured(step):
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph


def graphs():
    x, results = gpu([0.0]), []

    def step():
        total, parts = x * (RANK + 1), [torch.empty_like(x), torch.empty_like(x)]
        dist.all_reduce(total)
        dist.all_gather(parts, total + RANK, async_op=True).wait()
        results[:] = [torch.cat(parts)]

    graph = captured(step)
    for value in 1, 5:
        x.fill_(value)
        graph.replay()
        assert results[0].tolist() == [3 * value, 3 * value + 1]


def _deserted(attempt, words, prepare=dist.all_reduce):
    """Only rank 0 makes the attempt. Its group is then lost, and the others are not."""
    group, x = dist.new_group(), gpu([1.0])
    prepared = prepare(x, group=group)
    torch.cuda.synchronize()
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=0.3), group)
    if RANK == 0:
        with pytest.raises(dist.DistBackendError, match=words):
            attempt(x, group, prepared)
        with pytest.raises(dist.DistBackendError, match=words):
            dist.all_reduce(x, group=group)
    dist.all_reduce(x := gpu([1.0]))
    assert x.item() == 2


def lateness():
    def read(x, group, _):
        dist.all_reduce(x, group=group)
        x.item()

    def wait(x, group, _):
        dist.all_reduce(x, group=group, async_op=True).wait(datetime.timedelta(milliseconds=20))

    def abort(x, group, _):
        work = dist.all_reduce(x, group=group, async_op=True)
        group.abort()
        torch.cuda.synchronize()
        work.wait()

    _deserted(read, "all_reduce timed out after 300 ms")
    _deserted(wait, "timed out after 20 ms")
    _deserted(abort, "aborted")


def late_replay():
    def capture(x, group):
        dist.all_reduce(x, group=group)
        torch.cuda.synchronize()
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=0.3), group)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            dist.all_reduce(x, group=group)
        return graph

    _deserted(lambda x, group, graph: (graph.replay(), x.item()), "timed out", capture)


def sparse():
    halved = dist._make_nccl_premul_sum(0.5)
    for op, expected in (ReduceOp.SUM, [2, 8, 0]), (ReduceOp.AVG, [1, 4, 0]), (halved, [1, 4, 0]):
        for dtype in torch.float32, torch.bfloat16:
            x = gpu([2 * RANK, 4, 0], dtype).to_sparse()
            dist.all_reduce(x, op)
            assert (x.dtype, x.to_dense().tolist()) == (dtype, expected), op
    for op in ReduceOp.MAX, ReduceOp.MIN, ReduceOp.PRODUCT:
        with pytest.raises(RuntimeError, match="to_dense"):
            dist.all_reduce(x, op)
        assert x.to_dense().tolist() == [1, 4, 0]


def refusals():
    x, pair, group = gpu([1.0]), gpu([1.0, 2.0]), dist.group.WORLD
    from_second_tensor = dist.BroadcastOptions()
    from_second_tensor.rootTensor = 1
    for words, call in (
        ("not defined", lambda: dist.all_reduce(gpu([True]), ReduceOp.AVG)),
        ("not defined", lambda: dist.all_reduce(gpu([1]), dist._make_nccl_premul_sum(2.0))),
        ("one tensor", lambda: group.allreduce([x, x.clone()])),
        ("root tensor", lambda: group.broadcast([x], from_second_tensor)),
        ("root rank", lambda: group.reduce(x, 2)),
        ("same type", lambda: dist.all_gather_into_tensor(pair, x.int())),
        ("same type", lambda: dist.reduce_scatter_tensor(x, pair.int())),
        ("does not fit", lambda: dist.reduce_scatter_tensor(pair, pair.clone())),
        ("do not divide", lambda: dist.all_to_all_single(pair[None], pair[None].clone())),
    ):
        with pytest.raises((RuntimeError, TypeError, ValueError), match=words):
            call()
    assert (x.tolist(), pair.tolist()) == ([1], [1, 2])


def timeouts():
    """Rank 1 never comes. The groups' own timeout is far longer."""
    for method, options in ("allreduce", dist.AllreduceOptions()), ("broadcast", dist.BroadcastOptions()):
        group = dist.new_group(backend="gloo")
        options.timeout = datetime.timedelta(milliseconds=50)
        if RANK == 0:
            if method == "broadcast":
                options.rootRank = 1
            with pytest.raises(RuntimeError, match=r"50 ?ms"):
                getattr(group, method)([gpu([1.0])], options)
        dist.barrier()


def movements():
    x = gpu([RANK + 1.0]).to(torch.float8_e4m3fn)
    dist.broadcast(x, 1)
    assert x.float().item() == 2
    uneven = [gpu([0]), gpu([0, 0])]
    dist.all_gather(uneven, gpu([RANK + 1] * (RANK + 1)))
    assert [each.tolist() for each in uneven] == [[1], [2, 2]]
    stacked = gpu([[0, 0], [0, 0]])
    dist.all_gather_into_tensor(stacked, gpu([RANK, 7]))
    assert stacked.tolist() == [[0, 7], [1, 7]]
    parts = [gpu(0), gpu(0)] if RANK else None
    dist.gather(gpu(RANK + 5), parts, dst=1)
    if hasattr(dist, "gather_single"):
        joined = gpu([0, 0])
        dist.gather_single(gpu([RANK + 5]), joined if RANK else None, dst=1)
        assert joined.tolist() == [[0, 0], [5, 6]][RANK]
    x = gpu(0)
    dist.scatter(x, parts and parts[::-1], src=1)
    assert x.item() == 6 - RANK
    rows = gpu([0] * [2, 4][RANK])
    dist.all_to_all_single(rows, gpu([1, 2, 3]) + 10 * RANK, [RANK + 1] * 2, [1, 2])
    assert rows.tolist() == [[1, 11], [2, 3, 12, 13]][RANK]
    parts = [gpu([0]), gpu([0])]
    dist.all_to_all(parts, [gpu([RANK]), gpu([RANK + 10])])
    assert torch.cat(parts).tolist() == [[0, 1], [10, 11]][RANK]
    objects = [None, None]
    dist.all_gather_object(objects, {"rank": RANK})
    assert objects == [{"rank": 0}, {"rank": 1}]
    dist.barrier(device_ids=[torch.cuda.current_device()])


def point_to_point():
    received = gpu([0.0])
    both = [dist.P2POp(dist.irecv, received, 1 - RANK), dist.P2POp(dist.isend, gpu([RANK + 1.0]), 1 - RANK)]
    for work in dist.batch_isend_irecv(both):
        work.wait()
    assert received.item() == 2 - RANK
    with dist._coalescing_manager(device=received.device):
        dist.irecv(received, 1 - RANK), dist.isend(gpu([RANK + 5.0]), 1 - RANK)
    assert received.item() == 6 - RANK
    if RANK:
        dist.send(gpu([9.0]), 0)
    else:
        assert dist.recv(received) == 1 and received.item() == 9


def spellings():
    assert dist.get_backend() == dist.Backend.NCCL == dist.get_default_backend_for_device("cuda")
    assert (
        dist.is_nccl_available() and dist.is_backend_available("nccl") and torch.cuda.nccl.version() > (2, 10)
    )
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    for backend in "NCCL", dist.Backend.NCCL, "cuda:nccl", "cpu:gloo,cuda:nccl", "gloo", None:
        group = dist.new_group(backend=backend, pg_options=options if backend == "NCCL" else None)
        x = gpu([1])
        dist.all_reduce(x, group=group)
        dist.barrier(group)
        assert x.item() == 2 and dist.get_backend(group) == (backend or "nccl").lower()
    alone = dist.new_group([1])
    if RANK:
        dist.all_reduce(x, group=alone)
        assert x.item() == 2


def constructed():
    store = dist.PrefixStore("own", dist.distributed_c10d._get_default_store())
    backend, group = dist.ProcessGroupNCCL(store, RANK, 2), dist.ProcessGroup(store, RANK, 2)
    group._register_backend(torch.device("cuda"), dist.ProcessGroup.BackendType.NCCL, backend)
    dist.all_reduce(x := gpu([1]), group=group)
    assert x.item() == 2 and isinstance(dist.group.WORLD._get_backend(x.device), dist.ProcessGroupNCCL)
    (group.recv if RANK else group.send)([x], 1 - RANK, 0).wait()
    assert backend._get_sequence_number_for_group() == 1  # Debug mode compares it, so sends must not count.
    backend.shutdown()


def model_and_reference():
    """A model, this rank's half of a batch, and the gradients of the whole batch."""
    torch.manual_seed(0)
    model, batch = (
        nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3)),
        torch.randn(8, 4),
    )
    whole = copy.deepcopy(model)
    whole(batch).square().mean().backward()
    return nn.SyncBatchNorm.convert_sync_batchnorm(model).cuda(), batch.chunk(2)[RANK].cuda(), whole


def ddp():
    model, half, whole = model_and_reference()
    parallel = nn.parallel.DistributedDataParallel(model, device_ids=[torch.cuda.current_device()])
    parallel(half).square().mean().backward()
    torch.testing.assert_close(
        [p.grad.cpu() for p in model.parameters()], [p.grad for p in whole.parameters()]
    )
    torch.testing.assert_close(model[1].running_var.cpu(), whole[1].running_var)
    parallel(half).square().mean().backward()  # The second pass rebuilds the buckets.


def step_times():
    parallel = nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda())
    for _ in range(2):
        parallel(gpu([1.0])).backward()
    assert parallel._get_ddp_logging_data()["avg_backward_compute_time"] > 0


def backends():
    for backend in "nccl", "gloo", "cpu:gloo,cuda:gloo", "cpu:gloo,cuda:nccl":
        group = dist.new_group(backend=backend)
        parallel = nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda(), process_group=group)
        parallel(gpu([1.0 + RANK])).backward()
        assert parallel.module.weight.grad.item() == 1.5, backend
        dist.barrier(group)
        if "gloo" in backend:
            dist.all_reduce(on_host := torch.ones(1), group=group)
            assert on_host.item() == 2


def fsdp():
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    layer = nn.Linear(2, 1, bias=False, device="meta")
    layer.reset_parameters = lambda: nn.init.zeros_(layer.weight)
    sharded = FullyShardedDataParallel(layer, device_id=torch.cuda.current_device())
    scaler, optimizer = ShardedGradScaler("cuda", 4.0), torch.optim.SGD(sharded.parameters(), lr=1)
    scaler.scale(sharded(gpu([1.0, 2.0]) + RANK).sum()).backward()
    scaler.step(optimizer)
    assert scaler.get_scale() == 4 and sharded(gpu([1.0, 10.0])).item() == -26.5


def compressed():
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook

    parallel = nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda())
    parallel.register_comm_hook(None, bf16_compress_hook)
    parallel(gpu([1.001 + RANK])).backward()
    assert parallel.module.weight.grad.item() == 1.5


def sharded_attention():
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.experimental import context_parallel

    def attend(q, k, mask):
        out = nn.functional.scaled_dot_product_attention(q, k, k, mask, enable_gqa=True)
        return [out, *torch.autograd.grad(out.square().sum(), (q, k))]

    grid = dist.init_device_mesh("cuda", (2,))
    torch.manual_seed(0)
    for dim, heads, key_heads, mask in (0, 2, 2, (2, 1, 3, 3)), (1, 4, 2, (3, 3)), (1, 6, 3, None):
        q, k = (torch.randn(2, each, 3, 8, requires_grad=True) for each in (heads, key_heads))
        mask = mask and torch.randn(mask)
        parts = [distribute_tensor(each, grid, [Shard(dim)]) for each in (q, k)]
        actual = attend(*parts, None if mask is None else distribute_tensor(mask, grid, [Replicate()]))
        torch.testing.assert_close([each.full_tensor().cpu() for each in actual], attend(q, k, mask))
    x = torch.randn(1, 2, 8, 8).cuda()
    with (
        pytest.raises(RuntimeError, match="sharded sequence"),
        context_parallel(grid, buffers=[x], buffer_seq_dims=[2]),
    ):
        nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)


def mesh():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    grid = init_device_mesh("cuda", (1, 2), mesh_dim_names=("data", "model"))
    x = torch.arange(16.0).view(4, 4)
    left, right = (distribute_tensor(x, grid["model"], [Shard(dim)]) for dim in (1, 0))
    assert left.to_local().is_cuda and torch.equal((left @ right).full_tensor().cpu(), x @ x)


def splits():
    whole = dist.split_group(split_ranks=[[0, 1]])
    for parent, parts, total in (
        (None, [[0, 1]], 3),
        (None, [[0], [1]], RANK + 1),
        (whole, [[1], [0]], RANK + 1),
    ):
        x = gpu([RANK + 1])
        dist.all_reduce(x, group=dist.split_group(parent, parts))
        assert x.item() == total


def fsdp2():
    import torch.distributed.checkpoint as checkpoint
    from torch.distributed.fsdp import fully_shard

    model, half, whole = model_and_reference()
    for part in model[0], model[3], model:
        fully_shard(part)
    model(half).square().mean().backward()
    for each in model, whole:
        torch.optim.SGD(each.parameters(), lr=0.1).step()
    checkpoint.save(model.state_dict(), checkpoint_id=os.environ["FOLDER"])
    nn.init.zeros_(model[0].weight)
    checkpoint.load(model.state_dict(), checkpoint_id=os.environ["FOLDER"])
    torch.testing.assert_close([p.full_tensor().cpu() for p in model.parameters()], [*whole.parameters()])


def _shorten_timeout():
    """NCCL need not notice a dead rank before it. Starting takes longer, on a busy machine."""
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=10))


def death():
    unattended = dist.new_group()
    dist.barrier(unattended)
    dist.barrier()
    _shorten_timeout()
    if RANK:
        os._exit(0)
    for communicate in lambda x: dist.recv(x, 1), dist.all_reduce:
        try:
            communicate(x := gpu([1]))
            x.item()
        except RuntimeError:
            print("noticed", flush=True)
    # From here on, rank 0 never looks at its GPU again.
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=0.3), unattended)
    dist.all_reduce(gpu([1]), group=unattended)
    time.sleep(120)


def training():
    """Until it is stopped."""
    parallel = nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda())
    for step in range(10**6):
        parallel.zero_grad()
        parallel(gpu([1.0 + RANK])).backward()
        assert parallel.module.weight.grad.item() == 1.5
        if step == 5:
            _shorten_timeout()
            print(f"training in {os.getpid()}\n", end="", flush=True)


if __name__ == "__main__":
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    if (
        torch.cuda.device_count() == 1
    ):  # NCCL gives one GPU to two ranks only if they seem to be on two hosts.
        os.environ["NCCL_HOSTID"] = f"host{RANK}"
    backend = os.environ.get("BACKEND", "nccl") or None
    timeout = datetime.timedelta(seconds=300)
    bound = None if os.environ.get("UNBOUND") else device
    dist.init_process_group(backend, os.environ.get("STORE"), timeout, 2, RANK, device_id=bound)
    for name in sys.argv[1:]:
        globals()[name]()
        print(f"{name} {RANK}\n", end="", flush=True)
    dist.barrier()
    dist.destroy_process_group()
