"""Runs work that may block, away from the threads that read replies."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable


class TaskThread:
    """A thread that starts when first needed, and runs tasks in order."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object] | threading.Event] = queue.SimpleQueue()
        self._started = threading.Lock()
        # Goes up with each task that ends.
        self.progress = 0

    def run(self, task: Callable[[], object]) -> None:
        """Queue a task. What it raises is logged."""
        self._tasks.put(task)
        self.start()

    def start(self) -> None:
        """Start the thread now, for tasks that may come at exit, when Python starts no threads."""
        if self._started.acquire(False):
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def catch_up(self, timeout: float | None) -> bool:
        """Wait for the tasks that have been queued, and return False if that takes too long."""
        if not self._started.locked() or threading.current_thread().name == self._name:
            return True
        reached = threading.Event()
        self._tasks.put(reached)
        return reached.wait(timeout)

    def _serve(self) -> None:
        while True:
            self._do(self._tasks.get())

    def _do(self, task: Callable[[], object] | threading.Event) -> None:
        if isinstance(task, threading.Event):
            task.set()
            return
        try:
            task()
        except BaseException as error:
            log_error("a future's callback raised", error)
        self.progress += 1


def log_error(text: str, error: BaseException) -> None:
    """Log through the logger "corral", which by default prints to stderr."""
    import logging

    logging.getLogger("corral").error("corral: %s", text, exc_info=error)
