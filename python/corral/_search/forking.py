"""Checks whether a process that has run the user's code can be forked."""

from __future__ import annotations

import os
import stat
import sys
import threading
from contextlib import suppress

from corral._warm.template import open_files, threads_that_a_fork_loses

# Opened by the first call of CUDA or ROCm, even one that only counts the devices.
_GPU_DRIVERS = "/dev/nvidia-uvm", "/dev/kfd"
# Thread pools that a forked child would wait for forever: those of TensorFlow, JAX and Polars.
_NATIVE_POOLS = "tf_", "polars-"
_OMP_PAUSE_SOFT = 1


def obstacle() -> str:
    """Prepare this process for forking, or return why it cannot fork, as in "used the GPU"."""
    if sys.platform != "linux":
        return "run on a system where a fork is not safe"
    if any(path.startswith(_GPU_DRIVERS) for path in open_files().values()):
        return "used the GPU"
    for thread in threading.enumerate():
        # tqdm's thread only redraws its bars.
        if thread is not threading.main_thread() and type(thread).__name__ != "TMonitor":
            return f"started the thread {thread.name}"
    tasks = os.listdir("/proc/self/task")
    for task in tasks:
        with suppress(OSError), open(f"/proc/self/task/{task}/comm") as file:
            if (name := file.read().strip()).startswith(_NATIVE_POOLS):
                return f"started the thread {name}"
    return _end_openmp_threads() if len(tasks) > 1 and threads_that_a_fork_loses() else ""


def _end_openmp_threads() -> str:
    """End GNU OpenMP's threads, or a fork would hang in its first parallel loop.

    LLVM's OpenMP recovers from a fork by itself.
    """
    import ctypes

    with open("/proc/self/maps") as maps:
        paths = {line.split(maxsplit=5)[-1].strip() for line in maps}
    for path in paths:
        if os.path.basename(path).startswith("libgomp"):
            pause = getattr(ctypes.CDLL(path), "omp_pause_resource_all", None)
            if pause:
                pause(_OMP_PAUSE_SOFT)
            elif os.environ.get("OMP_NUM_THREADS") != "1":
                return "started the threads of an old OpenMP"
    return ""


def read_positions() -> dict[int, int]:
    """Return the offset of each file open for reading. Forks share offsets, but not buffers."""
    import fcntl

    positions = {}
    for fd in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            is_read = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if is_read and stat.S_ISREG(os.fstat(fd).st_mode):
                positions[fd] = os.lseek(fd, 0, os.SEEK_CUR)
    return positions
