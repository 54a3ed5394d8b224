"""Tells the agent when a rank raises or begins to exit.

Its exit can come long after its peers have failed, too late to show who was first.
Every rank loads this before its script, so it imports next to nothing.
"""

import _thread
import atexit
import builtins
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType, TracebackType
    from typing import Any

_AGENT = os.environ.get("CORRAL_AGENT_SOCKET", "")
_DATAGRAM_LIMIT = 2048  # macOS's
_MESSAGE_LIMIT = 600
_LIBRARIES = ("<frozen", os.path.dirname(os.__file__), __file__.rpartition("/_rank/")[0])

# An exception is marked once it is reported. Holding on to it would keep its tensors alive.
_MARK = "_corral_reported"
# How long after a collective a raise statement or an exit may be the answer to it, in seconds.
_ANSWER_TIME = 1.0
_MAIN_THREAD = _thread.get_ident()

# When a script's own call of a collective last returned, by time.monotonic.
last_collective = -_ANSWER_TIME


def tell(kind: str, *fields: str) -> None:
    """Send the agent one message, cut short if need be. Never raises."""
    try:
        import _socket

        text = "\0".join((str(os.getpid()), kind, *fields))
        agent = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        try:
            agent.settimeout(1)
            agent.sendto(text.encode(errors="replace")[:_DATAGRAM_LIMIT], _AGENT)
        finally:
            agent.close()
    except Exception:  # noqa: S110 - the agent falls back on stderr and the exit status
        pass


def tell_as_rank(kind: str, *fields: str, detail: str = "") -> None:
    """Send a message for which the agent must know the rank, also behind a wrapper."""
    tell("from", os.environ.get("CORRAL_DESK_PLACE", ""), detail)
    tell(kind, *fields)


