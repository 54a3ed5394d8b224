"""The output folders of trials."""

from __future__ import annotations

import os
from base64 import b64encode
from collections.abc import Iterator

_CHUNK = 4 << 20


class Folders:
    """Makes output folders, and takes away those that stay empty.

    Renaming costs a fraction of making or removing, so an empty folder is set aside for the next
    trial. The search removes it at its end.
    """

    def __init__(self) -> None:
        self._spare = f"/.spare-{os.urandom(6).hex()}"

    def make(self, path: str) -> None:
        try:
            os.rename(path.rpartition("/")[0] + self._spare, path)
        except OSError:
            os.makedirs(path)

    def take_if_empty(self, path: str) -> None:
        if not os.listdir(path) and not os.path.islink(path):
            os.rename(path, path.rpartition("/")[0] + self._spare)


def chunks_of(folder: str) -> Iterator[str]:
    """Yield a tar file of the folder, if it exists, in base64. Links are followed."""
    if not os.path.isdir(folder):
        return
    import tarfile
    import tempfile

    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
            for parent, _, names in os.walk(folder):
                paths = (os.path.join(parent, name) for name in names)
                for path in parent, *filter(os.path.isfile, paths):
                    name = os.path.relpath(path, os.path.dirname(folder))
                    archive.add(path, name, recursive=False)
        file.seek(0)
        while chunk := file.read(_CHUNK):
            yield b64encode(chunk).decode()
