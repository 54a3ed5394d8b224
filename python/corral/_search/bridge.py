"""The Go process that does a search's work."""

from __future__ import annotations

import codecs
import itertools
import json
import math
import os
import queue
import subprocess
import sys
import threading
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import corral
from corral._actor.gateway import program

Message = dict[str, Any]
_ERRORS: dict[str, type[Exception]] = {"refused": ValueError, "timeout": TimeoutError}
_GONE = {"error": "the engine is closed, or Corral's gateway has died", "value": None}


def columns() -> int:
    """Return the width of stderr, or 0 if it is no terminal."""
    with suppress(OSError, ValueError, AttributeError):
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return 0


def checked(answer: Message) -> Any:
    """Return an answer's value, or raise its error."""
    if "error" in answer:
        raise _ERRORS.get(answer.get("kind", ""), RuntimeError)(answer["error"])
    return answer["value"]


class Bridge:
    """It ends with this process. Its handlers take Go's messages, by op, on a thread of its own."""

    def __init__(self) -> None:
        self.handlers: dict[str, Callable[[Message], None]] = {"show": self._show}
        from corral._train.inputfile import nameless_file

        self._input, self.input = nameless_file()
        """A path for a pickled function, which both processes can open."""
        argv, pipe = ["corral", "_search", corral.__version__, self.input], subprocess.PIPE
        self._process = subprocess.Popen(
            argv, -1, program(), pipe, pipe, start_new_session=True, pass_fds=[self._input.fileno()]
        )
        self._numbers, self._writing = itertools.count(1), threading.Lock()
        self._waiting: dict[int, queue.SimpleQueue[Message]] = {}
        self._decoder, self._gone = codecs.getincrementaldecoder("utf-8")("replace"), False
        _open.add(self)
        threading.Thread(target=self._read, name="corral-search", daemon=True).start()

    def send(self, op: str, inbox: queue.SimpleQueue[Message], **arguments: Any) -> None:
        """Make a request, whose answer goes to inbox."""
        if arguments.get("Timeout") == math.inf:
            del arguments["Timeout"]
        number = next(self._numbers)
        request = {"id": number, "op": op, "value": arguments}
        line = json.dumps(request, default=_encodable, allow_nan=False)
        self._waiting[number] = inbox
        if op in ("run", "engine"):
            self._input.seek(0)  # on macOS, all that open its path share one offset
        self._write(line)
        if self._gone:
            inbox.put(_GONE)

    def request(self, op: str, **arguments: Any) -> Any:
        """Make a request, and return its answer."""
        inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.send(op, inbox, **arguments)
        return checked(inbox.get())

    def answer(self, question: Message, value: str = "null", error: str = "") -> None:
        """Answer one of Go's, with JSON."""
        self._write(f'{{"id":{question["id"]},"value":{value},"error":{json.dumps(error)}}}')

    def _write(self, line: str) -> None:
        assert self._process.stdin
        with self._writing, suppress(OSError, ValueError):  # the reader sees its end too
            self._process.stdin.write(f"\n{line}\n".encode())
            self._process.stdin.flush()

    def _read(self) -> None:
        assert self._process.stdout
        try:
            with self._process.stdout as lines:
                for message in (json.loads(line) for line in lines if line.endswith(b"\n")):
                    if "op" in message:
                        self.handlers[message["op"]](message)
                    else:
                        self._waiting.pop(message["id"]).put(message)
        finally:
            self._gone = True
            with suppress(KeyError):
                while True:
                    self._waiting.popitem()[1].put(_GONE)

    def _show(self, message: Message) -> None:
        with suppress(Exception):  # stderr may be closed
            sys.stderr.write(self._decoder.decode(b64decode(message["value"])))
            sys.stderr.flush()

    def close(self) -> None:
        """Wait for it to end, along with its trials."""
        assert self._process.stdin
        if self not in _open:
            return
        _open.discard(self)
        with suppress(OSError):
            self._process.stdin.close()
        self._input.close()
        self._process.wait()

    def __enter__(self) -> Bridge:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_open: set[Bridge] = set()


def _let_go_in_child() -> None:
    """A forked child that kept a bridge's stdin would keep it from ending."""
    while _open:
        bridge = _open.pop()
        assert bridge._process.stdin
        bridge._gone, nowhere = True, os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, bridge._process.stdin.fileno(), inheritable=False)
        os.close(nowhere)


os.register_at_fork(after_in_child=_let_go_in_child)


def _encodable(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return os.fspath(value)
