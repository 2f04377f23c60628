"""FSDP2, saving into FOLDER."""

import sys

import task
import torch
from accelerate import Accelerator, FullyShardedDataParallelPlugin
from torch.distributed.tensor import DTensor

(folder,) = sys.argv[1:]
plugin = FullyShardedDataParallelPlugin(
    fsdp_version=2, auto_wrap_policy="transformer_based_wrap", state_dict_type="SHARDED_STATE_DICT"
)
accelerator = Accelerator(fsdp_plugin=plugin)


def train(first):
    accelerator.free_memory()
    model = task.new_model(seed=first)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), **task.ADAM))
    if first:
        accelerator.load_state(folder)
    losses = []
    for step in range(first, task.STEPS):
        tokens = task.share(step, accelerator.process_index, accelerator.num_processes).to(accelerator.device)
        loss = model(tokens, labels=tokens).loss
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(accelerator.reduce(loss.detach(), "mean").item())
        if step + 1 == task.SAVED_STEP:
            accelerator.save_state(folder)
    return losses, model.model.layers[0].mlp.up_proj.weight


losses, weight = train(0)
assert isinstance(weight, DTensor) and weight.to_local().numel() * 2 == weight.numel()
task.report(losses, train(task.SAVED_STEP)[0], weight.to_local())
accelerator.end_training()
