"""Programs that call NCCL themselves."""

import ctypes

import pytest
import torch
from support import run

SOURCE = """
    #include <nccl.h>
    extern "C" int copy(const float* from, float* to, cudaStream_t stream) {
      ncclUniqueId id;
      ncclComm_t comm;
      return ncclGetUniqueId(&id) || ncclCommInitRank(&comm, 1, id, 0) ||
             ncclAllReduce(from, to, 2, ncclFloat32, ncclSum, comm, stream) ||
             cudaStreamSynchronize(stream) || ncclCommDestroy(comm);
    }
"""
BUILDS = {
    "load": """builder.load(
            "own", ["own.cu"], extra_ldflags=["-lnccl"], build_directory=".", is_python_module=False
        )""",
    "setup": """setup(
            script_args=["build_ext", "--inplace"],
            ext_modules=[builder.CUDAExtension("own", ["own.cu"], libraries=["nccl"])],
            cmdclass={"build_ext": builder.BuildExtension.with_options(no_python_abi_suffix=True)},
        )""",
}


@pytest.mark.parametrize("build", BUILDS)
def test_an_extension_links_nccl(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.cu").write_text(SOURCE)
    code = f"""
        import ctypes, torch
        from setuptools import setup
        from torch.utils import cpp_extension as builder
        {BUILDS[build]}
        x, y = torch.ones(3, device="cuda"), torch.zeros(3, device="cuda")
        pointers = map(ctypes.c_void_p, (x.data_ptr(), y.data_ptr(), 0))
        print(ctypes.CDLL("./own.so").copy(*pointers), y.tolist())
    """
    assert run(code, NCCL_SOCKET_IFNAME="=lo").stdout.endswith("0 [1.0, 1.0, 0.0]\n")


def test_ctypes_reaches_mccl_and_hears_nccls_version(musa):
    nccl, as_cuda, as_musa = ctypes.CDLL("libnccl.so.2"), ctypes.c_int(), ctypes.c_int()
    assert nccl.ncclGetVersion(ctypes.byref(as_cuda)) == nccl.mcclGetVersion(ctypes.byref(as_musa)) == 0
    assert (as_cuda.value, torch.cuda.nccl.version()) == (22105, (2, 21, 5))
    assert (as_musa.value, musa.mccl.version()) == (21104, (2, 11, 4))
