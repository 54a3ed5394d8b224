"""Finds the choices of a model space, and captures its graph."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from corral._nas import candidate, evaluators, literals
from corral._nas import mutators as mutation
from corral._nas.candidate import Space
from corral._nas.capture import Capture
from corral._nas.choices import ChoiceIndex
from corral._nas.construction import Construction
from corral._nas.evaluators import Evaluator
from corral._nas.limits import Limit
from corral._nas.mutators import Mutator
from corral._nas.objective import Objective
from corral._nas.values import leaves_in
from corral._sdk.client import ThreadedClient
from corral._search.space import Originals


class Plan:
    """A model space's choices and, if it is captured, its graph."""

    def __init__(
        self, space: Space, evaluator: Any, captured: bool, known: Container[str] = ()
    ) -> None:
        """If a search is being resumed, known holds the labels that it has used."""
        self.space, self.evaluator, self.captured = space, evaluator, captured
        settings = evaluators.settings_of(evaluator) if evaluator else {}
        with literals.recording():
            model = candidate.construct(space, Construction(0, {}, {}))
        self.index = ChoiceIndex(model, settings, known)
        self.parameters, self.sources = self.index.space(), {}
        if not captured:
            return
        with literals.recording():
            capture = Capture(model, self.index)
        encoded, self.sources = Originals().encode(self.parameters), capture.sources
        declared = isinstance(evaluator, Evaluator)
        self.network: dict[str, Any] = {
            "graph": capture.json,
            "options": {
                k: encoded[k]["_value"] for k, c in self.index.choices.items() if c.candidates
            },
            "hyperparameters": [leaf.label for leaf in leaves_in(settings)],
            "unseen": capture.unseen(),
            "declared": declared,
            "pipeline": [leaf.label for leaf in leaves_in(declared and evaluator.data.batch_size)],
        }

    def objective(self, limits: list[Limit], seed: int, mutators: list[Mutator]) -> Objective:
        arguments = self.space, self.evaluator, limits, seed, self.sources
        if not self.captured:
            return Objective(*arguments)
        objective = _Captured(*arguments)
        objective.network, objective.mutators = self.network, mutators
        return objective


class _Captured(Objective):
    """An objective with a graph. The graph and the mutators go to Go, and are not pickled."""

    network: dict[str, Any]
    mutators: list[Mutator]

    def __reduce__(self) -> Any:
        return Objective, (self.space, self.evaluator, self.limits, self.seed, self.sources)

    def _corral_describe(self, request: dict[str, Any], server: ThreadedClient) -> None:
        request["Options"]["objective"]["python"]["network"] = self.network
        request["Mutators"] = mutation.serve(server, self.mutators)
