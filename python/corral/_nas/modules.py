"""Modules that stand for several alternatives, of which a candidate has one."""

from __future__ import annotations

import copy
import inspect
import itertools
import math
import operator
import random
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import torch
from torch import nn

from corral._nas import construction, literals, weights
from corral._nas.rng import RngScope
from corral._nas.values import (
    Sample,
    Symbol,
    Token,
    ValueChoice,
    combinations,
    has_choices,
    leaves_in,
    resolve,
)

Settle = Callable[[nn.Module], nn.Module]
_MAX_GUESSES = 20
_MAX_SUBSETS = 100_000


class ModelSpace(nn.Module):
    """A module with choices in it. Any other nn.Module will do as well."""

    def __init_subclass__(cls, label_prefix: str | None = None) -> None:
        """Accept NNI's prefix and ignore it. A choice with no label is named after its path."""

    def add_mutable(self, value: Symbol) -> Symbol:
        """Register a choice that is not an attribute, as in NNI 3, and return it."""
        vars(self).setdefault("mutables", []).append(value)
        return value


class Undecided(nn.Module):
    """A module that is replaced by another in a candidate. Its attributes hold its choices."""

    def __new__(cls, *_: Any, **__: Any) -> Any:
        self = super().__new__(cls)
        if run := construction.current.get():
            run.own.add(id(self))
        return self

    def _branches(self) -> Iterable[tuple[str, nn.Module, Symbol | None]]:
        """Yield the children by name, each with the condition under which a candidate has it."""
        return ((name, child, None) for name, child in self.named_children())

    def _decide(self, sample: Sample, settle: Settle) -> nn.Module:
        """Return the candidate's module. settle does the same for a child."""
        raise NotImplementedError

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
    """Runs blocks in sequence, to a depth that may be a choice.

    The depth is a number, a pair of the least and the most, or a choice. The blocks are one module,
    whose copies share its choices; or a list, of which the first are used; or a function of the
    index, each of whose modules has its own choices.
    """

    def __init__(self, blocks: Any, depth: Any, *, label: str | None = None) -> None:
        super().__init__()
        if isinstance(depth, tuple):
            depth = ValueChoice(range(depth[0], depth[1] + 1), label=label)
        elif label is not None and isinstance(depth, Symbol):
            raise ValueError("a Repeat's label is for a depth of (least, most); label the choice")
        self.depth, depths = depth, [resolve(depth, sample) for sample in combinations(depth)]
        if not all(isinstance(one, int) and one >= 0 for one in depths):
            raise ValueError(f"a depth is a whole number, 0 or more, and this may be {depths}")
        most = max(depths)
        if isinstance(blocks, nn.Module) and not isinstance(blocks, nn.ModuleList):
            blocks = [blocks, *(copied(blocks) for _ in range(most - 1))]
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

    A sum or a mean of several is one decision among the sets of that size. Where order counts, each
    position is a decision, LABEL/0 and so on, and an input may come twice. With n_chosen=None, each
    input is in or out, and the result is None if all are out.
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

        # This resolves to a list, each of whose items is an input's index or None.
        self.choice: list[Symbol] | ValueChoice
        if n_chosen is None:
            flags = (decision([False, True], index) for index in range(n_candidates))
            self.choice = [ValueChoice.condition(flag, i, None) for i, flag in enumerate(flags)]
        elif n_chosen == 1:
            self.choice = [ValueChoice(range(n_candidates), label=label)]
        elif reduction in ("concat", "none"):
            self.choice = [decision(range(n_candidates), index) for index in range(n_chosen)]
        elif n_chosen > n_candidates:
            raise ValueError(f"an InputChoice cannot take {n_chosen} of {n_candidates} inputs")
        elif math.comb(n_candidates, n_chosen) > _MAX_SUBSETS:
            raise ValueError(
                f"there are over {_MAX_SUBSETS:,} sets of {n_chosen} among {n_candidates} inputs; "
                "use n_chosen=None, or several InputChoices"
            )
        else:
            sets = itertools.combinations(range(n_candidates), n_chosen)
            self.choice = ValueChoice(map(list, sets), label=label)

    def _places(self) -> list[Symbol]:
        if isinstance(self.choice, list):
            return self.choice
        return [self.choice[index] for index in range(len(self.choice.guess()))]

    def _follow(self, labels: Container[str], path: str) -> None:
        """Make each position a decision, if a stored search has labels of that form."""
        if isinstance(self.choice, ValueChoice):
            label, inputs = self.choice.label or path, range(self.n_candidates)
            if label not in labels and f"{label}/0" in labels:
                places = range(len(self._places()))
                self.choice = [ValueChoice(inputs, label=f"{label}/{index}") for index in places]

    def _decide(self, sample: Sample, settle: Settle) -> nn.Module:
        picks = [pick for pick in resolve(self.choice, sample) if pick is not None]
        return Gather(picks, self.reduction)


