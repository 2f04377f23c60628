"""A package that was built for NVIDIA's cards says so when it does not load."""

import importlib
import subprocess

import pytest
import torch
from support import run

from musabridge.activation import nvidia_binaries


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Installs a package whose `_C.so` needs a library that is missing, or has an undefined symbol."""

    def make(name, needs="libother.so", symbol=None, code=""):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text(code)
        (info := tmp_path / f"{name}-1.2+cu121.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.2+cu121\n")
        (info / "RECORD").write_text(f"{name}/_C.so,,\n")
        link = ["gcc", "-shared", "-fPIC", "-nostdlib", "-Wl,--no-as-needed", "-xc", "-", "-xnone", "-o"]
        subprocess.run([*link, needs], cwd=tmp_path, input="", text=True, check=True)
        source, more = (f"extern int {symbol}; int* p = &{symbol};", []) if symbol else ("", [needs])
        subprocess.run([*link, f"{name}/_C.so", *more], cwd=tmp_path, input=source, text=True, check=True)
        (tmp_path / needs).unlink()
        monkeypatch.syspath_prepend(tmp_path)
        nvidia_binaries._owner.cache_clear()

    return make


@pytest.mark.parametrize(
    ("name", "fault", "remedy"),
    [
        ("ops_a", {"needs": "libcudart.so.9"}, "musabridge install ops_a==1.2"),
        ("ops_b", {"needs": "libtorch_cuda.so.0"}, "musabridge install ops_b==1.2"),
        ("ops_c", {"symbol": "_ZN3c104cuda9SetDeviceEz"}, "musabridge install ops_c==1.2"),
        ("ops_d", {"symbol": "__cudaRegisterNothing"}, "musabridge install ops_d==1.2"),
        ("cupy", {"needs": "libcublas.so.9"}, "Use torch's tensors"),
        ("ops_e", {"needs": "libcustom.so.1"}, None),
        ("ops_f", {"symbol": "cut_short"}, None),
    ],
)
def test_an_import_stays_an_import_error(musa, package, name, fault, remedy):
    package(name, **fault)
    with pytest.raises(ImportError) as raised:
        importlib.import_module(f"{name}._C")
    message = str(raised.value)
    assert next(iter(fault.values())) in message.splitlines()[0] and raised.value.path.endswith("_C.so")
    assert message.count(f"{name} 1.2+cu121 was built for NVIDIA's cards") == bool(remedy)
    assert (remedy or "") in message


def test_a_library_of_operators(musa, package, tmp_path):
    package("ops_g", "libc10_cuda.so.0")
    with pytest.raises(OSError, match="musabridge install ops_g"):
        torch.ops.load_library(tmp_path / "ops_g" / "_C.so")
    with pytest.raises(RuntimeError, match=r"(?s)ops_g::nms does not exist.*musabridge install ops_g"):
        torch.library.register_fake("ops_g::nms", lambda x: x)


def test_before_torch_is_imported(package, tmp_path):
    package("ops_h", "libcudart.so.9")
    code = f"import sys; sys.path.append({str(tmp_path)!r}); import ops_h._C"
    assert run(code, status=1).stderr.endswith("musabridge install ops_h==1.2\n")
