"""Looks at a training function before anything is submitted."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any


def unwrap(function: Any) -> Any:
    """Return what is inside any number of partials."""
    while isinstance(function, functools.partial):
        function = function.func
    return function


def name_of(function: Callable[..., Any]) -> str:
    """Return a function's name, or else its class's."""
    function = unwrap(function)
    return str(getattr(function, "__name__", None) or type(function).__name__)


def adopt_script(function: Callable[..., Any]) -> None:
    """Put the names of its driver's script where pickle looks, as for torch.save of a model."""
    inner = unwrap(function)
    names = getattr(inner, "__globals__", None) or getattr(inner.__call__, "__globals__", {})
    if names.get("__name__") == "__main__":
        script = vars(sys.modules["__main__"])
        script.update({**names, **script})


def how_to_call(function: Callable[..., Any], has_config: bool) -> str | None:
    """Return None if it takes no config, "" if it takes one by position, or else its keyword."""
    if not callable(function):
        raise TypeError(f"Trainer takes a function, not a {type(function).__name__}")
    name, inner = name_of(function), unwrap(function)
    if any(test(inner) for test in (inspect.iscoroutinefunction, inspect.isgeneratorfunction)):
        raise TypeError(f"{name} is a coroutine or a generator, so calling it would train nothing")
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # as for some built-in functions
        return "" if has_config else None
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p for p in named if p.default is p.empty]
    if len(required) > 1:
        listed = ", ".join(p.name for p in required)
        raise ValueError(
            f"{name} has {len(required)} required arguments ({listed}), "
            "and a training function takes none or a config; bind the rest with functools.partial"
        )
    positional = [p for p in parameters if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    called_config = [p for p in named if p.name == "config"]
    # One that has a default and another name, as in def f(lr=0.1), is not given an empty config.
    others = positional[:1] if has_config or (positional and not named) else []
    taker = next(iter(required + called_config + others), None)
    if taker is None and has_config:
        raise ValueError(f"{name} takes no argument, so it would never see the config; give it one")
    if taker is None or (taker.default not in (None, taker.empty) and not has_config):
        return None
    return "" if positional[:1] == [taker] else taker.name
