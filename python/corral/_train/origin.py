"""Describes a function and its config, so that Go can tell whether a named run came from them.

A pickle will not do: it changes with line numbers, the order of a set and memory addresses.
"""

from __future__ import annotations

import copyreg
import dataclasses
import dis
import functools
import hashlib
import inspect
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from corral._rank.events import is_users

Parts = dict[str, dict[str, str]]

_MOST_PARTS = 200
_DEEPEST = 60
# A larger array that maps a file is not read whole. It counts by that file and its first values.
_LARGEST_MAPPED, _MAPPED_HEAD = 1 << 30, 1 << 16
_PLAIN = (type(None), bool, int, float, complex, str, bytes)
# Class attributes that hold only a location, documentation or Python's own bookkeeping.
_INCIDENTAL = {
    *("__doc__", "__module__", "__firstlineno__", "__dict__", "__weakref__", "__slotnames__"),
    *("__annotations__", "__annotations_cache__", "_abc_impl", "_value2member_map_"),
}


def parts(function: Any, config: Any, digests: Digests | None = None) -> Parts:
    """Return the function, each name that it uses and each value of the config, for Go."""
    digests = digests or Digests()
    found = digests.split("config", config)
    while isinstance(function, functools.partial):
        bound: dict[Any, Any] = {**dict(enumerate(function.args)), **function.keywords}
        found |= digests.split("the partial's arguments", bound)
        function = function.func
    digests.note(function)
    if not isinstance(function, FunctionType) or not is_own(function):
        return found | digests.split("the function", function)
    found["the function"] = {"digest": digests.of(function.__code__)}
    used = {name: value for name, value in _used(function) if value is not function}
    for name, value in used.items():
        found |= digests.split(f"the function's {name}", value)
    return found


