"""Tiny models with random weights, whose words are their tokens' numbers."""

import safetensors.torch
import tokenizers
import torch
import transformers

WORDS = 128
# Large weights make each token depend on all before it.
_SHAPE = {
    "vocab_size": WORDS,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.15,
    "bos_token_id": None,
    "eos_token_id": None,
}
_LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 32, "v_head_dim": 32}
_EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
}
_STATE = {
    "vocab_size": WORDS,
    "hidden_size": 64,
    "num_hidden_layers": 1,
    "initializer_range": 0.15,
    "eos_token_id": None,
}
# vLLM gives Llama to its second model runner, and Mixtral to its first.
CONFIGS = {
    "dense": lambda: transformers.LlamaConfig(**_SHAPE),
    "moe": lambda: transformers.MixtralConfig(**_SHAPE, num_local_experts=4, num_experts_per_tok=2),
    "deep": lambda: transformers.LlamaConfig(**_SHAPE | {"num_hidden_layers": 2}),
    "window": lambda: transformers.MistralConfig(**_SHAPE, sliding_window=16),
    "shared_expert": lambda: transformers.Qwen2MoeConfig(**_SHAPE, **_EXPERTS),
    "mamba": lambda: transformers.MambaConfig(**_STATE),
    "mamba2": lambda: transformers.Mamba2Config(
        **_STATE, num_heads=4, head_dim=32, n_groups=1, state_size=16, chunk_size=16
    ),
    "linear_attention": lambda: transformers.Qwen3NextConfig(
        **_SHAPE | {"num_hidden_layers": 2, "initializer_range": 0.08},
        **_EXPERTS,
        head_dim=32,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
        layer_types=["linear_attention", "full_attention"],
    ),
    "mla": lambda: transformers.DeepseekV3Config(
        **_SHAPE | {"num_key_value_heads": 4, "initializer_range": 0.08},
        **_LATENT,
        q_lora_rank=32,
        moe_intermediate_size=64,
        n_routed_experts=8,
        num_experts_per_tok=2,
        n_group=2,
        topk_group=1,
        topk_method="noaux_tc",
        scoring_func="sigmoid",
        first_k_dense_replace=0,
    ),
}


GROUP = 64
# Of the dense model.
FORMATS = {
    "gptq": {"bits": 4, "group_size": GROUP, "sym": True, "desc_act": False},
    "awq": {"bits": 4, "group_size": GROUP, "zero_point": True, "version": "gemm"},
    "fp8": {"activation_scheme": "dynamic"},
}


def packed(levels, order=range(8)):
    """Each eight of a row in one word."""
    return (levels.long().unflatten(1, (-1, 8))[..., list(order)] << torch.arange(0, 32, 4)).sum(-1).int()


def in_format(weight, kind):
    """A layer's tensors, and the weight that they stand for."""
    if kind == "fp8":
        scale = weight.abs().max() / 448
        narrow = (weight / scale).to(torch.float8_e4m3fn)
        return {"weight": narrow, "weight_scale": scale}, narrow.float() * scale
    groups = weight.unflatten(1, (-1, GROUP))
    scales = (groups.abs().amax(-1) / 7).half()
    steps = (groups / scales[..., None]).round()
    levels, zeros = steps.flatten(1) + 8, torch.full(scales.T.shape, 8)
    if kind == "gptq":  # It stores each zero point less one.
        tensors = {"qweight": packed(levels).T, "qzeros": packed(zeros - 1)}
        tensors["g_idx"] = torch.arange(weight.size(1), dtype=torch.int32) // GROUP
    else:
        tensors = {"qweight": packed(levels.T, (0, 2, 4, 6, 1, 3, 5, 7)), "qzeros": packed(zeros)}
    return {**tensors, "scales": scales.T}, (steps * scales[..., None]).flatten(1)


def quantized(model, kind):
    """The checkpoint. The model gets the weights that it stands for."""
    checkpoint = model.state_dict()
    for name, layer in model.named_modules():
        if name.endswith("_proj"):
            tensors, layer.weight.data = in_format(checkpoint.pop(f"{name}.weight"), kind)
            checkpoint |= {f"{name}.{key}": each.contiguous() for key, each in tensors.items()}
    return checkpoint


def save(kind, folder):
    """Returns the model, which stays on the CPU as the reference."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS.get(kind, CONFIGS["dense"])()).eval()
    model.save_pretrained(folder)
    if kind in FORMATS:
        safetensors.torch.save_file(quantized(model, kind), f"{folder}/model.safetensors")
        model.config.quantization_config = {"quant_method": kind, **FORMATS[kind]}
        model.config.save_pretrained(folder)
    save_tokenizer(folder, WORDS)
    return model


def save_tokenizer(folder, count):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(each): each for each in range(count)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
