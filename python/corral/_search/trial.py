"""What a trial calls, whether it is a function, a command or a job, or is outside a search."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any, TypeVar

from corral._train import trialcall
from corral._train.metrics import encode_value

Settings = TypeVar("Settings")
_STANDALONE = "STANDALONE"


class InvalidModelError(Exception):
    """Raised by an objective whose params make no model. The trial uses none of the budget."""

    __module__ = "corral.search"


def _name(variable: str) -> str | None:
    return call.names[variable] if (call := trialcall.this_call()) else os.environ.get(variable)


def get_next_parameter() -> dict[str, Any]:
    """Return the trial's params. Outside a search there are none, so a script's defaults hold."""
    if call := trialcall.this_call():
        return call.params
    if "CORRAL_PARAMS" not in os.environ:
        warnings.warn("this is no trial of a search, so it has no parameters", stacklevel=2)
        return {}
    get_output_dir()
    params: dict[str, Any] = json.loads(os.environ["CORRAL_PARAMS"], object_hook=_with_infinities)
    return params


def _with_infinities(values: dict[str, Any]) -> dict[str, Any]:
    """Restore infinities, which JSON holds only as text."""
    return {k: float(v) if v in ("Infinity", "-Infinity") else v for k, v in values.items()}


get_next_parameters = get_next_parameter


def get_current_parameter(tag: str | None = None) -> Any:
    """Return the trial's params, or the one named by tag."""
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
    """Return the trial's seed, which is derived from the search's. Outside a search it is 0."""
    return int(_name("CORRAL_SEED") or 0)


def get_output_dir() -> Path:
    """Return the trial's output folder, which is NNI_OUTPUT_DIR, or else the working directory."""
    folder = Path(_name("NNI_OUTPUT_DIR") or ".").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def merge_parameter(base: Settings, override: Mapping[str, Any] | None) -> Settings:
    """Set params on a dict or an argparse.Namespace, which must have them, and return it."""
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
    trialcall.report("intermediate", encode_value(metric))


def report_final_result(metric: Any) -> None:
    """Report the trial's result, once."""
    trialcall.report("final", encode_value(metric))
