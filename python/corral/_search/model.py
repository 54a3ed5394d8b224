"""A trial, as Python sees it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from corral._search.space import Originals
from corral._train.metrics import decode


class Cause(NamedTuple):
    """Why a trial has no score. output is its traceback or its last lines."""

    reason: str
    message: str
    output: str = ""


class Model:
    """One trial. An engine keeps the models that were submitted to it up to date."""

    __module__ = "corral.search"

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.params = dict(params)
        """The trial's parameters."""
        self.id: int | None = None
        self.state = "queued"
        """One of "queued", "running", "trained", "failed", "stopped" and "invalid"."""
        self.score: Any = None
        """Once it is trained, a number, or a list with a number for each metric."""
        self.seed: int | None = None
        """The seed that it ran with."""
        self.repeats = 0
        """How many trials were trained with the same params."""
        self.mean: Any = None
        """The mean score of those trials."""
        self.stderr: Any = None
        """The standard error of that mean."""
        self.outdated = False
        """Whether it ran under an earlier version of the objective, and so is not ranked."""
        self.metrics: dict[str, Any] = {}
        """Its final result, if that was a dict."""
        self.curve: list[float] = []
        """Its intermediate results."""
        self.cause: Cause | None = None
        """Why it has no score, if it has ended without one."""
        self.duration = 0.0
        self.attempts = 0
        self.job: str | None = None
        self.network = ""
        """Under the base or cgo engine, the hash of its graph."""
        self.note = ""
        """Under the cgo engine, what it was trained together with, or why it ran alone."""
        self.mutations: list[dict[str, Any]] = []
        self.twin: int | None = None
        """The id of an identical network whose result it reuses."""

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
    """Convert to floats, since JSON drops the point from a whole number."""
    if score is None:
        return None
    return [*map(float, score)] if type(score) is list else float(score)


def update(model: Model, view: dict[str, Any]) -> Model:
    """Update a model from Go's view of it."""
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
    model.state = view["state"]  # last, since another thread may be polling it
    return model


def model_of(view: dict[str, Any], originals: Originals) -> Model:
    return update(Model(originals.restore(view["params"])), view)
