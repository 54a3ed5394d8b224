"""Carries one process's calls to one actor, in order, through its restarts."""

from __future__ import annotations

import socket
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from corral._actor import cbor, faults, frames
from corral._actor.faults import Fault
from corral._actor.frames import CALL, NO_SIGNAL, PICKLE
from corral._actor.interrupts import undisturbed
from corral._actor.loop import READABLE, WRITABLE
from corral._actor.segments import Segment

if TYPE_CHECKING:
    from corral._actor.futures import Future
    from corral._actor.holds import Hold

# A caller waits while it has this many calls, or bytes, that an actor has yet to answer.
_MOST_CALLS = 10_000
_MOST_BYTES = 256 << 20
# Each segment keeps a descriptor, so it counts for at least this.
_SEGMENT_WEIGHT = 4 << 20
# An actor that has this many calls in hand loses nothing if more wait to fill a batch.
_BUSY = 32
_BATCH_CALLS = 64
_BATCH_BYTES = 64 << 10
# The largest payload for send_alone.
SMALL = 1024


class Call:
    """A request, from when it is queued until it is answered."""

    __slots__ = ("after", "body", "data", "future", "grants", "keep", "number", "retries", "weight")
    data: bytes
    number: int

    def __init__(self, future: Future, actor: Hold, body: frames.Body) -> None:
        self.future, self.body, self.retries, self.weight = future, body, 0, 0
        # The actor is granted some holds, and borrows others until it answers.
        self.grants: Sequence[int] = ()
        self.keep: Any = actor
        self.after: list[Future] | None = None


