"""What is found in Python, and when it is an error."""

import pytest

REFUSED = "torch.cuda.current_solver_handle()"


@pytest.mark.parametrize(
    "source",
    [
        "import torch\ntorch.cuda.host_memory_stats()",
        "import torch as t\nt.cuda.memory.host_memory_stats()",
        "from torch import cuda\ncuda.host_memory_stats()",
        "import torch.cuda as c\nc.host_memory_stats()",
        "from torch.cuda import host_memory_stats as stats\nstats()",
        "from torch.cuda import *\nprint(host_memory_stats())",
        "import torch; c = torch.cuda\n[c.host_memory_stats() for _ in range(2)]",
        "import torch\ngetattr(torch.cuda, 'host_memory_stats')()",
        "def f():\n    return c.host_memory_stats()\nimport torch.cuda as c",
        "from torch.cuda import nccl\nnccl.all_reduce([x])",
        "from torch.cuda import jiterator\nf = jiterator._create_jit_fn(code)\nf(x)",
        "import torch\ntorch.cuda.tunable.enable()",
        "import torch\ntorch.cuda.green_contexts.GreenContext.create(8)",
        "import torch\ntorch.cuda.Event(external=True)",
        "import torch\nwith torch.cuda.graph(g, enable_annotations=True): pass",
        "import torch\ntorch.backends.cuda.cublas_workspace_size()",
    ],
)
def test_a_refused_name_is_found_under_any_alias(check, source):
    result = check(source)
    assert (result.status, result.verdict, result.found) == (1, "needs changes", ["train.py:2 error refused"])


@pytest.mark.parametrize(
    "source",
    [
        "import torch\ntorch.cuda.synchronize(); torch.cuda.tunable.is_enabled(); torch.cuda.nccl.version()",
        "import torch\ntorch.cuda.Event(external=False)",
        "# torch.cuda.host_memory_stats()\nHELP = 'import cupy; torch.cuda.host_memory_stats()'",
        "from mine import cuda\ncuda.host_memory_stats()",
        "from torch import cuda\ndef f(cuda):\n    cuda.host_memory_stats()",
        "from torch import cuda\ncuda = Mine()\ncuda.host_memory_stats()",
        "import numba, cuda_utils, apex_legends, pynvml\nfrom . import cupy",
        "from flash_attn import flash_attn_func\nfrom flash_attn.bert_padding import pad_input",
        "import ctypes\nctypes.CDLL('libcudart.so.12'); ctypes.CDLL('libnvidia-ml.so.1')",
        "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'; os.environ['NCCL_DEBUG'] = 'INFO'",
        "import torch\ntorch.linalg.svd(x.cpu()); torch.linalg.solve(a, b); x.to(torch.bfloat16)",
    ],
)
def test_what_works_is_not_reported(check, source):
    result = check(source)
    assert (result.status, result.verdict, result.found) == (0, "runs", [])


@pytest.mark.parametrize(
    ("source", "kind", "remedy"),
    [
        ("import xformers.ops", "nvidia-import", "scaled_dot_product_attention"),
        ("from numba import cuda", "nvidia-import", "load_inline"),
        ("from cuda.bindings import runtime", "nvidia-import", "ctypes"),
        ("import transformer_engine.pytorch as te", "nvidia-import", "MT-TransformerEngine"),
        ("import importlib; importlib.import_module('tensorrt')", "nvidia-import", "onnxruntime-musa"),
        ("from flash_attn.modules.mha import MHA", "nvidia-import", "stand-in for flash_attn has no"),
        ("from flash_attn.bert_padding import absent", "nvidia-import", "stand-in for flash_attn has no"),
        ("import ctypes; ctypes.CDLL('/usr/lib/libcuda.so.1')", "nvidia-library", "libcudart"),
        ("import torch; torch.ops.aten._cudnn_rnn.default(x)", "refused-operator", "torch.nn.LSTM"),
        ("from torch.sparse import to_sparse_semi_structured as s; s(w)", "refused-operator", "dense"),
    ],
)
def test_an_error_has_its_remedy(check, source, kind, remedy):
    result = check(source)
    assert result.found == [f"train.py:1 error {kind}"] and remedy in result.text


