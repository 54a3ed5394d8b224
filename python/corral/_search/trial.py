"""What a trial calls: in a worker's function, a command, a job's rank, or outside a search."""

from __future__ import annotations

import json
import os
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, MutableMapping
from pathlib import Path
from typing import Any, TypeVar

from corral._rank import rankapi
from corral._train.metrics import encode, encode_value

Settings = TypeVar("Settings")
_STANDALONE = "STANDALONE"


class InvalidModelError(Exception):
    """Raised by an objective whose params make no model. The trial uses none of the budget."""

    __module__ = "corral.search"


class Stopped(BaseException):
    """Unwinds a function whose trial is no longer wanted."""


class Call:
    """One call of an objective. Its listener hears of what may stop it, and says whether it has."""

    def __init__(self, task: dict[str, Any], listener: Callable[[Call], bool]) -> None:
        self.task = task
        self.params: dict[str, Any] = task["params"]
        self.names = {
            "NNI_EXP_ID": task["search"],
            "NNI_TRIAL_JOB_ID": f"{task['search']}-{task['id']}",
            "NNI_TRIAL_SEQ_ID": str(task["id"]),
            "NNI_OUTPUT_DIR": task["output"],
            "CORRAL_SEED": str(task["seed"]),
        }
        self.stopped = self.ended = self.has_result = False
        self._reports: list[str] = []
        self._listener, self._lock, self._pid = listener, threading.RLock(), os.getpid()

    def report(self, kind: str, value: str) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError("a trial reports from its own process; return the result to that")
        with self._lock:
            if not (self.stopped or self.ended):
                self._reports.append(f'{{"kind":"{kind}","value":{value}}}')
                self.has_result |= kind != "intermediate"
                if kind not in ("final", "returned"):
                    self.stopped = self._listener(self)
        if self.stopped:
            raise Stopped

    def tell(self, member: int, kind: str, value: str) -> bool:
        """Report for one of several that train together, and return whether it should stop."""
        with self._lock:
            self._reports.append(f'{{"member":{member},"kind":"{kind}","value":{value}}}')
            return self._listener(self)

    def reply(self, **more: Any) -> str:
        """Return the reports that have not been passed on, as the JSON that Go reads."""
        with self._lock:
            reports, self._reports, self.ended = self._reports, [], "ended" in more
        return f'{{"reports":[{",".join(reports)}]{"," * bool(more)}{json.dumps(more)[1:]}'


# A worker has one call at a time, whatever the thread. A driver looks up on a thread of its own.
current: Call | None = None
looking_up = threading.local()


def this_call() -> Call | None:
    return getattr(looking_up, "call", current)


def in_function() -> bool:
    """Return whether an objective is running in this process."""
    return this_call() is not None


def _name(variable: str) -> str | None:
    return call.names[variable] if (call := this_call()) else os.environ.get(variable)


def get_next_parameter() -> dict[str, Any]:
    """Return the trial's params. Outside a search there are none, so a script's defaults hold."""
    if call := this_call():
        return call.params
    if "CORRAL_PARAMS" not in os.environ:
        warnings.warn("this is no trial of a search, so it has no parameters", stacklevel=2)
        return {}
    get_output_dir()
    params: dict[str, Any] = json.loads(os.environ["CORRAL_PARAMS"], object_hook=_with_infinities)
    return params


def _with_infinities(values: dict[str, Any]) -> dict[str, Any]:
    """JSON has them only as text."""
    return {k: float(v) if v in ("Infinity", "-Infinity") else v for k, v in values.items()}


get_next_parameters = get_next_parameter


def get_current_parameter(tag: str | None = None) -> Any:
    """Return the trial's params, or one of them."""
    params = get_next_parameter()
    return params if tag is None else params.get(tag)


def get_experiment_id() -> str:
    """Return the search's name."""
    return _name("NNI_EXP_ID") or _STANDALONE


def get_trial_id() -> str:
    """Return the search's name and the trial's number, as in "lr-7"."""
    return _name("NNI_TRIAL_JOB_ID") or _STANDALONE


def get_sequence_id() -> int:
    """Return the trial's number, from 0."""
    return int(_name("NNI_TRIAL_SEQ_ID") or 0)


def get_seed() -> int:
    """Return the trial's own, which follows from the search's. Outside a search it is 0."""
    return int(_name("CORRAL_SEED") or 0)


def get_output_dir() -> Path:
    """Return the trial's own folder, NNI_OUTPUT_DIR, or else the working directory."""
    folder = Path(_name("NNI_OUTPUT_DIR") or ".").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def merge_parameter(base: Settings, override: Mapping[str, Any] | None) -> Settings:
    """Set params on a dict or an argparse.Namespace, which must have them, and return that."""
    values: Any = base if isinstance(base, MutableMapping) else vars(base)
    for name, value in (override or {}).items():
        if name not in values:
            raise ValueError(f"the parameter {name!r} is not among {', '.join(values)}")
        old = values[name]
        if type(old) is float and type(value) is int:
            value = float(value)
        elif type(old) is int and type(value) is float and value.is_integer():
            value = int(value)
        elif type(old) is tuple and type(value) is list:
            value = tuple(value)
        if old is not None and value is not None and not isinstance(value, type(old)):
            raise TypeError(f"the parameter {name!r} is {value!r}, and its default is {old!r}")
        values[name] = value
    return base


def report_intermediate_result(metric: Any) -> None:
    """Report a number, or a dict with the score in it. A trial that falls behind ends here."""
    _report("intermediate", encode_value(metric))


def report_final_result(metric: Any) -> None:
    """Report the trial's result, once."""
    _report("final", encode_value(metric))


def takes_rows() -> bool:
    """Return whether train.report is for a search, other than by way of a job."""
    return in_function() or "CORRAL_RESULTS" in os.environ


def report_row(metrics: Mapping[str, Any], has_checkpoint: bool) -> None:
    """Pass on what train.report was given."""
    if has_checkpoint and not rankapi.in_job():
        warnings.warn(
            "this trial is no training job, so its checkpoints are not kept; "
            "save them in search.get_output_dir(), or search over a Trainer",
            stacklevel=3,
        )
    _report("row", encode(metrics))


def _report(kind: str, value: str) -> None:
    if call := this_call():
        call.report(kind, value)
    elif "CORRAL_PARAMS" not in os.environ:
        print(f"corral: {kind} result, outside a search: {value}", file=sys.stderr)
    elif "CORRAL_RESULTS" in os.environ:
        if os.environ.get("RANK", "0") == "0":
            with open(os.environ["CORRAL_RESULTS"], "a") as results:
                results.write(f"{kind} {value}\n")
    elif rankapi.in_job():
        rankapi.send(f'{{"op":"report","metrics":{{"corral.{kind}":{value}}}}}', False)
    else:
        raise RuntimeError("a trial reports from its own process; return the result to that")
