"""Tensors and events in several processes. One child serves most tests, since each takes seconds to start."""

import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from support import EMULATOR, cli, occupy_stream
from torch.multiprocessing.reductions import reduce_tensor

pytestmark = pytest.mark.usefixtures("musa", "steady_memory")

SERVE = """
import torch, traceback
while (request := pipe.recv()) is not None:
    code, names = request
    globals().update(names)
    del request, names
    try:
        exec(code)
        pipe.send((True, globals().pop("result", None)))
    except Exception:
        pipe.send((False, traceback.format_exc()))
"""


class Child:
    """Runs code, with the given names set, and returns the `result` that the code sets."""

    def __init__(self):
        context = torch.multiprocessing.get_context("spawn")
        self.pipe, childs_end = context.Pipe()
        self.process = context.Process(target=exec, args=(SERVE, {"pipe": childs_end}), daemon=True)
        self.process.start()
        childs_end.close()

    def __call__(self, code, **names):
        self.pipe.send((code, names))
        succeeded, result = self.pipe.recv()
        assert succeeded, result
        return result


@pytest.fixture(scope="module")
def _children():
    yield (children := [])
    for each in children:
        each.process.kill()


@pytest.fixture
def child(_children):
    if not (_children and _children[-1].process.is_alive()):
        _children.append(Child())
    return _children[-1]


def held():
    torch.cuda.ipc_collect()
    return torch.cuda.memory_allocated()


def test_writes_are_seen_on_both_sides(child):
    whole = torch.zeros(4, 6, device="cuda")
    occupy_stream(0.1)
    whole += 1  # Still queued when the tensor is sent.
    code = "view += 1; result = view.tolist(), view.is_cuda, view.stride()"
    assert child(code, view=whole[1:3, ::3]) == ([[2, 2], [2, 2]], True, (6, 3))
    assert whole.sum().item() == 28
    whole.fill_(5)
    torch.cuda.synchronize()
    assert child("result = view.sum().item(); del view") == 20


def test_every_kind_of_tensor_arrives(child):
    base = torch.arange(6, dtype=torch.bfloat16, device="cuda")
    sent = {
        "views": (base[:2], base[4:]),
        "weight": torch.nn.Parameter(torch.ones(2, device="cuda")),
        "empty": torch.empty(0, 3, dtype=torch.int16, device="cuda"),
        "sparse": torch.eye(2).to_sparse().cuda(),
        "host": torch.ones(1),
    }
    code = """if True:
        views, weight, empty, sparse, host = sent.values()
        assert views[1].data_ptr() - views[0].data_ptr() == 8 and views[1].tolist() == [4, 5]
        assert type(weight) is torch.nn.Parameter and weight.requires_grad and weight.is_cuda
        assert empty.shape == (0, 3) and empty.dtype == torch.int16 and empty.is_cuda
        assert sparse.is_cuda and sparse.to_dense().tolist() == [[1, 0], [0, 1]] and not host.is_cuda
    """
    child(code, sent=sent)


@pytest.mark.usefixtures("two_devices")
def test_a_tensor_stays_on_its_card(child):
    assert child("result = x.device.index, (x + 1).item()", x=torch.ones(1, device="cuda:1")) == (1, 2)


def test_memory_is_kept_until_the_receiver_has_done(child):
    before, x = held(), torch.ones(1000, device="cuda")
    message = bytes(ForkingPickler.dumps(x))
    del x
    assert held() > before  # While it is on its way.
    child("import pickle; x = pickle.loads(message)", message=message)
    others = [torch.zeros(1000, device="cuda") for _ in range(8)]
    torch.cuda.empty_cache()
    assert child("result = x.sum().item()") == 1000
    child("torch.cuda._sleep(200_000_000); x.fill_(3); del x")  # Its last write is late.
    others.append(torch.zeros(1000, device="cuda"))
    assert held() == before + 9 * 4096
    others += [torch.zeros(1000, device="cuda") for _ in range(8)]
    child("torch.cuda.synchronize()")
    assert not torch.stack(others).any()


def test_a_stream_of_tensors_does_not_fill_the_memory(child):
    before = torch.cuda.memory_reserved()
    for step in range(12):
        assert (
            child("result = x[-1].item()", x=torch.full((4 << 20,), step, dtype=torch.int32).cuda()) == step
        )
    assert torch.cuda.memory_reserved() - before <= 3 * (16 << 20)


def test_resizing_leaves_the_receiver_its_memory(child):
    x = torch.ones(1000, device="cuda")
    child("", x=x)
    x.untyped_storage().resize_(0)
    zeros = torch.zeros(1000, device="cuda")
    torch.cuda.synchronize()
    assert child("result = x.sum().item(); del x") == 1000 and not zeros.any()


