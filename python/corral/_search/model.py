"""A trial, as Python sees it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from corral._search.space import Originals
from corral._train.metrics import decode


class Cause(NamedTuple):
    """Why a model was not trained. The output is its traceback or its last lines."""

    reason: str
    message: str
    output: str = ""


class Model:
    """One trial. An engine keeps a model that it has been given up to date."""

    __module__ = "corral.search"

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.params = dict(params)
        self.id: int | None = None
        self.state = "queued"
        """Queued, running, trained, failed, stopped or invalid, in lower case."""
        self.score: Any = None
        """Once it is trained, a number, or a list with one for each metric."""
        self.seed: int | None = None
        """The one that it ran with."""
        self.repeats = 0
        self.mean: Any = None
        self.stderr: Any = None
        """How many trials were trained with its params, their mean, and its standard error."""
        self.outdated = False
        """Whether it ran under an earlier version of the objective, and so is not ranked."""
        self.metrics: dict[str, Any] = {}
        """Its final result, if that was a dict."""
        self.curve: list[float] = []
        """Its intermediate results."""
        self.cause: Cause | None = None
        self.duration = 0.0
        self.attempts = 0
        self.job: str | None = None
        self.network = self.note = ""
        """Under a graph engine, its graph's hash, and what cgo has fused it with, or why not."""
        self.mutations: list[dict[str, Any]] = []
        self.twin: int | None = None
        """The id of the model whose result it has, being the same network."""

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    # NNI's names.
    status = property(lambda self: self.state)
    metric = property(lambda self: self.score)
    intermediate_metrics = property(lambda self: self.curve)

    def __repr__(self) -> str:
        outcome = repr(self.cause.message if self.cause else self.score)
        return f"<Model {self.id} {self.state} {outcome} {self.params}>"


def _floats(score: Any) -> Any:
    """JSON has dropped the point from a whole number."""
    if score is None:
        return None
    return [*map(float, score)] if type(score) is list else float(score)


def update(model: Model, view: dict[str, Any]) -> Model:
    """Give a model what Go says of it."""
    model.id, model.seed, model.score = view["id"], view.get("seed"), _floats(view["score"])
    model.metrics, model.outdated = decode(view.get("metrics", {})), "outdated" in view
    model.repeats, model.mean, model.stderr = int(model.score is not None), model.score, None
    if repeats := view.get("repeats"):
        model.repeats, model.mean = repeats["count"], _floats(repeats["mean"])
        model.stderr = _floats(repeats["stderr"])
    model.curve = [math.nan if value is None else float(value) for value in view["curve"]]
    model.cause = view["cause"] and Cause(**view["cause"])
    model.duration, model.attempts, model.job = view["duration"], view["attempts"], view.get("job")
    model.network, model.note = view.get("network", ""), view.get("note", "")
    model.mutations, model.twin = view.get("mutations", []), view.get("twin")
    model.state = view["state"]  # last, for a thread that watches it
    return model


def model_of(view: dict[str, Any], originals: Originals) -> Model:
    return update(Model(originals.restore(view["params"])), view)