class Mutable(Undecided):
    """A layer whose arguments have choices in them.

    The space's own code gets a real layer, so that it can initialise or change it. Once that code
    has run, the Mutable takes the layer's place in the space.
    """

    # The layer, the picks that it was made with, and its state then. The layer is not a child.
    made: nn.Module | None = None
    picks: construction.Picks | None = None
    fresh = ""
    # The token of the construction that made it, and its place in that construction.
    token: Token | None = None
    place: construction.Place = ()

    def __init__(self, kind: type[nn.Module], arguments: inspect.BoundArguments) -> None:
        super().__init__()
        self.kind, self.arguments = kind, dict(arguments.arguments)
        # If no layer could be made yet, these calls are applied to the layer once there is one.
        self.treatments: list[Callable[[nn.Module], object]] = []

    def requires_grad_(self, requires_grad: bool = True) -> Mutable:
        self.treatments.append(operator.methodcaller("requires_grad_", requires_grad))
        return self

    def _apply(self, fn: Any, recurse: bool = True) -> Mutable:
        self.treatments.append(operator.methodcaller("_apply", fn))
        return self

    @staticmethod
    def of(layer: nn.Module) -> Mutable | None:
        """Return the Mutable that made a layer, unless the layer has become a candidate's."""
        owner = getattr(vars(layer).get("forward"), "__self__", None)
        return owner if isinstance(owner, Mutable) else None

    def make(self) -> nn.Module:
        """Make and return the layer, or return self if none of the values tried makes one."""
        run, samples = construction.current.get(), self._guesses()
        if run:
            self.token, self.place = run.token, run.next_place()
            samples.insert(0, run.sample(self.place, list(leaves_in(self.arguments))))
        for sample in samples:
            # The candidate may not have this layer. If it does, building it raises the same error.
            with suppress(Exception), run.at(self.place) if run else RngScope(0):
                made = self.construct(sample)
                vars(made)["forward"] = self._rehearse
                vars(self).update(made=made, picks=self.picks_in(sample), fresh=_condition(made))
                return made
        return self

    def _guesses(self) -> list[Sample]:
        """Return samples to try, since not every combination of arguments makes a layer."""
        leaves, rng = list(leaves_in(self.arguments)), random.Random(0)
        rngs = None, *[rng] * _MAX_GUESSES
        return [{leaf.key: leaf.guess(one) for leaf in leaves} for one in rngs]

    def _rehearse(self, *args: Any, **kwargs: Any) -> Any:
        """Run the layer, but only for the space's own code, which may be finding a size."""
        made: Any = self.made
        if not construction.current.get():
            self.forward()
        return type(made).forward(made, *args, **kwargs)

    def construct(self, sample: Sample) -> nn.Module:
        bound = inspect.BoundArguments(
            inspect.signature(self.kind), resolve(self.arguments, sample)
        )
        return self.kind(*bound.args, **bound.kwargs)

    def remake(self, sample: Sample) -> nn.Module:
        """Return another layer, whose weights take gradients if this one's do."""
        return self._treated(self.construct(sample))

    def _treated(self, layer: nn.Module) -> nn.Module:
        for treat in self.treatments:
            treat(layer)
        if self.made is not None:
            known = dict(self.made.named_parameters())
            rest = any(parameter.requires_grad for parameter in known.values())
            for name, parameter in layer.named_parameters():
                parameter.requires_grad = known[name].requires_grad if name in known else rest
        return layer

    def example(self) -> nn.Module:
        """Return one of its variants."""
        return self.remake(self._guesses()[0]) if self.made is None else self.made

    def picks_in(self, sample: Sample) -> construction.Picks:
        return [leaf.pick(sample) for leaf in leaves_in(self.arguments)]

    def is_changed(self) -> bool:
        """Return whether its layer has been initialised or otherwise changed since it was made."""
        return self.made is not None and _condition(self.made) != self.fresh

    def extra_repr(self) -> str:
        return f"{self.kind.__name__}, {self.arguments}"


def _condition(layer: nn.Module) -> str:
    plain = bool, int, float, str, type(None)
    settings = [
        (name, len(value) if isinstance(value, dict) else value)
        for part in layer.modules()
        for name, value in vars(part).items()
        if name in literals.HOOKS or (type(value) in plain and name != "training")
    ]
    return repr(settings) + weights.digest(tensor for _, tensor in weights.tensors_of(layer))


def mutable(kind: type[nn.Module]) -> Callable[..., nn.Module]:
    """Return a constructor for a class of modules, which takes choices among its arguments."""

    def construct(*args: Any, **kwargs: Any) -> nn.Module:
        if not has_choices((args, kwargs)):
            return kind(*args, **kwargs)
        return Mutable(kind, inspect.signature(kind).bind(*args, **kwargs)).make()

    construct.__name__, construct.__doc__ = f"Mutable{kind.__name__}", kind.__doc__
    return construct


def copied(module: nn.Module) -> nn.Module:
    """Return a copy, in which each Mutable layer that is still unchanged draws new weights."""
    memo: dict[int, Any] = {}

    def renew(part: nn.Module) -> None:
        old = Mutable.of(part)
        if old is None or old.is_changed():
            for child in part.children():
                renew(child)
        elif id(part) not in memo:
            arguments: Any = copy.deepcopy(old.arguments)
            bound = inspect.BoundArguments(inspect.signature(old.kind), arguments)
            memo[id(part)] = old._treated(Mutable(old.kind, bound).make()).train(part.training)

    renew(module)
    return copy.deepcopy(module, memo)


def undecided(module: nn.Module) -> nn.Module:
    """Replace each layer that a Mutable has made with that Mutable, and return the new root."""
    for name, child in module._modules.items():
        if child is not None:
            module._modules[name] = undecided(child)
    return Mutable.of(module) or module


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
    """An identity layer with a label, which a mutator can find and replace."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self.label = label
