"""Tells the agent when a rank raises or begins to exit.

Its exit can come long after its peers have failed, too late to show who was first.
Every rank loads this before its script, so it imports next to nothing.
"""

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any

_AGENT = os.environ.get("CORRAL_AGENT_SOCKET", "")
_DATAGRAM_LIMIT = 2048  # macOS's
_MESSAGE_LIMIT = 600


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


def _locate(error: BaseException, trace: "TracebackType | None") -> str:
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}"
    libraries = ("<frozen", os.path.dirname(os.__file__), os.path.dirname(__file__))
    location = ""
    while trace is not None:
        code = trace.tb_frame.f_code
        if not code.co_filename.startswith(libraries) and "-packages/" not in code.co_filename:
            location = f"{code.co_filename}:{trace.tb_lineno} in {code.co_name}"
        trace = trace.tb_next
    return location


def _describe(error: BaseException) -> "tuple[str, str]":
    kind = type(error)
    name = kind.__qualname__
    if kind.__module__ not in ("builtins", "__main__"):
        name = f"{kind.__module__}.{name}"
    try:
        return name, str(error).strip()[:_MESSAGE_LIMIT]
    except Exception:
        return name, ""


def _report(error: BaseException, trace: "TracebackType | None") -> None:
    name, message = _describe(error)
    # An error that wraps a broken collective is still only a symptom.
    earlier = error.__cause__ or error.__context__
    while earlier is not None and len(message) < _DATAGRAM_LIMIT:
        message += "\n" + ": ".join(_describe(earlier))
        earlier = earlier.__cause__ or earlier.__context__
    tell("raise", name, _locate(error, trace), message)


def boot() -> None:
    """Install the hooks."""
    previous = sys.excepthook

    def hook(
        kind: type[BaseException], error: BaseException, trace: "TracebackType | None"
    ) -> None:
        # Libraries also call the hook, to print exceptions that they survive.
        outermost = trace is None or trace.tb_frame.f_back is None
        fatal = outermost and getattr(sys, "last_value", None) is error
        if fatal and not isinstance(error, KeyboardInterrupt):
            _report(error, trace)
        previous(kind, error, trace)

    sys.excepthook = hook

    if "CORRAL_POOL_SOCKET" not in os.environ:  # an actor's exit breaks no collective
        _announce_exit()


def _announce_exit() -> None:
    """Tell the agent before the first atexit handler runs, and after the last."""
    register = atexit.register

    def exiting() -> None:
        tell("stage", "exiting")

    def register_below(*args: "Any", **kwargs: "Any") -> "Any":
        handler = register(*args, **kwargs)
        atexit.unregister(exiting)
        register(exiting)
        return handler

    register_below(tell, "stage", "finalising")
    atexit.register = register_below
