"""Runs a search's function: in one of its pool's actors, or in the driver for a benchmark."""

from __future__ import annotations

import json
import os
import pickle
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from corral._actor import faults
from corral._search import trial
from corral._search.space import Originals
from corral._train import parcel
from corral._train.function import adopt_script
from corral._train.metrics import encode_value

Objective = Callable[[dict[str, Any]], Any]


def perform(objective: Objective, originals: Originals, call: trial.Call) -> str:
    """Call the objective, and return the last reply."""
    failure, spoiled = None, False
    try:
        call.params = originals.restore(call.params)
        result = objective(call.params)
        if result is not None:
            call.report("returned", encode_value(result))
    except BaseException as error:
        if failure := failure_of(error):
            spoiled = failure["reason"] == "oom" or "CUDA" in failure["message"]
    return call.reply(ended=True, failure=failure, spoiled=spoiled)


def failure_of(error: BaseException) -> dict[str, str] | None:
    """Return an exception as a trial's failure, unless it is a way to end well."""
    if isinstance(error, trial.Stopped) or (isinstance(error, SystemExit) and not error.code):
        return None
    if isinstance(error, SystemExit):
        return {"reason": "error", "message": f"called exit({error.code!r})"}
    if isinstance(error, trial.InvalidModelError):
        return {"reason": "invalid", "message": f"is invalid: {error}"}
    if error.__traceback__ and error.__traceback__.tb_next:
        error.__traceback__ = error.__traceback__.tb_next
    fault, _ = faults.describe("", error, plain=True)
    message = fault["message"].strip()
    reason = "oom" if isinstance(error, MemoryError) or "out of memory" in message else "error"
    return {"reason": reason, "message": message, "output": fault["traceback"][-4000:]}


class _Folders:
    """Makes trials' folders, and takes away those that stay empty.

    Renaming costs a fraction of making or removing, so an empty one is set aside for the next
    trial. The search removes it at its end.
    """

    def __init__(self) -> None:
        self._spare = f".spare-{os.urandom(6).hex()}"

    def make(self, path: str) -> None:
        try:
            os.rename(self._spare_beside(path), path)
        except OSError:
            os.makedirs(path)

    def take_if_empty(self, path: str) -> None:
        if not os.listdir(path) and not os.path.islink(path):
            os.rename(path, self._spare_beside(path))

    def _spare_beside(self, path: str) -> str:
        return os.path.join(os.path.dirname(path), self._spare)


class Worker:
    """The objective has the main thread, as in a script. Step runs on another, and waits for it."""

    # Set while the objective's module is imported.
    loading = False

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._orders: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[str] = queue.SimpleQueue()

    def step(self, order: str) -> str:
        self._orders.put(order)
        return self._replies.get()

    def _corral_main(self, serve: Callable[[], None]) -> None:
        def serve_then_end() -> None:
            try:
                serve()
            finally:
                self._orders.put(None)

        threading.Thread(target=serve_then_end, name="corral-callers", daemon=True).start()
        home, folders = os.getcwd(), _Folders()
        if not self._orders.get():
            return
        self._replies.put(json.dumps({"failure": self._load()}))
        while order := self._orders.get():
            task = json.loads(order)["task"]
            trials = task.get("members", [task])
            for one in trials:
                one["output"] = os.path.join(home, one["output"])
                with suppress(OSError):  # a trial that needs the folder says so
                    os.chdir(home)
                    folders.make(one["output"])
            call = trial.current = trial.Call(task, self._hear)
            os.environ.update(call.names)
            reply = perform(self._objective, self._originals, call)
            for one in trials:
                with suppress(OSError):
                    folders.take_if_empty(one["output"])
            self._replies.put(reply)

    def _load(self) -> dict[str, str] | None:
        Worker.loading = True
        try:
            data = memoryview(self._pickled)
            self._objective, self._originals = pickle.loads(data[parcel.read_header(data)[1] :])
        except BaseException as error:
            return failure_of(error) or {"reason": "error", "message": "exited on import"}
        Worker.loading, self._pickled = False, b""
        adopt_script(self._loader)
        return None

    def _loader(self) -> Callable[[], object]:
        """Return what loads the objective in a process that a trial spawns."""
        from corral._actor import pickler, values

        try:
            pickled = pickler.dumps((self._objective, self._originals), values.Contents(None), None)
        except Exception:  # a global may have gained a lock, and that process may need none of it
            return object
        return partial(pickle.loads, pickled)

    def _hear(self, call: trial.Call) -> bool:
        self._replies.put(call.reply())
        order = self._orders.get()
        if order is None:
            self._orders.put(None)
        return order is None or "stop" in json.loads(order)
