"""Trains candidates under an Evaluator. One that trains alone takes exactly the same steps."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from corral._nas.evaluators import Data, Evaluator
from corral._nas.rng import RngScope


class Learner:
    """A candidate, its optimiser and its random state."""

    def __init__(
        self, model: nn.Module, evaluator: Evaluator, seed: int, device: torch.device
    ) -> None:
        self.device = device
        self.evaluator, self.rng = evaluator, RngScope(seed, device)
        with self.rng:
            self.model = model.to(device)
            self.optimizer = evaluator.optimizer(self.model)
        self.total, self.count, self.score = 0.0, 0, math.nan

    def begin(self, part: str) -> None:
        self.model.train(part == "train")
        self.total, self.count = 0.0, 0

    def take(self, part: str, batch: Any) -> None:
        batch = _moved(batch, self.device)
        with self.rng:
            if part == "train":
                self.evaluator.step(self.model, self.optimizer, batch)
                return
            with torch.no_grad():
                values = torch.as_tensor(self.evaluator.measure(self.model, batch))
        self.total += values.double().sum().item()
        self.count += values.numel()

    def conclude(self) -> None:
        if not self.count:
            raise ValueError("the valid data has no example")
        self.score = self.total / self.count


def device_for(place: int) -> torch.device:
    """Assign the worker's GPUs to the members of a batch in turn."""
    count = torch.cuda.device_count()
    return torch.device(f"cuda:{place % count}" if count else "cpu")


def _moved(value: Any, device: torch.device) -> Any:
    """Return a copy on the device. A step may change its batch, which other candidates also get."""
    if isinstance(value, torch.Tensor):
        return value.to(device, copy=True)
    if hasattr(value, "to"):  # it knows which of its parts may move
        return copy.deepcopy(value).to(device)
    if isinstance(value, (list, tuple)):
        items = [_moved(item, device) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    own = copy.copy(value)
    if isinstance(own, MutableMapping):
        own.update({key: _moved(item, device) for key, item in own.items()})
    elif dataclasses.is_dataclass(own):
        for field in dataclasses.fields(own):
            object.__setattr__(own, field.name, _moved(getattr(own, field.name), device))
    else:
        return copy.deepcopy(value)
    return own


def _batches(data: Data, part: str, rng: RngScope) -> Iterator[Any]:
    with rng:
        batches = iter(data.batches(part))
    while True:
        with rng:
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def epochs(
    learners: list[Learner], guard: Callable[[Learner], AbstractContextManager[Any]] = nullcontext
) -> Iterator[int]:
    """Train the learners on the same batches, and yield each epoch's number once it is scored.

    A learner's work runs inside its guard. The guard, or the caller, may remove it from the list.
    """

    def each(step: Callable[..., None], *args: Any) -> None:
        for learner in list(learners):
            with guard(learner):
                step(learner, *args)

    if not learners:
        return
    learners[0].evaluator.data.rewind()
    epoch, rng = 0, RngScope(learners[0].evaluator.data.seed)
    while any(learner.evaluator.data.epochs > epoch for learner in learners):
        data = learners[0].evaluator.data
        for part in "train", "valid":
            each(Learner.begin, part)
            for batch in _batches(data, part, rng):
                each(Learner.take, part, batch)
                if not learners:
                    return
        each(Learner.conclude)
        yield (epoch := epoch + 1)
