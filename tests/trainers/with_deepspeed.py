"""ZeRO at STAGE with FusedAdam, saving into FOLDER."""

import sys

import deepspeed
import task
import torch
import torch.distributed as dist

folder, stage = sys.argv[1:]
CONFIG = {
    "train_batch_size": task.BATCH,
    "gradient_clipping": 0,
    "optimizer": {"type": "AdamW", "params": task.ADAM},
    "zero_optimization": {
        "stage": int(stage),
        "overlap_comm": True,
        "reduce_bucket_size": 5000,
        "stage3_param_persistence_threshold": 0,
    },
}


def train(first):
    model = task.new_model(seed=first)
    engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=CONFIG)
    if first:
        engine.load_checkpoint(folder)
    losses = []
    for step in range(first, task.STEPS):
        tokens = task.share(step, dist.get_rank(), dist.get_world_size()).to(engine.device)
        loss = engine(tokens, labels=tokens).loss
        engine.backward(loss)
        engine.step()
        dist.all_reduce(mean := loss.detach().clone(), dist.ReduceOp.AVG)
        losses.append(mean.item())
        if step + 1 == task.SAVED_STEP:
            engine.save_checkpoint(folder)
    return losses, engine


losses, engine = train(0)
assert isinstance(engine.basic_optimizer, deepspeed.ops.adam.FusedAdam)
assert engine.zero_optimization_stage() == int(stage) and torch.cuda.is_available()
task.report(losses, train(task.SAVED_STEP)[0], engine.module.lm_head.weight)
dist.destroy_process_group()
