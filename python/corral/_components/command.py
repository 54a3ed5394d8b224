"""Runs the corral command, which does the work of the runner and knows the named resources."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator

from corral._actor.gateway import program

_PREFIX = "corral: "
_WARNING = _PREFIX + "warning: "


class RunnerError(Exception):
    """Corral refused a request, or could not carry it out."""


class UnknownAppException(RunnerError):
    """No job has the handle."""


def _environment() -> dict[str, str]:
    """Return an environment in which "python" is this one, for plug-ins and for jobs."""
    folder = os.path.dirname(sys.executable)
    if os.path.dirname(shutil.which("python") or shutil.which("python3") or "") == folder:
        return dict(os.environ)
    return {**os.environ, "PATH": os.pathsep.join([folder, *os.get_exec_path()])}


def _conclude(failed: bool, said: bytes) -> None:
    """Pass on what the command said: its warnings, what users' code printed, and its error."""
    lines = said.decode(errors="replace").splitlines()
    own = [number for number, line in enumerate(lines) if line.startswith(_PREFIX)]
    end = (own[-1] if own else 0) if failed else len(lines)
    for line in lines[:end]:
        if line.startswith(_WARNING):
            warnings.warn(line[len(_WARNING) :], stacklevel=4)
        elif not line.startswith(_PREFIX):
            print(line, file=sys.stderr)
    if failed:
        message = "\n".join(lines[end:]).removeprefix(_PREFIX) or "the corral command has died"
        raise (UnknownAppException if "no job matches" in message else RunnerError)(message)


def output(*args: str, stdin: bytes = b"", timeout: float | None = None) -> bytes:
    """Return what the command prints. One that prints has answered, whatever its exit code."""
    done = subprocess.run(
        [program(), *args], input=stdin, capture_output=True, env=_environment(), timeout=timeout
    )
    _conclude(done.returncode != 0 and not done.stdout, done.stderr)
    return done.stdout


def lines(*args: str) -> Iterator[str]:
    """Yield the command's lines as they come. Closing the iterator ends it."""
    argv, none, pipe = [program(), *args], subprocess.DEVNULL, subprocess.PIPE
    with tempfile.TemporaryFile() as said:
        command = subprocess.Popen(argv, stdin=none, stdout=pipe, stderr=said)
        try:
            for line in command.stdout or ():
                yield line.decode(errors="replace")
            command.wait()
        finally:
            command.kill()
            command.communicate()
        said.seek(0)
        _conclude(command.returncode != 0, said.read())