class _Intercepted:
    """Stands in for a built-in function. Like one, it pickles by name and binds to no instance."""

    def __init__(self, module: "ModuleType", name: str, call: "Callable[..., Any]") -> None:
        self.__wrapped__, self._call = getattr(module, name), call
        self.__module__, self.__name__, self.__qualname__ = module.__name__, name, name
        self.__doc__ = self.__wrapped__.__doc__

    def __call__(self, /, *args: "Any", **kwargs: "Any") -> "Any":
        return self._call(self.__wrapped__, *args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def intercept(module: "ModuleType", name: str, call: "Callable[..., Any]") -> object:
    """Send the calls of a built-in function to call, which gets that function first."""
    replacement = vars(module)[name] = _Intercepted(module, name, call)
    return replacement


def is_users(filename: str) -> bool:
    """Return whether code is the user's own, and not a library's."""
    return not filename.startswith(_LIBRARIES) and "-packages/" not in filename


def _entries(trace: "TracebackType | None") -> "list[TracebackType]":
    entries = []
    while trace is not None:
        entries.append(trace)
        trace = trace.tb_next
    return entries


def _locate(error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}"
    for entry in reversed(_entries(error.__traceback__)):
        code = entry.tb_frame.f_code
        if is_users(code.co_filename):
            return f"{code.co_filename}:{entry.tb_lineno} in {code.co_name}"
    return ""


def _describe(error: BaseException) -> "tuple[str, str]":
    kind = type(error)
    name = kind.__qualname__
    if kind.__module__ not in ("builtins", "__main__"):
        name = f"{kind.__module__}.{name}"
    try:
        return name, str(error).strip()[:_MESSAGE_LIMIT]
    except Exception:
        return name, ""


def _origin(error: BaseException) -> str:
    """Return how an uncaught exception came about, as cause.Origin names it."""
    entries = _entries(error.__traceback__)
    raised_again = len({id(entry.tb_frame) for entry in entries}) < len(entries)
    earlier = error.__cause__ or error.__context__
    if raised_again or hasattr(error, _MARK) or hasattr(earlier, _MARK):
        return "caught"
    if not entries or time.monotonic() - last_collective > _ANSWER_TIME:
        return ""
    if not is_users(entries[-1].tb_frame.f_code.co_filename):
        return ""
    from opcode import opmap

    if entries[-1].tb_frame.f_code.co_code[entries[-1].tb_lasti] != opmap["RAISE_VARARGS"]:
        return ""
    return "caught" if error.__cause__ and not error.__context__ else "shared"


def _report(kind: str, error: BaseException, detail: str) -> None:
    name, message = _describe(error)
    # An error that wraps a broken collective is still only a symptom.
    earlier = error.__cause__ or error.__context__
    while earlier is not None and len(message) < _DATAGRAM_LIMIT:
        message += "\n" + ": ".join(_describe(earlier))
        earlier = earlier.__cause__ or earlier.__context__
    tell_as_rank(kind, name, _locate(error), message, detail=detail)
    vars(error)[_MARK] = kind


def _report_fatal(error: BaseException) -> None:
    if getattr(error, _MARK, "") != "raise" and not isinstance(error, KeyboardInterrupt):
        _report("raise", error, _origin(error))


def report_in_flight(kind: str) -> bool:
    """Report the exception that the script is handling, if any, as this rank "waits" or "exits"."""
    error = sys.exc_info()[1]
    if not isinstance(error, Exception) or isinstance(error, StopIteration):
        return False
    trace = error.__traceback__
    if trace is None or not _locate(error):  # a library's own affair
        return False
    # A whole training can run in a handler, as after finding no checkpoint.
    known = kind == "waits" and getattr(error, _MARK, "") == "survivable"
    if known or _thread.get_ident() != _MAIN_THREAD:
        return False
    from corral._rank.unwind import is_fatal

    fatal = is_users(trace.tb_frame.f_code.co_filename) and is_fatal(trace, exits=kind == "exits")
    _report(kind, error, "fatal" if fatal else "")
    if not fatal:
        vars(error)[_MARK] = "survivable"
    return True


def _exit(original: "Callable[..., None]", *args: "Any", **kwargs: "Any") -> None:
    if not report_in_flight("exits") and time.monotonic() - last_collective <= _ANSWER_TIME:
        tell_as_rank("answers")
    original(*args, **kwargs)


def boot() -> None:
    """Install the hooks."""
    previous = sys.excepthook

    def hook(
        kind: type[BaseException], error: BaseException, trace: "TracebackType | None"
    ) -> None:
        # Libraries also call the hook, to print exceptions that they survive.
        if _is_uncaught(error):
            _report_fatal(error)
        previous(kind, error, trace)

    sys.excepthook = hook

    if "CORRAL_POOL_SOCKET" in os.environ:  # an actor's exit breaks no collective
        return
    _announce_exit()
    for module, name in (sys, "exit"), (os, "_exit"), (builtins, "exit"), (builtins, "quit"):
        intercept(module, name, _exit)
    from corral._rank import signals

    signals.boot()


def _is_uncaught(error: BaseException) -> bool:
    trace = error.__traceback__
    outermost = trace is None or trace.tb_frame.f_back is None
    return outermost and getattr(sys, "last_value", None) is error


def _announce_exit() -> None:
    """Tell the agent before the first atexit handler runs, and after the last."""
    register = atexit.register

    def exiting() -> None:
        # The script may have replaced the hook, as to log its errors to a file.
        error = getattr(sys, "last_value", None)
        if error is not None and error.__traceback__ and _is_uncaught(error):
            began_in = error.__traceback__.tb_frame.f_globals.get("__name__")
            if began_in in ("__main__", "runpy"):
                _report_fatal(error)
        tell("stage", "exiting")

    def register_below(*args: "Any", **kwargs: "Any") -> "Any":
        handler = register(*args, **kwargs)
        atexit.unregister(exiting)
        register(exiting)
        return handler

    register_below(tell, "stage", "finalising")
    atexit.register = register_below
