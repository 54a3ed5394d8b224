"""An actor that plays CartPole with whatever policy it is given. It needs no PyTorch."""

import gymnasium
import numpy as np
from numpy.typing import NDArray

import corral

Array = NDArray[np.float32]


@corral.remote_class(wait=False, max_restarts=2, max_retries=2, max_memory=500)
class Player:
    def __init__(self, seed: int) -> None:
        self.env = gymnasium.make("CartPole-v1")
        self.env.reset(seed=seed)
        self.random = np.random.default_rng(seed)

    def play(self, weights: list[Array], steps: int) -> list[tuple[Array, Array, bool]]:
        """Play whole episodes for at least that many steps.

        Returns each one's states, its actions, and whether the pole fell.
        """
        episodes = []
        while steps > 0:
            states, actions = [self.env.reset()[0]], []
            fell = timed_out = False
            while not (fell or timed_out):
                actions.append(self.act(weights, states[-1]))
                state, _, fell, timed_out, _ = self.env.step(actions[-1])
                states.append(state)
            episodes.append((np.stack(states), np.array(actions, np.float32), fell))
            steps -= len(actions)
        return episodes

    def act(self, weights: list[Array], state: Array) -> int:
        inner, inner_bias, outer, outer_bias = weights
        logit = outer @ np.tanh(inner @ state + inner_bias) + outer_bias
        return int(self.random.logistic() < logit[0])
