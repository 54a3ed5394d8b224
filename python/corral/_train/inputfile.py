"""The file that carries a function and its config to the workers.

It holds a header, then a pickle and its large buffers, then the driver's cloudpickle as a zip.
Workers map it copy-on-write, so a node holds the config's arrays in memory once.
"""

from __future__ import annotations

import json
import mmap
import os
import pickle
import sys
from typing import IO, Any

_FORMAT = 1
_HEADER_SIZE = 8
_ALIGNMENT = 64


def _version() -> str:
    return "{}.{}".format(*sys.version_info)


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT


def write_header(file: IO[bytes], **fields: object) -> None:
    """Start a stored input, of a training or of a search."""
    text = json.dumps({"v": _FORMAT, **fields}).encode()
    file.write(len(text).to_bytes(_HEADER_SIZE, "little") + text)


def read_header(data: memoryview) -> tuple[dict[str, Any], int]:
    """Return a stored input's header, and where the rest starts."""
    offset = _HEADER_SIZE + int.from_bytes(data[:_HEADER_SIZE], "little")
    try:
        header = json.loads(bytes(data[_HEADER_SIZE:offset]))
        newer = header["v"] > _FORMAT
    except (ValueError, KeyError, TypeError):
        raise RuntimeError("the stored function is damaged; run its script again") from None
    if newer:
        raise RuntimeError(
            f"the stored function was written by a newer Corral (format {header['v']}); "
            "upgrade to read it"
        )
    return header, offset


def write(file: IO[bytes], value: object, path: list[str]) -> set[str]:
    """Store a value that needs those folders on sys.path, and return the modules that it names."""
    import zipfile

    import cloudpickle

    from corral._actor import pickler, values

    contents = values.Contents(None)
    buffers: list[memoryview] = []
    parts = [memoryview(pickler.dumps(value, contents, buffers)), *buffers]
    if contents.references:
        raise TypeError("an actor or an object of a pool cannot go to a Trainer's workers")
    sizes = [len(part) for part in parts]
    write_header(file, python=_version(), pickler=cloudpickle.__version__, path=path, sizes=sizes)
    for part in parts:
        file.write(bytes(_aligned(file.tell()) - file.tell()))
        file.write(part)
    folder = os.path.dirname(cloudpickle.__file__)
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for name in sorted(os.listdir(folder)):
            if name.endswith(".py"):
                archive.write(os.path.join(folder, name), f"cloudpickle/{name}")
    file.flush()
    return contents.packages


def read(path: str, has_path: bool = False) -> Any:
    """Set this process up to load what write stored, and return that.

    has_path is for a process that multiprocessing has started, which has its rank's sys.path.
    """
    with open(path, "rb") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    header, offset = read_header(memory)
    if header["python"] != _version():
        raise RuntimeError(
            f"the driver has Python {header['python']} and this worker {_version()}, "
            "and a function cannot travel between them; use an image with the driver's version"
        )
    if getattr(sys.modules.get("cloudpickle"), "__version__", None) != header["pickler"]:
        _import_pickler(path)
    if not has_path and not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # the working directory, which the driver may not have had
    folders = [] if has_path else map(os.path.abspath, header["path"])
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    parts = []
    for size in header["sizes"]:
        offset = _aligned(offset) + size
        parts.append(memory[offset - size : offset])
    return pickle.loads(parts[0], buffers=parts[1:])


def _import_pickler(archive: str) -> None:
    """Replace this process's cloudpickle with the driver's version, from the archive."""
    for name in list(sys.modules):
        if name.partition(".")[0] == "cloudpickle" or name == "corral._actor.pickler":
            del sys.modules[name]
    vars(sys.modules.get("corral._actor", sys)).pop("pickler", None)
    sys.path.insert(0, archive)
    try:
        __import__("cloudpickle")
    finally:
        sys.path.remove(archive)
