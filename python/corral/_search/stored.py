"""Stores the options of a space, so that a loaded search has them as they were given."""

from __future__ import annotations

import io
import json
import pickle
import warnings
from base64 import b64decode, b64encode
from types import FunctionType
from typing import Any

import cloudpickle

from corral._actor import names

_FORMAT = 1
Places = dict[tuple[str, ...], dict[str, tuple[Any, Any]]]


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, (type, FunctionType))
        in_script = is_code and value.__module__ == "__main__"
        if in_script and names.find("__main__", value.__qualname__) is value:
            return _own_or_copy, (value.__qualname__, cloudpickle.dumps(value))
        return super().reducer_override(value)


def _own_or_copy(name: str, pickled: bytes) -> Any:
    """Prefer the running script's class or function, since the script compares with that."""
    own = names.find("__main__", name)
    return own if getattr(own, "__qualname__", None) == name else pickle.loads(pickled)


def dumps(places: Places) -> str:
    """Return JSON with a pickle for each option, in base64, which is how Go takes bytes."""
    rows = []
    for place, known in places.items():
        for key, (_, option) in known.items():
            try:
                _Pickler(file := io.BytesIO()).dump(option)
            except Exception:
                continue
            rows.append([place, key, b64encode(file.getvalue()).decode()])
    return b64encode(json.dumps({"v": _FORMAT, "options": rows}).encode()).decode()


def loads(text: str) -> Places:
    """Undo dumps. An option that cannot be loaded here stays as its name, with a warning."""
    stored = json.loads(b64decode(text))
    if stored["v"] > _FORMAT:
        raise RuntimeError("the search's options were stored by a newer Corral; upgrade to read it")
    places: Places = {}
    for place, key, pickled in stored["options"]:
        try:
            option = pickle.loads(b64decode(pickled))
        except Exception as error:
            warnings.warn(f"the option {key} cannot be loaded here: {error}", stacklevel=4)
        else:
            places.setdefault(tuple(place), {})[key] = json.loads(key), option
    return places
