"""What a worker does with a candidate, or with several that train together."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from corral._nas import evaluators, generated, limits, training, verify
from corral._nas.candidate import Builder, Space
from corral._nas.choices import ChoiceIndex, StoredParams
from corral._nas.evaluators import Evaluator, FunctionalEvaluator
from corral._nas.rng import RngScope
from corral._nas.values import resolve
from corral._search import trial
from corral._search.member import Member
from corral._train import trialcall
from corral._train.function import name_of


@dataclass
class Objective:
    space: Space
    evaluator: Evaluator | FunctionalEvaluator
    limits: list[limits.Limit]
    seed: int
    sources: generated.Sources

    # Every candidate gets the same random numbers, so a loader's generator is left as it is.
    _corral_seeds_itself = True

    def __post_init__(self) -> None:
        self.__name__ = name_of(self.space)

    @property
    def _corral_origin(self) -> SimpleNamespace:
        """What the scores depend on, which is the same under each engine."""
        own = {name: getattr(self, name) for name in ("space", "evaluator", "limits", "seed")}
        return SimpleNamespace(**own, mutators=getattr(self, "mutators", []))

    def _corral_prepare(self) -> None:
        """Do once, in the template, what each forked trial would otherwise do."""
        if isinstance(self.evaluator, Evaluator):
            importlib.import_module("torch._dynamo")  # each trial's optimiser would import it
            with suppress(Exception):  # each trial then tries for itself, and shows the error
                self.evaluator.data.load("train")
                self.evaluator.data.load("valid")

    def __call__(self, params: dict[str, Any]) -> Any:
        call = trialcall.this_call()
        assert call
        if "members" in call.task:
            return self._train_together(call)
        params, seed = StoredParams(call.task["params"]), self.seed_for(call.task)
        make_model = functools.partial(self._make, params, call.task)
        if self.limits:
            limits.check(make_model(), self.limits)
        if isinstance(self.evaluator, FunctionalEvaluator):
            with RngScope(seed):
                keywords = resolve(self.evaluator.keywords, self._sample(params))
                return self.evaluator.function(make_model, **keywords)
        evaluator = evaluators.decided(self.evaluator, self._sample(params))
        learner = training.Learner(make_model(), evaluator, seed, training.device_for(0))
        for _ in training.epochs([learner]):
            trial.report_intermediate_result(learner.score)
        return learner.score

    def seed_for(self, task: dict[str, Any]) -> int:
        """Return the seed that all candidates share, or under repeat the trial's own."""
        return int(task["seed"]) if task.get("repeat") else self.seed

    def _sample(self, params: dict[str, Any]) -> dict[str, Any]:
        return ChoiceIndex(None, evaluators.settings_of(self.evaluator)).sample(params)

    def _make(
        self, params: dict[str, Any], task: dict[str, Any], shared: generated.Shared | None = None
    ) -> nn.Module:
        builder = Builder(self.space, params, self.seed_for(task))
        if "source" not in task:
            return builder.model

        source, unmutated = task["source"], task.get("unmutated", task["source"])

        def check(args: Any, kwargs: Any) -> None:
            plain = generated.GraphModel(builder, unmutated, self.sources)
            plain.install(plain.compiled(unmutated))
            verify.compare(builder.model, plain.model, args, kwargs)

        graph_model = generated.GraphModel(builder, source, self.sources, source != unmutated)
        if shared:
            forward = shared.joined(graph_model, task["rest"])
        else:
            forward = graph_model.compiled(source)
        graph_model.install(forward, check)
        return graph_model.model

    def _train_together(self, call: trialcall.Call) -> None:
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
        params = StoredParams(task["params"])
        if self.limits:
            limits.check(self._make(params, task), self.limits)
        own = shared.setdefault(device, generated.Shared(start)) if start else None
        model = self._make(params, task, own)
        evaluator = evaluators.decided(self.evaluator, self._sample(params))
        return training.Learner(model, evaluator, self.seed_for(task), device)
