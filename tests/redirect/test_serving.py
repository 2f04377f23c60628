"""Triton's and flash attention's imports, on stand-ins for those packages."""

import ast
import importlib.util
import sys

import pytest
import torch

import musabridge

pytestmark = pytest.mark.usefixtures("musa")

FLASH_ATTENTION = """
def flash_attn_varlen_func(q):
    return q
def flash_attn_with_kvcache(q, only_qv=False):
    return only_qv
def flash_attn_func(q, k, v, causal=False, window_size=None, return_softmax_lse=False):
    return (q, causal, window_size), return_softmax_lse
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def is_ours(name):
        return name.partition(".")[0] in ("triton", "sgl_kernel", "flash_attn_interface")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.syspath_prepend(tmp_path)

    for name in [*filter(is_ours, sys.modules)]:
        monkeypatch.delitem(sys.modules, name)
    yield write
    for name in [*filter(is_ours, sys.modules)]:
        del sys.modules[name]


@pytest.mark.parametrize("has_sgl_kernel", [True, False])
def test_sglang_gets_the_musa_flash_attention(install, has_sgl_kernel):
    nvidias = {"sgl_kernel/__init__.py": "", "sgl_kernel/flash_attn.py": "raise ImportError('no FA3')"}
    install({"flash_attn_interface.py": FLASH_ATTENTION, **(nvidias if has_sgl_kernel else {})})
    from sgl_kernel.flash_attn import _flash_attn_forward, flash_attn_varlen_func, flash_attn_with_kvcache

    assert flash_attn_varlen_func(1, only_qv=False) == 1 and flash_attn_with_kvcache(1, only_qv=True) is True
    with pytest.raises(NotImplementedError, match="only_qv"):
        flash_attn_varlen_func(1, only_qv=True)
    assert _flash_attn_forward(1, 2, 3, causal=True, window_size_left=4) == (
        (1, True, (4, -1)),
        True,
        None,
        None,
    )


def test_without_a_provider_the_error_names_it():
    assert importlib.util.find_spec("flash_attn_interface") is importlib.util.find_spec("sgl_kernel") is None
    with pytest.raises(ImportError, match="mate"):
        import flash_attn_interface  # noqa: F401


@pytest.mark.skipif(importlib.util.find_spec("triton") is not None, reason="the real Triton is installed")
@pytest.mark.parametrize("extra", ["", "from . import musa"])
def test_tritons_cuda_extras(install, extra):
    install(
        {
            "triton/__init__.py": "__version__ = '3.6.0'",
            "triton/language/__init__.py": "from . import extra",
            "triton/language/extra/__init__.py": extra,
            "triton/language/extra/musa.py": "libdevice = 'for MUSA'",
        }
    )
    import triton.language as tl
    from triton.language.extra.cuda import gdc_wait

    assert tl.extra.cuda.gdc_launch_dependents() is None and gdc_wait.__triton_builtin__
    assert getattr(tl.extra.cuda, "libdevice", None) == ("for MUSA" if extra else None)


def test_a_provider_whose_functions_wrap_native_code_is_patched(install):
    native = "import functools\n@functools.wraps(max)\ndef flash_attn_func(*qkv): return max(qkv)"
    install({"flash_attn_interface.py": native})
    import flash_attn_interface

    assert flash_attn_interface.flash_attn_func(1, 3, 2, only_qv=False) == 3


OLDER_JIT = """
import ast
class JITFunction:
    def parse(self):
        return ast.parse("def f(): a: tl.int32 = 0; b: tl.constexpr = 1; return a or b or (a and b and c)")
class DependenciesFinder:
    def visit_Attribute(self, node):
        return getattr(ast, node)
"""


def test_an_older_triton_gets_the_syntax_that_it_knows(install):
    files = {"triton/__init__.py": "from .runtime import jit\n__version__ = '3.2.0'"}
    install({**files, "triton/runtime/jit.py": OLDER_JIT})
    musabridge.deactivate()  # The patch may have been spent on a real Triton.
    musabridge.activate()
    from triton.runtime import jit

    assert ast.unparse(jit.JITFunction().parse()).splitlines()[1:] == [
        "    a = 0",
        "    b: tl.constexpr = 1",
        "    return (a or b) or ((a and b) and c)",
    ]
    assert [*map(jit.DependenciesFinder().visit_Attribute, ("parse", "absent"))] == [ast.parse, None]


def test_a_wrapper_of_set_stream_learns_of_a_capture(monkeypatch):
    """vLLM queues its collectives on the last stream that its wrapper has seen."""
    seen, original = [], torch.cuda.set_stream
    monkeypatch.setattr(torch.cuda, "set_stream", lambda stream: (seen.append(stream), original(stream)))
    x, outer = torch.ones(1, device="cuda"), torch.cuda.current_stream()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x += 1
        assert seen[-1] == torch.cuda.current_stream() != outer
    assert seen[-1] == outer
