"""Keeps Ctrl-C out of steps that cannot be resumed."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable
from typing import Any

# The module signal converts to and from enums, which takes longer than the steps do.
_signal: Any = importlib.import_module("_signal")


def undisturbed(step: Callable[[], None]) -> None:
    """Run a brief step, and only then the handler of any SIGINT that came meanwhile."""
    handler = _signal.getsignal(_signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        step()
        return
    caught: list[Any] = []
    try:
        _signal.signal(_signal.SIGINT, lambda *details: caught.append(details))
        step()
    finally:
        _signal.signal(_signal.SIGINT, handler)
    if caught:
        handler(*caught[0])
