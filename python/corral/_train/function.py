"""Inspects a training function in the driver, and restores its script's names in a worker."""

from __future__ import annotations

import functools
import gc
import inspect
import io
import linecache
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr
from types import FunctionType
from typing import Any


def unwrap(function: Any) -> Any:
    """Return the function inside any number of partials."""
    while isinstance(function, functools.partial):
        function = function.func
    return function


def name_of(function: Callable[..., Any]) -> str:
    """Return a function's name, or else its class's."""
    function = unwrap(function)
    return str(getattr(function, "__name__", None) or type(function).__name__)


def refuse_generator(function: Callable[..., Any]) -> None:
    """Raise TypeError if calling the function would not run its body."""
    name, inner = name_of(function), unwrap(function)
    if inspect.iscoroutinefunction(inner) or inspect.isgeneratorfunction(inner):
        raise TypeError(f"{name} is a coroutine or a generator, so calling it would train nothing")


def adopt_script(loader: Callable[[], Callable[[], object]]) -> None:
    """Put the names from the driver's script in __main__, where pickle and torch.save look.

    A process that multiprocessing spawns from this one, such as a DataLoader's worker, has no
    script to import. It is sent the result of loader, and calls that to load the function.
    """
    import multiprocessing

    # A class may have come inside the config or a closure, so only gc can list them all.
    script, defined, used = vars(sys.modules["__main__"]), {}, {}
    for found in gc.get_objects():
        is_function = type(found) is FunctionType
        if (is_function or issubclass(type(found), type)) and _module_of(found) == "__main__":
            defined[found.__qualname__] = found
            if is_function and found.__globals__.get("__name__") == "__main__":
                used.update(found.__globals__)
    used.pop("__file__", None)  # or multiprocessing would run the driver's script again
    script.update({**defined, **used, **script})
    # Each new process gets these settings, and unpickles them before its target.
    vars(multiprocessing.current_process())["_config"]["corral_script"] = _Script(loader)


class _Script:
    def __init__(self, loader: Callable[[], Callable[[], object]]) -> None:
        self._loader = loader

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_script, (self._loader(),)


def _load_script(load: Callable[[], object]) -> _Script:
    loaded = load()
    adopt_script(lambda: load)
    del loaded  # it has kept its classes alive until here
    return _Script(lambda: load)


def _module_of(found: Any) -> object:
    return found.__module__ if type(found) is FunctionType else vars(found).get("__module__")


def sources(function: Callable[..., Any]) -> dict[str, list[str]]:
    """Return the lines of the script or the notebook's cell, since its code travels by value."""
    inner = unwrap(function)
    files = {getattr(sys.modules["__main__"], "__file__", None)}
    if getattr(inner, "__module__", None) == "__main__" and hasattr(inner, "__code__"):
        files.add(inner.__code__.co_filename)
    return {file: lines for file in files if file and (lines := linecache.getlines(file))}


def show_sources(sources: dict[str, list[str]]) -> None:
    """Make tracebacks show the lines that run, even if their files have been edited since."""
    edited = {file: lines for file, lines in sources.items() if linecache.getlines(file) != lines}
    for file, lines in sources.items():
        linecache.cache[file] = (0, None, lines, file)  # with no mtime, it is never read again
    if not edited:
        return
    report = sys.excepthook

    def hook(*error: Any) -> None:
        # Before Python 3.13, the interpreter's own hook reads the files.
        with redirect_stderr(io.StringIO()):
            report(*error)
        traceback.print_exception(*error)

    sys.excepthook = hook


def how_to_call(function: Callable[..., Any], has_config: bool) -> str | None:
    """Return None if it takes no config, "" if it takes one by position, or else its keyword."""
    if not callable(function):
        raise TypeError(f"Trainer takes a function, not a {type(function).__name__}")
    refuse_generator(function)
    name = name_of(function)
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
    # A parameter with a default and another name, as in def f(lr=0.1), gets no empty config.
    others = positional[:1] if has_config or (positional and not named) else []
    receiver = next(iter(required + called_config + others), None)
    if receiver is None and has_config:
        raise ValueError(f"{name} takes no argument, so it would never see the config; give it one")
    if receiver is None or (receiver.default not in (None, receiver.empty) and not has_config):
        return None
    return "" if positional[:1] == [receiver] else receiver.name
