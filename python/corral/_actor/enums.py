"""Pickles enums by value, keeping every member as it is: aliases, attributes, and any value.

Cloudpickle rebuilds such a class from only its names and values. Here the class is unpickled empty,
and each member is added when it is first needed, which may be inside one of the class's methods.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_TABLES = "_member_names_", "_member_map_", "_value2member_map_"


def can_rebuild(cls: Any) -> bool:
    """Return whether it is known how to copy the data of the type that an enum mixes in."""
    mixed_in = cls._member_type_
    return hasattr(mixed_in, "__getnewargs__") or mixed_in.__new__ is object.__new__


def reduce_class(cls: Any, args: Any, fill: Any, state: Any) -> tuple[Any, Any, Any]:
    """Take the members out of cloudpickle's arguments, and return those, a filler and its state."""
    args = (*args[:3], {}, *args[4:])
    members = {name: vars(cls)[name] for name in cls._member_map_ if name in vars(cls)}
    rest = {name: value for name, value in state[0].items() if name not in members}
    tables = {name: getattr(cls, name) for name in _TABLES}
    return args, _fill_class, (fill, (rest, *state[1:]), {**members, **tables})


def _fill_class(cls: Any, filling: tuple[Callable[[Any, Any], None], Any, dict[str, Any]]) -> None:
    fill, state, members = filling
    if not cls._member_names_:
        for name, value in members.items():
            type.__setattr__(cls, name, value)
    fill(cls, state)


def reduce_member(member: Any) -> Any:
    """Return what rebuilds a member, or finds it."""
    cls = type(member)
    data = getattr(cls._member_type_, "__getnewargs__", lambda _: ())(member)
    # A combination of flags is found by its value.
    named = cls._member_map_.get(member._name_) is member
    key = (member._name_, None) if named else (member._name_, member._value_)
    return _member, (cls, *key, data), vars(member), None, None, _fill_member


def _member(cls: Any, name: str, value: int | None, data: tuple[Any, ...]) -> Any:
    table, key = (cls._member_map_, name) if value is None else (cls._value2member_map_, value)
    if key not in table:
        table[key] = cls._member_type_.__new__(cls, *data)
        vars(table[key])["_name_"] = name  # its hash depends on its name
    return table[key]


def _fill_member(member: Any, state: dict[str, Any]) -> None:
    if "_value_" not in vars(member):
        vars(member).update(state)
