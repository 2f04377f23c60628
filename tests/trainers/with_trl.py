"""LoRA, saving into FOLDER. It runs in one process on the CPU too."""

import os
import sys

import datasets
import peft
import pyarrow
import task
import tokenizers
import torch
import transformers
import trl

(folder,) = sys.argv[1:]
vocabulary = tokenizers.models.WordLevel({str(word): word for word in range(task.WORDS)}, unk_token="0")
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=tokenizers.Tokenizer(vocabulary), pad_token="1", eos_token="2"
)
# With a fingerprint of its own: dill, which would compute one, cannot pickle every pyarrow's tables.
data = datasets.Dataset(pyarrow.table({"input_ids": task.TOKENS.tolist()}), fingerprint="tokens")


def train(checkpoint):
    arguments = trl.SFTConfig(
        folder, max_steps=task.STEPS, save_steps=task.SAVED_STEP, logging_steps=1, learning_rate=1e-2,
        per_device_train_batch_size=task.BATCH // int(os.environ.get("WORLD_SIZE", 1)), bf16=False,
        use_cpu=not torch.cuda.is_available(), report_to=[], disable_tqdm=True,
    )  # fmt: skip
    trainer = trl.SFTTrainer(
        task.new_model(),
        arguments,
        train_dataset=data,
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.accelerator.wait_for_everyone()
    trained = {name: each for name, each in trainer.model.named_parameters() if each.requires_grad}
    assert trained and all("lora" in name for name in trained)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry], trained.popitem()[1]


losses, weight = train(None)
task.report(losses, train(f"{folder}/checkpoint-{task.SAVED_STEP}")[0][task.SAVED_STEP :], weight)
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
