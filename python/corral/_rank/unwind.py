"""Works out from a script's source whether an exception that is being handled will end it."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import FrameType, TracebackType

from corral._rank import events


@functools.cache
def _statements(filename: str) -> list[ast.Try | ast.FunctionDef]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python showed them when it compiled the file
            tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):  # the file has been edited since it was run
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.Try | ast.FunctionDef)]


def _tries_of(frame: FrameType) -> Iterator[ast.Try]:
    """Return the try statements that may belong to a frame's function."""
    first = frame.f_code.co_firstlineno
    nodes = _statements(frame.f_code.co_filename)
    return (node for node in nodes if isinstance(node, ast.Try) and node.lineno >= first)


def _within(frame: FrameType, block: list[ast.stmt]) -> bool:
    return bool(block) and block[0].lineno <= (frame.f_lineno or 0) <= (block[-1].end_lineno or 0)


def _catches(handler: ast.ExceptHandler) -> bool:
    interrupt = isinstance(handler.type, ast.Name) and handler.type.id == "KeyboardInterrupt"
    return not interrupt and not isinstance(handler.body[-1], ast.Raise)


def _passes_on(node: ast.Try, trace: TracebackType, exits: bool) -> bool:
    """Return whether node is handling the exception in a block that ends by raising it again."""
    blocks = [node.finalbody]
    if not exits:
        blocks += [handler.body for handler in node.handlers if not _catches(handler)]
    inside = node.lineno <= trace.tb_lineno <= (node.end_lineno or 0)
    return inside and any(_within(trace.tb_frame, block) for block in blocks)


def _may_be_true(node: ast.AST) -> bool:
    value = node.value if isinstance(node, ast.Return) else None
    return value is not None and not (isinstance(value, ast.Constant) and not value.value)


def _leaves_with(owner: FrameType) -> bool:
    """Return whether a frame has called an __exit__ method that suppresses no exception."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_back is not owner:
        frame = frame.f_back
    if frame is None or frame.f_code.co_name != "__exit__":
        return False
    return any(
        isinstance(node, ast.FunctionDef)
        and node.name == "__exit__"
        and _within(frame, node.body)
        and not any(map(_may_be_true, ast.walk(node)))
        for node in _statements(frame.f_code.co_filename)
    )


def is_fatal(trace: TracebackType, exits: bool) -> bool:
    """Return whether the exception with this traceback is on its way to ending the script.

    It is if the script is in a finally block, an __exit__ method or an except block that raises
    again, and no outer try statement of the script catches it. With exits, the script is about to
    exit, so an except block never gets to raise again.
    """
    passed_on = any(_passes_on(node, trace, exits) for node in _tries_of(trace.tb_frame))
    if not passed_on and not _leaves_with(trace.tb_frame):
        return False
    caller: FrameType | None = trace.tb_frame
    while caller is not None:
        if events.is_users(caller.f_code.co_filename) and any(
            _within(caller, node.body) and any(map(_catches, node.handlers))
            for node in _tries_of(caller)
        ):
            return False
        caller = caller.f_back
    return True
