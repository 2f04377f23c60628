"""The workloads of workloads.py. Each gives its step, and a probe: a result that needs no random draws."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Workload = tuple[Callable[[], object], Callable[[], Tensor]]
WORKLOADS: dict[str, Callable[[], Workload]] = {}
_BF16 = torch.bfloat16


def _workload(make: Callable[[], Workload]) -> None:
    WORKLOADS[make.__name__] = make


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape).cuda()


def _ids(*shape: int, below: int = 30000) -> Tensor:
    return torch.randint(1, below, shape).cuda()


def _large(make: Callable[[], Any]) -> Any:
    """Made on the GPU, where that is quick. Its matrices are then cut from numbers that the CPU drew."""
    with torch.device("cuda"):
        model = make()
    numbers = _normal(1_000_003)
    with torch.no_grad():
        for place, (name, weight) in enumerate(model.named_parameters()):
            if weight.dim() > 1 or name.endswith("bias"):
                scale = weight[0].numel() ** -0.5 if weight.dim() > 1 else 0.01
                cut = numbers.roll(place * 997).repeat(weight.numel() // len(numbers) + 1)[: weight.numel()]
                weight.copy_(cut.view(weight.shape) * scale)
    return model


def _training(model: nn.Module, loss: Callable[[], Tensor], **options: Any) -> Workload:
    """The probe is the size of each parameter's gradient, without dropout."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, **options)

    def backward() -> None:
        with torch.autocast("cuda", _BF16):
            value = loss()
        value.backward()  # type: ignore[no-untyped-call]

    def step() -> None:
        backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    def probe() -> Tensor:
        dropping = [each for each in model.modules() if "Drop" in type(each).__name__]
        model.train(not dropping)
        backward()
        sizes = torch.stack([each.grad.norm() for each in model.parameters() if each.grad is not None])
        model.train().zero_grad()
        return sizes

    return step, probe


def _inference(run: Callable[[], Any], probe: Callable[[], Tensor] | None = None) -> Workload:
    return torch.no_grad()(run), torch.no_grad()(probe or run)


def _llama(layers: int) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
    }
    return _large(lambda: LlamaForCausalLM(LlamaConfig(vocab_size=32000, num_hidden_layers=layers, **sizes)))


def _generating(model: Any, tokens: int, **options: Any) -> Workload:
    model, x = model.to(_BF16).eval(), _ids(8, 128)
    run = functools.partial(
        model.generate, x, max_new_tokens=tokens, min_new_tokens=tokens, pad_token_id=0, **options
    )
    return _inference(run, lambda: model(x).logits.float().mean(1))


def _classifying(model: nn.Module, x: Tensor) -> Workload:
    y = _ids(len(x), below=1000)
    return _training(model, lambda: functional.cross_entropy(model(x), y))


@_workload
def llama_generate() -> Workload:
    return _generating(_llama(16), 16, do_sample=True, top_p=0.9)


@_workload
def llama_train() -> Workload:
    model, x = _llama(8), _ids(8, 2048)
    return _training(model, lambda: model(x, labels=x).loss, fused=True)


@_workload
def moe_generate() -> Workload:
    from transformers import MixtralConfig, MixtralForCausalLM

    sizes = {
        "hidden_size": 1024,
        "intermediate_size": 2048,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
    }
    return _generating(
        _large(lambda: MixtralForCausalLM(MixtralConfig(num_hidden_layers=4, **sizes))), 8, do_sample=False
    )


@_workload
def bert_train() -> Workload:
    from transformers import BertConfig, BertForMaskedLM

    model, x = BertForMaskedLM(BertConfig()).cuda(), _ids(64, 512)
    mask = torch.ones_like(x)
    mask[::2, 400:] = 0
    return _training(model, lambda: model(x, attention_mask=mask, labels=x).loss)


@_workload
def resnet_train() -> Workload:
    from torchvision.models import resnet50

    last: Any = {"memory_format": torch.channels_last}
    return _classifying(resnet50().cuda().to(**last), _normal(128, 3, 224, 224).to(**last))


@_workload
def swin_train() -> Workload:
    import timm

    return _classifying(timm.create_model("swin_tiny_patch4_window7_224").cuda(), _normal(64, 3, 224, 224))


@_workload
def diffusion_unet() -> Workload:
    from diffusers import UNet2DConditionModel

    model = _large(lambda: UNet2DConditionModel(cross_attention_dim=768)).half().eval()
    x, text = _normal(8, 4, 64, 64).half(), _normal(8, 77, 768).half()
    return _inference(lambda: model(x, 10, text).sample)


@_workload
def video_conv3d() -> Workload:
    from torchvision.models.video import r3d_18

    return _inference(functools.partial(r3d_18().cuda().eval(), _normal(4, 3, 16, 112, 112)))


@_workload
def mask_rcnn() -> Workload:
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    model = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None).cuda().eval()
    images = list(torch.rand(2, 3, 600, 800).cuda())
    return _inference(lambda: model(images), lambda: torch.cat([each["scores"] for each in model(images)]))


@_workload
def speech_lstm_ctc() -> Workload:
    lstm, head = nn.LSTM(201, 512, 2, batch_first=True, bidirectional=True).cuda(), nn.Linear(1024, 32).cuda()
    wave, window, y = _normal(16, 32000), torch.hann_window(400).cuda(), _ids(16, 20, below=32)

    def loss() -> Tensor:
        x = torch.stft(wave, 400, 160, window=window, return_complex=True).abs().log1p().transpose(1, 2)
        scores = head(lstm(x)[0]).float().log_softmax(-1).transpose(0, 1)
        return functional.ctc_loss(scores, y, [len(scores)] * 16, [20] * 16)  # type: ignore[arg-type]

    return _training(nn.ModuleList([lstm, head]), loss)


@_workload
def graph_attention() -> Workload:
    from torch_geometric.nn import GAT

    model, x, edges = GAT(128, 128, 3, heads=4).cuda(), _normal(30000, 128), _ids(2, 600000)
    return _training(model, lambda: model(x, edges).float().square().mean())


@_workload
def llama_compiled() -> Workload:
    model, x = _llama(4), _ids(8, 2048)
    fast = torch.compile(model)
    return _training(model, lambda: fast(x, labels=x, use_cache=False).loss, fused=True)
