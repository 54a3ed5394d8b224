"""Evaluators that declare their data separately from their training step."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from corral._nas.rng import RngScope
from corral._nas.values import Sample, ValueChoice, resolve


class Data:
    """Training and validation batches, shuffled by a random generator of their own.

    Args:
        train, valid: each a Dataset, or a function that returns one or any iterable of batches. A
            worker calls each function once, and iterates over its result in each epoch.
        epochs, batch_size: these may be choices. The batch size is for a Dataset.
    """

    def __init__(
        self, train: Any, valid: Any, *, epochs: Any = 1, batch_size: Any = 64, seed: int = 0
    ) -> None:
        self.train, self.valid, self.seed = train, valid, seed
        self.epochs, self.batch_size = as_choice(epochs), as_choice(batch_size)
        self._loaded: dict[str, Any] = {}
        self._generators: list[tuple[torch.Generator, torch.Tensor]] = []

    def rewind(self) -> None:
        """Reset the loaders, so that earlier candidates do not affect the batches."""
        for generator, state in self._generators:
            generator.set_state(state)
        for loaded in self._loaded.values():
            if isinstance(loaded, DataLoader):
                loaded._iterator = None  # persistent workers have random states of their own

    def load(self, part: str) -> Any:
        """Return the Dataset or the iterable for "train" or "valid"."""
        if part not in self._loaded:
            source = getattr(self, part)
            with RngScope(self.seed):  # so that the first candidate's batches are like the others'
                loaded = source() if callable(source) else source
            if isinstance(loaded, Iterator) and not isinstance(loaded, Dataset):
                raise TypeError(f"the {part} data can be gone through only once; give a loader")
            self._loaded[part] = loaded
            self._generators += [(one, one.get_state()) for one in _generators_of(loaded)]
        return self._loaded[part]

    def batches(self, part: str) -> Iterable[Any]:
        """Return one epoch of "train" or "valid"."""
        loaded = self.load(part)
        if not isinstance(loaded, Dataset):
            batches: Iterable[Any] = loaded
            return batches
        shuffle = part == "train" and not isinstance(loaded, IterableDataset)
        return DataLoader(loaded, self.batch_size, shuffle)


def _generators_of(holder: Any) -> Iterator[torch.Generator]:
    if isinstance(generator := getattr(holder, "generator", None), torch.Generator):
        yield generator
    for name in "sampler", "batch_sampler":
        if (inner := getattr(holder, name, None)) is not None:
            yield from _generators_of(inner)


def as_choice(value: Any) -> Any:
    """Turn a parameter such as search.loguniform(1e-4, 1) into a choice."""
    return ValueChoice(value) if isinstance(value, Mapping) and "_type" in value else value


class Evaluator:
    """Trains a candidate and measures it after each epoch. The last measurement is the score.

    A subclass defines loss and measure, and perhaps optimizer or step. The keywords become
    attributes, and any attribute may be a choice. Each candidate gets a copy with the chosen
    values.
    """

    lr: Any = 1e-3
    weight_decay: Any = 0.0

    def __init__(self, data: Data, **settings: Any) -> None:
        self.data = data
        vars(self).update({name: as_choice(value) for name, value in settings.items()})

    def optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        """Return the candidate's optimizer. The default is AdamW with lr and weight_decay."""
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        return torch.optim.AdamW(trained, self.lr, weight_decay=self.weight_decay)

    def step(self, model: nn.Module, optimizer: torch.optim.Optimizer, batch: Any) -> None:
        """Train on one batch."""
        optimizer.zero_grad()
        torch.autograd.backward(self.loss(model, batch))
        optimizer.step()

    def loss(self, model: nn.Module, batch: Any) -> torch.Tensor:
        """Return the loss of one batch."""
        raise TypeError(f"{type(self).__name__} must define loss, or step")

    def measure(self, model: nn.Module, batch: Any) -> torch.Tensor:
        """Return a value for each example in a batch. The score is their mean."""
        raise TypeError(f"{type(self).__name__} must define measure")


class Classification(Evaluator):
    """Cross-entropy on batches of inputs and labels. The score is the accuracy."""

    def loss(self, model: nn.Module, batch: Any) -> torch.Tensor:
        return nn.functional.cross_entropy(model(batch[0]), batch[1])

    def measure(self, model: nn.Module, batch: Any) -> torch.Tensor:
        right: torch.Tensor = model(batch[0]).argmax(dim=1) == batch[1]
        return right


class Regression(Evaluator):
    """The mean squared error on batches of inputs and targets, which is also the score."""

    def loss(self, model: nn.Module, batch: Any) -> torch.Tensor:
        return self.measure(model, batch).mean()

    def measure(self, model: nn.Module, batch: Any) -> torch.Tensor:
        errors: torch.Tensor = (model(batch[0]).reshape(batch[1].shape) - batch[1]) ** 2
        return errors


class FunctionalEvaluator:
    """A function that takes make_model, and keywords that may be choices."""

    def __init__(self, function: Callable[..., Any], **keywords: Any) -> None:
        self.function = function
        self.keywords = {name: as_choice(value) for name, value in keywords.items()}


def settings_of(evaluator: Evaluator | FunctionalEvaluator) -> dict[str, Any]:
    """Return the evaluator's settings, which may hold choices, by name."""
    if isinstance(evaluator, FunctionalEvaluator):
        return evaluator.keywords
    data = evaluator.data
    return {"epochs": data.epochs, "batch_size": data.batch_size, **vars(evaluator)}


def decided(evaluator: Evaluator, sample: Sample) -> Evaluator:
    """Return a copy of the evaluator for a candidate. Copies share only the data."""
    own, data = copy.copy(evaluator), copy.copy(evaluator.data)
    settings = resolve(dict(vars(evaluator)), sample)
    shared = {id(part): part for part in (evaluator.data, data.train, data.valid)}
    vars(own).update(copy.deepcopy(settings, shared))
    data.epochs, data.batch_size = resolve((data.epochs, data.batch_size), sample)
    if not isinstance(data.epochs, int) or data.epochs < 1:
        raise ValueError(f"the epochs are a whole number, 1 or more, not {data.epochs!r}")
    own.data = data
    return own
