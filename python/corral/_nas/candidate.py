"""Builds the plain module that some choices stand for, and measures it."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from corral._nas.chance import Chance
from corral._nas.modules import Frozen, Mutable, Undecided
from corral._nas.survey import Survey, attributes, branches, walk
from corral._nas.values import Sample, has_choices, resolve

Space = Callable[[], nn.Module]


def construct(space: Space) -> nn.Module:
    if isinstance(space, nn.Module):
        import copy

        return copy.deepcopy(space)
    model = space()
    if not isinstance(model, nn.Module):
        raise TypeError(f"a model space makes an nn.Module, not a {type(model).__name__}")
    return model


def build(space: Space, choices: Sample, seed: int | None = None) -> nn.Module:
    """Return the plain module for some choices, such as a trial's params.

    With a seed its weights are the same each time, and the random state is left as it was.
    """
    return Builder(space, choices, seed).model


class Builder:
    """Its model is a candidate, and it knows that one's modules by their paths in the space."""

    def __init__(self, space: Space, choices: Sample, seed: int | None) -> None:
        self.seed = seed
        with Chance(seed):
            undecided = construct(space)
        self.survey = Survey(undecided)
        self.sample = self.survey.sample(choices)
        self.modules = dict(walk(undecided))
        self.paths = {id(module): path for path, module in reversed(self.modules.items())}
        # It keeps each module too, so that no other gets its id.
        self.settled: dict[int, tuple[nn.Module, nn.Module]] = {}
        self.model = self.settle(undecided)

    def settle(self, module: nn.Module) -> nn.Module:
        if id(module) not in self.settled:
            self.settled[id(module)] = module, self._decide(module)
        return self.settled[id(module)][1]

    def _decide(self, module: nn.Module) -> nn.Module:
        if isinstance(module, Mutable):
            # Its weights do not depend on the choices before it.
            path = self.paths.get(id(module), "")
            with Chance(None if self.seed is None else zlib.crc32(f"{self.seed} {path}".encode())):
                made = module._decide(self.sample, lambda layer: layer)
            self.survey.adopt(made, path)
            for name, part in walk(made, path):
                self.modules[name] = part
                self.paths.setdefault(id(part), name)
            return self.settle(made)
        if isinstance(module, Undecided):
            return module._decide(self.sample, self.settle)
        for name, value in list(attributes(module)):
            if has_choices(value):
                setattr(module, name, resolve(value, self.sample))
        for name, child, _ in list(branches(module)):
            module._modules[name] = self.settle(child)
        if isinstance(module, Frozen):
            module.module.requires_grad_(False).eval()
        return module


def count_parameters(model: nn.Module) -> int:
    """Return how many numbers its parameters hold."""
    return sum(parameter.numel() for parameter in model.parameters())


def count_flops(model: nn.Module, example: Any) -> int:
    """Return the multiply-adds in its convolutions and matrix products, for an input or a tuple."""
    from torch.utils.flop_counter import FlopCounterMode

    modes = [(module, module.training) for module in model.modules()]
    try:
        with Chance(0), torch.no_grad(), FlopCounterMode(display=False) as counter:
            model.eval()(*example if isinstance(example, tuple) else (example,))
    finally:
        for module, training in modes:
            module.training = training
    return int(counter.get_total_flops()) // 2
