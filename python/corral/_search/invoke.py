"""Calls an objective for one trial, and describes how it failed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from corral._actor import faults
from corral._search import trial
from corral._train import trialcall
from corral._train.metrics import encode_value

Objective = Callable[[dict[str, Any]], Any]
Failure = dict[str, str]


def invoke(objective: Objective, restore: Objective, call: trialcall.Call) -> Failure | None:
    """Call the objective. restore turns the call's JSON params into the user's own options."""
    try:
        call.params = restore(call.params)
        if (result := objective(call.params)) is not None:
            _return(call, result)
    except BaseException as error:
        return failure_of(error)
    return None


def _return(call: trialcall.Call, result: object) -> None:
    try:
        text = encode_value(result)
    except (TypeError, ValueError, RuntimeError):
        if call.has_result:  # the function may well have returned its model
            return
        if isinstance(result, (dict, list, tuple)):
            raise
        text = encode_value(f"a {type(result).__name__}")
    call.report("returned", text)


def failure_of(error: BaseException) -> Failure | None:
    """Return an exception as a trial's failure, or None if it is a normal way to end."""
    if isinstance(error, trialcall.Stopped) or (isinstance(error, SystemExit) and not error.code):
        return None
    if isinstance(error, SystemExit):
        return {"reason": "error", "message": f"called exit({error.code!r})"}
    if isinstance(error, trial.InvalidModelError):
        return {"reason": "invalid", "message": f"is invalid: {error}"}
    if error.__traceback__ and error.__traceback__.tb_next:
        error.__traceback__ = error.__traceback__.tb_next
    fault, _ = faults.describe("", error, plain=True)
    message = fault["message"].strip()
    reason = "oom" if isinstance(error, MemoryError) or "out of memory" in message else "error"
    return {"reason": reason, "message": message, "output": fault["traceback"][-4000:]}
