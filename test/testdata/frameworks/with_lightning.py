"""Plain Lightning. Its second rank dies once."""

import os
import signal

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        if (self.current_epoch, self.global_rank, resuming) == (2, 1, False):
            os.kill(os.getpid(), signal.SIGKILL)
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


resuming = os.path.exists("saved/last.ckpt")
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    devices=1,
    num_nodes=2,
    max_epochs=4,
    logger=False,
    enable_progress_bar=False,
    callbacks=[ModelCheckpoint("saved", save_last=True)],
)
data = torch.utils.data.DataLoader(torch.randn(16, 4), batch_size=4)
trainer.fit(Model(), data, ckpt_path="saved/last.ckpt" if resuming else None)
print(f"{trainer.world_size} ranks, {trainer.global_step} steps, {'resumed' if resuming else ''}")
