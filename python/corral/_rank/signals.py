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
    if type(handler).__name__ == "_Shield":  # set by should_stop, which reports for itself
        return not callable(handler.previous) or _is_inert(handler.previous)
    # Only the script's own functions count: asyncio's handler is empty, but the signal wakes it.
    if type(handler) is not type(_is_inert) or handler.__module__ != "__main__":
        return False
    has_state = handler.__closure__ or handler.__defaults__ or handler.__kwdefaults__
    return not has_state and set(handler.__code__.co_names) <= {"print"}


class _Reporting:
    """Wraps a handler. signal.getsignal hides the wrapper from Python code."""

    def __init__(self, handler: "Callable[[int, FrameType | None], object]") -> None:
        self.handler = handler

    def __call__(self, number: int, frame: "FrameType | None") -> None:
        events.tell_as_rank("signalled", _NAMES[number], "inert" if _is_inert(self.handler) else "")
        saves.watch()  # a save by the handler shows that the job makes progress
        self.handler(number, frame)


def _unwrap(handler: object) -> object:
    return handler.handler if isinstance(handler, _Reporting) else handler


def _set(original: "Callable[..., object]", number: int, handler: "Any") -> object:
    wrap = number in _NAMES and callable(handler)
    return _unwrap(original(number, _Reporting(handler) if wrap else handler))


def boot() -> None:
    """Wrap the handlers that are set from now on."""
    events.intercept(signal, "signal", _set)
    events.intercept(signal, "getsignal", lambda original, number: _unwrap(original(number)))
