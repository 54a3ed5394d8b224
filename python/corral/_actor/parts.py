"""The parts of an actor's attributes, as in actor.config["lr"] = 1 or actor.items.append(1)."""

from __future__ import annotations

import operator
import sys
import warnings
import zlib
from collections.abc import Callable, MutableMapping, MutableSequence, MutableSet
from contextlib import suppress
from typing import Any

from corral._actor import bytecode, payloads, values
from corral._actor.calls import Path, assign, write

_CONTAINERS = MutableMapping, MutableSequence, MutableSet
_CONTAINER_CHANGES = frozenset({
    "add", "append", "appendleft", "clear", "difference_update", "discard", "extend", "extendleft",
    "insert", "intersection_update", "move_to_end", "pop", "popitem", "popleft", "remove",
    "reverse", "rotate", "setdefault", "sort", "subtract", "symmetric_difference_update", "update",
    "__setitem__", "__delitem__",
})  # fmt: skip
_ARRAY_CHANGES = frozenset({"fill", "itemset", "partition", "put", "resize", "setfield", "sort"})


def _call(part: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(part, name)(*args, **kwargs)


class Part:
    """A proxy for a part, which lasts until the expression's last step. No variable ever has one.

    A write goes to the actor. A read gives what a copy of the attribute would.
    """

    __slots__ = ("_state",)

    def __init__(self, handle: object, path: Path, steps: int) -> None:
        object.__setattr__(self, "_state", (handle, path, steps))

    def __getattribute__(self, name: str) -> Any:
        return _read(self, getattr, name)

    def __getitem__(self, key: Any) -> Any:
        return _read(self, operator.getitem, key)

    def __setattr__(self, name: str, value: Any) -> None:
        _write(self, setattr, name, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        _write(self, operator.setitem, key, value)

    def __delattr__(self, name: str) -> None:
        _write(self, delattr, name)

    def __delitem__(self, key: Any) -> None:
        _write(self, operator.delitem, key)


def _write(part: Part, change: Callable[..., Any], *args: Any) -> None:
    handle, path, _ = object.__getattribute__(part, "_state")
    assign(handle._corral_reference, path, change, *args)


def _read(part: Part, step: Callable[[Any, Any], Any], key: Any) -> Any:
    handle, path, steps = object.__getattribute__(part, "_state")
    if steps > 1:
        return Part(handle, (*path, (step, key)), steps - 1)
    actor, copy = handle._corral_reference, handle
    for earlier_step, earlier_key in path:
        copy = earlier_step(copy, earlier_key)
    value = step(copy, key)
    if step is not getattr or not callable(value) or getattr(value, "__self__", None) is not copy:
        return value
    if (changes := _changes(copy, key)) is None:
        return _warn_on_change(value, _format_path(actor.interface["class"], (*path, (step, key))))

    def method(*args: Any, **kwargs: Any) -> Any:
        if changes:
            result = write(actor, path, _call, key, *args, **kwargs).result()
        else:
            result = value(*args, **kwargs)
        if finds and args and (changes or args[0] in mapping):
            caller = sys._getframe(1)
            if more := bytecode.steps_after(caller.f_code, caller.f_lasti, ""):
                return Part(handle, (*path, (operator.getitem, args[0])), more)
        return result

    # What these return is a part too, as in actor.history.setdefault("loss", []).append(1).
    mapping: Any = copy
    finds = isinstance(mapping, MutableMapping) and key in ("get", "setdefault")
    return method if changes or finds else value


def _changes(owner: object, method: str) -> bool | None:
    """Return whether a method changes its object, or None if that is not known."""
    kind = type(owner)
    if isinstance(owner, _CONTAINERS) and method in _CONTAINER_CHANGES:
        return True
    if kind.__module__ == "numpy":
        return method in _ARRAY_CHANGES
    if kind.__name__ in ("Tensor", "Parameter") and kind.__module__.startswith("torch"):
        return method.endswith("_") and not method.endswith("__")
    if kind.__module__ in ("builtins", "collections") or isinstance(
        owner, (type, values.PoolValue)
    ):
        return False
    return None


def _warn_on_change(method: Any, label: str) -> Callable[..., Any]:
    """Wrap a method of a copy, to warn if it changes a copy that the caller does not keep."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        before = _digest(method.__self__)
        result, caller = method(*args, **kwargs), sys._getframe(1)
        kept = result is method.__self__ and not bytecode.is_dropped(caller.f_code, caller.f_lasti)
        if not kept and _digest(method.__self__) != before:
            warnings.warn(
                f"{label}() has changed a copy, and not the actor; call it from one of the "
                "actor's methods, or read the attribute into a variable if you mean the copy",
                RuntimeWarning,
                stacklevel=2,
            )
        return result

    return checked


def _digest(value: object) -> int:
    digest = 0
    with suppress(Exception):  # the change may have made it unpicklable
        for piece in payloads.parts_of(value, False, values.Contents(None))[1]:
            digest = zlib.crc32(piece, digest)
    return digest


def _format_path(name: str, path: Path) -> str:
    return name + "".join(f".{key}" if step is getattr else f"[{key!r}]" for step, key in path)
