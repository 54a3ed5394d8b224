"""Rules that reject a candidate before it is trained."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import nn

from corral._nas import candidate
from corral._search.trial import InvalidModelError
from corral._train.function import name_of

Limit = Callable[[nn.Module], object]


def max_parameters(most: float) -> Limit:
    """A limit on the number of elements in a candidate's parameters."""

    def within_its_parameters(model: nn.Module) -> bool:
        return candidate.count_parameters(model) <= most

    within_its_parameters.__name__ = f"max_parameters({most})"
    return within_its_parameters


def max_flops(most: float, example: Any) -> Limit:
    """A limit on a candidate's multiply-adds. The example is an input, or a tuple of inputs."""

    def within_its_flops(model: nn.Module) -> bool:
        return candidate.count_flops(model, example) <= most

    within_its_flops.__name__ = f"max_flops({most})"
    return within_its_flops


def check(model: nn.Module, limits: list[Limit]) -> None:
    for limit in limits:
        if not limit(model):
            raise InvalidModelError(f"it fails the limit {name_of(limit)}")
