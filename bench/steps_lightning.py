"""steps.py on Lightning: a small module that saves every 10 steps, and resumes."""

import os
import time
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer, self.first = torch.nn.Linear(64, 10), True

    def training_step(self, batch: torch.Tensor) -> Any:
        return self.layer(batch).square().mean()

    def on_train_batch_end(self, *args: Any) -> None:
        if self.first:
            print(f"stepped {self.global_rank} {os.getpid()} {time.time()}\n", end="", flush=True)
        self.first = False
        time.sleep(0.01)

    def on_train_epoch_start(self) -> None:
        if not self.first:  # an epoch has ended, and so been saved
            print("saved\n", end="", flush=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01)


ranks = int(os.environ["WORLD_SIZE"])
data = torch.utils.data.DataLoader[Any](torch.randn(320 * ranks, 64), batch_size=32)  # type: ignore[arg-type]
lightning.Trainer(
    accelerator="cpu",
    devices=ranks,
    max_epochs=-1,
    logger=False,
    enable_progress_bar=False,
    callbacks=[ModelCheckpoint("out", save_last=True)],
).fit(Model(), data, ckpt_path="out/last.ckpt" if os.path.exists("out/last.ckpt") else None)
