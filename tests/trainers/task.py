"""What every trainer here is given to learn. Run by itself, it trains in one plain process, on the CPU."""

import json
import os

import torch
from transformers import LlamaConfig, LlamaForCausalLM

STEPS, SAVED_STEP, BATCH, WORDS = 6, 3, 4, 64
ADAM = {"lr": 1e-2, "weight_decay": 0.1, "eps": 1e-6}
# Few words, so that the loss falls within these steps.
TOKENS = torch.randint(3, 12, (STEPS * BATCH, 16), generator=torch.Generator().manual_seed(0))


def new_model(seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=WORDS, use_cache=False, **sizes))


def share(step, rank=0, ranks=1):
    return TOKENS[step * BATCH : (step + 1) * BATCH][rank::ranks]


def report(losses, resumed, weight, **facts):
    """`resumed` are the losses after SAVED_STEP, from its checkpoint and a model that began elsewhere."""
    facts |= {"losses": losses, "resumed": resumed, "device": repr(weight.device)}
    os.write(1, f"\nresults {json.dumps(facts)}\n".encode())


if __name__ == "__main__":
    model, losses = new_model(), []
    optimizer = torch.optim.AdamW(model.parameters(), **ADAM)
    for step in range(STEPS):
        loss = model(share(step), labels=share(step)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    report(losses, None, model.lm_head.weight)
