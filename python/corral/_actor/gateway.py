"""Starts the Go process through which a driver gets its pool."""

from __future__ import annotations

import os
import socket
import sys
from contextlib import suppress
from typing import Any

import corral
from corral._actor import cbor, frames
from corral._actor.errors import PoolError


def _program() -> str:
    """Return this job's own corral, the one that was installed with the package, or any other."""
    package = os.path.dirname(corral.__file__)
    beside = os.path.dirname(sys.executable), *os.get_exec_path(), f"{package}/../../bin"
    candidates = [os.path.join(folder, "corral") for folder in beside]
    if "CORRAL_JOB_ID" in os.environ and "CORRAL_AGENT_PID" in os.environ:
        candidates.insert(0, f"/proc/{os.environ['CORRAL_AGENT_PID']}/exe")
    for path in candidates:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    raise PoolError("the corral command is not on PATH; install Corral with pip, which includes it")


class Gateway:
    """It ends with this process, and takes a pool that it has made along."""

    def __init__(self, request: dict[str, Any]) -> None:
        data = cbor.dumps(request)
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        self._reader = frames.Reader(self._socket)
        with theirs:
            actions = [
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            ]
            argv = ["corral", "_gateway"]
            self._pid = os.posix_spawn(_program(), argv, os.environ, file_actions=actions)
        greeting = {"text": corral.__version__, "version": frames.PROTOCOL_VERSION}
        with suppress(OSError):  # the next receive says so
            frames.send_message(self._socket, greeting, 1, frames.PLAIN, data)

    def receive(self) -> dict[str, Any]:
        """Wait for its next message."""
        try:
            return self._reader.message()[1]
        except (EOFError, OSError):
            return {
                "fault": {"kind": "unavailable", "message": "Corral's gateway process has died"}
            }

    def close(self) -> None:
        """Say that this driver has not died, and wait for the gateway to end."""
        with suppress(OSError):
            frames.send_message(self._socket, {"op": "leave"})
            os.waitpid(self._pid, 0)
        self._socket.close()

    def close_in_child(self) -> None:
        """Close a forked child's copy of the socket, which would hide the driver's death."""
        self._socket.close()
