"""Builds search spaces in NNI's JSON form. Go checks and interprets them."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Parameter = dict[str, Any]


def choice(*options: Any) -> Parameter:
    """One of the options, given as arguments or as a list. A dict with a "_name" is a sub-space."""
    if len(options) == 1 and isinstance(options[0], (set, frozenset)):
        options = tuple(sorted(options[0], key=repr))
    elif len(options) == 1 and isinstance(options[0], Iterable):
        options = options if isinstance(options[0], (str, Mapping)) else tuple(options[0])
    return _parameter("choice", *options)


def _parameter(kind: str, *values: Any) -> Parameter:
    return {"_type": kind, "_value": list(values)}


def randint(low: int, high: int) -> Parameter:
    """A whole number from low up to, but not including, high."""
    return _parameter("randint", low, high)


def uniform(low: float, high: float) -> Parameter:
    """A number between low and high."""
    return _parameter("uniform", low, high)


def quniform(low: float, high: float, q: float) -> Parameter:
    """Uniform, rounded to a multiple of q and then kept within the bounds."""
    return _parameter("quniform", low, high, q)


def loguniform(low: float, high: float) -> Parameter:
    """A number between low and high whose logarithm is uniform."""
    return _parameter("loguniform", low, high)


def qloguniform(low: float, high: float, q: float) -> Parameter:
    """Loguniform, rounded as quniform is."""
    return _parameter("qloguniform", low, high, q)


def normal(mu: float, sigma: float) -> Parameter:
    """A normally distributed number."""
    return _parameter("normal", mu, sigma)


def qnormal(mu: float, sigma: float, q: float) -> Parameter:
    """Normal, rounded to a multiple of q."""
    return _parameter("qnormal", mu, sigma, q)


def lognormal(mu: float, sigma: float) -> Parameter:
    """A number whose logarithm is normal."""
    return _parameter("lognormal", mu, sigma)


def qlognormal(mu: float, sigma: float, q: float) -> Parameter:
    """Lognormal, rounded to a multiple of q, which may be zero."""
    return _parameter("qlognormal", mu, sigma, q)


def _is_branch(value: Any) -> bool:
    return isinstance(value, Mapping) and "_name" in value


def _plain(value: Any) -> Any:
    """Return the JSON value that stands for a value."""
    if isinstance(value, float) and value - value != 0:
        return repr(value)
    if value is None or isinstance(value, (str, bool, int, float)):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return _plain(value.tolist())
    text = str(getattr(value, "__name__", None) or repr(value))
    return type(value).__name__ if " at 0x" in text else text


class Originals:
    """Maps a space's options to JSON and back, since JSON cannot hold classes or tuples."""

    def __init__(self, for_command: bool = False) -> None:
        """With for_command, spell infinities as a command, which gets only JSON, reads them."""
        self._for_command = for_command
        self._by_place: dict[tuple[str, ...], dict[str, tuple[Any, Any]]] = {}

    def encode(self, space: Any, place: tuple[str, ...] = ()) -> Any:
        """Return a space as JSON can hold it. A lone value is a choice of one."""
        if not isinstance(space, Mapping):
            raise TypeError(f"a space is a dict or a file's path, not a {type(space).__name__}")
        encoded = {}
        for name, value in space.items():
            here = (*place, str(name))
            if name == "_when" and not place:
                encoded[name] = {label: self._cases(cases) for label, cases in value.items()}
                continue
            if not place and name != "_constraints" and not isinstance(value, (Mapping, list)):
                if isinstance(value, (tuple, range, set)):
                    raise TypeError(f"parameter {name!r} is {value!r}; write search.choice(...)")
                value = choice([value])
            options = value.get("_value") if isinstance(value, Mapping) else None
            if isinstance(options, (list, tuple, range)) and value.get("_type") == "choice":
                encoded[name] = {**value, "_value": [self._option(here, o) for o in options]}
            elif place and options is None and name != "_name":
                encoded[name] = self._option(here, value)
            else:
                encoded[name] = _plain(value)
        return encoded

    def _cases(self, cases: list[dict[str, list[Any]]]) -> Any:
        return [
            {name: [self._option((name,), o) for o in options] for name, options in case.items()}
            for case in cases
        ]

    def _option(self, place: tuple[str, ...], option: Any) -> Any:
        if _is_branch(option):
            return self.encode(option, (*place, str(option["_name"])))
        if type(option).__module__ == "numpy" and not getattr(option, "shape", True):
            option = option.tolist()
        plain = label = json.loads(json.dumps(_plain(option)))
        if self._for_command and isinstance(option, float) and math.isinf(option):
            plain = label = json.dumps(option)
        known = self._by_place.setdefault(place, {})
        if (taken := known.get(json.dumps(plain))) and not same_option(taken[1], option):
            earlier = (own for own, other in known.values() if same_option(other, option))
            label = next(earlier, f"{plain}#{len(known) + 1}")
        known.setdefault(json.dumps(label), (label, option))
        return label

    def options(self) -> list[Any]:
        """Return the options that JSON cannot hold."""
        pairs = (pair for known in self._by_place.values() for pair in known.values())
        return [option for plain, option in pairs if not _is_json(option) or plain != option]

    def dumps(self) -> str | None:
        """Return the options as text to store with the search, or None if JSON holds them all."""
        if not self.options():
            return None
        from corral._search import stored

        return stored.dumps(self._by_place)

    @classmethod
    def loads(cls, text: str | None) -> Originals:
        """Undo dumps."""
        originals = cls()
        if text:
            from corral._search import stored

            originals._by_place = stored.loads(text)
        return originals

    def copies(self, params: dict[str, Any]) -> dict[str, Any]:
        """Like restore, but copy the options, for a process that runs several trials."""
        return self.restore(params, (), _copy)

    def restore(
        self,
        params: dict[str, Any],
        place: tuple[str, ...] = (),
        give: Callable[[Any], Any] = lambda option: option,
    ) -> dict[str, Any]:
        """Return params with the options as they were given."""
        restored = {}
        for name, value in params.items():
            if _is_branch(value):
                restored[name] = self.restore(value, (*place, name, str(value["_name"])), give)
            elif known := self._by_place.get((*place, name)):
                option = known.get(json.dumps(value), (value, value))[1]
                restored[name] = value if _is_json(option) and option == value else give(option)
            else:
                restored[name] = value
        return restored

    def stand_in(self, params: Any, place: tuple[str, ...] = ()) -> Any:
        """Undo restore: return params as JSON holds them."""
        if not isinstance(params, Mapping):
            raise TypeError(f"params are a dict, not a {type(params).__name__}")
        plain = {}
        for name, value in params.items():
            if _is_branch(value):
                plain[name] = self.stand_in(value, (*place, name, str(value["_name"])))
            else:
                known = self._by_place.get((*place, name), {}).values()
                found = [own for own, option in known if same_option(option, value)]
                plain[name] = found[0] if found else _exact(name, value)
        return plain


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return type(value) in (type(None), bool, int, float, str) and _plain(value) is value


def same_option(one: Any, other: Any) -> bool:
    """Return whether two values are the same option: equal, and of the same type in every part."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, Mapping):
        return same_option([*one.items()], [*other.items()])
    if isinstance(one, (list, tuple)):
        return len(one) == len(other) and all(map(same_option, one, other))
    if hasattr(one, "tolist"):
        return same_option(one.tolist(), other.tolist()) and repr(one) == repr(other)
    return repr(one) == repr(other) and (isinstance(one, float) or (one == other) is True)


def _copy(option: Any) -> Any:
    try:
        # An object with no state, such as a sentinel, is known only by its identity.
        return option if type(option) is object else copy.deepcopy(option)
    except Exception:  # such as a module, or an object that holds a lock
        return option


def _exact(name: str, value: Any) -> Any:
    """Return a value as JSON holds it, unless that would lose more than a tuple's type."""
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return [_exact(name, item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _exact(name, item) for key, item in value.items()}
    if _plain(value) is not value:
        raise TypeError(f"parameter {name!r} is {value!r}, which is not JSON nor a space's option")
    return value
