"""Tiny models with random weights, whose words are their tokens' numbers."""

import tokenizers
import torch
import transformers

WORDS = 128
# Large weights make each token depend on all before it.
_SHAPE = {
    "vocab_size": WORDS,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.15,
    "bos_token_id": None,
    "eos_token_id": None,
}
_LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 32, "v_head_dim": 32}
# vLLM gives Llama to its second model runner, and Mixtral to its first.
CONFIGS = {
    "dense": lambda: transformers.LlamaConfig(**_SHAPE),
    "moe": lambda: transformers.MixtralConfig(**_SHAPE, num_local_experts=4, num_experts_per_tok=2),
    "mla": lambda: transformers.DeepseekV3Config(
        **_SHAPE | {"num_key_value_heads": 4, "initializer_range": 0.08},
        **_LATENT,
        q_lora_rank=32,
        moe_intermediate_size=64,
        n_routed_experts=8,
        num_experts_per_tok=2,
        n_group=2,
        topk_group=1,
        first_k_dense_replace=1,
    ),
}


def save(kind, folder):
    """Returns the model, which stays on the CPU as the reference."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[kind]()).eval()
    model.save_pretrained(folder)
    save_tokenizer(folder, WORDS)
    return model


def save_tokenizer(folder, count):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(each): each for each in range(count)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
