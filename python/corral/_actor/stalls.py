"""Tells the head what an actor's calls have long been waiting for, so that it can see a cycle."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, get_ident
from typing import TYPE_CHECKING, Any

from corral._actor.futures import Future

if TYPE_CHECKING:
    from corral._actor.loop import Needs
    from corral._actor.session import Session

_AFTER_SECONDS = 0.5

# A call's caller, its number and its method.
Turn = tuple[int, int, bytes]
_CONSTRUCTOR: Turn = 0, 0, b""


class Stalls:
    """Only a wait in a call's own thread or task counts, since no other holds the call up."""

    def __init__(self, session: Session) -> None:
        self._session, self._loop = session, session.loop
        self._runner: Callable[[], object] = get_ident
        self._slots = 1
        # The actor keeps these: what each runner runs, and each caller's last call to have begun.
        self.turns: dict[object, Turn] = {get_ident(): _CONSTRUCTOR}
        self.begun: dict[int, int] = {}

    def open(self, slots: int, runner: Callable[[], object] = get_ident) -> None:
        """Go on from the constructor to that many calls at once, each on what runner returns."""
        self.turns.clear()
        self._slots, self._runner = slots, runner

    def wait(self, done: Callable[[], bool], needs: Needs) -> bool:
        """Wait as the loop does, or raise DeadlockError."""
        # A task that blocks stops all the others.
        slots = self._slots if self._runner is get_ident else 1
        while not self._loop.wait(done, _AFTER_SECONDS):
            with self._report(needs, slots) as verdict:
                self._loop.wait(lambda: done() or verdict._done)
                if not done():
                    verdict._check()
        return True

    def wait_for(
        self, event: Event, futures: list[Future], needs_all: bool, timeout: float | None = None
    ) -> bool:
        """Wait for an event that is set once all those futures are done, or one more of them."""
        pending = [future for future in futures if not future._done]
        enough = all if needs_all else any
        if timeout is None and pending and not Event.wait(event, _AFTER_SECONDS):
            count = len(pending) if needs_all else 1
            self.wait(lambda: enough(future._done for future in pending), lambda: (pending, count))
        return Event.wait(event, timeout)

    def in_task(self) -> bool:
        """Return whether this is the task of an async actor's call."""
        return self._runner is not get_ident and self._runner() in self.turns

    async def linger(self, future: Future, woken: Any, wake: Callable[[Future], None]) -> None:
        """Await a future, which wakes this task by setting the event, or raise DeadlockError."""
        import asyncio

        async def pause() -> None:
            await woken.wait()
            woken.clear()

        while not future._done:
            timer = asyncio.get_running_loop().call_later(_AFTER_SECONDS, woken.set)
            try:
                await pause()
            finally:
                timer.cancel()
            if future._done:
                return
            with self._report(future._needs, self._slots) as verdict:
                verdict._watch(wake)
                while not (future._done or verdict._done):
                    await pause()
                if not future._done:
                    verdict._check()

    @contextmanager
    def _report(self, needs: Needs, slots: int) -> Iterator[Future]:
        """Give a future that fails for a deadlock, and ends well if the report is out of date."""
        session, turn = self._session, self.turns.get(self._runner())
        if turn is None:
            yield Future(session, "")
            return
        key = {"caller": turn[0], "number": turn[1]}
        with self._loop.lock:
            stall = {**key, "method": turn[2].decode(errors="replace"), "slots": slots}
            stall.update(self._awaited(needs), begun=dict(self.begun))
            verdict = session.request({"op": "stall", "stall": stall})
        try:
            yield verdict
        finally:
            session.tell({"op": "resume", "stall": key})

    def _awaited(self, needs: Needs) -> dict[str, Any]:
        things, count = needs()
        spare = len(things) - count
        calls = [(actor, 0) for actor in things if isinstance(actor, int)]
        futures = {future for future in things if isinstance(future, Future)}
        links = [link for link in self._session.links() if not link.drained()]
        # A call goes only after the futures among its arguments, and those of the calls before it.
        while not spare and (
            more := {first for link in links for first in link.prerequisites(futures)} - futures
        ):
            futures |= more
        return {"on": calls + [c for link in links for c in link.ids_of(futures)], "spare": spare}