@pytest.mark.parametrize(
    ("source", "severity"),
    [
        ("try:\n    import cupy\nexcept ImportError:\n    cupy = None", "note"),
        ("try:\n    import cupy\nexcept (OSError, ModuleNotFoundError):\n    pass", "note"),
        ("try:\n    import cupy\nexcept KeyError:\n    pass", "error"),
        ("try:\n    import cupy\nexcept ImportError:\n    raise SystemExit('Install it')", "error"),
        ("import sys\ntry:\n    import cupy\nexcept ImportError:\n    sys.exit(1)", "error"),
        ("from contextlib import suppress\nwith suppress(ImportError):\n    import cupy", "note"),
        ("if is_cupy_available():\n    import cupy", "note"),
        ("if fast and HAS_CUPY:\n    import cupy", "note"),
        ("if not is_cupy_available():\n    raise ImportError\nimport cupy", "error"),
        ("def f():\n    if not HAS_CUPY:\n        return\n    import cupy\nf()", "note"),
        ("if is_flash_attn_available():\n    import flash_attn.modules", "warning"),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import cupy", "note"),
        ("import sys\nif sys.platform == 'win32':\n    import cupy", "note"),
        ("if args.fast:\n    import cupy", "warning"),
        ("import torch\nif torch.cuda.is_available():\n    import cupy", "error"),
        (
            "GPU = torch.cuda.is_available()\nif GPU and not torch.version.hip:\n    import cupy",
            "error",
        ),
        ("import torch, torch_musa\nif torch.cuda.is_available():\n    import cupy", "warning"),
        ("import torch\nif torch.cuda.get_device_capability() >= (9, 0):\n    import cupy", "note"),
        ("def export():\n    import tensorrt", "warning"),
        ("def main():\n    import tensorrt\nif __name__ == '__main__':\n    main()", "error"),
        ("def main():\n    import tensorrt\nfire.Fire(main)", "error"),
        (
            "def export():\n    import tensorrt\ndef main():\n    if args.trt:\n        export()\nmain()",
            "warning",
        ),
        (
            "class A:\n    def a(self): self.b()\n    def b(self): import apex\nx = A()\nx.a()",
            "error",
        ),
        ("class A:\n    def __init__(self): pass\n    def b(self):\n        import apex\nA()", "warning"),
        (f"def step():\n    {REFUSED}", "error"),
        (f"def debug():\n    {REFUSED}\nif args.debug:\n    debug()", "warning"),
        (f"if x.is_cuda:\n    {REFUSED}", "error"),
        (f"if device.type == 'cuda':\n    {REFUSED}", "error"),
        (f"args.debug and {REFUSED}", "warning"),
        (f"try:\n    {REFUSED}\nexcept RuntimeError:\n    pass", "note"),
        (f"try:\n    {REFUSED}\nexcept AttributeError:\n    pass", "error"),
        (f"try:\n    def f():\n        {REFUSED}\nexcept Exception:\n    pass", "error"),
        ("atexit.register(torch.cuda.host_memory_stats)", "warning"),
    ],
)
def test_only_what_is_sure_to_fail_is_an_error(check, source, severity):
    result = check(source)
    assert result.severities == [severity]
    assert (result.status, result.verdict) == ((1, "needs changes") if severity == "error" else (0, "runs"))


@pytest.mark.parametrize(
    ("others", "severity"),
    [
        ({}, "error"),
        ({"src/net/__init__.py": "from .fast import kernel"}, "error"),
        ({"src/net/__init__.py": "try:\n    from . import fast\nexcept ImportError:\n    pass"}, "warning"),
        ({"src/net/api.py": "def compile():\n    from net.fast import kernel"}, "warning"),
        ({"src/net/a.py": "if HAS_CUPY:\n    from . import b", "src/net/b.py": "import net.fast"}, "warning"),
        ({"tests/test_fast.py": "def test():\n    import net.fast"}, "error"),
        (
            {
                "src/net/__init__.py": "from .api import build",
                "src/net/api.py": "def build():\n    from . import fast",
                "train.py": "import net\nnet.build()",
            },
            "error",
        ),
        ({"src/net/a.py": "from . import b, fast", "src/net/b.py": "from . import a"}, "error"),
    ],
)
def test_a_file_is_as_optional_as_its_imports(check, others, severity):
    result = check({"src/net/__init__.py": "", "src/net/fast.py": "import cupy", **others})
    assert result.found == [f"src/net/fast.py:1 {severity} nvidia-import"]


def test_tests_and_examples_count_only_if_the_project_uses_them_or_they_are_named(check):
    files = dict.fromkeys(["examples/a.py", "examples/b.py", "test_c.py", "tests/unit/d.py"], "import cupy")
    assert (check(files).verdict, check({}).severities) == ("runs", ["warning"] * 4)
    assert check({}, path="examples").severities == ["error"] * 2
    assert check({}, path="test_c.py").severities == ["error"]
    assert check({"train.py": "import examples.b"}).severities == ["warning", "error", "warning", "warning"]


