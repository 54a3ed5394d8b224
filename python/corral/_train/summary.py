"""Turns a training's config into plain values, by which its runs are listed and compared."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
import itertools
import numbers
import os
from collections.abc import Mapping
from typing import Any

_MOST_FIELDS, _MOST_ITEMS, _DEEPEST = 200, 20, 4
_SIMPLE = (str, numbers.Number, os.PathLike, enum.Enum, range, type(None))


def summary(function: Any, config: Any) -> Any:
    """Return the config in values that JSON takes, with the keywords that a partial has bound."""
    found = _plain(config, 0)
    if not isinstance(function, functools.partial) or not function.keywords:
        return found
    return _plain(function.keywords, 0) | (found if isinstance(found, dict) else {"config": found})


def _plain(value: Any, depth: int) -> Any:
    try:
        fields = None if depth >= _DEEPEST or isinstance(value, _SIMPLE) else _fields(value, depth)
        if fields is None or len(fields) > _MOST_FIELDS:
            return _text(value, depth)
        return {_text(key, depth): _plain(each, depth + 1) for key, each in fields.items()}
    except Exception:  # such as a value that a config library has yet to resolve
        return f"<{type(value).__name__}>"


def _fields(value: Any, depth: int) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    kind = type(value)
    if hasattr(kind, "model_fields"):  # a pydantic model
        return dict(vars(value))
    if depth > 0 and not kind.__name__.endswith(("Namespace", "Config")):
        return None
    # A config often has its defaults as class attributes, or is a class itself.
    lineage = value.__mro__ if isinstance(value, type) else kind.__mro__
    every = {name: each for base in reversed(lineage) for name, each in vars(base).items()}
    every = {name: each for name, each in every.items() if not hasattr(each, "__get__")}
    if not isinstance(value, type):
        every |= getattr(value, "__dict__", {})
    return {name: each for name, each in every.items() if not name.startswith("_")} or None


def _text(value: Any, depth: int) -> str:
    """Return short text. It avoids repr, which may be slow or huge, or hold an address."""
    if isinstance(value, enum.Enum):
        return value.name or str(value)
    if isinstance(value, _SIMPLE):
        return str(value).encode(errors="replace").decode()
    if isinstance(value, (list, tuple)) and depth < _DEEPEST:
        items = [_item(each, depth + 1) for each in itertools.islice(value, _MOST_ITEMS)]
        more = f", and {len(value) - _MOST_ITEMS} more" if len(value) > _MOST_ITEMS else ""
        return f"[{', '.join(items)}{more}]"
    if isinstance(value, type) or inspect.isroutine(value):
        return str(value.__name__)
    if type(value).__name__ in ("dtype", "device"):
        return str(value)
    return f"<{type(value).__name__}>"


def _item(value: Any, depth: int) -> str:
    plain = _plain(value, depth)
    return plain if isinstance(plain, str) else str(plain).replace("'", "")
