"""DDP, saving into FOLDER. Lightning starts the second process itself."""

import sys

import lightning
import task
import torch
from torch.utils.data import DataLoader

(folder,) = sys.argv[1:]


class Learner(lightning.LightningModule):
    """An epoch is one step, so that resuming needs no place within the data."""

    def __init__(self, seed):
        super().__init__()
        self.model, self.losses = task.new_model(seed), []

    def train_dataloader(self):
        return DataLoader(task.share(self.current_epoch), task.BATCH // 2)

    def training_step(self, tokens):
        loss = self.model(tokens, labels=tokens).loss
        self.losses.append(self.all_gather(loss).mean().item())
        self.seen = loss.detach()
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), **task.ADAM)


def train(seed, checkpoint):
    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", save_top_k=-1, enable_version_counter=False
    )
    trainer = lightning.Trainer(
        accelerator="gpu", devices=2, strategy="ddp", max_epochs=task.STEPS, callbacks=[saving], logger=False,
        reload_dataloaders_every_n_epochs=1, enable_progress_bar=False,
    )  # fmt: skip
    trainer.fit(learner := Learner(seed), ckpt_path=checkpoint)
    return learner


whole = train(0, None)
task.report(whole.losses, train(1, f"{folder}/step={task.SAVED_STEP}.ckpt").losses, whole.seen)
