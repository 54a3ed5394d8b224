"""Solves CartPole with PPO: remote actors play, and this process learns.

python solve.py                  # on this machine
python solve.py slurm --nodes 2
python solve.py kubernetes --nodes 2 --image IMAGE   # one that has Gymnasium
"""

import argparse
import statistics
import sys
from collections import deque
from typing import Any

import torch
from rollout import Array, Player
from torch import nn

import corral

# Gymnasium calls it solved at this mean length, over this many episodes in a row.
SOLVED, EPISODES = 475, 100
DISCOUNT, TRACE, CLIP = 0.98, 0.9, 0.2


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 1))


class Learner:
    def __init__(self) -> None:
        self.policy, self.value = network(), network()
        self.optimiser = torch.optim.Adam(
            [*self.policy.parameters(), *self.value.parameters()], 3e-3
        )

    def weights(self) -> list[Array]:
        return [parameter.detach().numpy() for parameter in self.policy.parameters()]

    def log_chance(self, states: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        return nn.functional.logsigmoid(self.policy(states)[:, 0] * (2 * actions - 1))

    @torch.no_grad()
    def advantages(self, states: Array, fell: bool) -> torch.Tensor:
        values = self.value(torch.from_numpy(states))[:, 0].tolist()
        values[-1] *= not fell
        backwards = [0.0]
        for step in reversed(range(len(values) - 1)):
            surprise = 1 - DISCOUNT + DISCOUNT * values[step + 1] - values[step]
            backwards.append(surprise + DISCOUNT * TRACE * backwards[-1])
        return torch.tensor(backwards[:0:-1])

    def learn(self, episodes: list[tuple[Array, Array, bool]]) -> None:
        states = torch.cat([torch.from_numpy(states[:-1]) for states, _, _ in episodes])
        actions = torch.cat([torch.from_numpy(actions) for _, actions, _ in episodes])
        advantages = torch.cat([self.advantages(states, fell) for states, _, fell in episodes])
        with torch.no_grad():
            before, returns = (
                self.log_chance(states, actions),
                self.value(states)[:, 0] + advantages,
            )
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        for _ in range(6):
            for batch in torch.randperm(len(states)).chunk(8):
                ratio = (self.log_chance(states[batch], actions[batch]) - before[batch]).exp()
                clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
                gain = torch.minimum(ratio * advantages[batch], clipped * advantages[batch])
                miss = self.value(states[batch])[:, 0] - returns[batch]
                self.optimiser.zero_grad()
                torch.autograd.backward(miss.square().mean() - gain.mean())
                self.optimiser.step()


def main() -> None:
    parser = argparse.ArgumentParser(description="Solve CartPole with remote actors.")
    parser.add_argument("pool", nargs="?", default="local", help="a scheduler, or a pool's handle")
    parser.add_argument("--nodes", type=int)
    parser.add_argument("--image")
    parser.add_argument("--actors", type=int, default=4)
    options = parser.parse_args()

    corral.connect(options.pool, nodes=options.nodes, image=options.image)
    players: list[Any] = [Player(seed) for seed in range(options.actors)]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    learner = Learner()
    lengths: deque[int] = deque(maxlen=EPISODES)
    for update in range(200):
        weights = corral.put(learner.weights())
        played = corral.get([player.play(weights, 1000) for player in players])
        episodes = [episode for part in played for episode in part]
        lengths.extend(len(actions) for _, actions, _ in episodes)
        mean = statistics.mean(lengths)
        if len(lengths) == EPISODES and mean >= SOLVED:
            print(
                f"solved after {update} updates: the last {EPISODES} episodes averaged {mean:.0f}"
            )
            return
        if update % 5 == 0:
            print(f"update {update}: episodes last {mean:.0f} steps")
        learner.learn(episodes)
    sys.exit("not solved")


if __name__ == "__main__":
    main()
