"""Go simulators feed a PyTorch learner, which learns how far a ball flies.

CGO_ENABLED=0 go build -o bin/projectile ./examples/projectile
python examples/projectile/learn.py bin/projectile [slurm]
"""

import sys

import torch
from torch import nn

import corral

program, pool = sys.argv[1], sys.argv[2] if sys.argv[2:] else "local"
corral.connect(pool, distributed_files=[program])
Simulator = corral.go_class(program, "Simulator", wait=False)
simulators = [Simulator(seed) for seed in range(2)]

torch.manual_seed(0)
torch.set_num_threads(1)
model = nn.Sequential(nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 1))
optimiser = torch.optim.Adam(model.parameters(), 1e-2)
steps = 500
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)

# Each simulator works on its next batch while this process learns from the last.
coming = {simulator.random_throws(64): simulator for simulator in simulators}
for _ in range(steps):
    done = corral.wait(coming)[0][0]
    simulator = coming.pop(done)
    coming[simulator.random_throws(64)] = simulator
    batch = {name: torch.from_numpy(array) for name, array in done.get().items()}
    error = (100 * model(batch["launches"] / 25 - 1.5)[:, 0] - batch["distances"]).abs().mean()
    optimiser.zero_grad()
    error.backward()
    optimiser.step()
    schedule.step()
print(f"on new throws, the model is off by {error:.1f} m")
