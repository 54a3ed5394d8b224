"""Two ranks agree on a weight, which the first step takes from 0 to their mean target."""

import os

import torch
import torch.distributed as dist

from corral import train

dist.init_process_group("gloo")
weight = torch.zeros(1, requires_grad=True)
((weight - 2 * dist.get_rank()) ** 2 / 2).sum().backward()
dist.all_reduce(weight.grad)
step = -weight.grad.item() / dist.get_world_size()
train.report({"weight": step})
print(f"weight {step} as {'root' if os.getuid() == 0 else 'a user'}")
dist.destroy_process_group()
