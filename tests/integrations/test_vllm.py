"""Whose vLLM gets musabridge's platform, on stand-ins for the package. `make serving` runs the real one."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

import musabridge
from musabridge.core.vllm import RECORD
from musabridge.integrations.vllm import platform, refusals

pytestmark = pytest.mark.usefixtures("musa")

OURS = {f"vllm/{RECORD}": '{"rejected": {}}'}


@pytest.fixture
def install(tmp_path):
    def write(files):
        package = "import torch, vllm.envs\nsees_cuda = lambda: torch.cuda.is_available()"
        base = {"vllm/__init__.py": package, "vllm/envs.py": "", "vllm/triton_utils.py": "HAS_TRITON = True"}
        for name, text in (base | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return __import__("vllm")

    before = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "vllm"}
    # Not with monkeypatch, which would put back the folders that a deactivation removes.
    sys.path.insert(0, str(tmp_path))
    yield write
    sys.path.remove(str(tmp_path))
    for name in [name for name in sys.modules if name.partition(".")[0] == "vllm"]:
        del sys.modules[name]
    sys.modules.update(before)


def test_ours_is_a_program_for_cuda(install, monkeypatch):
    monkeypatch.setenv("VLLM_PLUGINS", "lora")
    monkeypatch.setenv("VLLM_DISABLED_KERNELS", "Own")
    assert install(OURS).sees_cuda() and platform().endswith("MusaPlatform")
    assert os.environ["VLLM_PLUGINS"] == "lora,musabridge"
    assert {"Own", "MarlinLinearKernel"} <= {*os.environ["VLLM_DISABLED_KERNELS"].split(",")}
    musabridge.deactivate()
    assert platform() is None and "VLLM_USE_FLASHINFER_SAMPLER" not in os.environ


@pytest.mark.parametrize("files", [{}, {**OURS, "vllm_musa/__init__.py": ""}], ids=["a fork", "vllm-musa"])
def test_anothers_is_left_alone(files, install):
    assert not install(files).sees_cuda() and platform() is None
    assert "VLLM_DISABLED_KERNELS" not in os.environ


def test_a_build_for_nvidia_is_told_the_remedy(install):
    install({"vllm/vllm_flash_attn/_vllm_fa2_C.abi3.so": ""})
    with pytest.raises(musabridge.MusabridgeError, match="musabridge install vllm"):
        __import__(platform().rpartition(".")[0])


def config(backend=None, quantization=None, has_state=False, **fields):
    model = SimpleNamespace(
        quantization=quantization,
        architecture="Model",
        hf_text_config=SimpleNamespace(**fields),
        is_attention_free=has_state,
        is_hybrid=False,
    )
    attention = SimpleNamespace(backend=backend and SimpleNamespace(name=backend))
    return SimpleNamespace(model_config=model, attention_config=attention)


@pytest.mark.parametrize(
    ("refused", "accepted", "message"),
    [
        (config("FLASH_ATTN"), config("TRITON_ATTN"), "choose TRITON_ATTN"),
        (config(quantization="mxfp4"), config(quantization="awq"), "4-bit floats"),
        (config(quantization="fp8"), config(), "8-bit floats, which this card lacks"),
        (config(index_topk=2048), config(index_topk=None), "sparse attention"),
        (
            config(has_state=True, time_step_rank=4),
            config(has_state=True, time_step_rank=4, num_heads=2),
            "did not compile: line 3",
        ),
    ],
)
def test_refusals(refused, accepted, message, install):
    install({f"vllm/{RECORD}": json.dumps({"rejected": {"mamba/selective_scan_fwd.cu": "line 3"}})})
    refusals.check(accepted, has_fp8=False)
    with pytest.raises(musabridge.MusabridgeError, match=message):
        refusals.check(refused, has_fp8=False)
