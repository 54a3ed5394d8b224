"""Plain Accelerate. Its second rank dies once."""

import os
import signal

import torch
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
net = torch.nn.Linear(4, 1)
model, optimizer, data = accelerator.prepare(
    net,
    torch.optim.SGD(net.parameters(), lr=0.1),
    torch.utils.data.DataLoader(torch.randn(16, 4), batch_size=4),
)
resuming = os.path.exists("saved")
if resuming:
    accelerator.load_state("saved")
for batch in data:
    optimizer.zero_grad()
    accelerator.backward(model(batch).square().mean())
    optimizer.step()
if not resuming:
    accelerator.save_state("saved")
    accelerator.wait_for_everyone()
    if accelerator.process_index == 1:
        os.kill(os.getpid(), signal.SIGKILL)
ranks = accelerator.gather(torch.tensor([accelerator.process_index])).tolist()
one, other = accelerator.gather(net.weight.detach())
accelerator.print(f"gathered {ranks}, {'in step' if one.equal(other) else 'apart'}")
del model
accelerator.free_memory()
accelerator.end_training()
