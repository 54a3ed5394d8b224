"""Compares the default strategy's regret with that of Optuna's TPE, among crashes and noise."""

import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from regret_tasks import Function, Table, Task

TRIALS = 100


class CrashError(Exception):
    pass


@dataclass(frozen=True)
class Conditions:
    """Failures is the share of trials that crash, and noise the deviation of their scores."""

    failures: float
    noise: float


def spread(task: Task) -> float:
    """Return the regret that one random draw in ten beats, as a scale for noise."""
    if isinstance(task, Table):
        losses = [-score for score in task.rows.values()]
    else:
        draw = random.Random(0).uniform
        losses = [task.loss([draw(*bounds) for bounds in task.bounds]) for _ in range(10_000)]
    return statistics.quantiles(losses, n=10)[0] - task.least


class Trials:
    """One search's luck, which is the same for its nth trial whoever proposes that."""

    def __init__(self, conditions: Conditions, seed: int) -> None:
        self.conditions, self.luck = conditions, random.Random(seed)
        self.scores: dict[tuple[float, ...], list[float]] = {}
        self.losses: dict[tuple[float, ...], float] = {}

    def run(self, point: Sequence[float], loss: float) -> float:
        crashes, noise = self.luck.random() < self.conditions.failures, self.luck.gauss(0, 1)
        if crashes and self.scores:  # a search whose first trials all crash ends
            raise CrashError
        score = loss + self.conditions.noise * noise
        self.scores.setdefault(tuple(point), []).append(score)
        self.losses[tuple(point)] = loss
        return score

    def winner(self) -> float:
        """Return the true loss of the params with the best mean score."""
        return self.losses[min(self.scores, key=lambda point: statistics.mean(self.scores[point]))]


def ours(task: Task, conditions: Conditions, seed: int, repeat: bool = False) -> float:
    from corral import search

    trials, constraints = Trials(conditions, seed), []
    if isinstance(task, Function):
        space = {f"x{i}": search.uniform(*bounds) for i, bounds in enumerate(task.bounds)}
    else:
        columns = enumerate(zip(*task.rows, strict=True))
        space = {f"x{i}": search.choice(*sorted(set(column))) for i, column in columns}
        # The constraint leaves out the table's holes.
        number = " + ".join(f"{name} * {100**i}" for i, name in enumerate(space))
        numbers = [sum(value * 100**i for i, value in enumerate(row)) for row in task.rows]
        constraints = [f"int({number}) in {numbers}"]

    def objective(params: dict[str, Any]) -> float:
        point = tuple(params[name] for name in space)
        return trials.run(point, task.loss(point))

    search.run(
        objective,
        space,
        mode="min",
        engine="benchmark",
        constraints=constraints,
        max_trials=TRIALS,
        seed=seed,
        repeat=repeat,
        quiet=True,
    )
    return max(0, trials.winner() - task.least)


def theirs(
    task: Task,
    conditions: Conditions,
    seed: int,
    sampler: Callable[..., optuna.samplers.BaseSampler],
    suggest: Callable[[optuna.Trial], Sequence[float]],
) -> float:
    trials = Trials(conditions, seed)

    def objective(trial: optuna.Trial) -> float:
        point = suggest(trial)
        return trials.run(point, task.loss(point))

    study = optuna.create_study(sampler=sampler(seed=seed))
    study.optimize(objective, n_trials=TRIALS, catch=CrashError)
    return max(0, trials.winner() - task.least)
