"""`attn_implementation="flash_attention_2"` against the same model's eager attention."""

import copy

import pytest
import torch
from plain_attention import assert_near

TOKENS = [[5, 9, 2, 7, 11, 3, 8], [0, 0, 0, 4, 6, 10, 12], [0, 13, 1, 2, 9, 9, 4]]


@pytest.fixture
def models(fa):
    from transformers import AutoModelForCausalLM, MistralConfig

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = MistralConfig(
        vocab_size=16, num_hidden_layers=1, sliding_window=4, initializer_range=0.3, **sizes
    )
    flash, eager = (
        AutoModelForCausalLM.from_config(
            copy.copy(config), attn_implementation=name, dtype=torch.float16
        ).cuda()
        for name in ("flash_attention_2", "eager")
    )
    eager.load_state_dict(flash.state_dict())
    return flash, eager


def test_a_padded_batch_and_its_gradients(models):
    tokens = torch.tensor(TOKENS, device="cuda")
    logits = [model(tokens, attention_mask=tokens != 0).logits[tokens != 0] for model in models]
    assert_near(*logits)
    weights = [model.model.layers[0].self_attn.k_proj.weight for model in models]
    assert_near(*(torch.autograd.grad(x.square().mean(), w)[0] for x, w in zip(logits, weights, strict=True)))


def test_packed_sequences(models):
    (flash, eager), parts = models, [torch.tensor([[each for each in row if each]]).cuda() for row in TOKENS]
    positions = torch.cat([torch.arange(part.size(1)) for part in parts])[None].cuda()
    packed = flash(torch.cat(parts, 1), position_ids=positions, use_cache=False).logits
    assert_near(packed, torch.cat([eager(part).logits for part in parts], 1))


@pytest.mark.parametrize("rows", [1, 3])
def test_generate(models, rows):
    tokens = torch.tensor(TOKENS[:rows], device="cuda")
    options = {"max_new_tokens": 4, "pad_token_id": 0, "output_logits": True, "return_dict_in_generate": True}
    flash, eager = (model.generate(tokens, attention_mask=tokens != 0, **options) for model in models)
    assert torch.equal(flash.sequences, eager.sequences)
    # Each model has rounded to float16 in all its layers.
    torch.testing.assert_close(flash.logits, eager.logits, atol=0.02, rtol=0.01)
