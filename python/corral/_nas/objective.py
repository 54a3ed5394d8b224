"""What a worker does with a candidate, or with several that train together."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from corral._nas import evaluators, generated, limits, proof, training
from corral._nas.candidate import Builder, Space
from corral._nas.chance import Chance
from corral._nas.evaluators import Evaluator, FunctionalEvaluator
from corral._nas.survey import Survey
from corral._nas.values import resolve
from corral._search import trial
from corral._search.member import Member
from corral._train.function import name_of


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
        make_model = functools.partial(self._make, params, call.task)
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

    def _make(self, params: dict[str, Any], task: dict[str, Any]) -> nn.Module:
        builder = Builder(self.space, params, self.seed)
        if "source" not in task:
            return builder.model
        make = functools.partial(generated.instantiate, task["source"], builder, self.sources)
        model = make()
        if not task.get("mutated"):
            proof.demand(model, task["source"], lambda: (builder.model, make()))
        return model

    def _train_together(self, call: trial.Call) -> None:
        members: dict[training.Learner, Member] = {}
        shared: dict[torch.device, generated.Shared] = {}
        for place in range(len(call.task["members"])):
            with Member(call, place) as member:
                members[self._learner(member, call.task.get("source"), shared)] = member
        learners = list(members)

        @contextmanager
        def guard(learner: training.Learner) -> Iterator[Member]:
            with members[learner] as member:
                yield member
            if member.ended:
                learners.remove(learner)
                del members[learner]

        for epoch in training.epochs(learners, guard):
            for learner in list(learners):
                with guard(learner) as member:
                    trial.report_intermediate_result(learner.score)
                    if epoch == learner.evaluator.data.epochs:
                        trial.report_final_result(learner.score)
                        member.leave(None)

    def _learner(
        self, member: Member, start: str | None, shared: dict[torch.device, generated.Shared]
    ) -> training.Learner:
        assert isinstance(self.evaluator, Evaluator)
        task, device = member.task, training.device_for(member.place)
        if self.limits:
            limits.check(self._make(member.params, task), self.limits)
        model = self._make(member.params, task)
        if start:
            shared.setdefault(device, generated.Shared(start)).join(model, task["rest"])
        evaluator = evaluators.decided(self.evaluator, self._sample(member.params))
        return training.Learner(model, evaluator, self.seed, device)
