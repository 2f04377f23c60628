"""NVML and nvidia-smi, for every way that programs ask."""

import ctypes
import importlib
import os
import re
import shutil
import subprocess
import sys
from ctypes import byref, c_uint, c_ulonglong, c_void_p
from types import SimpleNamespace

import pytest
import torch
from support import cpu_emulator_only, run

from musabridge.stand_ins.nvml import cards, mtml

pytestmark = pytest.mark.usefixtures("musa")
# As a package's own copy of pynvml does it.
BINDING = """
import ctypes
library = None
def count():
    global library
    library = library or ctypes.CDLL("libnvidia-ml.so.1")
    number = ctypes.c_uint()
    status = library.nvmlInitWithFlags(0) or library.nvmlDeviceGetCount_v2(ctypes.byref(number))
    return status or [number.value]
"""


@pytest.fixture
def pynvml(musa):
    module = importlib.import_module("pynvml")
    module.nvmlInit()
    return module


def smi(*arguments, status=0):
    done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout or done.stderr


def as_module(name, code, **names):
    exec(code, namespace := {"__name__": name, **names})
    return namespace


def test_pynvml_agrees_with_torch(pynvml):
    assert pynvml.nvmlDeviceGetCount() == torch.cuda.device_count()
    for index in range(torch.cuda.device_count()):
        card, known = pynvml.nvmlDeviceGetHandleByIndex(index), torch.cuda.get_device_properties(index)
        pci = pynvml.nvmlDeviceGetPciInfo(card)
        assert pynvml.nvmlDeviceGetName(card) == known.name and pci.bus == known.pci_bus_id
        assert pynvml.nvmlDeviceGetCudaComputeCapability(card) == (known.major, known.minor)
        same = (
            pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{known.uuid}"),
            pynvml.nvmlDeviceGetHandleByPciBusId(pci.busId),
        )
        assert [*map(pynvml.nvmlDeviceGetIndex, same)] == [index, index]
    assert pynvml.nvmlDeviceGetClock(id=0, type=pynvml.NVML_CLOCK_SM, handle=card) > 0
    [processors] = pynvml.nvmlDeviceGetCpuAffinityWithinScope(card, 1, pynvml.NVML_AFFINITY_SCOPE_NODE)
    assert processors == sum(1 << each for each in os.sched_getaffinity(0) if each < 64)
    assert pynvml.nvmlSystemGetCudaDriverVersion_v2() == 12040


@cpu_emulator_only  # Other processes use a real card's memory too.
def test_memory_follows_the_program(pynvml):
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    torch.ones(1, device="cuda"), torch.cuda.empty_cache()
    before = pynvml.nvmlDeviceGetMemoryInfo(card)
    x = torch.empty(512 << 20, dtype=torch.uint8, device="cuda")
    after = pynvml.nvmlDeviceGetMemoryInfo(card, version=pynvml.nvmlMemory_v2)
    assert after.used - before.used >= x.nbytes and after.used + after.free == after.total
    assert int(smi("-i", "0", "--query-gpu=memory.used", "--format=csv,noheader,nounits")) == after.used >> 20
    del x
    torch.cuda.empty_cache()


def test_the_program_is_among_its_cards_processes(pynvml):
    card, _ = pynvml.nvmlDeviceGetHandleByIndex(0), torch.ones(1, device="cuda")
    assert os.getpid() in [each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(card)]
    assert f"{os.getpid()}, [N/A]\n" in smi("--query-compute-apps=pid,used_memory", "--format=csv")
    assert str(os.getpid()) in torch.cuda.list_gpu_processes()


@cpu_emulator_only
def test_torchs_readings_rise_with_the_load():
    def readings():
        return [getattr(torch.cuda, name)("cuda:1") for name in ("utilization", "temperature", "power_draw")]

    x = torch.ones(1500, 1500, device="cuda:1")
    torch.cuda.synchronize(1)
    idle = readings()
    for _ in range(12):
        x @ x
    assert idle[0] == 0 and all(now > then for now, then in zip(readings(), idle, strict=True))
    assert torch.cuda.utilization(0) == 0 and torch.cuda.clock_rate() == 1750
    torch.cuda.synchronize(1)


def test_errors_have_pynvmls_classes(pynvml):
    with pytest.raises(pynvml.NVMLError_InvalidArgument):
        pynvml.nvmlDeviceGetHandleByIndex(99)
    with pytest.raises(pynvml.NVMLError_NotFound):
        pynvml.nvmlDeviceGetHandleByUUID("GPU-0")
    with pytest.raises(pynvml.NVMLError_NotSupported) as caught:
        as_module(
            "plain", "from pynvml import *; nvmlDeviceGetPowerManagementLimit(nvmlDeviceGetHandleByIndex(0))"
        )
    assert caught.value.value == pynvml.NVML_ERROR_NOT_SUPPORTED


