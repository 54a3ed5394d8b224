"""The actor that runs a search's function. It relays for a template, which has the user's code."""

from __future__ import annotations

import atexit
import json
import os
import select
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from corral._search import folders, template

_CHUNK = 1 << 16
# Limits the output read after a reply, since a process that outlives its trial may never stop.
_MAX_LAST_CHUNKS = 32


class Worker:
    """Exits with its template's status, which in turn is that of a trial that has crashed."""

    def __init__(self, stored: bytes) -> None:
        self._stored, self._pid = [stored], 0
        self._heading, self._trials, self._folders = b"", list[str](), folders.Folders()
        self._chunks: Iterator[str] | None = None
        # The streams on which the trial's heading has yet to be printed.
        self._needs_heading: set[int] = set()

    def step(self, request: str) -> str:
        """Pass a request to the template, relay the output that follows, and return the reply."""
        fields = json.loads(request)
        if "fetch" in fields:
            return json.dumps(self._next_chunk(fields["fetch"]))
        if not self._pid:
            self._start()
        if "task" in fields:
            self._begin(fields)
        with suppress(BrokenPipeError):  # the end of the replies shows that it has died
            template.send(self._requests, request)
        reply, ended = b"", False
        while not ended and not reply.endswith(b"\n"):
            for fd, _ in self._poll.poll():
                if fd != self._replies:
                    self._relay(fd)
                elif more := os.read(fd, _CHUNK):
                    reply += more
                else:
                    ended = True
        for _ in range(_MAX_LAST_CHUNKS):
            if not (ready := [fd for fd, _ in self._poll.poll(0) if fd != self._replies]):
                break
            for fd in ready:
                self._relay(fd)
        if ended:
            template.end_as(os.waitpid(self._pid, 0)[1])
        for folder in self._trials if b'"ended": true' in reply else ():
            with suppress(OSError):
                self._folders.take_if_empty(folder)
        return reply.decode()

    def _next_chunk(self, folder: str) -> dict[str, Any]:
        chunks, self._chunks = self._chunks or folders.chunks_of(folder), None
        try:
            if chunk := next(chunks, ""):
                self._chunks = chunks
        except OSError as error:
            return {"failure": {"reason": "error", "message": str(error)}}
        return {"chunk": chunk}

    def _begin(self, request: dict[str, Any]) -> None:
        self._heading, task = request["heading"].encode(), request["task"]
        self._needs_heading = {1, 2}
        self._trials = [one["output"] for one in task.get("members", [task])]
        for folder in self._trials:
            with suppress(OSError):  # a trial that needs the folder reports the problem
                self._folders.make(folder)

    def _start(self) -> None:
        (requests, self._requests), (self._replies, replies) = os.pipe(), os.pipe()
        streams = {1: os.pipe(), 2: os.pipe()}
        self._streams = {read: number for number, (read, _) in streams.items()}
        sys.stdout.flush()
        if (pid := os.fork()) == 0:
            try:
                for number, (read, write) in streams.items():
                    os.dup2(write, number)
                    os.close(read)
                    os.close(write)
                os.close(self._requests)
                os.close(self._replies)
                template.Template(requests, replies).serve(self._stored)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)  # do not return into the actor's code
        self._pid, self._stored, self._poll = pid, [], select.poll()
        atexit.register(self._stop)
        os.close(requests)
        os.close(replies)
        for fd in self._replies, *self._streams:
            self._poll.register(fd, select.POLLIN)

    def _stop(self) -> None:
        """Let the template run its exit handlers."""
        os.close(self._requests)
        os.waitpid(self._pid, 0)

    def _relay(self, fd: int) -> None:
        number, data = self._streams[fd], os.read(fd, _CHUNK)
        if number in self._needs_heading:
            self._needs_heading.remove(number)
            data = self._heading + data
        while data:
            data = data[os.write(number, data) :]
