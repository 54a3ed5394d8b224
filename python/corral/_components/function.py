"""Describes a function's parameters as flags, and calls it with the values that Go has read."""

from __future__ import annotations

import collections.abc
import enum
import inspect
import pathlib
import types
import typing
from collections.abc import Callable
from typing import Any

from corral._components import docstring

_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
_LISTS = (list, tuple, collections.abc.Sequence, collections.abc.Iterable)
_DICTS = (dict, collections.abc.Mapping)
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


class ComponentError(Exception):
    """A mistake that its message explains fully, so it is shown with no traceback."""


def _choices(kind: Any) -> dict[str, Any]:
    if typing.get_origin(kind) is typing.Literal:
        return {str(choice): choice for choice in typing.get_args(kind)}
    if isinstance(kind, type) and issubclass(kind, enum.Enum):
        return {str(member.value): member for member in kind}
    return {}


class _Parameter:
    """A parameter as a flag: its shape (list, dict or a scalar), and its scalars' types."""

    def __init__(self, declared: inspect.Parameter, names: dict[str, Any]) -> None:
        self.name, self.default = declared.name, declared.default
        self.flag = ("-" if len(self.name) == 1 else "--") + self.name
        self.alias, self.optional = "", self.default is None
        kind = declared.annotation
        if kind is declared.empty:
            kind = str if self.default is declared.empty or self.optional else type(self.default)
        elif isinstance(kind, str):
            kind = eval(kind, names)
        self.kind = self._unwrap(kind)
        self.origin = typing.get_origin(self.kind) or self.kind
        items = [item for item in typing.get_args(self.kind) if item is not ...]
        if self.origin in _LISTS:
            self.shape, self.scalars = "list", [*dict.fromkeys(items)] or [str]
        elif self.origin in _DICTS:
            self.shape, self.scalars = "dict", items or [str, str]
        else:
            self.shape, self.scalars = "str", [self.kind]
            if self.kind in (int, float, bool):
                self.shape = self.kind.__name__
        plain = (str, int, float, bool, pathlib.Path, Any)
        if len(self.scalars) != 1 + (self.shape == "dict") or not all(
            scalar in plain or _choices(scalar) for scalar in self.scalars
        ):
            raise ComponentError(
                f"parameter {self.name} has type {inspect.formatannotation(kind)}, which no flag"
                " can give; use str, int, float or bool, or a list or dict of those"
            )

    def _unwrap(self, kind: Any) -> Any:
        origin, parts = typing.get_origin(kind), typing.get_args(kind)
        if origin is typing.Annotated:
            for note in parts[1:]:
                if isinstance(note, str) and note.startswith("-"):
                    self.alias = note.lstrip("-")
            return self._unwrap(parts[0])
        if origin in _UNIONS and len(parts) == 2 and type(None) in parts:
            self.optional = True
            return self._unwrap(parts[parts[0] is type(None)])
        return kind

    def describe(self, about: str) -> dict[str, Any]:
        required = self.default is inspect.Parameter.empty
        if choices := _choices(self.kind):
            about += f" (one of {', '.join(choices)})"
        if not required and self.default not in (None, ""):
            about += f" (default {getattr(self.default, 'value', self.default)})"
        fields = {"name": self.name, "alias": self.alias, "kind": self.shape, "required": required}
        return {**fields, "help": about.strip()}

    def _scalar(self, kind: Any, text: str) -> Any:
        choices = _BOOLEANS if kind is bool else _choices(kind)
        try:
            if choices:
                return choices[text.lower() if kind is bool else text]
            return text if kind is Any else kind(text)
        except (KeyError, ValueError):
            wanted = f"one of {', '.join(choices)}" if choices else f"of type {kind.__name__}"
            raise ComponentError(f"{self.flag}: {text!r} is not {wanted}") from None

    def convert(self, value: Any) -> Any:
        first, last = self.scalars[0], self.scalars[-1]
        if value == [] and self.optional:
            return None
        if self.shape == "dict":
            return {self._scalar(first, p["Key"]): self._scalar(last, p["Value"]) for p in value}
        if self.shape == "list":
            items = [self._scalar(first, item) for item in value]
            return tuple(items) if self.origin is tuple else items
        return self._scalar(first, str(value))


class Function:
    """A function as a component. Raises ComponentError if no flag can give a parameter."""

    def __init__(self, function: Callable[..., Any], source: str) -> None:
        self.function, self.source = function, source
        self._declared = inspect.signature(function).parameters.values()
        names = getattr(inspect.unwrap(function), "__globals__", {})
        self._parameters = {
            p.name: _Parameter(p, names) for p in self._declared if p.kind is not p.VAR_KEYWORD
        }
        self._rest = next((p.name for p in self._declared if p.kind is p.VAR_POSITIONAL), "")
        taken = ["help", *self._parameters, *(p.alias for p in self._parameters.values())]
        for name in filter(None, taken):
            if taken.count(name) > 1:
                raise ComponentError(
                    f"the flag for {name} is taken; rename that parameter or alias"
                )

    def describe(self, name: str) -> dict[str, Any]:
        summary, body, helps = docstring.parse(inspect.getdoc(self.function) or "")
        if self._rest in helps:
            body += f"\n\nARGS: {helps[self._rest]}"
        flags = [p for p in self._parameters.values() if p.name != self._rest]
        return {
            "name": name,
            "source": self.source,
            "summary": summary or f"Run the app that {self.source} returns",
            "description": body.strip("\n"),
            "parameters": [p.describe(helps.get(p.name, "")) for p in flags],
            "rest": self._rest,
        }

    def call(self, given: dict[str, Any], rest: list[str]) -> Any:
        args, keywords = [], {}
        for declared in self._declared:
            if declared.kind is declared.VAR_KEYWORD:
                continue
            parameter, name = self._parameters[declared.name], declared.name
            if name == self._rest:
                args += [parameter.convert(word) for word in rest]
                continue
            value = parameter.convert(given[name]) if name in given else declared.default
            if declared.kind is declared.POSITIONAL_ONLY or (
                self._rest and declared.kind is not declared.KEYWORD_ONLY
            ):
                args.append(value)
            else:
                keywords[name] = value
        return self.function(*args, **keywords)
