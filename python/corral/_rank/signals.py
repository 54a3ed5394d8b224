"""Tells the agent when a handler takes a signal that asks a rank to stop.

An exit with code 0 then means that the rank has stopped, and not that it has finished.
"""

import _signal as signal  # type: ignore[import-not-found]

from corral._adapters import saves
from corral._rank import events

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_NAMES = {signal.SIGTERM: "SIGTERM", signal.SIGUSR1: "SIGUSR1"}


def _is_inert(handler: "Any") -> bool:
    """Return whether a handler cannot change what the script goes on to do."""
    if type(handler).__name__ == "_Shield":  # should_stop's, whose answer does that
        return not callable(handler.previous) or _is_inert(handler.previous)
    # An event loop's handler does nothing either, but the signal wakes the loop.
    if type(handler) is not type(_is_inert) or handler.__module__ != "__main__":
        return False
    has_state = handler.__closure__ or handler.__defaults__ or handler.__kwdefaults__
    return not has_state and set(handler.__code__.co_names) <= {"print"}


class _Relay:
    """Stands in for a handler. Python code never sees it."""

    def __init__(self, handler: "Callable[[int, FrameType | None], object]") -> None:
        self.handler = handler

    def __call__(self, number: int, frame: "FrameType | None") -> None:
        events.tell_as_rank("signalled", _NAMES[number], "inert" if _is_inert(self.handler) else "")
        saves.watch()  # what it saves now shows that the job gets further
        self.handler(number, frame)


def _own(handler: object) -> object:
    return handler.handler if isinstance(handler, _Relay) else handler


def _set(original: "Callable[..., object]", number: int, handler: "Any") -> object:
    relayed = number in _NAMES and callable(handler)
    return _own(original(number, _Relay(handler) if relayed else handler))


def boot() -> None:
    """Relay the handlers that are set from now on."""
    events.intercept(signal, "signal", _set)
    events.intercept(signal, "getsignal", lambda original, number: _own(original(number)))
