"""Finds a module's choices, names them, and turns them into a search space."""

from __future__ import annotations

import json
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from torch import nn

from corral._nas.modules import InputChoice, Mutable, Undecided, undecided
from corral._nas.rng import RngScope
from corral._nas.values import Symbol, Token, ValueChoice, combinations, leaves_in, resolve
from corral._search.space import Originals

# A case maps some labels to the values that they may have.
Case = dict[str, list[Any]]
_MAX_CASES = 256
_MODULES_OWN = frozenset(vars(nn.Module()))


def attributes(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """Yield the attributes that may hold choices."""
    if isinstance(module, Mutable):
        return iter(module.arguments.items())
    return ((name, value) for name, value in vars(module).items() if name not in _MODULES_OWN)


def branches(module: nn.Module) -> Iterable[tuple[str, nn.Module, Symbol | None]]:
    if isinstance(module, Undecided):
        return module._branches()
    return ((name, child, None) for name, child in module._modules.items() if child is not None)


def walk(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yield a space's modules with their paths."""
    yield path, module
    for name, child, _ in branches(module):
        yield from walk(child, _join(path, name))


class StoredParams(dict[str, Any]):
    """Params as JSON holds them, where [1, 2] may stand for a tuple, and text for a function."""


class ChoiceIndex:
    """The decisions of a space. Building the index gives every choice its label."""

    def __init__(
        self,
        model: nn.Module | None = None,
        settings: Mapping[str, Any] = {},
        known: Container[str] = (),
        path: str = "",
    ) -> None:
        """known are the labels of the search being resumed, and path is the model's own path."""
        self.choices: dict[str, ValueChoice] = {}
        self._cases: dict[str, list[Case]] = {}
        self._labels: dict[Token, str] = {}
        self._known = known
        if model is not None:
            self.adopt(model, path)
        for name, value in settings.items():
            self._note(value, name, [{}])

    def adopt(self, module: nn.Module, path: str) -> None:
        """Label the choices within a module that a Mutable has made."""
        self._visit(module, path, [{}])

    def _visit(self, module: nn.Module, path: str, cases: list[Case]) -> None:
        if isinstance(module, InputChoice):
            module._follow(self._known, path or "choice")
        for name, value in attributes(module):
            own = isinstance(module, Undecided) and name == "choice"
            self._note(value, path if own and path else _join(path, name), cases)
        # A class of the user's may have choices within.
        if isinstance(module, Mutable) and not module.kind.__module__.startswith("torch."):
            with RngScope(0):
                undecided(example := module.example())
            self._visit(example, path, cases)
        for name, child, test in branches(module):
            within = cases if test is None else _narrowed(cases, test)
            if within:
                self._visit(child, _join(path, name), within)

    def _note(self, value: Any, place: str, cases: list[Case]) -> None:
        leaves = list(leaves_in(value))
        for index, leaf in enumerate(leaves):
            if leaf.label is None:
                name = place if len(leaves) == 1 else f"{place}/{index}"
                leaf.label = self._labels.setdefault(leaf.token, name)
            first = self.choices.setdefault(leaf.label, leaf)
            if repr(first.parameter) != repr(leaf.parameter):
                raise ValueError(
                    f"the label {leaf.label!r} is one decision, and has the candidates "
                    f"{first.parameter['_value']} and, at {place}, {leaf.parameter['_value']}"
                )
            known = self._cases.setdefault(leaf.label, [])
            known += (case for case in cases if case not in known)

    def sample(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return params with each option as the space has it, even if they come from JSON."""
        originals = Originals()
        originals.encode({label: choice.parameter for label, choice in self.choices.items()})
        sample = dict(params)
        for label, choice in self.choices.items():
            if label not in sample:
                continue
            if isinstance(params, StoredParams) or not choice.has(sample[label]):
                # An object made by another run of the space's code is matched by its repr.
                plain = json.loads(json.dumps(sample[label], default=repr))
                sample.update(originals.restore({label: plain}))
            sample[label] = choice.option(choice.pick(sample))
        return sample

    def space(self) -> dict[str, Any]:
        """Return the parameters, each after those that decide whether it is in use."""
        space: dict[str, Any] = {}
        when, begun = {}, set()

        def place(label: str) -> None:
            begun.add(label)
            cases = self._cases[label] if {} not in self._cases[label] else [{}]
            for other in (other for case in cases for other in case if other not in begun):
                place(other)
            # If two depend on each other, the first stays in use more often than it needs to.
            cases = [{k: v for k, v in case.items() if k in space} for case in cases]
            if {} not in cases:
                when[label] = cases
            space[label] = self.choices[label].parameter

        for label in self.choices:
            if label not in begun:
                place(label)
        return {**space, "_when": when} if when else space


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _narrowed(cases: list[Case], test: Symbol) -> list[Case]:
    """Return the parts of the cases in which the test holds."""
    ways = (sample for sample in combinations(test) if resolve(test, sample))
    holds: list[Case] = [{label: [pick] for label, pick in way.items()} for way in ways]
    if holds and len(holds[0]) == 1:
        (label,) = holds[0]
        holds = [{label: [case[label][0] for case in holds]}]
    both = [
        {**case, **{k: [x for x in v if x in case.get(k, v)] for k, v in other.items()}}
        for case in cases
        for other in holds
    ]
    both = [case for case in both if all(case.values())]
    return both if len(both) <= _MAX_CASES else cases
