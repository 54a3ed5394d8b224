"""Trains a small regression with Accelerate, and resumes by itself."""

import hashlib
import os
import sys

import faults
import torch
from accelerate import Accelerator
from accelerate.utils import set_seed

accelerator, saved = Accelerator(), sys.argv[1]
set_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
model, optimizer, data = accelerator.prepare(
    net,
    torch.optim.AdamW(net.parameters(), lr=0.01),
    torch.utils.data.DataLoader(torch.randn(64, 4), batch_size=4),
)
resuming = os.path.exists(saved)
if resuming:
    accelerator.load_state(saved)
    accelerator.print("resuming from", saved)
for epoch in range(resuming, 2):
    for batch in data:
        faults.step()
        optimizer.zero_grad()
        accelerator.backward(model(batch).square().mean())
        optimizer.step()
    if epoch == 0:
        accelerator.save_state(saved)
weights = b"".join(p.detach().cpu().numpy().tobytes() for p in net.parameters())
print("weights", accelerator.num_processes, hashlib.sha256(weights).hexdigest())
del model
accelerator.free_memory()
accelerator.end_training()
