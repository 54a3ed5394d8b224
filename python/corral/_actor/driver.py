"""Describes this process to the jobs that run its code."""

from __future__ import annotations

import os
import sys

from corral._actor.errors import PoolError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def own_path() -> list[str]:
    """Return the folders on sys.path, without the standard library and installed packages."""
    prefixes = os.path.dirname(os.__file__), *(f"{p}/lib" for p in (sys.prefix, sys.base_prefix))
    folders = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    return [f for f in folders if not f.startswith(prefixes) and not f.endswith("-packages")]


def describe_driver() -> dict[str, Any]:
    """Return the interpreter, own_path and cloudpickle's folder, as Go's driver.Program."""
    specs = (finder.find_spec("cloudpickle", None) for finder in sys.meta_path)
    pickler = next(filter(None, specs), None)
    if pickler is None or pickler.origin is None:
        raise PoolError("Corral needs cloudpickle; install it with pip")
    script = getattr(sys.modules["__main__"], "__file__", None)
    script_dir = os.path.dirname(os.path.realpath(script)) if script else ""
    path = own_path()
    return {
        "interpreter": sys.executable,
        "version": "{}.{}".format(*sys.version_info),
        "script_dir": script_dir if script_dir in path else "",
        "path": path,
        "pickler": os.path.dirname(pickler.origin),
    }
