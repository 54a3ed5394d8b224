"""Keeps Ctrl-C, and other signals whose handlers raise, out of steps that cannot be resumed."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable
from typing import Any

# The module signal converts to and from enums, which takes longer than the steps do.
_signal: Any = importlib.import_module("_signal")
_SIGNALS = _signal.SIGINT, _signal.SIGTERM, _signal.SIGALRM, _signal.SIGUSR1


def without_signals(step: Callable[[], None]) -> None:
    """Run a brief step, and then the handlers of any signals that came meanwhile."""
    if threading.get_ident() != threading.main_thread().ident:
        step()
        return
    handlers: dict[int, Any] = {}
    caught: list[Any] = []
    deferring = True

    def defer(number: int, frame: object) -> None:
        if deferring:
            caught.append((number, frame))
        else:  # another handler raised before this one was removed
            handlers[number](number, frame)

    try:
        for number in _SIGNALS:
            if callable(handler := _signal.getsignal(number)):
                handlers[number] = handler
                _signal.signal(number, defer)
        step()
    finally:
        deferring = False
        for number, handler in handlers.items():
            _signal.signal(number, handler)
    for number, frame in caught:
        handlers[number](number, frame)
