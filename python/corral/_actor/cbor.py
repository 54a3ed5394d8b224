"""CBOR (RFC 8949), for control messages and for calls between languages.

The SDK depends on nothing but cloudpickle, so this implements the subset that Go uses.
"""

from __future__ import annotations

import struct

TYPE_CHECKING = False  # connect imports this before it starts the server, and typing is slow
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_UNSIGNED, _NEGATIVE, _BYTES, _TEXT, _ARRAY, _MAP, _TAG, _SIMPLE = range(8)
_CONSTANTS = {20: False, 21: True, 22: None, 23: None}
_FLOATS = {25: ">e", 26: ">f", 27: ">d"}
_OPEN_ENDED = 31
_END = 0xFF


class Tagged:
    """A value, and the number that says what it means."""

    def __init__(self, tag: int, content: Any) -> None:
        self.tag, self.content = tag, content


def _head(major: int, number: int) -> bytes:
    if number < 24:
        return bytes((major << 5 | number,))
    for info, size in ((24, 1), (25, 2), (26, 4), (27, 8)):
        if number >> 8 * size == 0:
            return bytes((major << 5 | info,)) + number.to_bytes(size, "big")
    raise TypeError("an integer of over 64 bits is not a plain value")


def _refuse(value: Any) -> Any:
    raise TypeError(f"{type(value).__name__} is not a plain value")


def dump(value: Any, out: list[Any], convert: Callable[[Any], Any] = _refuse) -> None:
    """Append a value's bytes to out. Convert turns any other type into one that CBOR has."""
    if isinstance(value, str):
        text = value.encode(errors="surrogateescape")
        out += _head(_TEXT, len(text)), text
    elif value is None or isinstance(value, bool):
        out.append(b"\xf6" if value is None else b"\xf5" if value else b"\xf4")
    elif isinstance(value, int):
        out.append(_head(_UNSIGNED, value) if value >= 0 else _head(_NEGATIVE, -1 - value))
    elif isinstance(value, float):
        out.append(struct.pack(">Bd", 0xFB, value))
    elif isinstance(value, dict):
        out.append(_head(_MAP, len(value)))
        for key, item in value.items():
            dump(key, out, convert)
            dump(item, out, convert)
    elif isinstance(value, Tagged):
        out.append(_head(_TAG, value.tag))
        dump(value.content, out, convert)
    elif isinstance(value, (list, tuple)):
        out.append(_head(_ARRAY, len(value)))
        for item in value:
            dump(item, out, convert)
    elif isinstance(value, (bytes, bytearray, memoryview)):
        data = memoryview(value).cast("B")
        out += _head(_BYTES, len(data)), data
    else:
        dump(convert(value), out, convert)


def dumps(value: Any) -> bytes:
    """Return a plain value's bytes."""
    out: list[Any] = []
    dump(value, out)
    return b"".join(out)


def loads(data: bytes | memoryview, untag: Callable[[int, Any], Any] = Tagged) -> Any:
    """Return the value in data, or raise ValueError. Untag gets tagged bytes as a view of data."""
    decoder = _Decoder(memoryview(data), untag)
    try:
        value = decoder.value()
    except (IndexError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"malformed CBOR: {error!r}") from None
    if decoder.at != len(data):
        raise ValueError("malformed CBOR: bytes follow its end")
    return value


class _Decoder:
    def __init__(self, data: memoryview, untag: Callable[[int, Any], Any]) -> None:
        self.data, self.untag, self.at = data, untag, 0

    def take(self, count: int) -> memoryview:
        start, self.at = self.at, self.at + count
        if self.at > len(self.data):
            raise IndexError("it ends early")
        return self.data[start : self.at]

    def value(self, tagged: bool = False) -> Any:
        major, info = divmod(self.data[self.at], 32)
        self.at += 1
        if major == _ARRAY and info == _OPEN_ENDED:
            items = []
            while self.data[self.at] != _END:
                items.append(self.value())
            self.at += 1
            return items
        if major == _SIMPLE and info in _FLOATS:
            return struct.unpack(_FLOATS[info], self.take(1 << info - 24))[0]
        if major == _SIMPLE or info > 27:
            return _CONSTANTS[info]
        number = info if info < 24 else int.from_bytes(self.take(1 << info - 24), "big")
        if major <= _NEGATIVE:
            return number if major == _UNSIGNED else -1 - number
        if major == _TEXT:
            return str(self.take(number), "utf-8", "surrogateescape")
        if major == _MAP:
            return {self.value(): self.value() for _ in range(number)}
        if major == _ARRAY:
            return [self.value() for _ in range(number)]
        if major == _BYTES:
            return self.take(number) if tagged else bytes(self.take(number))
        return self.untag(number, self.value(tagged=True))
