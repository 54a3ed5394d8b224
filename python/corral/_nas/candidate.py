"""Builds the plain module for a set of choices, and measures it."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from corral._nas.choices import ChoiceIndex, attributes, branches, walk
from corral._nas.construction import Construction, Picks, Place, derived
from corral._nas.modules import Frozen, Mutable, Undecided, undecided
from corral._nas.rng import RngScope
from corral._nas.values import Sample, has_choices, resolve

Space = Callable[[], nn.Module]


def construct(space: Space, run: Construction) -> nn.Module:
    """Return a space's module, with its choices still to be decided."""
    with run.running():
        model = copy.deepcopy(space) if isinstance(space, nn.Module) else space()
    if not isinstance(model, nn.Module):
        raise TypeError(f"a model space makes an nn.Module, not a {type(model).__name__}")
    parts = (Mutable.of(part) or part for part in model.modules())
    if any(isinstance(part, Undecided) and id(part) not in run.own for part in parts):
        model = copy.deepcopy(model)  # the space shares this part between candidates
    model = undecided(model)
    for path, part in walk(model):
        if isinstance(part, Mutable) and part.token is not run.token:
            _require_unchanged(part, path)
    return model


def _require_unchanged(mutable: Mutable, path: str) -> None:
    if mutable.is_changed():
        raise ValueError(
            f"the Mutable{mutable.kind.__name__} at {path!r} was initialised or changed before its "
            "choices were known, which a candidate would lose; give the space as a class or a "
            "function, and make the layer inside that"
        )


def build(space: Space, choices: Sample, seed: int | None = None) -> nn.Module:
    """Return the plain module for some choices, such as a trial's params.

    With a seed, its weights are the same each time, and the random state is left as it was.
    """
    return Builder(space, choices, seed).model


class Builder:
    """Builds a candidate as model, and indexes its modules by their paths in the space."""

    def __init__(self, space: Space, choices: Sample, seed: int | None, path: str = "") -> None:
        self.choices, self.seed = choices, seed
        known_picks: dict[Place, Picks] = {}
        # Choices without a label are named only after the space's code has run. So it runs again
        # until every Mutable layer has been made with the candidate's values.
        while True:
            run = self._run = Construction(seed, choices, known_picks)
            root = construct(space, run)
            self.sample = ChoiceIndex(root, known=choices, path=path).sample(choices)
            new_picks = {
                mutable.place: mutable.picks_in(self.sample)
                for mutable in self._mismatched(root)
                if mutable.token is run.token and mutable.place not in known_picks
            }
            if not new_picks:
                break
            known_picks.update(new_picks)
        # The original module is kept too, so that no other object gets its id.
        self.settled: dict[int, tuple[nn.Module, nn.Module]] = {}
        self.modules: dict[str, nn.Module] = {}
        self.paths: dict[int, str] = {}
        self._register(root, path)
        self.model = self.settle(root)

    def _matches(self, mutable: Mutable) -> bool:
        return mutable.token is self._run.token and mutable.picks == mutable.picks_in(self.sample)

    def _mismatched(self, module: nn.Module) -> Iterator[Mutable]:
        """Yield the candidate's Mutable layers that were made with other values than it has."""
        if isinstance(module, Mutable) and self._matches(module):
            yield from self._mismatched(module.example())
        elif isinstance(module, Mutable):
            yield module
        for _, child, test in branches(module):
            if test is None or resolve(test, self.sample):
                yield from self._mismatched(child)

    def _register(self, module: nn.Module, path: str) -> None:
        for name, part in walk(module, path):
            self.modules[name] = part
            self.paths.setdefault(id(part), name)

    def settle(self, module: nn.Module) -> nn.Module:
        if id(module) not in self.settled:
            self.settled[id(module)] = module, self._decide(module)
        return self.settled[id(module)][1]

    def _decide(self, module: nn.Module) -> nn.Module:
        if isinstance(module, Mutable):
            return self._layer(module, self.paths[id(module)])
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

    def _layer(self, mutable: Mutable, path: str) -> nn.Module:
        if self._matches(mutable):
            made = mutable.example()
            del vars(made)["forward"]
            self._register(made, path)
            return self.settle(made)
        # The layer was made before the space's code ran, or these values make no valid layer.
        remake = functools.partial(mutable.remake, self.sample)
        inner = Builder(remake, self.choices, derived(self.seed, path), path)
        _require_unchanged(mutable, path)
        self.modules.update(inner.modules)
        return inner.model


def count_parameters(model: nn.Module) -> int:
    """Return the total number of elements in a model's parameters."""
    return sum(parameter.numel() for parameter in model.parameters())


def count_flops(model: nn.Module, example: Any) -> int:
    """Return the multiply-adds in a model's convolutions and matrix products.

    The example is an input, or a tuple of inputs.
    """
    from torch.utils.flop_counter import FlopCounterMode

    modes = [(module, module.training) for module in model.modules()]
    try:
        with RngScope(0), torch.no_grad(), FlopCounterMode(display=False) as counter:
            model.eval()(*example if isinstance(example, tuple) else (example,))
    finally:
        for module, training in modes:
            module.training = training
    return int(counter.get_total_flops()) // 2
