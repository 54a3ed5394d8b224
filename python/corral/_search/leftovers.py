"""Ends what a trial has left, as the end of a script would, but at a fraction of the cost."""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

# The seconds that a trial's threads have to end, and then its processes.
_GRACE = 2.0
_BUFFERED = frozenset((io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom))


def buffered_files() -> list[Any]:
    """Return those that have been opened since the last gc.freeze."""
    return [found for found in gc.get_objects() if type(found) in _BUFFERED]


def flush(files: Iterable[Any]) -> None:
    """Write out what they and the standard streams hold."""
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(Exception):  # it may be closed
            file.flush()


def finish(files: list[Any]) -> None:
    """In a trial's process, wait for its threads, run its exit handlers and flush its files."""
    if threading.active_count() > 1:
        _join_threads()
    atexit._run_exitfuncs()
    if multiprocessing := sys.modules.get("multiprocessing.util"):
        multiprocessing._run_finalizers()  # only those that this process has made
    flush([*buffered_files(), *files])


def _join_threads() -> None:
    def overdue(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, overdue)
    signal.setitimer(signal.ITIMER_REAL, _GRACE)
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        signal.setitimer(signal.ITIMER_REAL, 0)
    except TimeoutError:
        others = (t for t in threading.enumerate() if t is not threading.main_thread())
        names = ", ".join(thread.name for thread in others if not thread.daemon)
        print(
            f"corral: warning: the trial has ended, and so do its threads: {names}; "
            "join any that must finish",
            file=sys.stderr,
        )


def end_group(group: int) -> None:
    """End the processes of a trial that has exited. Trackers of shared memory clean up first."""
    with suppress(OSError):  # LLVM's OpenMP removes this only at a full exit
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{group}_{os.getuid()}")
    with suppress(OSError):  # once none is left
        os.killpg(group, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE
        while time.monotonic() < deadline:
            os.killpg(group, 0)
            time.sleep(0.002)
        os.killpg(group, signal.SIGKILL)
