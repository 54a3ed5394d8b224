"""What a worker does with a candidate, or with several that train together."""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from corral._nas import evaluators, generated, limits, training
from corral._nas.candidate import Builder, Space
from corral._nas.chance import Chance
from corral._nas.evaluators import Evaluator, FunctionalEvaluator
from corral._nas.survey import Survey
from corral._nas.values import resolve
from corral._search import trial
from corral._search.worker import failure_of
from corral._train.function import name_of
from corral._train.metrics import encode_value


@dataclass
class Objective:
    space: Space
    evaluator: Evaluator | FunctionalEvaluator
    limits: list[limits.Limit]
    seed: int
    sources: generated.Sources

    def __post_init__(self) -> None:
        self.__name__ = name_of(self.space)

    def __call__(self, params: dict[str, Any]) -> Any:
        call = trial.this_call()
        assert call
        if "members" in call.task:
            return self._train_together(call)
        make_model = functools.partial(self._make, params, call.task.get("source"))
        if self.limits:
            limits.check(make_model(), self.limits)
        if isinstance(self.evaluator, FunctionalEvaluator):
            with Chance(self.seed):
                keywords = resolve(self.evaluator.keywords, self._sample(params))
                return self.evaluator.function(make_model, **keywords)
        evaluator = evaluators.decided(self.evaluator, self._sample(params))
        learner = training.Learner(make_model(), evaluator, self.seed, training.device_for(0))
        for _ in training.epochs([learner]):
            trial.report_intermediate_result(learner.score)
        return learner.score

    def _sample(self, params: dict[str, Any]) -> dict[str, Any]:
        return Survey(None, evaluators.settings_of(self.evaluator)).sample(params)

    def _make(self, params: dict[str, Any], source: str | None) -> nn.Module:
        builder = Builder(self.space, params, self.seed)
        return generated.instantiate(source, builder, self.sources) if source else builder.model

    def _train_together(self, call: trial.Call) -> None:
        places: dict[training.Learner, int] = {}
        shared: dict[torch.device, generated.Shared] = {}

        def leave(place: int, error: Exception | None) -> None:
            call.tell(place, "left", json.dumps(error and failure_of(error)))

        for place, task in enumerate(call.task["members"]):
            try:
                places[self._learner(task, training.device_for(place), call, shared)] = place
            except Exception as error:
                leave(place, error)
        learners = list(places)

        def fail(learner: training.Learner, error: Exception) -> None:
            leave(places.pop(learner), error)

        for epoch in training.epochs(learners, fail):
            for learner in list(learners):
                place, score = places[learner], encode_value(learner.score)
                stopped = call.tell(place, "intermediate", score)
                if not stopped and epoch == learner.evaluator.data.epochs:
                    call.tell(place, "final", score)
                if stopped or epoch == learner.evaluator.data.epochs:
                    learners.remove(learner)
                    leave(places.pop(learner), None)

    def _learner(
        self, task: Any, device: torch.device, call: trial.Call, shared: dict[torch.device, Any]
    ) -> training.Learner:
        assert isinstance(self.evaluator, Evaluator)
        builder = Builder(self.space, task["params"], self.seed)
        model = generated.instantiate(task["source"], builder, self.sources)
        if self.limits:
            limits.check(generated.instantiate(task["whole"], builder, self.sources), self.limits)
        if start := call.task.get("source"):
            if device not in shared:
                shared[device] = generated.Shared(
                    generated.instantiate(start, builder, self.sources)
                )
            model = generated.Joined(shared[device], model, device)
        evaluator = evaluators.decided(self.evaluator, self._sample(task["params"]))
        return training.Learner(model, evaluator, self.seed, device)