def test_handles_have_cudas_form_and_serve_again(child):
    """Servers send what `reduce_tensor` gives, and put their own device's index in it."""
    x = torch.ones(3, device="cuda")
    rebuild, arguments = reduce_tensor(x)
    assert rebuild.__name__ == "rebuild_cuda_tensor" and arguments[6] == 0
    for _ in range(2):
        child("rebuild(*arguments).mul_(2)", rebuild=rebuild, arguments=arguments)
    code = "result = torch.UntypedStorage._new_shared_cuda(*handle).nbytes()"
    assert child(code, handle=x.untyped_storage()._share_cuda_()) == 12 and x.tolist() == [4, 4, 4]
    del x
    with pytest.raises(AssertionError, match="has been freed"):
        child("rebuild(*arguments)")


def test_a_tensor_can_come_back_to_its_own_process():
    before, x = held(), torch.ones(2, device="cuda")
    again = pickle.loads(ForkingPickler.dumps(x))
    assert again.data_ptr() == x.data_ptr()
    del x
    assert held() > before
    del again
    assert held() == before


def test_an_event_orders_the_work_of_two_processes(child):
    x, event = torch.zeros(2, device="cuda"), torch.cuda.Event(interprocess=True)
    assert child("result = event.query(); x.clone().fill_(0)", x=x, event=event)
    occupy_stream(0.5)
    x.fill_(1)
    event.record()
    assert child("early = event.query(); event.wait(); result = early, x.clone().tolist()") == (False, [1, 1])
    child("torch.cuda._sleep(300_000_000); x.fill_(2); event.record()")
    event.synchronize()
    assert x.tolist() == [2, 2]


def test_a_gpus_tensors_count_as_shared():
    x = torch.ones(2, device="cuda")
    address = x.data_ptr()
    assert x.is_shared() and x.share_memory_() is x and x.data_ptr() == address
    assert torch.nn.Linear(1, 1).cuda().share_memory().weight.is_shared() and not torch.ones(1).is_shared()


def test_what_cannot_be_sent_says_why(child):
    x = torch.ones(2, device="cuda")
    for item, reason in [
        (x.untyped_storage(), "try pickling a CUDA tensor"),
        (torch.cuda.Event(), "interprocess=True"),
        (torch.cuda.Event(enable_timing=True, interprocess=True), "cannot be timed"),
        (torch.from_dlpack(x[1:]), r"send tensor\.clone"),
        (child("result = torch.ones(1).cuda()"), "received from another process"),
    ]:
        with pytest.raises(RuntimeError, match=reason):
            ForkingPickler.dumps(item)
    with pytest.raises(ValueError, match="has 64 bytes"):
        torch.cuda.Event.from_ipc_handle(0, b"short")


def test_a_queue_tells_the_receiver_what_it_could_not_send():
    queue = torch.multiprocessing.get_context("spawn").Queue()
    for item in torch.from_dlpack(torch.ones(2, device="cuda")[1:]), torch.cuda.Event():
        queue.put(item)
        with pytest.raises(RuntimeError, match="could not send"):
            queue.get(timeout=60)


def test_a_killed_process_gives_back_what_it_held_and_leaves_what_it_sent(child):
    before = held()
    received = child("result = torch.full((3,), 7).cuda()", kept=torch.ones(1000, device="cuda"))
    late = child("from torch.multiprocessing.reductions import *; result = reduce_tensor(kept + 1)")
    assert held() > before
    child.process.kill()
    child.process.join()
    assert held() <= before and (received + 1).tolist() == [8, 8, 8]
    del received
    with pytest.raises(RuntimeError, match="has ended"):
        late[0](*late[1])


PROGRAM = """
import torch, torch.multiprocessing as mp

class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return torch.tensor(index, device="cuda") ** 2

def train(rank, model, queue):
    queue.put(model.weight.detach() * 2)
    torch.cuda._sleep(300_000_000)
    globals()["kept"] = model.weight.data.add_(1)  # Still queued when the process ends.
    queue.join()

if __name__ == "__main__":
    model, queue = torch.nn.Linear(1, 1).cuda().share_memory(), mp.get_context("spawn").JoinableQueue()
    model.weight.data.fill_(2)
    context = mp.spawn(train, (model, queue), join=False)
    doubled = queue.get()
    queue.task_done()
    context.join()
    print(doubled.item(), model.weight.item())
    loader = torch.utils.data.DataLoader(Squares(), 3, num_workers=1, multiprocessing_context="spawn")
    print([(batch.is_cuda, batch.tolist()) for batch in list(loader)])
"""


def test_spawn_queues_and_data_loaders(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = cli("run", "--emulate", EMULATOR, tmp_path / "program.py")
    assert done.stdout == "4.0 3.0\n[(True, [0, 1, 4]), (True, [9, 16, 25])]\n"
