"""Turns values into payloads, and back."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable, Iterator
from typing import Any

from corral._actor import cbor, frames, segments
from corral._actor import plain as plain_codec
from corral._actor.errors import PoolError, SerializationError
from corral._actor.frames import INLINE_LIMIT, PICKLE, PICKLE_WITH_BUFFERS, PLAIN
from corral._actor.values import Contents

# Values of these types need none of cloudpickle's help.
ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_ALIGNMENT = 64
_ADVICE = {
    "generator": "make a list of it",
    "coroutine": "await it, or give its method's decorator functools.wraps",
}


def _pickler() -> Any:
    """Import the pickler on first use, since calls from Go and calls with atoms do without it."""
    try:
        from corral._actor import pickler
    except ModuleNotFoundError as error:
        raise PoolError(f"actors need {error.name}; install it with pip") from None
    return pickler


def small_pickle(value: object, contents: Contents | None = None) -> bytes:
    """Return one pickle that fits in a frame, or raise."""
    data: bytes = _pickler().dumps(value, contents)
    if len(data) > INLINE_LIMIT:
        raise ValueError("it is too large")
    return data


def parts_of(value: object, plain: bool, contents: Contents) -> tuple[int, list[Any]]:
    """Return a value's codec, and its bytes in parts."""
    if plain:
        return PLAIN, plain_codec.dump(value, contents)
    buffers: list[memoryview] = []
    data = _pickler().dumps(value, contents, buffers)
    if not buffers:
        return PICKLE, [data]
    # The layout is the count, each piece's length, and then the pieces at aligned offsets.
    pieces = [data, *buffers]
    parts: list[Any] = [struct.pack(f"<{len(pieces) + 1}Q", len(pieces), *map(len, pieces))]
    for piece in pieces:
        parts += bytes(-len(parts[-1]) % _ALIGNMENT), piece
    return PICKLE_WITH_BUFFERS, parts


def encode(
    value: object, plain: bool, contents: Contents, named: Callable[[], dict[str, object]]
) -> tuple[int, frames.Body]:
    """Return a value's codec and body. Named labels the value's parts, for an error message."""
    try:
        codec, parts = parts_of(value, plain, contents)
    except PoolError:
        raise
    except Exception as error:
        raise SerializationError(_explain_failure(named(), plain, error)) from error
    size = sum(map(len, parts))
    if size <= INLINE_LIMIT:
        return codec, b"".join(parts)
    assert contents.session
    return codec, segments.fill(parts, size, contents.session.new_segment)


def decode(codec: int, body: Any) -> Any:
    """Return the value of a body that has arrived."""
    if codec == PICKLE:
        return pickle.loads(body)
    if codec == PLAIN:
        return cbor.loads(body, plain_codec.untag)
    memory = memoryview(bytearray(body)) if isinstance(body, bytes) else body
    (count,) = struct.unpack_from("<Q", memory)
    at, pieces = 8 * (count + 1), []
    for length in struct.unpack_from(f"<{count}Q", memory, 8):
        at += -at % _ALIGNMENT
        pieces.append(memory[at : at + length])
        at += length
    return pickle.loads(pieces[0], buffers=pieces[1:])


def _explain_failure(named: dict[str, object], plain: bool, error: Exception) -> str:
    """Say which value cannot be serialised, following it down to the part that fails."""

    def fails(value: object) -> bool:
        try:
            parts_of(value, plain, Contents(None))
        except Exception:
            return True
        return False

    name = next((name for name, value in named.items() if fails(value)), next(iter(named)))
    value, path, seen = named[name], "", {id(named[name])}
    while len(seen) < 20:
        inner = next((p for p in _within(value) if id(p[1]) not in seen and fails(p[1])), None)
        if inner is None:
            break
        path, value = path + inner[0], inner[1]
        seen.add(id(value))
    kind = type(value)
    module = "" if kind.__module__ == "builtins" else kind.__module__ + "."
    place = f"at {path} it has" if path else "it is"
    why = _ADVICE.get(kind.__name__, error)
    return f"{name} cannot be serialised: {place} a {module}{kind.__qualname__} ({why})"


def _within(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, (list, tuple)):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif code := getattr(value, "__dict__", None) is not None and getattr(value, "__code__", None):
        used = {
            name: value.__globals__[name] for name in code.co_names if name in value.__globals__
        }
        cells = (cell.cell_contents for cell in value.__closure__ or ())
        used.update(zip(code.co_freevars, cells, strict=True))
        yield from ((f" -> {name}", item) for name, item in used.items())
    else:
        state = getattr(value, "__dict__", {}).items()
        yield from ((f".{name}", item) for name, item in state if name not in _NOT_PICKLED)


_NOT_PICKLED = ("__dict__", "__weakref__", "_abc_impl")
