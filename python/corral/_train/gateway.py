"""Has a Go process do a Trainer's request."""

from __future__ import annotations

import codecs
import json
import os
import subprocess
import sys
from base64 import b64decode
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import corral
from corral._actor.gateway import program

Event = dict[str, Any]

# The env of the trainings that this process has submitted, by handle. No job stores its keys to S3.
submitted_env: dict[str, dict[str, str]] = {}


def request(
    op: str, hear: Callable[[Event], None] = lambda _: None, fds: Sequence[int] = (), **fields: Any
) -> Any:
    """Return the answer, having shown the job's output and passed its other events to hear.

    In a fit, an exception here cancels the job, and is raised once that has ended. The Go
    process inherits fds.
    """
    line = json.dumps({"SDK": corral.__version__, "Op": op, **fields}, default=os.fspath)
    pipe = subprocess.PIPE
    with subprocess.Popen(
        ["corral", "_trainer"], 0, program(), pipe, pipe, start_new_session=True, pass_fds=fds
    ) as gateway:
        assert gateway.stdin and gateway.stdout
        events = open(gateway.stdout.fileno(), "rb", closefd=False)  # noqa: SIM115
        try:
            data = memoryview(f"{line}\n".encode())
            while data:
                data = data[gateway.stdin.write(data) :]
            return _read(events, hear)
        except BaseException as error:
            if op == "fit" and not isinstance(error, _Ended):
                with suppress(OSError, _Ended):
                    gateway.stdin.write(b"\n")
                    _read(events, lambda _: None)
            if isinstance(error, _Ended):
                raise error.args[0] from None
            raise
        finally:
            gateway.stdin.close()


class _Ended(Exception):
    """Carries the gateway's own failure."""


def _read(events: Any, hear: Callable[[Event], None]) -> Any:
    decoder = codecs.getincrementaldecoder("utf-8")
    decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}
    for line in events:
        try:
            event = json.loads(line)
        except ValueError:
            continue  # Ctrl-C has cut it short
        if "done" in event:
            return event["done"]
        if "refused" in event:
            raise _Ended(ValueError(event["refused"]))
        if "error" in event:
            raise _Ended(RuntimeError(event["error"]))
        for name in decoders.keys() & event.keys():
            print(
                decoders[name].decode(b64decode(event[name])),
                end="",
                file=getattr(sys, name),
                flush=True,
            )
        hear(event)
    raise _Ended(RuntimeError("Corral's gateway has died"))
