"""The process of a Python actor: it builds the instance, and answers its callers."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import pickle
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident
from typing import Any

from corral._actor import (
    cbor,
    classes,
    faults,
    frames,
    futures,
    handles,
    names,
    parts,
    pool,
    session,
    values,
)
from corral._actor.caller import Caller
from corral._actor.errors import SerializationError
from corral._actor.frames import CALL, FAILURE, INLINE_LIMIT, PICKLE, PLAIN, READ, RESULT, Frame
from corral._actor.loop import MOST_EVENTS, READABLE, Poll
from corral._actor.stalls import Stalls
from corral._actor.values import ATOMS


class Actor:
    """Runs one call at a time, on the main thread."""

    def __init__(self, birth: Birth) -> None:
        self.session, self.stalls, self.errands = birth.session, birth.stalls, birth.session.errands
        self.instance = instance = birth.construct()
        self.name = type(instance).__name__
        self.stalls.open(max(1, birth.concurrency))
        self.turns, self.taken = self.stalls.turns, self.stalls.begun
        self.state: Any = getattr(instance, "__dict__", ())
        self.methods: list[str] = classes.face_of(type(instance))["methods"]

    def visible_methods(self) -> list[str]:
        """Return the methods that no attribute hides."""
        return [name for name in self.methods if name not in self.state]

    def take(self, caller: Caller, frame: Frame) -> None:
        """Answer a call, or see that it is."""
        self.turns[get_ident()] = caller.client, frame[2], frame[3]
        try:
            result = self.perform(frame, self.unpack(frame))
        except SystemExit:
            raise
        except BaseException as error:
            self.fail(caller, frame, error)
        else:
            self.succeed(caller, frame, result)

    def unpack(self, frame: Frame) -> Any:
        """Return a call's args and kwargs."""
        _, codec, _, name, meta, body = frame
        holds = meta and self.session.holds.adopt(frames.fields_of(meta).get("holds", ()))
        try:
            return pickle.loads(body) if codec == PICKLE else values.decode(codec, body)
        except Exception as error:
            message = (
                f"the arguments of {self.label(name)} cannot be rebuilt in the actor: {error!r}"
            )
            raise SerializationError(message) from error
        finally:
            del holds

    def perform(self, frame: Frame, arguments: Any) -> Any:
        """Run the user's code."""
        kind, name, (args, kwargs) = frame[0], frame[3].decode(), arguments
        if kind == CALL:
            return getattr(self.instance, name)(*args, **kwargs)
        if kind == READ:
            value = getattr(self.instance, name)
            # A copy of a bound method would act on a copy of its object.
            bound = callable(value) and getattr(value, "__self__", None) is not None
            return handles.Method if bound else value
        if len(args) == 1:
            return setattr(self.instance, name, *args)
        return parts.change(self.instance, *args[-2:], *args[:-2], **kwargs)

    def label(self, name: bytes) -> str:
        """Name a method in messages."""
        return f"{self.name}.{name.decode(errors='replace')}"

    def succeed(self, caller: Caller, frame: Frame, result: Any) -> None:
        """Send a call's result."""
        if self.errands.fresh:
            self.errands.keep_actor()
        plain = frame[1] == PLAIN
        if not plain and type(result) in ATOMS:
            data = pickle.dumps(result, 5)
            if len(data) <= INLINE_LIMIT and len(self.state) == caller.attributes:
                caller.send(
                    frames.header(RESULT, PICKLE, 0, 0, 0, frame[2], len(data)) + data, data
                )
                return
        contents = values.Contents(self.session)
        try:
            named = f"the result of {self.label(frame[3])}"
            codec, body = values.encode(result, plain, contents, lambda: {named: result})
            fields = self._grant(caller, contents)
        except Exception as error:
            self.fail(caller, frame, error)
        else:
            self._send(caller, frame, RESULT, fields, codec, body)

    def fail(self, caller: Caller, frame: Frame, error: BaseException) -> None:
        """Send a call's exception."""
        self.errands.keep_actor()
        contents = values.Contents(self.session)
        fault, pickled = faults.describe(self.label(frame[3]), error, frame[1] == PLAIN, contents)
        fields = {**self._grant(caller, contents), "fault": fault}
        self._send(caller, frame, FAILURE, fields, PICKLE, pickled)

    def _grant(self, caller: Caller, contents: values.Contents) -> dict[str, Any]:
        """Return an answer's holds, once the head has them, since this process may soon die."""
        if not contents.holds:
            return {}
        fields = {"holds": [hold.id for hold in contents.holds]}
        self.session.request({"op": "grant", "client": caller.client, **fields})._await()
        return fields

    def _send(
        self, caller: Caller, call: Frame, kind: int, fields: Any, codec: int, body: frames.Body
    ) -> None:
        if len(self.state) != caller.attributes and call[1] != PLAIN:
            caller.attributes, methods = len(self.state), self.visible_methods()
            if methods != (caller.methods or self.methods):
                caller.methods, fields = methods, {**(fields or {}), "methods": methods}
        data = frames.pack(kind, call[2], b"", cbor.dumps(fields) if fields else b"", codec, body)
        caller.send(data, body)

    def serve(self, lifeline: socket.socket, path: str) -> None:
        """Answer callers until the node closes the lifeline."""
        listener, poll = socket.socket(socket.AF_UNIX), Poll()
        listener.bind(path)
        listener.listen(4096)
        poll.register(listener.fileno(), READABLE)
        poll.register(lifeline.fileno(), READABLE)
        self.errands.keep_actor()
        face = {"class": self.name, "methods": self.visible_methods()}
        with suppress(ConnectionError):  # it is no longer wanted, as the poll shows
            frames.send_message(lifeline, {"op": "started", "face": face})
        callers: dict[int, Caller] = {}
        _close_in_children(lambda: [listener, *(caller.peer for caller in callers.values())])
        while True:
            for fd, _ in poll.poll(None, MOST_EVENTS):
                if caller := callers.get(fd):
                    if not self._read(caller):
                        callers.pop(fd).close()
                elif fd == lifeline.fileno():
                    return
                elif fd == listener.fileno():
                    try:
                        peer, _ = listener.accept()
                    except OSError as error:
                        raise frames.explain(error) from None
                    callers[peer.fileno()] = Caller(peer, poll)

    def _read(self, caller: Caller) -> bool:
        """Take the calls that have arrived, and return whether the connection is of further use."""
        try:
            calls = caller.reader.read()
            if calls and not caller.client:
                caller.client = frames.fields_of(calls.pop(0)[4]).get("client", 0)
                if not caller.client:
                    return False
        except EOFError:
            return False
        calls.reverse()
        while calls:
            number = calls[-1][2]
            self.take(caller, calls.pop())  # nothing here keeps its segment
            self.taken[caller.client] = number
        return True


