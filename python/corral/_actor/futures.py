"""The results of calls that may not have ended."""

from __future__ import annotations

import concurrent.futures
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Generator
from concurrent.futures._base import FINISHED, RUNNING
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from corral._actor import faults, values
from corral._actor.errors import SerializationError
from corral._actor.faults import Fault
from corral._actor.frames import PICKLE
from corral._actor.helper import Helper, log_error

if TYPE_CHECKING:
    from corral._actor.holds import Hold
    from corral._actor.session import Session
    from corral._actor.stalls import Stalls

callbacks = Helper("corral-callbacks")
# A callback may wait for another future, so this is not the same thread.
_announcer = Helper("corral-futures")
_DECODED = -1


class Future(values.Held, concurrent.futures.Future[Any]):
    """The result of a call. It can be read many times, awaited, or passed to another call.

    It has none of its base class's state until that module's wait or as_completed asks for it.
    """

    __module__ = "corral"
    __slots__ = (
        *("_done", "_fault", "_fields", "_label", "_passing", "_payload"),
        *("_references", "_session", "_unread", "_watchers"),
    )
    # The codec, the body, and the holds that it needs; or _DECODED and the value.
    _payload: tuple[int, Any, Any]
    _fields: dict[str, Any]
    _references: dict[bool, Any]

    def __init__(self, session: Session, label: str) -> None:
        self._session, self._label = session, label
        self._done = False
        self._fault: Fault | None = None
        self._watchers: list[Callable[[Future], object]] | None = None
        self._unread: _Unread | None = None
        # Each is set once the value has been stored for other calls, and the user may change it.
        self._passing: tuple[threading.Event, ...] = ()

    def done(self) -> bool:
        """Return whether the call has ended, well or badly."""
        return self._done

    def running(self) -> bool:
        """Return whether the call has yet to end, since none can be cancelled."""
        return not self._done

    def cancel(self) -> bool:
        """Return False: a call that has been made runs."""
        return False

    def cancelled(self) -> bool:
        """Return False."""
        return False

    def result(self, timeout: float | None = None) -> Any:
        """Return the call's value, or raise its exception. TimeoutError ends only the wait."""
        if not self._done and not self._session.loop.wait(self.done, timeout, self._needs):
            raise self._late(timeout)
        if self._fault:
            raise self._error()
        for stored in self._passing:
            stored.wait()
        return self._value()

    def _value(self) -> Any:
        codec, body, _ = self._payload
        if codec == _DECODED:
            return body
        try:
            value = pickle.loads(body) if codec == PICKLE else values.decode(codec, body)
        except Exception as error:
            message = f"the result of {self._label} cannot be rebuilt here: {error!r}"
            raise SerializationError(message) from error
        self._payload = _DECODED, value, None
        return value

    def get(self, timeout: float | None = None, *, block: bool = True) -> Any:
        """The same as result. With block=False it does not wait."""
        if isinstance(timeout, bool):
            raise TypeError("the first argument is a timeout; write block=True or block=False")
        return self.result(timeout if block else 0)

    def get_nowait(self) -> Any:
        """Return the value, or raise TimeoutError if the call has not ended."""
        return self.result(0)

    def empty(self) -> bool:
        """Return whether the call has yet to end."""
        return not self._done

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait as result does, and return the call's exception, or None."""
        return self._error() if self._await(timeout) else None

    def add_done_callback(self, fn: Callable[[Future], object]) -> None:
        """Have one of Corral's threads call back with this future, once it is done."""
        if getattr(fn, "__module__", None) == "asyncio.tasks":  # asyncio.wait needs its own loop
            watcher = _in_event_loop(fn)
        else:
            callbacks.start()

            def watcher(future: Future) -> None:
                callbacks.run(lambda: fn(future))

        vars(watcher)["callback"] = fn
        self._watch(watcher)

    def remove_done_callback(self, fn: Callable[[Future], object]) -> int:
        """Take back a callback that is not due yet, and return how often it had been added."""
        with self._session.loop.lock:
            before = self._watchers or []
            self._watchers = [w for w in before if getattr(w, "callback", None) != fn]
            return len(before) - len(self._watchers)

    @property
    def _condition(self) -> threading.Condition:  # type: ignore[override]
        """Set up, or bring up to date, the _state and _waiters that this guards."""
        state = vars(self)
        if "guard" not in state:
            state.setdefault("_state", RUNNING)
            stalls = self._session.loop.stalls
            state.setdefault("_waiters", _Waiters(stalls) if stalls else [])
            state.setdefault("guard", threading.Condition())
            if not self._done:
                _announcer.start()
                self._watch(lambda future: _announcer.run(future._announce))
        if self._done:
            self._announce()
        guard: threading.Condition = state["guard"]
        return guard

    def _get_snapshot(self) -> tuple[bool, bool, Any, BaseException | None]:
        """From Python 3.14, asyncio.wrap_future reads a future that is done through this."""
        error = self.exception()
        return True, False, None if error else self.result(), error

    def _announce(self) -> None:
        with vars(self)["guard"]:
            if self._state != FINISHED:
                self._state = FINISHED
                for waiter in self._waiters:
                    (waiter.add_exception if self._fault else waiter.add_result)(self)

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        if not self._done:
            woken, stalls = asyncio.Event(), self._session.loop.stalls
            wake = _in_event_loop(lambda _: woken.set())
            self._watch(wake)
            if stalls and stalls.in_task():
                yield from stalls.linger(self, woken, wake).__await__()
            else:
                yield from woken.wait().__await__()
        return self.result()

    def __repr__(self) -> str:
        state = "failed" if self._fault else "done" if self._done else "pending"
        return f"<Future of {self._label}, {state}>"

    def _corral_pack(self, plain: bool) -> tuple[Hold, Any]:
        from corral._actor import objects

        return objects.reference_to(self, plain)._corral_pack(plain)

    def _await(self, timeout: float | None = None) -> Fault | None:
        if not self._done and not self._session.loop.wait(self.done, timeout, self._needs):
            raise self._late(timeout)
        return self._fault

    def _late(self, timeout: float | None) -> TimeoutError:
        return TimeoutError(f"{self._label} has not ended within {timeout} s")

    def _needs(self) -> tuple[list[Future], int]:
        return [self], 1

    def _check(self, timeout: float | None = None) -> None:
        # An exception in a local variable would make a cycle, and keep handles alive.
        if self._await(timeout):
            raise self._error()

    def _error(self) -> BaseException:
        assert self._fault
        self._mark_read()
        return faults.exception(self._fault, self._payload[1])

    def _mark_read(self) -> None:
        if self._unread:
            self._unread.fault = None

    def _watch(self, watcher: Callable[[Future], object]) -> None:
        """Call watcher once it is done. That happens under the lock, so it must not block."""
        with self._session.loop.lock:
            if self._done:
                watcher(self)
            elif self._watchers is None:
                self._watchers = [watcher]
            else:
                self._watchers.append(watcher)

    def _finish(self, codec: int, body: Any, holds: Any = None, fault: Fault | None = None) -> None:
        """Needs the lock. Only the first call counts."""
        if self._done:
            return
        self._payload = codec, body, holds
        if fault:
            self._fault = fault
            self._session.loop.failures += 1
        self._done = True
        while self._watchers:
            self._watchers.pop(0)(self)

    def _fail_call(self, fault: Fault, pickled: Any = b"", holds: Any = None) -> None:
        """Finish with a failure that is logged if nobody reads it, unless it was asked for."""
        if not self._done and fault.get("reason") != "killed":
            self._unread = _Unread(self._label, fault)
        self._finish(0, pickled, holds, fault)


