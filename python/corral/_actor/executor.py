"""Runs plain functions on actors."""

from __future__ import annotations

import atexit
import concurrent.futures
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from corral._actor import options as actor_options
from corral._actor import session
from corral._actor.background import TaskThread
from corral._actor.classes import remote_class
from corral._actor.futures import Future
from corral._actor.pool import disconnect
from corral._actor.replies import Reply

_Task = tuple["concurrent.futures.Future[Any]", Callable[..., Any], Any, Any]

_collector = TaskThread("corral-executor")


class _Worker:
    def __init__(self, initializer: Callable[..., object] | None, *args: Any) -> None:
        if initializer:
            initializer(*args)

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)


_Worker.__name__ = "Executor"


def _run_chunk(function: Callable[..., Any], chunk: list[tuple[Any, ...]]) -> list[Any]:
    return [function(*args) for args in chunk]


class Executor(concurrent.futures.Executor):
    """A concurrent.futures.Executor in the pool, by default with as many workers as fit.

    A worker that dies fails its one task with ActorDiedError, and is replaced. The options are
    those of remote_class, for each worker.
    """

    __module__ = "corral"

    def __init__(
        self,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        **options: Any,
    ) -> None:
        pool = session.require("corral.Executor")
        if max_workers is None:
            actor = actor_options.request(actor_options.check(options), {"class": "Executor"})
            actor["max_restarts"] = -1
            max_workers = max(1, pool.ask({"op": "fit", "actor": actor})._fields.get("count", 0))
        if max_workers < 1:
            raise ValueError(f"max_workers must be 1 or more, not {max_workers}")
        for name in options.keys() & {"wait", "name", "max_restarts", "max_concurrency"}:
            raise TypeError(f"an Executor sets {name} itself; leave it out")
        workers = remote_class(_Worker, wait=False, max_restarts=-1, **options)
        setup = initializer, *initargs
        self._workers = [workers(*setup) for _ in range(max_workers)]
        self._idle: list[Any] = []
        self._tasks: deque[_Task] = deque()
        self._changed = threading.Condition()
        self._unfinished, self._shut_down, self._pid = 0, False, os.getpid()
        _collector.start()
        # A worker takes tasks only once it has been placed. If it cannot start, they fail.
        for worker in self._workers:
            located = pool.request({"op": "locate", "id": worker._corral_reference.id})
            self._then(located, functools.partial(self._assign_task, worker))
        atexit.register(self._at_exit)

    @staticmethod
    def _then(reply: Reply, step: Callable[[], None]) -> None:
        reply._watch(lambda _: _collector.run(step))

    def submit(
        self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[Any]:
        """Queue a call of fn. Its arguments are serialised when a worker takes it."""
        result: concurrent.futures.Future[Any] = concurrent.futures.Future()
        with self._changed:
            if self._shut_down:
                raise RuntimeError("the executor has been shut down")
            self._tasks.append((result, fn, args, kwargs))
            self._unfinished += 1
            worker = self._idle.pop(0) if self._idle else None
        if worker is not None:
            self._assign_task(worker)
        return result

    def map(
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **more: Any,
    ) -> Iterator[Any]:
        """The standard map. A chunksize above 1 sends that many calls at a time."""
        if chunksize < 1:
            raise ValueError(f"chunksize must be 1 or more, not {chunksize}")
        if chunksize == 1:
            return super().map(fn, *iterables, timeout=timeout, **more)
        calls = list(zip(*iterables, strict=False))
        chunks = (calls[at : at + chunksize] for at in range(0, len(calls), chunksize))
        results = super().map(functools.partial(_run_chunk, fn), chunks, timeout=timeout, **more)
        return (value for chunk in results for value in chunk)

    def _assign_task(self, worker: Any) -> None:
        while task := self._next_task(worker):
            result, function, args, kwargs = task
            if not result.set_running_or_notify_cancel():
                self._tasks_ended(1)
                continue
            try:
                call = worker.run(function, *args, **kwargs)
            except BaseException as error:
                result.set_exception(error)
                self._tasks_ended(1)
                if not isinstance(error, Exception):
                    self._assign_task(worker)
                    raise
            else:
                self._then(call, functools.partial(self._collect, worker, result, call))
                return

    def _next_task(self, worker: Any) -> _Task | None:
        with self._changed:
            if self._tasks:
                return self._tasks.popleft()
            self._idle.append(worker)
            return None

    def _collect(self, worker: Any, result: concurrent.futures.Future[Any], call: Future) -> None:
        try:
            value = call.result()
        except BaseException as error:
            result.set_exception(error)
        else:
            result.set_result(value)
        self._tasks_ended(1)
        self._assign_task(worker)

    def _tasks_ended(self, tasks: int) -> None:
        with self._changed:
            self._unfinished -= tasks
            if not self._shut_down or self._unfinished:
                return
            # Kill the workers, since a failed task's traceback may keep their handles alive.
            while self._workers:
                reference = self._workers.pop()._corral_reference
                reference.session.tell({"op": "kill", "id": reference.id, "flag": True})
            atexit.unregister(self._at_exit)
            self._changed.notify_all()

    def _at_exit(self) -> None:
        try:
            self.shutdown()
        except KeyboardInterrupt:  # Ctrl-C also ends the wait for all other calls
            disconnect(timeout=0)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more tasks. The workers end after the last one. Exiting waits for that too."""
        if os.getpid() != self._pid:  # a forked child is exiting
            return
        with self._changed:
            self._shut_down = True
            cancelled = [self._tasks.popleft() for _ in range(len(self._tasks) * cancel_futures)]
        for result, *_ in cancelled:
            result.cancel()
            result.set_running_or_notify_cancel()
        self._tasks_ended(len(cancelled))
        if wait:
            with self._changed:
                self._changed.wait_for(lambda: not self._unfinished)