class Link:
    """All but send_alone, submit, drained and drain need the loop's lock."""

    def __init__(self, actor: Hold) -> None:
        self._session, self._loop, self._actor = actor.session, actor.session.loop, actor.id
        self._retries: int = actor.face.get("retries", 0)
        self._errands = actor.session.errands.fresh if "futures" in actor.face else None
        self._queued: deque[Call] = deque()
        # Those in flight may have run, but for the _unsent: none of their _data has gone.
        self._in_flight: dict[int, Call] = {}
        self._unsent: list[Call] = []
        self._data = b""
        self._weight = self._life = 0
        self._socket: socket.socket | None = None
        self._asking = self._full = False
        self._ending: tuple[Fault, Any] | None = None

    def send_alone(self, future: Future, actor: Hold, name: bytes, body: bytes) -> bool:
        """Send a small call at once if it has no batch to wait for, and return whether it went.

        It does what submit would, in fewer steps.
        """
        loop, in_flight = self._loop, self._in_flight
        if len(in_flight) >= _BUSY:
            return False
        with loop.lock:
            if self._queued or self._data or self._retries or not self._socket:
                return False
            number = loop.calls = loop.calls + 1
            if self._errands is not None:
                self._errands.add(self)
            try:
                in_flight[number] = Call(future, actor, body)
                head = frames.header(CALL, PICKLE, 0, len(name), 0, number, len(body))
                # A Unix socket takes so small a frame whole, or not at all.
                self._socket.send(head + name + body, NO_SIGNAL)
            except (BlockingIOError, ConnectionError):
                del in_flight[number]
                return False
            except BaseException:
                in_flight.pop(number, None)  # it may have gone, but nobody has its future
                raise
            return True

    def submit(self, call: Call, kind: int, name: bytes, codec: int) -> None:
        """Queue a call. It waits only while the queue is full."""
        loop, body = self._loop, call.body
        call.weight = len(body) if type(body) is bytes else max(len(body), _SEGMENT_WEIGHT)
        call.retries = self._retries
        meta = cbor.dumps({"holds": call.grants}) if call.grants else b""
        if self._in_flight or self._queued:
            while not self._has_room():
                loop.wait(self._has_room, None, self._needs_one)
        with loop.lock:
            if self._ending:
                call.future._fail_call(*self._ending)
                return
            call.number = loop.calls = loop.calls + 1
            if self._errands is not None:
                self._errands.add(self)
            call.data = frames.pack(kind, call.number, name, meta, codec, body)
            self._weight += call.weight
            self._queued.append(call)
            for future in call.after or ():
                future._watch(lambda _: loop.unflushed.add(self))
            if self._socket and not self._in_flight and len(self._queued) == 1:
                self._flush()  # an interruption can lose only this call, whose future nobody has
                return
            if len(self._in_flight) < _BUSY:
                self.flush()
                return
            loop.visits += 1
            if len(self._queued) % _BATCH_CALLS and not loop.asleep and type(body) is bytes:
                loop.unflushed.add(self)
                return
            self.flush()
        loop.glance()

    def _has_room(self) -> bool:
        return len(self._queued) + len(self._in_flight) < _MOST_CALLS and self._weight < _MOST_BYTES

    def _needs_one(self) -> tuple[list[Future], int]:
        return self.pending(), 1

    def pending(self) -> list[Future]:
        """Return the calls that have not been answered."""
        return [call.future for call in (*self._in_flight.values(), *self._queued)]

    def drained(self) -> bool:
        """Return whether every call has been answered."""
        return not self._queued and not self._in_flight

    def drain(self) -> None:
        """Wait until every call has been answered."""
        self._loop.wait(self.drained, None, lambda: (calls := self.pending(), len(calls)))

    def oldest(self) -> Future:
        """Return the first of the pending calls."""
        return next(iter(self._in_flight.values() or self._queued)).future

    def is_connected(self) -> bool:
        """Return whether its actor is known to run."""
        return self._socket is not None

    def needed(self) -> list[int]:
        """Return what its pending calls need this process to hold."""
        if self.drained():
            return []
        return [self._actor, *(number for call in self._queued for number in call.grants)]

    def answered_through(self, number: int) -> bool:
        """Return whether no call of that number, or an earlier one, is pending."""
        if self._in_flight:
            return next(iter(self._in_flight)) > number
        return not self._queued or self._queued[0].number > number

    def ids_of(self, futures: set[Future]) -> list[tuple[int, int]]:
        """Return the actor and the number of each of those calls that is pending here."""
        calls = *self._in_flight.items(), *((call.number, call) for call in self._queued)
        return [(self._actor, number) for number, call in calls if call.future in futures]

    def prerequisites(self, futures: set[Future]) -> Iterator[Future]:
        """Yield the futures that must end before those calls can all be sent."""
        needed = False
        for call in reversed(self._queued):
            if needed := needed or call.future in futures:
                yield from call.after or ()

    def flush(self) -> None:
        """Finish a read that was interrupted, and send all that can go without blocking."""
        if self._socket and self._reader.arrived:
            undisturbed(self._read)
        if self._socket is None:
            self._locate()
        elif self._queued or self._data or self._full:
            undisturbed(self._flush)

    def _flush(self) -> None:
        assert self._socket
        try:
            while self._data or self._gather():
                body = self._unsent[0].body if self._unsent else None
                unsent, self._unsent = self._unsent, []  # if interrupted, they may have gone
                try:
                    if type(body) is Segment:
                        sent = frames.send_start(self._socket, self._data, body)
                    else:
                        sent = self._socket.send(self._data, NO_SIGNAL)
                except (BlockingIOError, ConnectionError):  # the read notices a death
                    self._unsent = unsent
                    break
                self._data = self._data[sent:]
            if self._full != bool(self._data):
                self._full = not self._full
                self._loop.poll.modify(self._socket.fileno(), READABLE | WRITABLE * self._full)
        except BaseException as error:
            self._abandon(error)
            raise

    def _gather(self) -> bool:
        """Make a batch of the calls that are ready. Only its first may have a segment."""
        queued, batch, size = self._queued, self._unsent, 0
        while queued and size < _BATCH_BYTES:
            call = queued[0]
            if call.after and not all(future._done for future in call.after):
                break
            if batch and type(call.body) is Segment:
                break
            if call.grants:
                self._session.tell({"op": "grant", "client": self._life, "holds": call.grants})
            self._in_flight[call.number] = call
            batch.append(queued.popleft())
            size += len(call.data)
        if batch:
            self._data = b"".join([call.data for call in batch]) if batch[1:] else batch[0].data
        return bool(batch)

    def read(self) -> None:
        """Take the answers that have arrived."""
        try:
            lone = self._reader.receive()
            if lone and (call := self._in_flight.get(lone[0])) and not call.future._watchers:
                # Each of these steps may be cut short and done again, so no signal has to wait.
                call.future._finish(lone[1], lone[2])
                del self._in_flight[lone[0]]
                self._weight -= call.weight
                self._reader.arrived.clear()
            elif self._reader.arrived:
                undisturbed(self._read)
        except BaseException:
            self._loop.unflushed.add(self)
            self.flush()
            raise

    def _read(self) -> None:
        try:
            while self._reader.arrived:
                for _, codec, number, _, meta, body in self._reader.read():
                    if call := self._in_flight.get(number):
                        if meta:
                            self._finish_with(call, frames.fields_of(meta), codec, body)
                        else:
                            call.future._finish(codec, body)
                        self._weight -= call.weight
                        del self._in_flight[number]
        except EOFError:
            self._mourn()
        except BaseException as error:
            self._abandon(error)
            raise

    def _finish_with(self, call: Call, fields: dict[str, Any], codec: int, body: Any) -> None:
        if "methods" in fields:
            self._session.update_methods(self._actor, fields["methods"])
        holds = self._session.holds.adopt(fields.get("holds", ()))
        if "fault" in fields:
            call.future._fail_call(fields["fault"], body, holds)
        else:
            call.future._finish(codec, body, holds)

    def _locate(self) -> None:
        if self._queued and not self._asking:
            self._ask({"op": "locate", "id": self._actor}, self._connect)

    def _ask(self, request: dict[str, Any], then: Callable[[Future], None]) -> None:
        answer = self._session.request(request)
        answer._watch(then)
        if not answer._done:
            self._asking = True

    def _connect(self, answer: Future) -> None:
        self._asking = False
        if answer._fault:
            self.end(answer._fault, answer._payload[1])
            return
        if self._socket is not None:  # an interrupted _ask was repeated
            return
        place, session = answer._fields, self._session
        session.update_methods(self._actor, place["face"].get("methods", ()))
        try:
            self._socket = frames.dial(
                place["socket"] if place["node"] == session.node else session.path
            )
            dial = {
                "op": "dial",
                "node": place["node"],
                "id": place["client"],
                "client": session.id,
            }
            frames.send_message(self._socket, dial)
        except (FileNotFoundError, ConnectionError):  # it has just died
            self.hang_up()
            self._ask({"op": "mourn", "id": self._actor, "client": place["client"]}, self._bury)
            return
        except OSError as error:
            self.hang_up()
            message = f"cannot connect to the actor: {frames.explain(error)}"
            self._fail(self._queued, faults.death("error", message))
            return
        self._socket.setblocking(False)
        self._life, self._reader = place["client"], frames.Reader(self._socket)
        self._loop.watch(self._socket.fileno(), self)
        self._loop.unflushed.add(self)

    def hang_up(self) -> None:
        """Close the connection, and queue again the calls that it has not carried."""
        if self._socket is not None:
            self._loop.forget(self._socket.fileno())
            self._socket.close()
        for call in reversed(self._unsent):
            self._queued.appendleft(self._in_flight.pop(call.number))
        self._socket, self._unsent, self._data, self._full = None, [], b"", False

    def _mourn(self) -> None:
        self.hang_up()
        if not self._in_flight:
            self._locate()
            return
        self._ask({"op": "mourn", "id": self._actor, "client": self._life}, self._bury)

    def _bury(self, answer: Future) -> None:
        assert answer._fault
        self._asking = False
        if answer._fault["kind"] != "died":
            self.end(answer._fault)
            return
        lost, self._in_flight = list(self._in_flight.values()), {}
        again = [call for call in lost if call.retries]
        self._queued.extendleft(reversed(again))
        self._fail([call for call in lost if not call.retries], answer._fault)
        for call in again:
            call.retries -= 1
        self._locate()

    def _abandon(self, error: BaseException) -> None:
        """Start afresh after an exception has cut a read or a write short."""
        self.hang_up()
        lost, self._in_flight = self._in_flight, {}
        self._queued = deque(call for call in self._queued if call.number not in lost)
        message = f"{error!r} cut the connection, so this result is lost; the actor goes on"
        self._fail(
            list(lost.values()), {"kind": "interrupted", "reason": "killed", "message": message}
        )
        self._locate()
        self._loop.changed()

    def end(self, fault: Fault, pickled: Any = b"") -> None:
        """Fail every call, and all later ones."""
        if fault["kind"] == "unavailable":
            fault = faults.death(fault.get("reason", "node_lost"), fault["message"])
        self.hang_up()
        self._ending = self._ending or (fault, pickled)
        lost, self._in_flight = list(self._in_flight.values()), {}
        self._fail(lost, *self._ending)
        self._fail(self._queued, *self._ending)

    def _fail(self, calls: list[Call] | deque[Call], fault: Fault, pickled: Any = b"") -> None:
        for call in calls:
            call.future._fail_call(fault, pickled)
        calls.clear()
        self._weight = sum(call.weight for call in (*self._queued, *self._in_flight.values()))

    def close_in_child(self) -> None:
        """Close a forked child's copy of the socket, and leave the poll, which is shared, alone."""
        if self._socket is not None:
            self._socket.close()
