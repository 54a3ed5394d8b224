"""Adapts how PyTorch makes the process group's store."""

from __future__ import annotations

import functools
import os
import socket
import time
from typing import Any

_STORE_WAIT = 3.0  # seconds, after which PyTorch's own retries take over


def _await_listener(address: tuple[str, int]) -> None:
    deadline = time.monotonic() + _STORE_WAIT
    while time.monotonic() < deadline:
        try:
            socket.create_connection(address, _STORE_WAIT).close()
            return
        except OSError:
            time.sleep(0.002)


def adapt(rendezvous: Any) -> None:
    """Have ranks wait for rank 0's store to listen before they dial it.

    PyTorch sleeps for about half a second after a refused connection, which is longer than all
    the rest of a restart.
    """
    create = getattr(rendezvous, "_create_c10d_store", None)
    if create is None:
        return

    @functools.wraps(create)
    def create_once_listening(*args: Any, **kwargs: Any) -> Any:
        ours = (os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT"))
        if len(args) > 2 and (args[0], str(args[1])) == ours and args[2] != 0:
            _await_listener(args[:2])
        return create(*args, **kwargs)

    rendezvous._create_c10d_store = create_once_listening
