"""One measurement of a search, which it prints. Usage: python tuning_work.py WORK"""

import json
import os
import sys
import time
from typing import Any

FLOATS = [f"x{i}" for i in range(8)]
MANY = 100_000


def stamp(_: object) -> float:
    """A trivial trial. Its score is the time, so that no tool's start-up counts."""
    return time.time()


def rate(stamps: list[float]) -> float:
    return (len(stamps) - 1) / (max(stamps) - min(stamps))


def sphere(params: dict[str, float]) -> float:
    return sum((params[name] - 1) ** 2 for name in FLOATS)


def ours(objective: Any, trials: int, **options: Any) -> Any:
    from corral import search

    space = dict.fromkeys(FLOATS, search.uniform(-5, 5))
    return search.run(objective, space, mode="min", max_trials=trials, quiet=True, **options)


def theirs(objective: Any, trials: int, sampler: str, storage: str | None) -> tuple[Any, float]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    began = time.perf_counter()
    chosen = (
        optuna.samplers.TPESampler(multivariate=True)
        if sampler == "tpe"
        else optuna.samplers.RandomSampler()
    )
    study = optuna.create_study(sampler=chosen, storage=storage)
    study.optimize(lambda t: objective({x: t.suggest_float(x, -5, 5) for x in FLOATS}), trials)
    return study, time.perf_counter() - began


def trivial_corral() -> float:
    return rate([t.score for t in ours(stamp, 5000, strategy="random", concurrency=2).trials])


def forked_corral(objective: Any = None, trials: int = 2000) -> float:
    """Trivial trials that could change their process, and so each get a fork."""
    calls: list[object] = []

    def counting(params: object) -> float:
        calls.append(objective and objective(params))
        return time.time()

    return rate([t.score for t in ours(counting, trials, strategy="random", concurrency=2).trials])


def torch_corral() -> float:
    import torch

    return forked_corral(lambda _: torch.zeros(1), 300)


def trivial_optuna() -> float:
    study, _ = theirs(stamp, 200, "random", f"sqlite:///{os.getpid()}.db")
    return rate([trial.value for trial in study.trials])


def trivial_ray() -> float:
    import ray
    from ray import tune

    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    results = tune.Tuner(
        lambda params: {"at": time.time()},
        param_space={name: tune.uniform(-5, 5) for name in FLOATS},
        tune_config=tune.TuneConfig(num_samples=300, reuse_actors=True, max_concurrent_trials=2),
        run_config=tune.RunConfig(storage_path=os.path.abspath("ray"), verbose=0),
    ).fit()
    return rate(list(results.get_dataframe()["at"]))


def tpe_corral() -> float:
    began = time.perf_counter()
    ours(sphere, 1000, strategy="tpe", engine="benchmark")
    return time.perf_counter() - began


def tpe_optuna() -> float:
    return theirs(sphere, 1000, "tpe", None)[1]


def long_search() -> list[float]:
    """Return the rates of its first and last tenths."""
    trials = ours(stamp, MANY, strategy="random", concurrency=2, name="long").trials
    stamps = [trial.score for trial in trials]
    return [rate(stamps[: MANY // 10]), rate(stamps[-MANY // 10 :])]


def long_surrogate() -> list[float]:
    """Return the default strategy's rates after 1,000 trials, and after the long search's."""
    rates = []
    ours(stamp, 1000, strategy="random", name="short")
    for name, known in ("short", 1000), ("long", MANY):
        trials = ours(stamp, known + 320, name=name, resume=True).trials
        rates.append(rate([trial.score for trial in trials[-300:]]))
    return rates


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
