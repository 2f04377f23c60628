"""torch.accelerator, backend flags and ctypes."""

import ctypes
import ctypes.util
import subprocess

import pytest
import torch
from support import needs_torch, occupy_stream, run

pytestmark = pytest.mark.usefixtures("musa")


def test_accelerator():
    accelerator = torch.accelerator
    x = torch.ones(1, device=accelerator.current_accelerator())
    assert x.is_cuda and accelerator.current_accelerator().type == "cuda"
    with torch.Stream("cuda") as stream:
        assert accelerator.current_stream() == stream and torch.cuda.current_stream().cuda_stream != 0
        occupy_stream(0.05)
    accelerator.synchronize("cuda")
    assert stream.query()


@needs_torch("2.9", "torch.accelerator's memory calls")
@pytest.mark.usefixtures("steady_memory")
def test_accelerator_memory():
    accelerator, x = torch.accelerator, torch.ones(1 << 18, device="cuda")
    assert accelerator.memory_allocated("cuda:0") == torch.cuda.memory_allocated() >= x.nbytes
    for name in ("empty_cache", "empty_host_cache", "reset_peak_memory_stats"):
        getattr(accelerator, name, accelerator.empty_cache)()
    assert accelerator.max_memory_allocated() == accelerator.memory_allocated()


def test_cudnn_flags():
    assert torch.backends.cudnn.is_available() and torch.backends.cudnn.version() >= 8000
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=True):
        assert torch.backends.cudnn.benchmark
        assert torch.nn.LSTM(2, 3).cuda()(torch.ones(1, 2).cuda())[0].shape == (1, 3)


@pytest.mark.parametrize(
    "name", ["libcudart.so", "libcudart.so.12", "/x/libcudart-9335f6a2.so.12", "libmusart.so"]
)
def test_ctypes_reaches_the_runtime_that_torch_uses(name):
    x = torch.ones(4, dtype=torch.uint8, device="cuda")
    runtime = ctypes.CDLL(name)
    assert runtime.cudaMemset(ctypes.c_void_p(x.data_ptr()), 7, ctypes.c_size_t(3)) == 0
    assert x.tolist() == [7, 7, 7, 1] and type(runtime) is ctypes.CDLL


def test_ctypes_refuses_what_would_be_wrong():
    runtime = ctypes.cdll.LoadLibrary(ctypes.util.find_library("cudart"))
    with pytest.raises(AttributeError, match="lays its result out differently"):
        runtime.cudaGetDeviceProperties_v2  # noqa: B018
    assert not hasattr(runtime, "cudaNoSuchCall") and not hasattr(ctypes.CDLL("libc.so.6"), "cudaMalloc")
    with pytest.raises(OSError, match=r"means libmublas\.so"):
        ctypes.CDLL("libcublas.so.12")


def test_ctypes_finds_the_sdks_other_libraries(tmp_path):
    for name in ("include/musa_runtime_api.h", "lib/libmusart.so"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    command = ["gcc", "-shared", "-xc", "-", "-o", tmp_path / "lib/libmublas.so"]
    subprocess.run(command, input="int mublasCreate() { return 2; }", text=True, check=True)
    code = "import ctypes, torch; print(ctypes.CDLL('libcublas.so').cublasCreate_v2())"
    assert run(code, MUSA_HOME=tmp_path).stdout == "2\n"


def test_ctypes_gives_numbers_on_the_callers_scale():
    code = """if True:
        runtime, number = ctypes.CDLL("libcudart.so"), ctypes.c_int()
        runtime.cudaDeviceGetAttribute.argtypes = ctypes.c_void_p, ctypes.c_int, ctypes.c_int
        for attribute in 75, 76, 10:
            assert runtime.cudaDeviceGetAttribute(ctypes.byref(number), attribute, 0) == 0
            numbers.append(number.value)
        runtime.cudaRuntimeGetVersion(ctypes.byref(number))
        numbers.append(number.value)
    """
    for module, expected in ("plain", [8, 9, 32, 12040]), ("sglang", [3, 1, 32, int(torch.version.musa)]):
        exec(code, {"__name__": module, "ctypes": ctypes, "numbers": (numbers := [])})
        assert numbers == expected


def test_attention_counts_towards_flops():
    from torch.utils.flop_counter import FlopCounterMode

    q = torch.ones(1, 2, 8, 64, device="cuda", requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        torch.nn.functional.scaled_dot_product_attention(q, q, q).sum().backward()
    assert counter.get_total_flops() == 114688  # As on an H200.


def test_housekeeping_for_nvidias_libraries_does_no_harm():
    cache = torch.backends.cuda.cufft_plan_cache
    cache.max_size = 4
    with torch.autograd.profiler.emit_nvtx(record_shapes=True):
        spectrum = torch.fft.fft(torch.ones(2, device="cuda"))
    cache.clear()
    torch._C._cuda_clearCublasWorkspaces()
    assert (spectrum.tolist(), cache.size, cache.max_size) == (pytest.approx([2, 0]), 0, 4)


def test_the_device_module_is_the_callers():
    for device in None, "cuda:0", torch.ones(1).cuda().device:
        assert torch.get_device_module(device) is torch.cuda
    assert torch.get_device_module("cpu") is torch.cpu
    assert eval("torch.get_device_module()", {"__name__": "sglang", "torch": torch}) is torch.musa


def test_dlpack_aliases_and_does_not_claim_cuda():
    x = torch.ones(2, device="cuda")
    torch.from_dlpack(x).add_(1)
    assert x.tolist() == [2, 2] and x.__dlpack_device__()[0].name == "kDLExtDev"
