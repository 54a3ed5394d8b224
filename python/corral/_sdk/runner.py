"""Calls the SDK server's runner methods, for corral.runner and for the named resources."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from corral._sdk.client import Client, bytes_of
from corral._sdk.errors import RunnerError


def call(method: str, arguments: Mapping[str, Any], timeout: float | None = None) -> Any:
    """Make one call, and pass its warnings on."""
    heard: list[str] = []
    try:
        with Client(RunnerError) as server:
            server.handlers["warning"] = lambda message: heard.append(message["value"])
            return server.call(method, arguments, timeout)
    finally:
        for warning in heard:
            warnings.warn(warning, stacklevel=4)


def log_lines(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Yield a job's lines as they come. Closing the iterator ends the server."""
    with Client(RunnerError) as server:
        server.send("runner.logs", arguments)
        unfinished = bytearray()
        while "method" in (message := server.receive()):
            *ends, start = bytes_of(message).split(b"\n")
            for end in ends:
                yield (unfinished + end + b"\n").decode(errors="replace")
                unfinished.clear()
            unfinished += start
        if unfinished:
            yield unfinished.decode(errors="replace")
        server.result(message)
