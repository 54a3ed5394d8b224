"""Runs plain functions on actors."""

from __future__ import annotations

import concurrent.futures
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from corral._actor import session
from corral._actor.classes import remote_class
from corral._actor.futures import Future

_Task = tuple["concurrent.futures.Future[Any]", Callable[..., Any], Any, Any]


class _Worker:
    def __init__(self, initializer: Callable[..., object] | None, *args: Any) -> None:
        if initializer:
            initializer(*args)

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)


_Worker.__name__ = "Executor"


def _dismiss(worker: Any) -> None:
    """End a worker now, since the traceback of a task's failure may keep its handle."""
    hold = worker._corral_hold
    hold.session.tell({"op": "kill", "id": hold.id, "flag": True})


def _run_chunk(function: Callable[..., Any], chunk: list[tuple[Any, ...]]) -> list[Any]:
    return [function(*args) for args in chunk]


class Executor(concurrent.futures.Executor):
    """A concurrent.futures.Executor in the pool, by default with a worker for each of its CPUs.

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
            nodes = pool.ask({"op": "inspect"})._fields["status"]["nodes"]
            max_workers = int(sum(node["total"]["CPU"] for node in nodes))
        if max_workers < 1:
            raise ValueError(f"max_workers must be 1 or more, not {max_workers}")
        for name in options.keys() & {"wait", "name", "max_restarts", "max_concurrency"}:
            raise TypeError(f"an Executor sets {name} itself; leave it out")
        workers = remote_class(_Worker, wait=False, max_restarts=-1, **options)
        setup = initializer, *initargs
        self._size = max_workers
        self._idle = [workers(*setup) for _ in range(max_workers)]
        self._tasks: deque[_Task] = deque()
        self._changed = threading.Condition()
        self._shut = False

    def submit(
        self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[Any]:
        """Queue a call of fn. Its arguments are serialised when a worker takes it."""
        result: concurrent.futures.Future[Any] = concurrent.futures.Future()
        with self._changed:
            if self._shut:
                raise RuntimeError("the executor has been shut down")
            self._tasks.append((result, fn, args, kwargs))
            worker = self._idle.pop(0) if self._idle else None
        if worker is not None:
            self._employ(worker)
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
        calls = list(zip(*iterables))
        chunks = (calls[at : at + chunksize] for at in range(0, len(calls), chunksize))
        results = super().map(functools.partial(_run_chunk, fn), chunks, timeout=timeout, **more)
        return (value for chunk in results for value in chunk)

    def _employ(self, worker: Any) -> None:
        while task := self._next_task(worker):
            result, function, args, kwargs = task
            if not result.set_running_or_notify_cancel():
                continue
            try:
                call = worker.run(function, *args, **kwargs)
            except BaseException as error:
                result.set_exception(error)
                if not isinstance(error, Exception):
                    self._employ(worker)
                    raise
            else:
                call.add_done_callback(functools.partial(self._collect, worker, result))
                return

    def _next_task(self, worker: Any) -> _Task | None:
        with self._changed:
            if self._tasks:
                return self._tasks.popleft()
            if self._shut:
                _dismiss(worker)
                self._size -= 1
                self._changed.notify_all()
            else:
                self._idle.append(worker)
            return None

    def _collect(self, worker: Any, result: concurrent.futures.Future[Any], call: Future) -> None:
        try:
            value = call.result()
        except BaseException as error:
            result.set_exception(error)
        else:
            result.set_result(value)
        self._employ(worker)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more tasks. Each worker ends when there is none left for it."""
        with self._changed:
            self._shut, self._size = True, self._size - len(self._idle)
            while self._idle:
                _dismiss(self._idle.pop())
            cancelled = list(self._tasks) if cancel_futures else []
        for task in cancelled:
            task[0].cancel()
        if wait:
            with self._changed:
                self._changed.wait_for(lambda: not self._size)