def test_the_projects_own_module_hides_nvidias(check):
    files = {
        "train.py": "import apex\nimport tensorrt\nimport cupy",
        "apex/__init__.py": "from apex import tools",
        "tensorrt/notes.py": "",
        "net/__init__.py": "",
        "net/cupy.py": "import cupy",
    }
    assert [each.split()[0] for each in check(files).found] == ["net/cupy.py:1", "train.py:2", "train.py:3"]


def test_variables_without_a_twin(check):
    result = check("""
        from os import environ
        environ["NCCL_ALGO"] = "Ring"
        environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
        environ.update({"NCCL_DEBUG": "INFO", "NCCL_PROTO": "LL"})
        environ["PYTORCH_CUDA_ALLOC_CONF"] = "max_split_size_mb:64,backend:cudaMallocAsync"
        run(command, env={"CUDNN_LOGLEVEL_DBG": "3"})
        print(environ.get("NCCL_ALGO"), table["CUDA_ERROR"])
    """)
    assert result.found == [f"train.py:{line} warning no-twin" for line in range(2, 7)]
    assert "backend:cudaMallocAsync" in result.text and "max_split" not in result.text
    assert result.verdict == "runs"


@pytest.mark.parametrize(
    ("source", "lacking"),
    [
        ("import torch\nmodel.to(torch.bfloat16)", "S80 S3000"),
        ("import torch\nmodel.bfloat16()", "S80 S3000"),
        ("import torch\nTrainingArguments(bf16=True)", "S80 S3000"),
        ("import torch.distributed as dist\ndist.init_process_group(backend='nccl')", "S80 S3000"),
        ("from torch import float8_e4m3fn\nx.to(float8_e4m3fn)", "S80 S3000 S4000"),
        ("import torch\nkind = torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16", ""),
        ("import torch\nif x.dtype in (torch.float16, torch.bfloat16): pass", ""),
    ],
)
def test_what_a_card_lacks_is_slow(check, source, lacking):
    for card in ("S80", "S3000", "S4000", "S5000"):
        result = check(source, "--card", card)
        assert (result.status, result.verdict) == (0, "runs slowly" if card in lacking.split() else "runs"), (
            card
        )


@pytest.mark.parametrize(
    ("source", "lacking"),
    [
        ("assert torch.cuda.is_bf16_supported()", "S80"),
        (
            "major, minor = torch.cuda.get_device_capability(0)\nif (major, minor) < (8, 9):\n    raise E",
            "S80 S4000",
        ),
        ("assert torch.cuda.get_device_properties(0).major >= 9", "S80 S4000 S5000"),
    ],
)
def test_a_demand_for_a_better_card_is_an_error(check, source, lacking):
    for card in ("S80", "S4000", "S5000"):
        assert check(source, "--card", card).severities == ["error"] * (card in lacking.split()), card


@pytest.mark.parametrize(
    ("call", "verdicts"),
    [
        ("torch.cuda.current_blas_handle()", ["needs changes", "runs", "runs"]),
        ("torch.cuda.set_sync_debug_mode(1)", ["needs changes", "needs changes", "runs"]),
        ("torch.poisson(x)", ["runs slowly", "runs", "runs"]),
        ("torch.linalg.svd(x)", ["runs slowly"] * 3),
    ],
)
def test_the_provider_decides(check, call, verdicts):
    choices = ([], ["--torch-musa", "2.7.1"], ["--torch-musa", "2.13.0.post1"])
    assert [check(call, *flags).verdict for flags in choices] == verdicts


def test_nothing_is_run(check, tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    assert check({"setup.py": touch, "a.py": touch, "run.sh": f"touch {tmp_path}/ran"}).verdict == "runs"
    assert not (tmp_path / "ran").exists()


def test_many_files_give_the_same_findings_as_few(check):
    files = {f"net/m{number:03}.py": f"from . import m{number + 1:03}" for number in range(250)}
    files |= {
        "net/m250.py": "import flash_attn.modules",
        "net/__init__.py": "if fast:\n    from . import m000",
    }
    assert check(files).found == ["net/m250.py:1 warning nvidia-import"]
    assert check({"train.py": "import net.m100"}).found == ["net/m250.py:1 error nvidia-import"]
