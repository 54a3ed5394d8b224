"""The program behind utils.copy: python -m corral._copy SRC DST."""

from __future__ import annotations

import importlib
import os
import shutil
import sys
from typing import Any


def _open(location: str, mode: str) -> Any:
    if "://" not in location:
        if "w" in mode:
            os.makedirs(os.path.dirname(location) or ".", exist_ok=True)
        return open(location, mode)
    try:
        return importlib.import_module("fsspec").open(location, mode)
    except ImportError as error:
        sys.exit(f"cannot open {location}: {error}; URLs need fsspec and its driver for them")


def main(source: str, destination: str) -> None:
    """Copy one file between paths or fsspec URLs."""
    source, destination = source.removeprefix("file://"), destination.removeprefix("file://")
    if all(map(os.path.exists, (source, destination))) and os.path.samefile(source, destination):
        sys.exit(f"{source} and {destination} are the same file")
    try:
        with _open(source, "rb") as reader, _open(destination, "wb") as writer:
            shutil.copyfileobj(reader, writer, 1 << 20)
    except OSError as error:
        sys.exit(f"cannot copy {source} to {destination}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
