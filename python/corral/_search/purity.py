"""Proves that a function has no side effects, as is true of a formula, and so needs no fork."""

from __future__ import annotations

import dis
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType

_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range)
_BUILTINS = {
    *("abs", "all", "any", "bool", "dict", "divmod", "enumerate", "filter", "float", "int", "len"),
    *("list", "map", "max", "min", "pow", "print", "range", "reversed", "round", "set", "sorted"),
    *("str", "sum", "tuple", "zip", "AssertionError", "RuntimeError", "ValueError"),
}
# The harmless members of each module, by prefix.
_MODULES = {
    "math": ("",),
    "time": ("time", "perf_counter", "monotonic", "sleep"),
    "corral.search": ("get_seed", "get_sequence_id", "report_", "InvalidModelError"),
}
_WRITES = ("STORE_GLOBAL", "STORE_ATTR", "DELETE_GLOBAL", "DELETE_ATTR", "IMPORT", "LOAD_BUILD")
# Attributes of frames and generators lead to the globals, and so do dunder attributes.
_UNSAFE_PREFIXES = ("_", "gi_", "f_", "tb_", "cr_", "ag_")


def is_pure(value: object, seen: set[int] | None = None) -> bool:
    """Return whether a value is immutable, or a function that only reaches what is pure."""
    seen = set() if seen is None else seen
    if type(value) in _CONSTANTS or id(value) in seen:
        return True
    seen.add(id(value))
    if type(value) is tuple:
        return all(is_pure(item, seen) for item in value)
    if type(value) is not FunctionType or value.__closure__ or vars(value):
        return False
    defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
    return all(is_pure(one, seen) for one in defaults) and _only_reads(value, value.__code__, seen)


def _only_reads(function: FunctionType, code: CodeType, seen: set[int]) -> bool:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for step, after in pairwise(steps):
        if step.opname.startswith(_WRITES):
            return False
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval.startswith(_UNSAFE_PREFIXES):
            return False
        if step.opname == "LOAD_GLOBAL" and not _is_harmless(function, step.argval, after, seen):
            return False
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return all(_only_reads(function, each, seen) for each in inner)


def _is_harmless(function: FunctionType, name: str, use: dis.Instruction, seen: set[int]) -> bool:
    if name not in function.__globals__:
        return name in _BUILTINS
    value = function.__globals__[name]
    if type(value) is not ModuleType:
        return is_pure(value, seen)
    is_read = use.opname in ("LOAD_ATTR", "LOAD_METHOD")
    return is_read and use.argval.startswith(_MODULES.get(value.__name__, ()))
