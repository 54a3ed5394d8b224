"""Adapts how PyTorch makes the process group's store."""

from __future__ import annotations

import os
import socket
import sys
import time
from typing import Any

_STORE_WAIT = 3.0  # seconds, after which PyTorch's own retries take over
_LOOPBACK = "127.0.0.1"


def _await_listener(address: tuple[str, int]) -> None:
    deadline = time.monotonic() + _STORE_WAIT
    while time.monotonic() < deadline:
        try:
            socket.create_connection(address, _STORE_WAIT).close()
            return
        except OSError:
            time.sleep(0.002)


def _is_this_machine(host: str) -> bool:
    try:
        socket.create_server((host, 0)).close()
    except OSError:
        return False
    return True


def _stays_here(host: str, world_size: int | None) -> bool:
    """Tell whether every member of a group is on this machine. All of them get the same answer.

    The agent says whether the job is. A group of another size may have members outside the job.
    """
    if "CORRAL_LOOPBACK" not in os.environ:
        return False
    local = host in (_LOOPBACK, "localhost", "::1")
    if "TORCHELASTIC_RUN_ID" not in os.environ:  # a plain process, which starts its own ranks
        return local
    size = int(os.environ.get("WORLD_SIZE", 0))
    return (world_size or 0) <= size if local else world_size == size and _is_this_machine(host)


def _listen(port: int) -> int | None:
    """Return a descriptor that listens on loopback.

    If the port is taken, PyTorch shares this process's earlier store there, or reports it.
    """
    try:
        return socket.create_server((_LOOPBACK, port), backlog=socket.SOMAXCONN).detach()
    except OSError:
        return None


def adapt(rendezvous: Any) -> None:
    """Keep a one-machine job's store on loopback, and have ranks dial it only once it listens.

    PyTorch listens on every interface, whatever address it is given. It sleeps for about half a
    second after a refused connection, which is longer than all the rest of a restart.
    """
    store = rendezvous.TCPStore

    def create(
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        ours = (host_name, str(port)) == (os.getenv("MASTER_ADDR"), os.getenv("MASTER_PORT"))
        if port and _stays_here(host_name, world_size):
            host_name, ours = _LOOPBACK, True
            version = tuple(map(int, sys.modules["torch"].__version__.split(".")[:2]))
            if is_master and version >= (2, 1):
                kwargs["master_listen_fd"] = _listen(port)
                if version < (2, 8) and "use_libuv" in kwargs:
                    kwargs["use_libuv"] = False  # libuv could not adopt a listening socket
        if ours and not is_master:
            _await_listener((host_name, port))
        return store(host_name, port, world_size, is_master, *args, **kwargs)

    rendezvous.TCPStore = create