class _Waiters(list[Any]):
    """Those of concurrent.futures, in an actor, where their waits may be deadlocks."""

    def __init__(self, stalls: Stalls) -> None:
        self._stalls = stalls

    def append(self, waiter: Any) -> None:
        super().append(waiter)
        # Only its caller knows all that it waits for, which may be others' futures too.
        futures = sys._getframe(1).f_locals.get("fs", ())
        if "wait" not in vars(waiter.event) and all(isinstance(f, Future) for f in futures):
            needs_all = getattr(waiter, "stop_on_exception", True) is False
            waiter.event.wait = partial(self._stalls.wait_for, waiter.event, [*futures], needs_all)


def _in_event_loop(callback: Callable[[Future], object]) -> Callable[[Future], None]:
    """Return a watcher that has the running event loop call back."""
    import asyncio

    loop = asyncio.get_running_loop()

    def watcher(future: Future) -> None:
        with suppress(RuntimeError):  # the event loop has closed
            loop.call_soon_threadsafe(callback, future)

    return watcher


class _Unread:
    def __init__(self, label: str, fault: Fault) -> None:
        self.label = label
        self.fault: Fault | None = fault
        _unread.add(self)

    def log(self) -> None:
        fault, self.fault = self.fault, None
        if fault:
            log_error(f"nobody read the failure of {self.label}", faults.exception(fault))

    __del__ = log


_unread: weakref.WeakSet[_Unread] = weakref.WeakSet()


def log_unread() -> None:
    """Log the failures that nobody has read so far."""
    for unread in list(_unread):
        unread.log()
