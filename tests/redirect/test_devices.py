import ctypes
import io
import pickle

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.usefixtures("musa")


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.linspace(0, 1, 3, device="cuda"),
        lambda: torch.tril_indices(2, 2, device="cuda"),
        lambda: torch.hann_window(4, device="cuda:0"),
        lambda: torch.randint(5, (2,), device=torch.device("cuda")),
        lambda: torch.ones_like(torch.ones(1), device="cuda"),
        lambda: torch.ones(1).cuda().new_zeros(2, device="cuda"),
        lambda: torch.ones(1).to(device="cuda", dtype=torch.int32),
        lambda: torch.ones(1).cuda(torch.device("cuda:0"), True),
        lambda: torch.ones(1).cuda(device=torch.ones(1).cuda().device),
        lambda: torch.ones(1).type_as(torch.ones(1).cuda()),
        lambda: torch.ones(1).type("torch.cuda.HalfTensor"),
        lambda: torch.cuda.FloatTensor(2, 3),
        lambda: nn.Linear(1, 1, device="meta").to_empty(device="cuda").weight,
        lambda: torch.sparse_coo_tensor([[0]], [1.0], (2,), device="cuda", check_invariants=False),
        lambda: torch.empty(0, device="cuda").set_(torch.UntypedStorage(8, device="cuda")),
    ],
)
def test_every_spelling_lands_on_musa(make):
    tensor = make()
    assert tensor.is_musa and tensor.is_cuda


def test_moving_to_the_same_device_aliases_in_inference_mode_too():
    with torch.inference_mode():
        x = torch.ones(1, device="cuda")
        assert x.to("cuda") is x and x.to("cuda:0", torch.float32) is x and x.to("cuda", copy=True) is not x


def test_cuda_refuses_a_device_that_is_no_gpu():
    with pytest.raises(RuntimeError, match="must be cuda device"):
        torch.ones(1).cuda("cpu")


def test_gradients_cross_the_move():
    x = torch.ones(2, requires_grad=True)
    (x.cuda() * 3).sum().backward()
    assert x.grad.tolist() == [3, 3] and x.grad.is_cpu


def test_moving_a_module_keeps_its_parameter_objects():
    model = nn.Linear(2, 2)
    weight = model.weight
    assert model.cuda().weight is weight and weight.is_musa


def test_like_factories_follow_their_input_not_the_default():
    x = torch.ones(1).cuda()
    with torch.device("cpu"):
        assert torch.zeros_like(x).device == x.device
    with torch.device("cuda"):
        assert torch.ones(1, device="cpu").cuda().is_musa


def test_legacy_types():
    x = torch.cuda.LongTensor([1, 2])
    assert x.type() == "torch.cuda.LongTensor"
    assert isinstance(x, torch.cuda.LongTensor) and not isinstance(x, torch.cuda.IntTensor | torch.LongTensor)
    assert x.type(torch.FloatTensor).is_cpu and x.type(torch.float16).is_musa
    torch.set_default_tensor_type(torch.cuda.DoubleTensor)
    try:
        assert (torch.ones(1).is_musa, torch.ones(1).dtype) == (True, torch.float64)
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.ones(1).type() == "torch.FloatTensor"


def test_no_class_is_replaced_and_no_mode_is_pushed():
    assert type(torch.device("cuda")) is torch.device is torch._C.device
    assert pickle.loads(pickle.dumps(torch.Generator)) is torch._C.Generator
    assert isinstance(ctypes.CDLL(None), ctypes.CDLL)
    assert torch._C._len_torch_function_stack() == 0

    def f(x: torch.Tensor, d: torch.device) -> torch.Tensor: ...

    assert "Device d" in torch.library.infer_schema(f, mutates_args=())


def test_generic_streams_events_and_generators_take_cuda():
    made = torch.Stream("cuda"), torch.Stream(device="cuda:0"), torch.Event("cuda"), torch.Generator("cuda")
    assert all("musa" in repr(each.device) for each in made)
    assert sorted(torch.randperm(4, device="cuda", generator=made[-1]).tolist()) == [0, 1, 2, 3]


def test_checkpoints_hold_no_trace_of_musa():
    file = io.BytesIO()
    torch.save({"x": torch.ones(2).cuda(), "device": torch.device("cuda:0")}, file)
    assert b"musa" not in file.getvalue()
    file.seek(0)
    loaded = torch.load(file)
    assert loaded["x"].device == loaded["device"] == torch.device("musa:0")


def test_loading_for_a_gpu_that_is_not_there_is_an_error():
    file = io.BytesIO()
    torch.save(torch.ones(2), file)
    file.seek(0)
    with pytest.raises(RuntimeError, match="map_location"):
        torch.load(file, map_location="cuda:9")


@pytest.mark.usefixtures("two_devices")
def test_cuda_means_the_current_device():
    with torch.cuda.device(1):
        assert torch.ones(1, device="cuda").device.index == torch.ones(1).to("cuda").device.index == 1
        assert torch.ones(1, device="cuda:0").cuda().device.index == 1
    assert torch.cuda.current_device() == 0


@pytest.mark.usefixtures("two_devices")
def test_data_parallel_matches_one_device():
    model, x = nn.Linear(3, 2).cuda(), torch.randn(5, 3)
    expected = torch.autograd.grad(model(x.cuda()).square().sum(), model.weight)[0]
    nn.DataParallel(model)(x).square().sum().backward()
    torch.testing.assert_close(model.weight.grad, expected)


def test_cudart_pins_memory():
    x = torch.ones(1024)
    torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(x.data_ptr(), x.nbytes, 0))
    assert x.is_pinned()
    with pytest.raises(torch.cuda.CudaError, match="already"):
        torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(x.data_ptr(), x.nbytes, 0))
    assert (x.cuda() + 1).sum() == 2048  # The refused call has done the device no harm.
    assert ctypes.CDLL("libcudart.so").cudaGetLastError()  # As on CUDA, a kernel's launch would report it.
    assert torch.cuda.cudart().cudaHostUnregister(x.data_ptr()) == 0
    assert not x.is_pinned()


def test_nvtx_ranges_nest_and_reach_the_profiler():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        depths = [torch.cuda.nvtx.range_push("outer"), torch.cuda.nvtx.range_push("inner")]
        depths += [torch.cuda.nvtx.range_pop(), torch.cuda.nvtx.range_pop()]
    assert depths == [0, 1, 1, 0]
    assert {"outer", "inner"} <= {event.name for event in profile.events()}


@pytest.mark.usefixtures("steady_memory")
def test_raw_allocations_are_counted():
    before = torch.cuda.memory_allocated()
    pointer = torch.cuda.caching_allocator_alloc(4096)
    assert torch.cuda.memory_allocated() == before + 4096
    torch.cuda.caching_allocator_delete(pointer)
    assert torch.cuda.memory_allocated() == before


@pytest.mark.usefixtures("two_devices")
def test_the_private_functions_select_a_device():
    with torch.cuda.device(0):
        torch._C._cuda_setDevice(1)
        assert torch._C._cuda_getDevice() == torch.ones(1).cuda().device.index == 1
