"""An actor's end of one caller's connection."""

from __future__ import annotations

import socket
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from corral._actor import frames
from corral._actor.loop import READABLE
from corral._actor.segments import Segment

_AT_ONCE = frames.NO_SIGNAL | int(socket.MSG_DONTWAIT)


class Caller:
    """A caller that stops reading replies, as when it is suspended, blocks only its own calls."""

    def __init__(self, peer: socket.socket, poll: Any) -> None:
        peer.setblocking(True)
        self.peer, self.reader, self._poll = peer, frames.Reader(peer), poll
        self.client = 0
        # The methods that the caller was last told of, and how many attributes the actor then had.
        self.methods: list[str] | None = None
        self.attributes = -1
        self._lock = threading.Lock()
        self._backlog: deque[tuple[bytes, frames.Body]] = deque()
        poll.register(peer.fileno(), READABLE)

    def send(self, data: bytes, body: frames.Body) -> None:
        """Send what frames.pack returned, without waiting."""
        with self._lock:
            if self._backlog:
                self._backlog.append((data, body))
                return
            try:
                if type(body) is Segment:
                    sent = frames.send_start(self.peer, data, body, _AT_ONCE)
                else:
                    sent = self.peer.send(data, _AT_ONCE)
            except BlockingIOError:
                sent = 0
            except OSError:
                return  # the caller has gone, as the next read will show
            if sent < len(data):
                self._backlog.append((data[sent:], b"" if sent else body))
                self._poll.modify(self.peer.fileno(), 0)
                threading.Thread(
                    target=self._send_backlog, name="corral-answers", daemon=True
                ).start()

    def _send_backlog(self) -> None:
        while True:
            with suppress(OSError):
                frames.send(self.peer, *self._backlog[0])
            with self._lock:
                self._backlog.popleft()
                if not self._backlog:
                    if self.peer.fileno() >= 0:
                        self._poll.modify(self.peer.fileno(), READABLE)
                    return

    def close(self) -> None:
        """End the connection."""
        with self._lock:
            self._poll.unregister(self.peer.fileno())
            self.peer.close()
