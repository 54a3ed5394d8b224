"""One poll over all of a process's connections to actors.

Whichever thread waits takes the seat and polls, so that it reads its own reply with no hand-over.
Other waiting threads follow. A background thread sits only while nobody has wanted to for a while.
"""

from __future__ import annotations

import os
import select
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from corral._actor.errors import PoolError

if TYPE_CHECKING:
    from corral._actor.stalls import Stalls

# Returns the futures, or the ids of starting actors, that a wait is for, and how many must end.
Needs = Callable[[], tuple[Sequence[object], int]]

READABLE, WRITABLE = select.POLLIN, select.POLLOUT  # epoll's are the same
_NAP = 0.002
# A signal that comes just before a wait begins, or to another thread, is handled only after it.
_LONGEST_WAIT = 0.25
# For code that runs in the midst of a step, which could only deadlock or undo it.
REENTERED = (
    "a signal's handler or a finaliser has interrupted Corral, and cannot use the pool just now; "
    "have it set a flag for your loop"
)


class _PortablePoll:
    """Stands in for epoll where there is none."""

    def __init__(self) -> None:
        import selectors

        self._selector = selectors.DefaultSelector()
        self.unregister, self.close = self._selector.unregister, self._selector.close

    def register(self, fd: int, _: int) -> None:
        self._selector.register(fd, 1)

    def modify(self, fd: int, events: int) -> None:
        self._selector.modify(fd, 3 if events & WRITABLE else 1)

    def poll(self, timeout: float | None, _: int) -> list[tuple[int, int]]:
        ready = self._selector.select(timeout)
        return [(key.fd, READABLE | WRITABLE if mask & 2 else READABLE) for key, mask in ready]


Poll: Any = getattr(select, "epoll", _PortablePoll)
# Python allocates room for this many events at each poll.
MOST_EVENTS = 32


class Polled(Protocol):
    """A connection. The loop calls it with the lock held."""

    def read(self) -> None: ...
    def flush(self) -> None: ...


class Loop:
    """The lock guards every link and future of the session."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.is_locked_here: Callable[[], bool] = self.lock._is_owned  # type: ignore[attr-defined]
        self.poll = Poll()
        self.polled: dict[int, Polled] = {}
        self.unflushed: set[Polled] = set()
        # While the seat's holder sleeps in a poll, nothing may be left for it to flush.
        self.asleep = False
        self.visits = 0
        self.failures = 0
        # The number of the last call, to any actor.
        self.calls = 0
        self.stalls: Stalls | None = None  # an actor's
        self._seat = threading.RLock()  # which knows its owner
        self._sitting = False
        self._followers: dict[threading.Lock, Callable[[], bool]] = {}
        self._alarm, self._bell = os.pipe()
        os.set_blocking(self._bell, False)
        self.poll.register(self._alarm, READABLE)
        self._closed = self._forked = False

    def unlock(self) -> None:
        """Mend the lock after an exception. Python 3.14 may raise Ctrl-C's just as it is taken."""
        while self.is_locked_here():
            self.lock.release()

    def start(self) -> None:
        """Start the background thread."""
        threading.Thread(target=self._stand_in, name="corral-calls", daemon=True).start()

    def watch(self, fd: int, polled: Polled) -> None:
        """Add a connection."""
        self.polled[fd] = polled
        self.poll.register(fd, READABLE)

    def forget(self, fd: int) -> None:
        """Remove a connection, before it is closed."""
        if self.polled.pop(fd, None):
            self.poll.unregister(fd)

    def changed(self) -> None:
        """Act on what a thread has done with the lock, but without the seat."""
        self._settle()
        with suppress(BlockingIOError):
            os.write(self._bell, b".")

    # Ctrl-C can raise between any two steps from here on, so each leaves the work still to do.

    def _settle(self) -> None:
        while self.unflushed:
            polled = next(iter(self.unflushed))
            polled.flush()
            self.unflushed.discard(polled)
        for gate, done in list(self._followers.items()):
            if done():
                self._wake(gate)

    def _wake(self, gate: threading.Lock) -> None:
        if gate.locked():
            gate.release()
        del self._followers[gate]

    def _pass_seat(self) -> None:
        with self.lock:
            if self._followers:
                self._wake(next(iter(self._followers)))

    def _turn(self, timeout: float | None) -> None:
        with self.lock:
            if self.unflushed:
                self._settle()
            self.asleep = True
        events = self.poll.poll(timeout, MOST_EVENTS)
        with self.lock:
            self.asleep = False
            for fd, event in events:
                if polled := self.polled.get(fd):
                    if event & WRITABLE:
                        self.unflushed.add(polled)
                    polled.read()
                elif fd == self._alarm:
                    os.read(fd, 4096)
            if self.unflushed or self._followers:
                self._settle()

    def _sit(self, done: Callable[[], bool], timeout: float | None) -> bool:
        """Take one turn, unless done, and return False if the seat is not free."""
        try:
            if not self._seat.acquire(False):
                return False
            nested, self._sitting = self._sitting, True
            if not done():
                self._turn(timeout)
            # A signal's handler has waited, and may have read what its thread polls for.
            if nested:
                with self.lock:
                    self.changed()
            self._sitting = nested
            self._seat.release()
            if self._followers:
                self._pass_seat()
        except BaseException:
            if self._seat.acquire(False):  # it is free, or this thread's
                self._sitting = False
                self._seat.release()
                with suppress(RuntimeError):
                    self._seat.release()
            self._pass_seat()
            raise
        return True

    def glance(self) -> None:
        """Read what has arrived, if nobody else is at it."""
        self._sit(bool, 0)

    def wait(
        self, done: Callable[[], bool], timeout: float | None = None, needs: Needs | None = None
    ) -> bool:
        """Wait until done says so, and return False if that takes longer than timeout."""
        if self._forked:
            raise PoolError("a call that was made before a fork is answered only in the parent")
        if self.is_locked_here():
            raise RuntimeError(REENTERED)
        self.visits += 1
        left, deadline = _LONGEST_WAIT, 0.0 if timeout is None else time.monotonic() + timeout
        try:
            while True:
                if timeout is not None:
                    left = min(max(0.0, deadline - time.monotonic()), _LONGEST_WAIT)
                if not self._sit(done, left):
                    self._follow(done, left)
                if done():
                    return True
                if left == 0:
                    return False
                if self.stalls and needs and timeout is None:
                    return self.stalls.wait(done, needs)
        except BaseException:
            self.unlock()
            raise

    def _follow(self, done: Callable[[], bool], timeout: float) -> None:
        gate, heir = threading.Lock(), False
        gate.acquire()
        try:
            with self.lock:
                self._followers[gate] = done
            # The seat's holder may have left without seeing this thread.
            if not done() and not self._sit(lambda: True, 0):
                gate.acquire(timeout=timeout)
            heir = not done() and timeout == _LONGEST_WAIT
        finally:
            with self.lock:
                self._followers.pop(gate, None)
                if not heir:
                    self._pass_seat()  # in case it was this thread's turn

    def _stand_in(self) -> None:
        while not self._closed:
            visits = self.visits
            time.sleep(_NAP)
            if self.visits != visits:
                self.glance()
                continue
            with self._seat:
                while self.visits == visits and not self._closed:
                    self._turn(None)
            self._pass_seat()

    def close(self) -> None:
        """End the background thread. The descriptors go with the last user."""
        with self.lock:
            self._closed = True
            self.changed()

    def abandon(self) -> None:
        """Mark the copy that a forked child has."""
        self._forked = True

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self._alarm)
        close(self._bell)
