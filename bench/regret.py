"""Compares the default strategy's regret with that of Optuna's samplers.

Usage: python bench/regret.py CORRAL_BINARY [--data FOLDER] [--seeds N] [--gp-seeds N] [--keep FILE]
       [--failures SHARE] [--noise SCALE]

The folder holds nas-bench-macro_cifar10.json and nmt-hpo/. Optuna's results follow from its version
and the seed, so --keep saves them for the next run.

With --failures that share of the trials crash, whatever their params. With --noise each score is
off by that multiple of the regret that one random draw in ten beats. Both compare with TPE alone.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy
import optuna
import regret_conditions
from regret_tasks import Function, Table, Task, load

BUDGETS = 50, 100, 200
MULTIVARIATE = "multivariate TPE"
SAMPLERS: dict[str, Callable[..., optuna.samplers.BaseSampler]] = {
    MULTIVARIATE: partial(optuna.samplers.TPESampler, multivariate=True),
    "TPE": partial(optuna.samplers.TPESampler, multivariate=False),
    "CMA-ES": optuna.samplers.CmaEsSampler,
    "GP": optuna.samplers.GPSampler,
}


def regrets(task: Task, losses: list[float]) -> list[float]:
    return [max(0, min(losses[:budget]) - task.least) for budget in BUDGETS]


def ours(task: Task, seed: int) -> list[float]:
    from corral import search

    run = partial(search.run, engine="benchmark", max_trials=BUDGETS[-1], seed=seed, quiet=True)
    if isinstance(task, Table):
        trials = run(task.path, metric=task.metric, mode="max").trials
        return regrets(task, [-trial.score for trial in trials])
    space = {f"x{i}": search.uniform(*bounds) for i, bounds in enumerate(task.bounds)}
    trials = run(lambda params: task.loss(list(params.values())), space, mode="min").trials
    return regrets(task, [trial.score for trial in trials])


def suggester(task: Task) -> Callable[[optuna.Trial], Sequence[float]]:
    if isinstance(task, Function):
        return lambda trial: [
            trial.suggest_float(f"x{i}", *bounds) for i, bounds in enumerate(task.bounds)
        ]
    listed = list(task.rows)
    rows = numpy.array(listed)
    greatest = rows.max(axis=0)

    def suggest(trial: optuna.Trial) -> Sequence[float]:
        row = tuple(
            trial.suggest_int(f"x{i}", 0, int(most))
            if task.ordered
            else trial.suggest_categorical(f"x{i}", range(most + 1))
            for i, most in enumerate(greatest)
        )
        if row in task.rows:
            return row
        # A hole costs Optuna nothing: it gets the nearest row.
        return listed[int((((rows - row) / greatest) ** 2).sum(axis=1).argmin())]

    return suggest


def theirs(task: Task, sampler: str, seed: int) -> list[float]:
    study = optuna.create_study(sampler=SAMPLERS[sampler](seed=seed))
    suggest = suggester(task)
    study.optimize(lambda trial: task.loss(suggest(trial)), n_trials=BUDGETS[-1])
    return regrets(task, [trial.values[0] for trial in study.trials])


class Peers:
    """Optuna's results, each computed once."""

    def __init__(self, keep: Path | None) -> None:
        self.keep = keep
        lines = keep.read_text().splitlines() if keep and keep.exists() else []
        self.known: dict[str, list[float]] = dict(map(json.loads, lines))

    def result(self, name: str, task: Task, sampler: str, seed: int) -> list[float]:
        key = f"{optuna.__version__}/{name}/{sampler}/{seed}"
        if key not in self.known:
            self.known[key] = theirs(task, sampler, seed)
            if self.keep:
                with self.keep.open("a") as file:
                    print(json.dumps([key, self.known[key]]), file=file)
        return self.known[key]


def suits(task: Task, sampler: str) -> bool:
    """CMA-ES samples categories at random."""
    return sampler != "CMA-ES" or isinstance(task, Function) or task.ordered


def cell(values: list[float]) -> str:
    error = statistics.stdev(values) / len(values) ** 0.5
    return f"{statistics.mean(values):.3g} ± {float(f'{error:.1g}'):g}"


def compare(name: str, task: Task, peers: Peers, seeds: int, gp_seeds: int) -> None:
    results = {"Corral": [ours(task, seed) for seed in range(seeds)]}
    for sampler in filter(partial(suits, task), SAMPLERS):
        count = gp_seeds if sampler == "GP" else seeds
        results[sampler] = [peers.result(name, task, sampler, seed) for seed in range(count)]
    for i, budget in enumerate(BUDGETS):
        columns = {who: [run[i] for run in runs] for who, runs in results.items()}
        means = {who: statistics.mean(column) for who, column in columns.items()}
        target = min(mean for who, mean in means.items() if who != "Corral")
        if budget == 100:
            target = min(target, means[MULTIVARIATE] / 2)
        cells = [cell(columns[who]) if who in columns else "-" for who in ("Corral", *SAMPLERS)]
        met = "yes" if means["Corral"] <= target else "**no**"
        print("|", " | ".join([name if i == 0 else "", str(budget), *cells, met]), "|", flush=True)


def compare_clean(tasks: dict[str, Task], peers: Peers, seeds: int, gp_seeds: int) -> None:
    print(f"over {seeds} seeds ({gp_seeds} for GP).\n")
    print("| Problem | Trials | Corral |", " | ".join(SAMPLERS), "| Target met |")
    print("|---|" + "--:|" * (len(SAMPLERS) + 2) + "---|")
    for name, task in tasks.items():
        compare(name, task, peers, seeds, gp_seeds)


def compare_rough(tasks: dict[str, Task], failures: float, noise: float, seeds: int) -> None:
    own = {"Corral": False, **({"Corral with `repeat`": True} if noise else {})}
    peers = MULTIVARIATE, "TPE"
    print(f"over {seeds} seeds of {regret_conditions.TRIALS} trials.\n")
    print("| Problem |", " | ".join([*own, *peers]), "|")
    print("|---|" + "--:|" * (len(own) + len(peers)))
    for name, task in tasks.items():
        conditions = regret_conditions.Conditions(failures, noise * regret_conditions.spread(task))
        corral = partial(regret_conditions.ours, task, conditions)
        peer = partial(regret_conditions.theirs, task, conditions, suggest=suggester(task))
        runs = [partial(corral, repeat=repeat) for repeat in own.values()]
        runs += [partial(peer, sampler=SAMPLERS[sampler]) for sampler in peers]
        cells = [cell([run(seed) for seed in range(seeds)]) for run in runs]
        print("|", " | ".join([name, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare regret with Optuna's.")
    parser.add_argument("corral", type=os.path.abspath)
    parser.add_argument("--data", type=lambda path: Path(path).resolve())
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--gp-seeds", type=int, default=30, help="a GP run takes 20 s")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--failures", type=float, default=0)
    parser.add_argument("--noise", type=float, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
    os.environ["PATH"] = os.path.dirname(args.corral) + os.pathsep + os.environ["PATH"]
    print(f"Optuna {optuna.__version__}. Mean regret and its standard error, ", end="")
    with tempfile.TemporaryDirectory() as os.environ["CORRAL_HOME"]:
        if args.failures or args.noise:
            compare_rough(load(args.data), args.failures, args.noise, args.seeds)
        else:
            compare_clean(load(args.data), Peers(args.keep), args.seeds, args.gp_seeds)


if __name__ == "__main__":
    main()
