"""The benchmarks' DDP workload: steps until stopped, and says when its first step ended.

It also makes any files that its arguments name.
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(64, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
first = True
while True:
    optimizer.zero_grad()
    model(torch.randn(32, 64)).sum().backward()
    optimizer.step()
    if first:
        first = False
        print(f"stepped {dist.get_rank()} {os.getpid()} {time.time()}\n", end="", flush=True)
        for mark in sys.argv[1:]:
            open(mark, "w").close()
    time.sleep(0.01)
