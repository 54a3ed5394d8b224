"""Runs work that may block, away from the threads that read replies."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable


class Helper:
    """A thread that starts when first needed, and runs tasks in order."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._started = threading.Lock()

    def run(self, task: Callable[[], object]) -> None:
        """Queue a task. What it raises is logged."""
        self._tasks.put(task)
        if self._started.acquire(False):
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def _serve(self) -> None:
        while True:
            try:
                self._tasks.get()()
            except BaseException as error:
                log_error("a future's callback raised", error)


def log_error(text: str, error: BaseException) -> None:
    """Log through the logger "corral", which by default prints to stderr."""
    import logging

    logging.getLogger("corral").error("corral: %s", text, exc_info=error)
