"""The calls that a process has made without waiting, which its end must not cut short."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from corral._actor.futures import Future
    from corral._actor.link import Link
    from corral._actor.session import Session

# How often an actor looks whether its errands are over. Until then, more cost no message.
_PERIOD = 0.02


class Errands:
    """Only the calls that have been gathered count, since a thread may go on making more."""

    def __init__(self, session: Session) -> None:
        self._session, self._loop = session, session.loop
        # The links that have had such a call since the last gathering. Needs the loop's lock.
        self.fresh: set[Link] = set()
        self._links: set[Link] = set()
        self._last = 0
        self._told: Future | None = None

    def gather(self) -> Link | None:
        """Count the calls that are pending now, and return the link of a new one."""
        with self._loop.lock:
            links = [link for link in self.fresh if not link.drained()]
            self.fresh.clear()
            if not links:
                return None
            self._links.update(links)
            self._last = self._loop.calls
            return links[0]

    def over(self) -> bool:
        """Return whether all that have been gathered have ended."""
        with self._loop.lock:
            while self._links:
                link = next(iter(self._links))
                if not link.answered_through(self._last):
                    return False
                self._links.discard(link)
            return True

    def keep_actor(self) -> None:
        """Have the head keep this actor for them. That comes before their method's answer."""
        with self._loop.lock:
            if (link := self.gather()) and not self._told:
                self._told = self._session.request({"op": "busy", "text": link.oldest()._label})
                threading.Thread(target=self._watch, name="corral-errands", daemon=True).start()
            told = self._told
        if told:
            told._await()

    def _watch(self) -> None:
        while True:
            time.sleep(_PERIOD)
            with self._loop.lock:
                if self.over():
                    self._told = None
                    self._session.tell({"op": "busy"})
                    return