def test_the_c_interface_fills_nvmls_layouts():
    library, card = ctypes.CDLL("libnvidia-ml.so.1"), c_void_p()
    known, _ = torch.cuda.get_device_properties(0), torch.ones(1, device="cuda")
    assert library.nvmlDeviceGetHandleByIndex_v2(c_uint(0), byref(card)) == 0
    name, memory = ctypes.create_string_buffer(96), (c_ulonglong * 5)()
    assert [library.nvmlDeviceGetName(card, name, c_uint(size)) for size in (4, 96)] == [7, 0]
    assert name.value.decode() == known.name
    assert library.nvmlDeviceGetMemoryInfo_v2(card, memory) == 0 and memory[1] == memory[3] + memory[4] > 0
    for suffix, words in ("_v2", 9), ("_v3", 17):
        pci = (c_uint * 20)(*[7] * 20)
        assert library[f"nvmlDeviceGetPciInfo{suffix}"](card, pci) == 0
        assert pci[5] == known.pci_bus_id and {*pci[words:]} == {7}
    count, processes = c_uint(0), (c_ulonglong * 3 * 1000)()
    assert library.nvmlDeviceGetComputeRunningProcesses_v3(card, byref(count), None) == 7 and count.value
    assert library.nvmlDeviceGetComputeRunningProcesses_v3(card, byref(c_uint(1000)), processes) == 0
    assert os.getpid() in [each[0] & 0xFFFFFFFF for each in processes]
    assert [library.nvmlDeviceGetIndex(*each) for each in ((None, byref(count)), (card, None))] == [2, 2]
    library.nvmlErrorString.restype = ctypes.c_char_p
    assert library.nvmlErrorString(library.nvmlDeviceGetBAR1MemoryInfo(card, memory)) == b"Not Supported"
    assert not hasattr(library, "nvmlDeviceGetMemoryInfo_v3")


def test_an_unexpected_error_is_not_taken_for_an_answer(monkeypatch):
    monkeypatch.setattr(cards, "installed", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2()


def test_a_copy_of_pynvml_answers_by_who_calls_it(pynvml):
    count = as_module("vllm.third_party.pynvml", BINDING)["count"]
    with pytest.raises(OSError, match="there is no NVML"):
        as_module("vllm.platforms", "count()", count=count)
    assert count() == [torch.cuda.device_count()]
    assert as_module("vllm.platforms", "status = count()", count=count)["status"] == 12
    with pytest.raises(pynvml.NVMLError_LibraryNotFound):
        as_module("sglang", "import pynvml; pynvml.nvmlInit()")


def test_code_for_musa_finds_no_nvidia_smi():
    code = """if True:
        found = shutil.which("nvidia-smi"), os.system("nvidia-smi -L >/dev/null 2>&1")
        found += (subprocess.getstatusoutput("nvidia-smi -L")[0],)
    """
    modules = {"os": os, "shutil": shutil, "subprocess": subprocess}
    assert as_module("sglang", code, **modules)["found"] == (None, 9 << 8, 9)
    with pytest.raises(FileNotFoundError):
        as_module("sglang", "subprocess.run(['nvidia-smi'])", **modules)


@cpu_emulator_only
def test_a_card_can_be_chosen_before_torch_is_imported():
    code = f"""
        import sys, pynvml
        exec({BINDING!r}, copy := {{"__name__": "wandb.vendor.pynvml"}})
        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByIndex(2)
        level = pynvml.nvmlDeviceGetCudaComputeCapability(card)
        print(copy["count"](), pynvml.nvmlDeviceGetName(card), level)
        print(eval("count()", {{"__name__": "vllm", "count": copy["count"]}}), "torch" in sys.modules)
    """
    done = run(code, "--card", "S4000", CUDA_VISIBLE_DEVICES=0, MUSABRIDGE_EMULATOR_DEVICES=3)
    assert done.stdout == "[3] Emulated MTT S4000 GPU 2 (CPU) (8, 0)\n12 False\n"


def test_nvidia_smi_lists_and_queries():
    known = [*map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))]
    assert smi("-L") == "".join(
        f"GPU {n}: {each.name} (UUID: GPU-{each.uuid})\n" for n, each in enumerate(known)
    )
    fields = "index,gpu_name,memory.total,compute_cap,power.limit"
    header, row = smi(f"--id=GPU-{known[-1].uuid}", f"--query-gpu={fields}", "--format=csv").splitlines()
    assert header == "index, name, memory.total [MiB], compute_cap, power.limit [W]"
    assert re.fullmatch(rf"{len(known) - 1}, {re.escape(known[-1].name)}, \d+ MiB, 8\.9, \[N/A\]", row)
    table = smi()
    assert (
        len(re.findall(r"\d+MiB / +\d+MiB", table)) == len(known) == smi("-q", "-d", "Memory").count("Free")
    )
    assert known[0].name in table and "CUDA Version: 12.4" in table
    assert len({len(line) for line in table.splitlines()[1:] if line}) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--query-gpu=memory", 2, "not a valid field"),
        ("-pm 1", 2, "mthreads-gmi"),
        ("-i 99", 6, "no card 99"),
    ],
)
def test_nvidia_smi_refuses_with_nvidias_statuses(arguments, status, message):
    assert message in smi(*arguments.split(), status=status)