def _close_in_children(sockets: Callable[[], list[socket.socket]]) -> None:
    """A forked child that kept them open would hide this process's death."""

    def close() -> None:
        for inherited in sockets():
            inherited.close()

    os.register_at_fork(after_in_child=close)


def _load(order: dict[str, Any], codec: int, body: Any) -> tuple[type, Any, Any]:
    if source := order["actor"].get("source"):
        module, _, name = source.partition(":")
        cls = getattr(importlib.import_module(module), name)
        args, kwargs = values.decode(codec, body)
    else:
        from corral._actor import pickler

        names.hosting = True
        _, cls, args, kwargs = values.decode(codec, body)
        pickler.make_own(cls)
    return cls._original if isinstance(cls, classes.RemoteClass) else cls, args, kwargs


class Birth:
    """What the node has told a new process."""

    def __init__(self) -> None:
        path, life = os.environ["CORRAL_POOL_SOCKET"], int(os.environ["CORRAL_ACTOR_LIFE"])
        session.allow_many_descriptors()
        self.lifeline = lifeline = frames.dial(path)
        _close_in_children(lambda: [lifeline])
        frames.send_message(self.lifeline, {"op": "work", "client": life})
        _, order, codec, body = frames.Reader(self.lifeline).message()
        self.socket: str = order["socket"]
        self.concurrency: int = order["actor"].get("max_concurrency", 0)
        self.session = session.current = session.Session(path, life)
        self.stalls = self.session.loop.stalls = Stalls(self.session)
        pool.adopt(self.session, os.environ["CORRAL_POOL"])
        self.session.loading = True
        try:
            self.cls, *self._arguments = _load(order, codec, body)
        except BaseException as error:
            self._die("loading its class and arguments", error)
        self.session.loading = False

    def construct(self) -> Any:
        """Return the instance, or tell the node why there is none and exit."""
        (args, kwargs), self._arguments = self._arguments, []
        try:
            return self.cls(*args, **kwargs)
        except SystemExit:
            raise
        except BaseException as error:
            self._die("its constructor", error)

    def report_exit(self, handlers_run: bool) -> None:
        """Tell the node whether exit handlers run, which it gives more time."""
        with suppress(OSError):
            frames.send_message(self.lifeline, {"op": "exiting", "flag": handlers_run})

    def _die(self, stage: str, error: BaseException) -> None:
        fault, pickled = faults.describe(stage, error)
        with suppress(ConnectionError):
            frames.send_message(self.lifeline, {"op": "died", "fault": fault}, 0, PICKLE, pickled)
        sys.exit(1)


def main() -> None:
    """Be the actor that the node has started this process for."""
    if "" in sys.path:  # the working directory may hold newer code than the snapshot
        sys.path.remove("")
    try:
        birth = Birth()
    except (EOFError, ConnectionError):  # it is no longer wanted
        return
    # Collecting the template's objects would be much of an exit, and gains nothing.
    atexit.unregister(gc.unfreeze)
    atexit.register(_after_handlers, birth)
    if birth.concurrency > 1 or _has_coroutines(birth.cls):
        from corral._actor import concurrency

        concurrency.serve(birth, _has_coroutines(birth.cls))
    else:
        Actor(birth).serve(birth.lifeline, birth.socket)
    atexit.register(_before_handlers, birth)


def _before_handlers(birth: Birth) -> None:
    # The one of multiprocessing waits for children, which may never end, so it is put last.
    if util := sys.modules.get("multiprocessing.util"):
        atexit.unregister(util._exit_function)
    birth.report_exit(True)


def _after_handlers(birth: Birth) -> None:
    if birth.session.errands.gather():
        birth.session.loop.wait(birth.session.errands.over)
    futures.log_unread()
    birth.report_exit(False)
    if util := sys.modules.get("multiprocessing.util"):
        util._exit_function()


def _has_coroutines(cls: type) -> bool:
    from inspect import iscoroutinefunction, unwrap

    members = (member for base in cls.__mro__ for member in vars(base).values())
    functions = (getattr(m, "__func__", m) for m in members if type(m).__module__ == "builtins")
    return any(
        iscoroutinefunction(f) or iscoroutinefunction(unwrap(f)) for f in functions if callable(f)
    )
