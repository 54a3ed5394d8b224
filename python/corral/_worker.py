"""Makes a process forked from the template look like one that has just started."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from corral import _rank

_PR_SET_PDEATHSIG = 1
_MOST_REPORTS = 1000

# The installed packages that the template has imported.
preloaded: set[str] = set()


class Request(NamedTuple):
    """What sets one worker apart."""

    env: dict[str, str]
    args: list[str]
    outputs: list[int]


def become(request: Request) -> None:
    """Turn this fork into the worker. The caller closes the request's outputs."""
    os.setsid()
    if ctypes := sys.modules.get("ctypes"):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    os.dup2(request.outputs[0], 1)
    os.dup2(request.outputs[1], 2)
    os.environ.update(request.env)
    sys.argv.extend(request.args)
    getattr(sys, "orig_argv", []).extend(request.args)
    if threading := sys.modules.get("threading"):
        # Older Pythons leave the parent's here.
        threading.main_thread()._native_id = os.getpid()
    _reseed()
    _watch_environment()


def _reseed() -> None:
    # The random module reseeds itself after a fork.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if multiprocessing := sys.modules.get("multiprocessing"):
        multiprocessing.current_process().authkey = os.urandom(32)


def _watch_environment() -> None:
    """Tell the agent of each variable that the user's code changes."""
    at_fork = dict(os.environ)
    told: set[tuple[str, str | None]] = set()

    def watching(change: Callable[..., None]) -> Callable[..., None]:
        def watched(*args: Any) -> None:
            change(*args)
            name = os.fsdecode(args[0])
            value = os.fsdecode(args[1]) if len(args) > 1 else None
            if value == at_fork.get(name) or (name, value) in told or len(told) > _MOST_REPORTS:
                return
            if where := _writer(sys._getframe(1)):
                told.add((name, value))
                _rank.tell("write", name, "unset" if value is None else "set", where, value or "")

        return watched

    os.putenv = watching(os.putenv)
    os.unsetenv = watching(os.unsetenv)


def _writer(frame: FrameType | None) -> str:
    """Return the line behind a write, or "" if a preloaded package made it for itself."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module not in ("os", "collections.abc", "_collections_abc"):
            own = module.partition(".")[0] in preloaded or module == "corral._search.worker"
            return "" if own else f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
