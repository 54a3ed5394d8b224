"""A process's connection to its pool's head, through its node."""

from __future__ import annotations

import itertools
import os
import queue
import resource
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from corral._actor import frames
from corral._actor.errands import Errands
from corral._actor.errors import PoolError
from corral._actor.faults import Fault
from corral._actor.futures import Future, callbacks, log_unread
from corral._actor.holds import Hold, Holds, Trace
from corral._actor.link import Link
from corral._actor.loop import Loop
from corral._actor.segments import Segment

_MOST_DESCRIPTORS = 65536
# How long a leaving driver waits for its calls before it says so.
_QUIET_SECONDS = 2
# How often it looks whether they wait for room.
_ROOM_SECONDS = 0.25
# How long it waits for its actors to end while they print nothing. They have 30 s to exit.
_LEAVE_SECONDS = 40
_LEFT = {"kind": "unavailable", "reason": "killed", "message": "this process has left the pool"}

current: Session | None = None


def require(purpose: str) -> Session:
    """Return the process's session, or say that the purpose needs one."""
    if current is None:
        raise PoolError(f"{purpose} needs a pool; call corral.connect() first")
    return current


def allow_many_descriptors() -> None:
    """Raise the soft limit, since each connection and each large array takes one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        wanted = _MOST_DESCRIPTORS if hard < 0 else min(hard, _MOST_DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _after_fork() -> None:
    if current:
        current.continue_in_child()


os.register_at_fork(after_in_child=_after_fork)


class Session:
    """It connects, and starts its threads, with its first message."""

    def __init__(self, path: str, client: int, explain: Callable[[], str] | None = None) -> None:
        self.path, self.id, self.node = path, client, 0
        # What actors' imports need that was not on sys.path at connect.
        self.new_paths: Callable[[], list[str]] = list
        # Set while an actor loads its class.
        self.loading = False
        self._explain, self._leaving = explain, False
        self._begin(forked=False)

    def _begin(self, forked: bool) -> None:
        self.loop, self._forked = Loop(), forked
        self.errands = Errands(self)
        # The starts and the ends of showing what the pool has sent.
        self._showings = 0
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.holds = Holds(self, self._outbox.put)
        self._numbers = itertools.count(1)
        self._requests: dict[int, Future] = {}
        self._socket: socket.socket | None = None
        self._reader: threading.Thread | None = None
        self._ending: Fault | None = None
        hello = self._queue_request({"op": "hello", "client": self.id, "flag": forked})
        hello._watch(self._welcomed)

    def _welcomed(self, answer: Future) -> None:
        if answer._fault:
            self._end(answer._fault)
        else:
            self.id, self.node = answer._fields["client"], answer._fields["node"]

    def continue_in_child(self) -> None:
        """Become a client of its own, which holds what the parent held."""
        self.loop.abandon()
        if self._socket:
            self._socket.close()
        traces, self._explain = list(self.holds.traces.values()), None
        self._begin(forked=True)
        for trace in traces:
            if trace.link:
                trace.link.close_in_child()
            if hold := trace():
                self.holds.enter(hold).link = None
        self._outbox.put(({"op": "grant", "holds": list(self.holds.traces)}, 0, 0, b""))

    def _start(self) -> None:
        allow_many_descriptors()
        try:
            self._socket = frames.dial(self.path)
        except OSError as error:
            self._end({"kind": "unavailable", "message": f"the pool cannot be reached: {error}"})
            return
        threads = [
            threading.Thread(target=serve, args=(self._socket,), name="corral-session", daemon=True)
            for serve in (self._read, self._write)
        ]
        self._reader = threads[0]
        for thread in threads:
            thread.start()
        self.loop.start()
        # A child of multiprocessing runs no other exit handlers.
        if self._forked and (util := sys.modules.get("multiprocessing.util")):
            util.Finalize(None, self.finish, (None,), exitpriority=0)

    def tell(self, fields: dict[str, Any]) -> None:
        """Send a message that needs no answer."""
        self._outbox.put((fields, 0, 0, b""))
        if self._socket is None:
            with self.loop.lock:
                if self._socket is None and not self._ending:
                    self._start()

    def _queue_request(
        self, fields: dict[str, Any], codec: int = 0, body: frames.Body = b""
    ) -> Future:
        future, number = Future(self, "an object"), next(self._numbers)
        self._requests[number] = future
        self._outbox.put((fields, number, codec, body))
        return future

    def request(self, fields: dict[str, Any], codec: int = 0, body: frames.Body = b"") -> Future:
        """Send a message, and return the future of its answer."""
        with self.loop.lock:
            if self._socket is None and not self._ending:
                self._start()
            if not self._ending:
                return self._queue_request(fields, codec, body)
            future = Future(self, "an object")
            future._finish(0, b"", None, self._ending)
            return future

    def ask(self, fields: dict[str, Any], codec: int = 0, body: frames.Body = b"") -> Future:
        """Wait for a request's answer, and raise if that is a fault."""
        answer = self.request(fields, codec, body)
        answer._check()
        return answer

    def new_segment(self, size: int) -> Segment:
        """Return empty shared memory. The node makes it: many Pythons lack memfd_create."""
        segment: Segment = self.ask({"op": "segment", "bytes": size})._payload[1]
        return segment

    def link_to(self, actor: Hold) -> Link:
        """Return the link for an actor's calls, which lasts as long as its hold."""
        with self.loop.lock:
            if actor.link is None:
                actor.link = Link(actor)
                if trace := self.holds.traces.get(actor.id):  # unless _make_room has let it go
                    trace.link = actor.link
            return actor.link

    def links(self) -> list[Link]:
        """Return the links to all actors that this process has called, and holds."""
        return [trace.link for trace in list(self.holds.traces.values()) if trace.link]

    def update_methods(self, actor: int, methods: Iterable[str]) -> None:
        """Note which of an actor's methods no attribute hides."""
        if (trace := self.holds.traces.get(actor)) and (hold := trace()):
            hold.show({**hold.face, "methods": list(methods)})

    def _write(self, peer: socket.socket) -> None:
        while (item := self._outbox.get()) is not None:
            if isinstance(item, Trace):
                item = self._release(item), 0, 0, b""
            with suppress(OSError):  # the reader sees that too
                frames.send_message(peer, *item)
            del item

    def _release(self, trace: Trace) -> dict[str, Any]:
        self.holds.forget(trace)
        if trace.link:
            with self.loop.lock:
                trace.link.hang_up()
                self.errands.fresh.discard(trace.link)
        return {"op": "release", "holds": [trace.id]}

    def _read(self, peer: socket.socket) -> None:
        reader = frames.Reader(peer)
        with suppress(EOFError, OSError):
            while True:
                self._hear(*reader.message())
        explain = None if self._leaving or self._ending else self._explain
        lost = {"kind": "unavailable", "message": explain() if explain else "the pool has ended"}
        with self.loop.lock:
            self._end(_LEFT if self._leaving else lost)

    def _hear(self, number: int, fields: dict[str, Any], codec: int, body: Any) -> None:
        if not number:
            self._showings += 1
            show(fields, body)
            self._showings += 1
            return
        with self.loop.lock:
            if future := self._requests.pop(number, None):
                future._fields = fields
                future._finish(codec, body, None, fields.get("fault"))
                self.loop.changed()

    def _end(self, fault: Fault) -> None:
        """Fail all that waits on the pool. Needs the lock."""
        self._ending = self._ending or fault
        while self._requests:
            self._requests.popitem()[1]._finish(0, b"", None, self._ending)
        self._end_calls(self._ending)
        self._outbox.put(None)
        self.loop.close()

    def _end_calls(self, fault: Fault) -> None:
        for link in self.links():
            link.end(fault)

    def finish(self, timeout: float | None) -> None:
        """Wait for the calls that have been made and their callbacks, and say so if it is long."""
        began = time.monotonic()
        if timeout is None or timeout > _QUIET_SECONDS:
            if self._settle(began + _QUIET_SECONDS):
                return
            what = self._unfinished() or "a future's callback"
            limit = "" if timeout is None else f" up to {timeout:g} s"
            show({"op": "notice", "text": f"waiting{limit} for {what}; Ctrl-C ends the wait"}, b"")
        self._settle(None if timeout is None else began + timeout)

    def _settle(self, deadline: float | None) -> bool:
        def left() -> float:
            return (
                threading.TIMEOUT_MAX if deadline is None else max(0, deadline - time.monotonic())
            )

        while True:
            before = callbacks.progress
            self.errands.gather()
            while not self.loop.wait(self.errands.over, min(_ROOM_SECONDS, left())):
                if not left():
                    return False
                self._make_room()
            if not callbacks.catch_up(left()):
                return False
            if callbacks.progress == before:  # or else they may have made more calls
                return self._forked or self.loop.wait(self.request({"op": "settle"}).done, left())

    def _make_room(self) -> None:
        """Let go of idle actors, if all that is left waits for room that nothing else will free."""
        if any(link.is_connected() and not link.drained() for link in self.links()):
            return
        census = self.request({"op": "inspect"})
        if not self.loop.wait(census.done, _ROOM_SECONDS) or census._fault:
            return
        states = {actor["state"] for actor in census._fields["status"]["actors"]}
        if states - {"alive"} != {"waiting"}:
            return
        with self.loop.lock:
            needed = {number for link in self.links() for number in link.needed()}
            for trace in list(self.holds.traces.values()):
                if (hold := trace()) and hold.face and hold.id not in needed:
                    self.tell(self._release(trace))

    def _unfinished(self) -> str:
        """Word the calls that have not ended, or else what an actor has yet to finish."""
        with self.loop.lock:
            late = [future._label for link in self.links() for future in link.pending()]
        if late:
            return f"{len(late)} unfinished call{'s' * (len(late) > 1)}, such as {late[0]}"
        answer = self.request({"op": "settle", "flag": True})
        heard = self.loop.wait(answer.done, _QUIET_SECONDS) and not answer._fault
        return str(answer._fields.get("text", "")) if heard else ""

    def leave(self) -> None:
        """End a driver's session, once its actors have ended and their output has been shown."""
        try:
            log_unread()
            if what := self._unfinished():
                show({"op": "notice", "text": f"abandoned {what}"}, b"")
            with self.loop.lock:
                left = self.request({"op": "leave"})
                self._end_calls(_LEFT)
                self._leaving = True
            before = -1
            while not left._done and (before % 2 or before != self._showings):
                before = self._showings
                self.loop.wait(left.done, _LEAVE_SECONDS)
        finally:
            with self.loop.lock:
                self._end(_LEFT)
            if self._socket and self._reader:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                self._reader.join(1)
                self._socket.close()


def show(fields: dict[str, Any], body: bytes) -> None:
    """Print an actor's output, or one of Corral's notices."""
    if fields.get("op") == "notice":
        stream, text = sys.stderr, f"corral: {fields['text']}\n"
    else:
        stream, text = (
            sys.stderr if fields.get("flag") else sys.stdout,
            body.decode(errors="replace"),
        )
    with suppress(Exception):  # the stream may be closed, and corral log has the text
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
