"""The values that Go also has: CBOR's own, numeric arrays (RFC 8746), handles and object refs."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from corral._actor import cbor
from corral._actor.values import Contents, PoolValue

HANDLE_TAG, OBJECT_REF_TAG, FETCH_TAG = 60001, 60002, 60003
# What rebuilds the content of each of those tags. The modules handles and objects add theirs.
DECODERS: dict[int, Callable[[Any], Any]] = {}
_SHAPED_TAG = 40
_ELEMENT_TAGS = {
    "|u1": 64,
    "<u2": 69,
    "<u4": 70,
    "<u8": 71,
    "|i1": 72,
    "<i2": 77,
    "<i4": 78,
    "<i8": 79,
    "<f4": 85,
    "<f8": 86,
}
_ELEMENT_TYPES = {tag: code for code, tag in _ELEMENT_TAGS.items()}


def dump(value: object, contents: Contents) -> list[Any]:
    """Return a value's bytes, in parts."""

    def convert(part: Any) -> Any:
        if isinstance(part, PoolValue):
            return contents.pack(part, True)
        if hasattr(type(part), "__dataclass_fields__"):
            return {name: getattr(part, name) for name in part.__dataclass_fields__}
        if (torch := sys.modules.get("torch")) and isinstance(part, torch.Tensor):
            return part.detach().numpy()
        if (numpy := sys.modules.get("numpy")) and isinstance(part, numpy.ndarray):
            return _shaped(part)
        if numpy and isinstance(part, numpy.generic) and part.dtype.kind in "biuf":
            return float(part) if part.dtype.kind == "f" else part.item()
        raise TypeError("Go takes only plain values and numeric arrays")

    parts: list[Any] = []
    cbor.dump(value, parts, convert)
    return parts


def _shaped(array: Any) -> cbor.Tagged:
    little = array.dtype.newbyteorder("<")
    if little.str not in _ELEMENT_TAGS:
        raise TypeError(f"Go has no arrays of {array.dtype}; convert it with astype")
    memory = array.astype(little, copy=False).ravel().view("u1").data
    return cbor.Tagged(_SHAPED_TAG, (array.shape, cbor.Tagged(_ELEMENT_TAGS[little.str], memory)))


def untag(tag: int, content: Any) -> Any:
    """Return the value that a tag and its content stand for."""
    if tag in _ELEMENT_TYPES:
        import numpy

        array = numpy.frombuffer(content, _ELEMENT_TYPES[tag])
        return array if array.flags.writeable and array.flags.aligned else array.copy()
    if tag == _SHAPED_TAG:
        return content[1].reshape(content[0])
    if tag in DECODERS:
        return DECODERS[tag](content)
    raise ValueError(f"CBOR tag {tag} has no meaning here; send a plain value")
