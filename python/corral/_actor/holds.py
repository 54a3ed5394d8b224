"""Keeps actors, objects and reservations alive while this process refers to them."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from corral._actor.link import Link
    from corral._actor.session import Session


def new_id() -> int:
    """Return an id that nothing else has, in any pool."""
    return int.from_bytes(os.urandom(8), "big") >> 2 | 1 << 62


class Hold:
    """This process's one hold on something. It is released when nothing refers to it."""

    __slots__ = ("__weakref__", "face", "id", "link", "methods", "session")

    def __init__(self, session: Session, number: int) -> None:
        self.session, self.id = session, number
        # The rest is an actor's. With no methods, any name may be one.
        self.face: dict[str, Any] = {}
        self.methods: frozenset[str] = frozenset()
        self.link: Link | None = None

    def show(self, face: dict[str, Any]) -> None:
        """Set what is known of an actor."""
        self.face, self.methods = face, frozenset(face.get("methods", ()))


class Trace(weakref.ref[Hold]):
    """What is left of a hold, to release it by."""

    id: int
    link: Link | None = None


class Holds:
    """A session's holds. Dropped gets the trace of each that goes, at any point in any thread."""

    def __init__(self, session: Session, dropped: Callable[[Trace], None]) -> None:
        self._session, self._dropped = session, dropped
        self._lock = threading.RLock()
        self.traces: dict[int, Trace] = {}

    def enter(self, hold: Hold) -> Hold:
        """Track a hold that the head has counted, or is about to."""
        trace = self.traces[hold.id] = Trace(hold, self._dropped)
        trace.id = hold.id
        return hold

    def new(self) -> Hold:
        """Return the hold on something that is about to be made."""
        return self.enter(Hold(self._session, new_id()))

    def _find(self, number: int) -> Hold | None:
        trace = self.traces.get(number)
        return trace() if trace else None

    def adopt(self, ids: Iterable[int]) -> list[Hold]:
        """Take holds that have been granted to this process."""
        holds, spare = [], []
        with self._lock:
            for number in ids:
                if hold := self._find(number):
                    spare.append(number)
                holds.append(hold or self.enter(Hold(self._session, number)))
        if spare:
            self._session.tell({"op": "release", "holds": spare})
        return holds

    def borrow(self, ids: list[int]) -> list[Hold]:
        """Return holds on what something else keeps alive until then."""
        found = {number: self._find(number) for number in ids}
        if missing := [number for number, hold in found.items() if hold is None]:
            self._session.ask({"op": "grant", "holds": missing})
        return [*filter(None, found.values()), *self.adopt(missing)]

    def forget(self, trace: Trace) -> None:
        """Drop a released hold's entry, unless a new hold has taken its place."""
        with self._lock:
            if self.traces.get(trace.id) is trace:
                del self.traces[trace.id]
