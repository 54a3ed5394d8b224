"""Values that are stored in the pool, and waiting for many results."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable
from operator import length_hint
from typing import Any, TypeVar

from corral._actor import cbor, faults, frames, session, values
from corral._actor.futures import Future
from corral._actor.helper import Helper
from corral._actor.holds import Hold
from corral._actor.plain import FETCH_TAG, REFERENCE_TAG

_fulfiller = Helper("corral-objects")


class ObjectRef(values.Held):
    """A stored value. As an argument it arrives as that value, and within one as itself."""

    __module__ = "corral"
    __slots__ = ("_reference", "_stored")

    def __init__(self, hold: Hold) -> None:
        self._reference = hold
        self._stored: Future | None = None

    def get(self, timeout: float | None = None) -> Any:
        """Return a copy of the value."""
        # Even a value that is there takes a moment to fetch.
        there = timeout == 0 and wait([self], timeout=0)[0]
        return self._fetch().result(None if there else timeout)

    result = get

    def __await__(self) -> Generator[Any, None, Any]:
        return self._fetch().__await__()

    def _fetch(self) -> Future:
        hold = self._reference
        answer = hold.session.request({"op": "get", "id": hold.id})
        # What the value holds must outlast its decoding.
        answer._watch(lambda future: setattr(future, "_payload", (*future._payload[:2], hold)))
        return answer

    def _readiness(self) -> Future:
        self._stored = self._stored or self._reference.session.request(
            {"op": "await", "id": self._reference.id}
        )
        return self._stored

    @property
    def _done(self) -> bool:
        """Raises AttributeError until its readiness has been asked for."""
        return self._stored._done  # type: ignore[union-attr]

    def _corral_pack(self, plain: bool) -> tuple[Hold, Any]:
        number = self._reference.id
        return self._reference, cbor.Tagged(REFERENCE_TAG, number) if plain else values.Deferred(
            restore, number
        )

    def _as_argument(self, plain: bool) -> Any:
        number = self._reference.id
        return cbor.Tagged(FETCH_TAG, number) if plain else values.Deferred(fetch, number)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectRef) and other._reference.id == self._reference.id

    def __hash__(self) -> int:
        return hash(self._reference.id)

    def __repr__(self) -> str:
        return f"<ObjectRef {self._reference.id:x}>"


def restore(number: int) -> ObjectRef:
    """Return the reference that has arrived."""
    return ObjectRef(session.require("a reference").holds.borrow([number])[0])


def fetch(number: int) -> Any:
    """Return the value of an argument, which its caller holds meanwhile."""
    answer = session.require("an object").request({"op": "get", "id": number})
    if fault := answer._await():
        raise faults.DependencyError(fault, answer._payload[1])
    return answer.result()


def put(value: object, *, plain: bool = False) -> ObjectRef:
    """Store a value once, for any number of calls. With plain, Go actors can read it."""
    hold = session.require("corral.put").holds.new()
    _store(hold, value, plain)
    return ObjectRef(hold)


def _store(hold: Hold, value: object, plain: bool) -> None:
    contents = values.Contents(hold.session)
    codec, body = values.encode(value, plain, contents, lambda: {"the value to put": value})
    request = {"op": "put", "id": hold.id, "holds": [inner.id for inner in contents.holds]}
    hold.session.ask(request, codec, body)


def reference_to(future: Future, plain: bool) -> ObjectRef:
    """Return a reference to the value that a future has, or will have."""
    if not hasattr(future, "_references"):
        future._references = {}
    if plain not in future._references:
        hold = future._session.holds.new()
        future._session.ask({"op": "promise", "id": hold.id})
        stored = threading.Event()
        if future._done:
            _fulfil(hold, future, plain, stored)
        else:
            _fulfiller.start()
            future._watch(lambda done: _fulfiller.run(lambda: _fulfil(hold, done, plain, stored)))
            future._passing += (stored,)
        future._references[plain] = ObjectRef(hold)
    reference: ObjectRef = future._references[plain]
    return reference


def _fulfil(hold: Hold, future: Future, plain: bool, stored: threading.Event) -> None:
    future._mark_read()
    fault, pickled = future._fault, future._payload[1]
    if not fault:
        try:
            _store(hold, future._value(), plain)
            return
        except Exception as error:
            fault, pickled = faults.describe(f"passing on {future._label}", error)
        finally:
            stored.set()
    hold.session.request({"op": "put", "id": hold.id, "fault": fault}, frames.PICKLE, pickled)


Awaited = TypeVar("Awaited", bound=Future | ObjectRef)


def _futures_of(items: Iterable[Future | ObjectRef], caller: str) -> list[Future]:
    future_of = ObjectRef._fetch if caller == "get" else ObjectRef._readiness
    futures = [future_of(item) if isinstance(item, ObjectRef) else item for item in items]
    for future in futures:
        if not isinstance(future, Future):
            raise TypeError(
                f"corral.{caller} takes futures and references, not {type(future).__name__}; "
                "an actor's calls return futures only with wait=False"
            )
    return futures


def get(
    items: Future | ObjectRef | Iterable[Future | ObjectRef], timeout: float | None = None
) -> Any:
    """Return the value of a future or a reference, or those of many, in order.

    It raises as soon as any of them fails, and TimeoutError once that many seconds have passed.
    """
    if isinstance(items, (Future, ObjectRef)):
        return items.result(timeout)
    many = isinstance(items, Iterable) and not isinstance(items, (str, dict))
    futures = _futures_of(items if many else [items], "get")  # type: ignore[list-item]
    if not futures:
        return []
    loop = futures[-1]._session.loop
    leading, failures = 0, -1

    def settled() -> bool:
        nonlocal leading, failures
        at, seen = leading, loop.failures
        if seen != failures and any(future._fault for future in futures):
            return True
        while at < len(futures) and futures[at]._done:
            at += 1
        leading, failures = at, seen
        return at == len(futures)

    def needs() -> tuple[list[Future], int]:
        return futures, len(futures)

    pending = next((future for future in futures if not future._done), None)
    if pending and not settled() and not pending._session.loop.wait(settled, timeout, needs):
        late = [future._label for future in futures if not future._done] or ["one"]
        share = f"{len(late)} of {len(futures)} results"
        raise TimeoutError(f"{share}, such as that of {late[0]}, have not come within {timeout} s")
    for future in futures:
        if future._fault:
            raise future._error()
    return [future.result() for future in futures]


def wait(
    items: Iterable[Awaited], num_returns: int = 1, timeout: float | None = None
) -> tuple[list[Awaited], list[Awaited]]:
    """Wait until num_returns are done, or for timeout seconds, and return them and the rest.

    Both lists keep the order given. One that has failed counts as done.
    """
    # A loop may call this once for each future of a long list. So it copies that only once, and
    # looks no further into it than it must.
    rest = list(items)
    if not rest:
        return [], []
    if not 1 <= num_returns <= len(rest):
        raise ValueError(f"num_returns must be from 1 to {len(rest)}, not {num_returns}")
    places: list[int] = []

    def enough() -> bool:
        nonlocal places
        found, unseen = [], iter(rest)
        for item in unseen:
            if item._done:
                found.append(len(rest) - 1 - length_hint(unseen))
                if len(found) == num_returns:
                    break
        places = found
        return len(found) == num_returns

    def prepare() -> bool:
        unasked = [item for item in rest if isinstance(item, ObjectRef) and not item._stored]
        _futures_of(rest, "wait")
        if unasked:  # the head answers in order, so after this it has named all that are there
            unasked[0]._reference.session.ask({"op": "release"})
        return enough()

    try:
        ready = enough()
    except AttributeError:  # a reference that is new here, or what is no future
        ready = prepare()
    if not ready and (pending := next((item for item in rest if not item._done), None)):
        loop = _futures_of([pending], "wait")[0]._session.loop
        loop.wait(enough, timeout, lambda: (_futures_of(rest, "wait"), num_returns))
    elif not ready:
        enough()
    done = [rest[place] for place in places]
    for place in reversed(places):
        del rest[place]
    return done, rest