def is_own(thing: Any) -> bool:
    """Tell the user's code, which is compared, from a library's, which is only named."""
    if isinstance(thing, FunctionType):
        file = thing.__code__.co_filename
    else:
        module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
        if getattr(module, "__name__", "__main__") == "__main__":
            return True
        file = getattr(module, "__dict__", {}).get("__file__") or os.__file__
    return is_users(file)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _imports(code: CodeType, package: str | None) -> Iterator[str]:
    """Yield the full names of what code imports. Those after `from` need not be modules."""
    for each in _codes(code):
        steps = [s for s in dis.get_instructions(each) if s.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (package or not level.argval):
                with suppress(ImportError):
                    name = resolve_name("." * level.argval + step.argval, package)
                    yield name
                    yield from (f"{name}.{member}" for member in members.argval or ())


def _sources(name: str) -> Iterator[tuple[str, str]]:
    """Yield a module and the packages above it, with their files, if those are the user's.

    Nothing is imported, since a function may well import what the driver cannot.
    """
    words = name.split(".")
    with suppress(ImportError, ValueError):
        spec = find_spec(words[0]) if words[0] != "__main__" else None
        for count in range(1, len(words) + 1):
            if not spec or (spec.origin and not is_users(spec.origin)):
                return
            if spec.origin and spec.origin.endswith(".py"):
                yield ".".join(words[:count]), spec.origin
            folders = list(spec.submodule_search_locations or ())
            spec = PathFinder.find_spec(words[count], folders) if words[count:] else None


def _imports_of(function: FunctionType) -> list[str]:
    return list(_imports(function.__code__, function.__globals__.get("__package__")))


def imported(names: list[str]) -> dict[str, CodeType]:
    """Return the code of the user's modules among the names, and of those that they import."""
    found: dict[str, CodeType] = {}
    while names:
        for name, file in _sources(names.pop()):
            if name not in found:
                with suppress(OSError, SyntaxError):  # the workers will report that
                    found[name] = compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
                    package = name if file.endswith("__init__.py") else name.rpartition(".")[0]
                    names += _imports(found[name], package)
    return found


def _used(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield a function's defaults, closure and globals, and what it uses of the user's modules."""
    code = function.__code__
    positional = reversed(code.co_varnames[: code.co_argcount])
    yield from zip(positional, reversed(function.__defaults__ or ()), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    known = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            known[name] = cell.cell_contents
        except ValueError:  # it has no value yet
            continue
    steps = [step for each in _codes(code) for step in dis.get_instructions(each)]
    for step in steps:
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
            known[step.argval] = function.__globals__[step.argval]
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    for name, value in known.items():
        if isinstance(value, ModuleType):
            taken = sorted(attributes & vars(value).keys()) if is_own(value) else []
            yield from ((f"{name}.{each}", vars(value)[each]) for each in taken)
            if is_own(value) and _is_used_whole(name, steps):
                yield name, value
        elif not name.startswith("__") or name == "__class__":
            yield name, value
    modules = imported(_imports_of(function))
    yield from ((f"module {name}", module) for name, module in modules.items())


def _is_used_whole(name: str, steps: list[dis.Instruction]) -> bool:
    """Return whether the steps do more with a name than read its attributes."""
    uses = [use for step, use in pairwise(steps) if step.argval == name and "LOAD" in step.opname]
    return any(use.opname not in ("LOAD_ATTR", "LOAD_METHOD") for use in uses)


def _steps(code: CodeType) -> list[Any]:
    """Return the instructions of code, without its location, comments or docstrings."""
    steps: list[Any] = []
    listed = [s for s in dis.get_instructions(code) if s.opname not in ("NOP", "EXTENDED_ARG")]
    for step in listed:
        value = step.argval
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            value = sum(other.offset < value for other in listed) - len(steps)
        if step.opname == "STORE_NAME" and value in _INCIDENTAL:
            steps.pop()
        else:
            steps.append((step.opname, value))
    return steps


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    if is_record or isinstance(value, (Namespace, SimpleNamespace)):
        return getattr(value, "__dict__", None)
    return None


class Digests:
    """Digests values by what they hold.

    A parameter counts by its shape alone, since a new model has random ones.
    """

    def __init__(self, essence: Callable[[Any], Any] = lambda value: value) -> None:
        """Each value is passed through essence before it is digested."""
        self._essence, self._depth = essence, 0
        self.names: set[str] = set()
        """The names and strings in the code that has been seen."""
        self.modules: set[str] = set()
        """The modules that this code comes from, or imports."""
        self._known: dict[int, tuple[Any, str]] = {}

    def note(self, code: Any) -> None:
        """Add the module of some code, and those that it uses, to modules."""
        self.modules.add(str(getattr(code, "__module__", None) or getattr(code, "__name__", "")))
        if isinstance(code, FunctionType) and is_own(code):
            held = (
                code.__globals__.get(n) for each in _codes(code.__code__) for n in each.co_names
            )
            self.modules.update(m.__name__ for m in held if isinstance(m, ModuleType))
            self.modules.update(_imports_of(code))

    def split(self, name: str, value: Any, depth: int = 0) -> Parts:
        """Return a value as one part or, if it has a few named values, as those."""
        value = self._essence(value)
        if type(value) in (type(None), bool, int, float) and len(repr(value)) < 30:
            return {name: {"value": repr(value)}}
        fields = _fields(value)
        if fields is not None and depth < 4 and len(fields) <= _MOST_PARTS:
            found: Parts = {}
            for key, inner in fields.items():
                label = key if type(key) in (str, int) else self.of(key)[:8]
                found |= self.split(f"{name}.{label}", inner, depth + 1)
            if len(found) <= _MOST_PARTS:
                return found
        return {name: {"digest": self.of(value)}}

    def of(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return _hash(repr(value).encode())
        if id(value) not in self._known:
            kind = type(value).__qualname__
            self._known[id(value)] = value, kind  # in case the value contains itself
            self._depth += 1
            try:
                text = self._describe(value) if self._depth < _DEEPEST else ""
            except Exception:  # what cannot be pickled, such as a lock, counts by its type
                text = ""
            self._depth -= 1
            self._known[id(value)] = value, _hash(f"{kind} {text}".encode(errors="replace"))
        return self._known[id(value)][1]

    def _all(self, values: Any) -> str:
        return " ".join(repr(each) if type(each) in _PLAIN else self.of(each) for each in values)

    def _describe(self, value: Any) -> str:
        if (value := self._essence(value)) is None:
            return ""
        if type(value) in (list, tuple):
            return self._all(value)
        if isinstance(value, (set, frozenset)):
            return " ".join(sorted(map(self.of, value)))
        if type(value) is dict:
            return " ".join(sorted(self._all(item) for item in value.items()))
        if isinstance(value, (CodeType, FunctionType, MethodType, ModuleType, type)):
            return self._describe_code(value)
        if isinstance(value, (staticmethod, classmethod, property)):
            return self.of(getattr(value, "__func__", None) or getattr(value, "fget", None))
        if (array := self._describe_array(value)) is not None:
            return array
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return reduced + self.of(getattr(value, "__wrapped__", None))
        return self._all(list(part) if isinstance(part, Iterator) else part for part in reduced)

    def _describe_code(self, value: Any) -> str:
        if isinstance(value, CodeType):
            texts = (each for each in value.co_consts if isinstance(each, str))
            self.names.update(value.co_names, value.co_varnames, texts)
            return self._all([value.co_argcount, *_steps(value)])
        if isinstance(value, MethodType):
            return self._all([value.__func__, value.__self__])
        self.note(value)
        if isinstance(value, ModuleType):
            return self._all([value.__name__, *imported([value.__name__]).values()])
        if not is_own(value):
            inner = inspect.unwrap(value) if isinstance(value, FunctionType) else value
            return f"{value.__qualname__} {'' if inner is value else self.of(inner)}"
        if isinstance(value, FunctionType):
            return self._all([value.__code__, *sorted(dict(_used(value)).items())])
        members = {name: each for name, each in vars(value).items() if name not in _INCIDENTAL}
        return self._all([value.__bases__, *sorted(members.items())])

    def _describe_array(self, value: Any) -> str | None:
        torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        is_tensor = torch is not None and isinstance(value, torch.Tensor)
        if not is_tensor and not (numpy and isinstance(value, numpy.ndarray)):
            return None
        shape = f"{value.dtype} {tuple(value.shape)}"
        if type(value).__name__ == "Parameter" or (is_tensor and value.requires_grad):
            return shape
        if (file := getattr(value, "filename", None)) and value.nbytes > _LARGEST_MAPPED:
            shape, value = f"{shape} {file} {os.stat(file).st_mtime_ns}", value.flat[:_MAPPED_HEAD]
        if torch and is_tensor:
            value = value.detach().cpu().to_dense().contiguous().view(-1).view(torch.uint8).numpy()
        if value.dtype.hasobject:
            return shape + self.of(value.tolist())
        return shape + _hash(value.ravel().view("u1"))


def _hash(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
