"""Digests an objective, so that Go can tell whether it has changed, and lists what it imports."""

from __future__ import annotations

import ast
import dataclasses
import datetime
import linecache
import os
import sys
import time
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from corral._search.seeds import is_generator
from corral._train import origin

# A number within this many seconds of the clock is taken for a timestamp, not a setting.
_RECENT = 24 * 3600


class Identity:
    """An objective's digests, without what differs between runs: clocks, RNGs and unread flags."""

    def __init__(
        self, function: Any, config: Any, others: Mapping[str, Any], called_here: bool = False
    ) -> None:
        """With called_here the function runs in this process, so its lists and dicts may change."""
        self._containers = (list, dict, set) if called_here else ()
        self._is_provisional = False

        def describe(digests: origin.Digests) -> origin.Parts:
            found = origin.parts(function, config, digests)
            return found | {name: {"digest": digests.of(value)} for name, value in others.items()}

        digests = origin.Digests(self._skim)
        self.names = digests.names
        """The names and strings in the user's code."""
        parts = describe(digests)
        if "import_module" in self.names:
            named = [name for name in self.names if name.replace(".", "_").isidentifier()]
            digests.modules.update(modules := origin.imported(named))
            others = {**others, **{f"the module {name}": each for name, each in modules.items()}}
            self._is_provisional = True
        if self._is_provisional:
            parts = describe(origin.Digests(self._essence))
        files = (each.co_filename for each in origin.imported([*digests.modules]).values())
        self.for_go = {"parts": parts, "sources": sorted(map(os.path.abspath, files))}

    def _skim(self, value: Any) -> Any:
        """Filter values for the first walk, which collects names, and note if it needs a second.

        Which flags are unread is known only once all the code has been seen. Arrays are left to the
        second walk too, so that none is hashed twice.
        """
        is_array = hasattr(value, "nbytes")
        self._is_provisional = self._is_provisional or is_array or self._essence(value) is not value
        return None if is_array else value

    def _essence(self, value: Any) -> Any:
        """Return the part of a value that counts, or None."""
        is_clock = type(value) is float and abs(value - time.time()) < _RECENT
        if type(value) is datetime.datetime:
            is_clock = abs(value.timestamp() - time.time()) < _RECENT
        if is_clock or is_generator(value) or isinstance(value, self._containers):
            return None
        is_record = dataclasses.is_dataclass(type(value)) and origin.is_own(type(value))
        if type(value) is Namespace or (is_record and not callable(value)):
            fields = getattr(value, "__dict__", {})
            if unread := fields.keys() - self.names:
                value = _without(value, unread)
        return value

    def assigned(self) -> dict[tuple[str, str], Any]:
        """Return what the script sets in the function's modules, which a worker imports anew."""
        script, found = vars(sys.modules["__main__"]), {}
        nodes: list[ast.AST] = []
        with suppress(SyntaxError):  # the script has been edited since it started
            nodes += ast.walk(ast.parse("".join(linecache.getlines(script.get("__file__", "")))))
        for node in nodes:
            is_store = isinstance(getattr(node, "ctx", None), ast.Store)
            path = _path_of(node) if is_store else []
            holder = script.get(path[0]) if path else None
            for name in path[1:]:
                if not isinstance(holder, ModuleType) or not origin.is_own(holder):
                    break
                module, holder = holder.__name__, getattr(holder, name, sys)
                if name in self.names and not isinstance(holder, ModuleType):
                    found[module, name] = holder
        return found


def _without(record: Any, unread: set[str]) -> Any:
    copy = object.__new__(type(record))
    vars(copy).update({name: value for name, value in vars(record).items() if name not in unread})
    return copy


def _path_of(node: ast.AST) -> list[str]:
    """Return the names in a.b[c].d, with an empty one for the index."""
    if isinstance(node, ast.Subscript):
        return [*_path_of(node.value), ""]
    if isinstance(node, ast.Attribute):
        return [*_path_of(node.value), node.attr]
    return [node.id if isinstance(node, ast.Name) else ""]
