"""Modules that stand for several, of which a candidate has one."""

from __future__ import annotations

import copy
import inspect
import operator
import random
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import nn

from corral._nas.values import (
    Sample,
    Symbol,
    ValueChoice,
    has_choices,
    leaves_in,
    possible_values,
    resolve,
)

Settle = Callable[[nn.Module], nn.Module]


class ModelSpace(nn.Module):
    """A module with choices in it. Any other nn.Module will do as well."""

    def __init_subclass__(cls, label_prefix: str | None = None) -> None:
        """NNI's prefix is accepted. A label that is not given is the choice's path."""

    def add_mutable(self, value: Symbol) -> Symbol:
        """Keep a choice that is no attribute, as in NNI 3, and return it."""
        vars(self).setdefault("mutables", []).append(value)
        return value


class Undecided(nn.Module):
    """A module that a candidate has another in the place of. Its attributes hold its choices."""

    def _branches(self) -> Iterable[tuple[str, nn.Module, Symbol | None]]:
        """Yield its children by name, each with what must be true for a candidate to have it."""
        return ((name, child, None) for name, child in self.named_children())

    @abstractmethod
    def _decide(self, sample: Sample, settle: Settle) -> nn.Module:
        """Return the candidate's module. Settle does the same for a child."""

    def forward(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(f"a {type(self).__name__} cannot run; get a candidate with nas.build")


class LayerChoice(Undecided):
    """One module of a dict, chosen by its key, or of a list, chosen by its index."""

    def __init__(
        self, candidates: Mapping[str, nn.Module] | Iterable[nn.Module], *, label: str | None = None
    ) -> None:
        super().__init__()
        keyed = dict(candidates if isinstance(candidates, Mapping) else enumerate(candidates))
        self.choice = ValueChoice(list(keyed), label=label)
        self.keys = list(keyed)
        self.candidates = nn.ModuleList(keyed.values())

    def _branches(self) -> Iterable[tuple[str, nn.Module, Symbol | None]]:
        choice: Any = self.choice
        pairs = zip(self.keys, self.candidates, strict=True)
        return ((str(key), child, choice == key) for key, child in pairs)

    def _decide(self, sample: Sample, settle: Settle) -> nn.Module:
        return settle(self.candidates[self.keys.index(self.choice.evaluate(sample))])


class Repeat(Undecided):
    """Blocks in turn. The depth is a number, the least and the most, or a choice.

    The blocks are one module, whose copies share its choices; a list, of which the first are used;
    or a function of the index, each of whose modules has its own.
    """

    def __init__(self, blocks: Any, depth: Any, *, label: str | None = None) -> None:
        super().__init__()
        if isinstance(depth, tuple):
            depth = ValueChoice(range(depth[0], depth[1] + 1), label=label)
        elif label is not None and isinstance(depth, Symbol):
            raise ValueError("a Repeat's label is for a depth of (least, most); label the choice")
        self.depth, depths = depth, possible_values(depth)
        if not all(isinstance(one, int) and one >= 0 for one in depths):
            raise ValueError(f"a depth is a whole number, 0 or more, and this may be {depths}")
        most = max(depths)
        if isinstance(blocks, nn.Module) and not isinstance(blocks, nn.ModuleList):
            blocks = [blocks, *(copy.deepcopy(blocks) for _ in range(most - 1))]
        elif not isinstance(blocks, (Sequence, nn.ModuleList)):
            blocks = [blocks(index) for index in range(most)]
        if len(blocks) < most:
            raise ValueError(f"the depth may be {most}, and there are only {len(blocks)} blocks")
        self.blocks = nn.ModuleList(blocks[:most])

    def _branches(self) -> Iterable[tuple[str, nn.Module, Symbol | None]]:
        chosen, depth = isinstance(self.depth, Symbol), self.depth
        return ((str(i), b, depth > i if chosen else None) for i, b in enumerate(self.blocks))

    def _decide(self, sample: Sample, settle: Settle) -> nn.Module:
        return nn.Sequential(*map(settle, list(self.blocks)[: resolve(self.depth, sample)]))


_REDUCTIONS = ("sum", "mean", "concat", "none")


class Gather(nn.Module):
    """What an InputChoice becomes."""

    def __init__(self, picks: Sequence[int], reduction: str, dim: int = 1) -> None:
        super().__init__()
        self.picks, self.reduction, self.dim = list(picks), reduction, dim

    def forward(self, inputs: Sequence[Any]) -> Any:
        picked = [inputs[index] for index in self.picks]
        if self.reduction == "none":
            return picked
        if len(picked) <= 1:
            return picked[0] if picked else None
        if self.reduction == "concat":
            return torch.cat(picked, self.dim)
        total = sum(picked[1:], picked[0])
        return total / len(picked) if self.reduction == "mean" else total

    def extra_repr(self) -> str:
        return f"{self.picks}, {self.reduction!r}"


class InputChoice(Undecided):
    """Takes a list of tensors, and reduces n_chosen of them: "sum", "mean", "concat" or "none".

    Each of several is a decision, LABEL/0 and so on, so one may come twice. With None, each input
    is in or out, and with none in the result is None.
    """

    def __init__(
        self,
        n_candidates: int,
        n_chosen: int | None = 1,
        reduction: str = "sum",
        *,
        label: str | None = None,
    ) -> None:
        super().__init__()
        if reduction not in _REDUCTIONS:
            raise ValueError(f"the reduction is one of {_REDUCTIONS}, not {reduction!r}")
        if n_candidates < 1 or (n_chosen is not None and n_chosen < 1):
            raise ValueError("an InputChoice needs at least one candidate, and one chosen")
        self.n_candidates, self.reduction = n_candidates, reduction

        def decision(candidates: Iterable[Any], index: int) -> ValueChoice:
            return ValueChoice(candidates, label=label and f"{label}/{index}")

        # Each is an input's index, or None.
        self.choice: list[Symbol]
        if n_chosen is None:
            flags = (decision([False, True], index) for index in range(n_candidates))
            self.choice = [ValueChoice.condition(flag, i, None) for i, flag in enumerate(flags)]
        elif n_chosen == 1:
            self.choice = [ValueChoice(range(n_candidates), label=label)]
        else:
            self.choice = [decision(range(n_candidates), index) for index in range(n_chosen)]

    def _decide(self, sample: Sample, settle: Settle) -> nn.Module:
        picks = [pick for pick in resolve(self.choice, sample) if pick is not None]
        return Gather(picks, self.reduction)


class Mutable(Undecided):
    """A layer whose arguments have choices in them. It is constructed once they are decided."""

    def __init__(self, kind: type[nn.Module], arguments: inspect.BoundArguments) -> None:
        super().__init__()
        self.kind, self.arguments = kind, dict(arguments.arguments)
        # What is done to it, such as a change of type, is done to the layer once there is one.
        self.treatments: list[Callable[[nn.Module], object]] = []

    def requires_grad_(self, requires_grad: bool = True) -> Mutable:
        self.treatments.append(lambda layer: layer.requires_grad_(requires_grad))
        return self

    def _apply(self, fn: Any, recurse: bool = True) -> Mutable:
        self.treatments.append(operator.methodcaller("_apply", fn))
        return self

    def example(self) -> nn.Module:
        """Return one of its variants, though not every combination of arguments need make one."""
        leaves, chance = list(leaves_in(self.arguments)), random.Random(0)
        tries = 0
        while True:
            sample = {
                leaf.key: chance.choice(leaf.candidates or leaf.parameter["_value"][:2])
                for leaf in leaves
            }
            try:
                return self._decide(sample, lambda module: module)
            except (ValueError, AssertionError):
                if (tries := tries + 1) == 20:
                    raise

    def _decide(self, sample: Sample, settle: Settle) -> nn.Module:
        bound = inspect.BoundArguments(
            inspect.signature(self.kind), resolve(self.arguments, sample)
        )
        layer = self.kind(*bound.args, **bound.kwargs)
        for treat in self.treatments:
            treat(layer)
        return settle(layer)

    def extra_repr(self) -> str:
        return f"{self.kind.__name__}, {self.arguments}"


def mutable(kind: type[nn.Module]) -> Callable[..., nn.Module]:
    """Return a constructor for a class of modules that takes choices among its arguments."""

    def construct(*args: Any, **kwargs: Any) -> nn.Module:
        if not has_choices((args, kwargs)):
            return kind(*args, **kwargs)
        return Mutable(kind, inspect.signature(kind).bind(*args, **kwargs))

    construct.__name__, construct.__doc__ = f"Mutable{kind.__name__}", kind.__doc__
    return construct


class Frozen(nn.Module):
    """A module that is never trained and stays in evaluation mode, such as a pretrained stem."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Frozen:
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


class Placeholder(nn.Identity):
    """Does nothing, under a label that a mutator can aim at."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self.label = label