@pytest.fixture
def other_mtml(monkeypatch):
    def use(library):
        monkeypatch.setattr(mtml, "library", lambda: library)
        for cached in mtml.session, mtml.system, cards.installed:
            cached.cache_clear()

    own = mtml.library()
    yield use
    use(own)


def test_without_mtml_the_runtime_tells_what_it_can(pynvml, other_mtml):
    uuid = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(0))
    other_mtml(None)
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    assert (pynvml.nvmlDeviceGetName(card), pynvml.nvmlDeviceGetUUID(card)) == (
        torch.cuda.get_device_name(0),
        uuid,
    )
    assert pynvml.nvmlDeviceGetMemoryInfo(card).total == torch.cuda.mem_get_info(0)[1]
    assert pynvml.nvmlDeviceGetCudaComputeCapability(card) == (8, 9)
    with pytest.raises(pynvml.NVMLError_NotSupported) as caught:
        torch.cuda.temperature()
    assert "MTML" in str(caught.value.__cause__ or caught.value)


def test_torchs_readings_fail_with_the_errors_of_an_installed_pynvml(other_mtml, monkeypatch):
    installed = SimpleNamespace(NVMLError=type("NVMLError", (Exception,), {}))
    monkeypatch.setitem(sys.modules, "pynvml", installed)
    other_mtml(None)
    for reading in torch.cuda.temperature, torch.cuda.list_gpu_processes:
        with pytest.raises(installed.NVMLError, match=r"^3$"):
            reading()


def test_what_the_emulated_cards_lack_is_read_from_mtml(pynvml, other_mtml, tmp_path):
    source = """
        #include <string.h>
        int mtmlLibraryInit(long* out) { return *out = 1, 0; }
        int mtmlLibraryCountDevice(long library, unsigned* out) { return *out = 2, 0; }
        int mtmlLibraryInitDeviceByIndex(long library, unsigned n, long* out) { return *out = n + 1, 0; }
        int mtmlDeviceInitMemory(long card, long* out) { return *out = card, 0; }
        int mtmlDeviceGetName(long card, char* out, unsigned size) { return strcpy(out, "MTT S80"), 0; }
        int mtmlDeviceGetSerialNumber(long card, unsigned size, char* out) { return strcpy(out, "MT01"), 0; }
        int mtmlMemoryGetEccMode(long memory, unsigned* now, unsigned* next) { return *now = 1, *next = 0; }
        int mtmlDeviceCountMtLinkLayouts(long a, long b, unsigned* out) { return *out = a != b, 0; }
        int mtmlDeviceGetTopologyLevel(long a, long b, unsigned* out) { return *out = 3, 0; }
        int mtmlDeviceGetPowerUsage(long card, unsigned* out) { return 5; }
    """
    subprocess.run(
        ["gcc", "-shared", "-xc", "-", "-o", tmp_path / "mock.so"], input=source, text=True, check=True
    )
    other_mtml(ctypes.CDLL(str(tmp_path / "mock.so")))
    first, second = map(pynvml.nvmlDeviceGetHandleByIndex, (0, 1))
    assert pynvml.nvmlDeviceGetCudaComputeCapability(first) == (7, 0)
    assert (pynvml.nvmlDeviceGetSerial(first), pynvml.nvmlDeviceGetEccMode(first)) == ("MT01", [1, 0])
    assert (
        pynvml.nvmlDeviceGetP2PStatus(first, second, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
        == pynvml.NVML_P2P_STATUS_OK
    )
    assert pynvml.nvmlDeviceGetTopologyCommonAncestor(first, second) == pynvml.NVML_TOPOLOGY_HOSTBRIDGE
    with pytest.raises(pynvml.NVMLError_NoPermission):
        pynvml.nvmlDeviceGetPowerUsage(first)
