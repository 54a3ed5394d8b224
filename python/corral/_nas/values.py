"""Values that are yet to be chosen, and arithmetic on them."""

from __future__ import annotations

import builtins
import itertools
import math
import operator
import random
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

from corral._search.space import same_option

Sample = Mapping[Any, Any]
_MAX_COMBINATIONS = 100_000


def _forward(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: Expression(function, self, other)


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: Expression(function, other, self)


class Symbol:
    """Stands for a value until a candidate is built. Operators on a symbol give further symbols."""

    @abstractmethod
    def evaluate(self, sample: Sample) -> Any: ...

    @abstractmethod
    def _leaves(self) -> Iterator[ValueChoice]: ...

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no value until a candidate is built; give it to a Mutable layer such as "
            "nas.MutableLinear, and use LayerChoice or Repeat in the place of if or range"
        )

    __index__ = __int__ = __float__ = __iter__ = __bool__
    __hash__ = object.__hash__

    def __getitem__(self, key: Any) -> Symbol:
        return Expression(operator.getitem, self, key)

    def __neg__(self) -> Symbol:
        return Expression(operator.neg, self)

    def __abs__(self) -> Symbol:
        return Expression(abs, self)

    def __round__(self, digits: int | None = None) -> Symbol:
        return Expression(round, self, digits)

    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _forward(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _forward(operator.mod), _reflected(operator.mod)
    __pow__, __rpow__ = _forward(operator.pow), _reflected(operator.pow)
    __and__, __rand__ = _forward(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _forward(operator.or_), _reflected(operator.or_)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)


class Expression(Symbol):
    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def evaluate(self, sample: Sample) -> Any:
        return self.function(*resolve(self.arguments, sample))

    def _leaves(self) -> Iterator[ValueChoice]:
        return leaves_in(self.arguments)

    def __repr__(self) -> str:
        return f"{self.function.__name__}({', '.join(map(repr, self.arguments))})"


def _condition(test: Any, yes: Any, no: Any) -> Any:
    return yes if test else no


class Token:
    """An identity that copies share. It has no state, since that would differ from run to run."""

    def __deepcopy__(self, _: object) -> Token:
        return self


class ValueChoice(Symbol):
    """One of the candidates, or a draw from a parameter such as search.loguniform(1e-4, 1).

    Choices with the same label are one decision. An unlabelled one is named after its first use.
    """

    def __init__(self, candidates: Iterable[Any], *, label: str | None = None) -> None:
        if not isinstance(candidates, Mapping):
            candidates = {"_type": "choice", "_value": list(candidates)}
        if "_type" not in candidates or not candidates.get("_value"):
            raise ValueError(f"a choice needs a list of candidates, not {candidates!r}")
        self.parameter, self.label = dict(candidates), label
        # Copies of a choice have its token, and so are one decision too.
        self.token = Token()

    @property
    def key(self) -> str | Token:
        return self.label or self.token

    @property
    def candidates(self) -> list[Any] | None:
        """The options, or None for a range."""
        return self.parameter["_value"] if self.parameter["_type"] == "choice" else None

    def evaluate(self, sample: Sample) -> Any:
        if self.key not in sample:
            raise ValueError(f"the choices have no value for {self.label!r}")
        return sample[self.key]

    def pick(self, sample: Sample) -> Any:
        """Return the index of the chosen option, or for a range the chosen number."""
        value = self.evaluate(sample)
        if self.candidates is None:
            return value
        for same in operator.is_, same_option, operator.eq:  # 1 is neither 1.0 nor True
            for index, option in enumerate(self.candidates):
                if same(option, value):
                    return index
        raise ValueError(f"{self.label!r} is one of {self.candidates}, not {value!r}")

    def has(self, value: Any) -> bool:
        """Return whether a value is one of the options, in type too. A range has every value."""
        return self.candidates is None or any(same_option(one, value) for one in self.candidates)

    def option(self, pick: Any) -> Any:
        """Undo pick."""
        return pick if self.candidates is None else self.candidates[pick]

    def guess(self, rng: random.Random | None = None) -> Any:
        """Return a possible value. Without an rng, equal choices give the same value."""
        return (rng or random.Random(0)).choice(self.candidates or self.parameter["_value"][:2])

    def _leaves(self) -> Iterator[ValueChoice]:
        yield self

    def __repr__(self) -> str:
        return f"ValueChoice({self.parameter['_value']!r}, label={self.label!r})"

    @staticmethod
    def to_int(value: Any) -> Symbol:
        return Expression(int, value)

    @staticmethod
    def to_float(value: Any) -> Symbol:
        return Expression(float, value)

    @staticmethod
    def min(*values: Any) -> Symbol:
        return Expression(builtins.min, *values)

    @staticmethod
    def max(*values: Any) -> Symbol:
        return Expression(builtins.max, *values)

    @staticmethod
    def condition(test: Any, yes: Any, no: Any) -> Symbol:
        return Expression(_condition, test, yes, no)


def choice(label: str, candidates: Iterable[Any]) -> ValueChoice:
    """A ValueChoice, as NNI 3 spells it."""
    if not isinstance(label, str):
        raise TypeError("choice takes a label first, as in choice('width', [16, 32])")
    return ValueChoice(candidates, label=label)


def leaves_in(value: Any) -> Iterator[ValueChoice]:
    """Yield the choices in a value, and in its lists, tuples and dicts."""
    if isinstance(value, Symbol):
        yield from value._leaves()
    elif type(value) in (list, tuple, dict, OrderedDict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves_in(item)


def has_choices(value: Any) -> bool:
    return any(True for _ in leaves_in(value))


def resolve(value: Any, sample: Sample) -> Any:
    """Return a value with its symbols evaluated."""
    if isinstance(value, Symbol):
        return value.evaluate(sample)
    if not has_choices(value):
        return value
    if isinstance(value, dict):
        return type(value)((key, resolve(item, sample)) for key, item in value.items())
    return type(value)(resolve(item, sample) for item in value)


def combinations(value: Any) -> list[dict[Any, Any]]:
    """Return a sample for each way to decide the choices in a value."""
    axes = {leaf.key: leaf.candidates or [] for leaf in leaves_in(value)}
    if not 0 < math.prod(map(len, axes.values())) <= _MAX_COMBINATIONS:
        raise ValueError(f"{value!r} must come from choices among at most 100,000 values")
    return [dict(zip(axes, picks, strict=True)) for picks in itertools.product(*axes.values())]
