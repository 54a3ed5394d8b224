"""Turns metrics into JSON, and back."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

_ROW_LIMIT = 1 << 20
# JSON has no such numbers.
_SPECIAL = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # a tensor, an array or a NumPy scalar
        return value.item() if math.prod(getattr(value, "shape", (2,))) == 1 else value.tolist()
    if hasattr(value, "__fspath__"):
        return str(value)
    if hasattr(value, "__float__") and not isinstance(value, complex):
        return float(value)
    raise TypeError


_encode = json.JSONEncoder(allow_nan=False, default=_plain, separators=(",", ":")).encode


def _jsonable(value: Any, name: str) -> Any:
    """Convert what the fast encoder refuses, or name the metric that cannot be converted."""
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):
        return {str(k): _jsonable(v, f"{name}/{k}".lstrip("/")) for k, v in value.items()}
    if isinstance(value, (list, tuple)):
        return [_jsonable(item, name) for item in value]
    try:
        plain = _plain(value)
        if type(plain) is type(value):  # NumPy's long double has no Python equivalent
            plain = float(value)
    except TypeError:
        kind = type(value).__name__
        raise TypeError(f"metric {name!r} is of type {kind}; report numbers or text") from None
    return _jsonable(plain, name)


def encode(metrics: Mapping[str, Any]) -> str:
    """Return a row as a JSON object."""
    if type(metrics) is not dict and not isinstance(metrics, Mapping):
        raise TypeError(f"report takes a dict, as in {{'loss': x}}, not a {type(metrics).__name__}")
    return encode_value(metrics)


def encode_value(value: Any) -> str:
    """Return a number, or a list or dict of them, as JSON."""
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError):
        text = _encode(_jsonable(value, ""))
    if len(text) > _ROW_LIMIT:
        raise ValueError("a row of metrics is over 1 MiB; put large data in a checkpoint")
    return text


def decode(value: Any) -> Any:
    """Give parsed metrics their NaNs and infinities back."""
    if type(value) is str:
        return _SPECIAL.get(value, value)
    if type(value) is dict:
        return {name: decode(item) for name, item in value.items()}
    return [decode(item) for item in value] if type(value) is list else value
