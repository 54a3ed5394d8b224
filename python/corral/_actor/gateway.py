"""Starts the Go process through which a driver gets its pool.

It imports next to nothing before that, so that the rest of the SDK loads while the pool starts.
"""

from __future__ import annotations

import _socket
import os
import sys

import corral
from corral._actor import cbor
from corral._actor.errors import PoolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PROTOCOL_VERSION = 2
_NO_SIGNAL = getattr(_socket, "MSG_NOSIGNAL", 0)


def program() -> str:
    """Return this job's own corral, the one that was installed with the package, or any other."""
    package = os.path.dirname(corral.__file__)
    # The last two are for pip's --target and --user, whose scripts are often not on PATH.
    nearby = f"{package}/../../bin", f"{package}/../bin", f"{package}/../../../../bin"
    beside = os.path.dirname(sys.executable), *os.get_exec_path(), *nearby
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
        data = cbor.dumps({**request, "sdk": corral.__version__, "protocol": _PROTOCOL_VERSION})
        self._socket, theirs = _socket.socketpair()
        self._socket.setblocking(True)
        self._reader: Any = None
        try:
            actions = [
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            ]
            argv = ["corral", "_gateway"]
            self._pid = os.posix_spawn(program(), argv, os.environ, file_actions=actions)
        finally:
            theirs.close()
        self._send(data)

    def _send(self, data: bytes) -> None:
        try:  # noqa: SIM105
            self._socket.sendall(data, _NO_SIGNAL)
        except OSError:
            pass  # it has died, as receive says

    def receive(self) -> dict[str, Any]:
        """Wait for its next message."""
        from corral._actor import frames

        self._reader = self._reader or frames.Reader(self._socket)  # type: ignore[arg-type]
        try:
            message: dict[str, Any] = self._reader.message()[1]
        except (EOFError, OSError):
            return {"fault": {"kind": "unavailable", "message": "Corral's gateway has died"}}
        return message

    def explain(self) -> str:
        """Wait for it to say why the pool has gone. The session has had its later notices too."""
        while "fault" not in (message := self.receive()):
            pass
        return str(message["fault"]["message"])

    def close(self) -> None:
        """Say that this driver has not died, and wait for the gateway to end."""
        self._send(cbor.dumps(None))
        try:
            os.waitpid(self._pid, 0)
        except ChildProcessError:
            pass  # the script ignores SIGCHLD, or reaps children itself
        finally:
            self._socket.close()

    def close_in_child(self) -> None:
        """Close a forked child's copy of the socket, which would hide the driver's death."""
        self._socket.close()
