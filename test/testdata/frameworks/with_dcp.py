"""torch.distributed.checkpoint, with each rank's files reported. Its second rank dies once."""

import os
import signal
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from corral import train

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2,))
folder = train.get_checkpoint()
values = torch.zeros(4, dtype=torch.int64) if folder else torch.arange(4)
state = {"values": distribute_tensor(values, mesh, [Shard(0)])}
if folder:
    dcp.load(state, checkpoint_id=folder)
    shards = len(list(folder.glob("*.distcp")))
    print(f"restored {state['values'].full_tensor().tolist()} from {shards} shards")
else:
    with tempfile.TemporaryDirectory() as own:
        dcp.save(state, checkpoint_id=own)
        train.report({}, checkpoint=own)
    train.barrier()
    if dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
dist.barrier()
dist.destroy_process_group()
