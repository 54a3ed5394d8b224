"""Takes scripts and imports from the job's snapshot, while its files stay in the submit folder."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CODE = os.path.realpath(os.environ["CORRAL_CODE"])
_ORIGINAL = os.path.realpath(os.environ["CORRAL_CODE_OF"])


def _copy_of(path: str) -> "str | None":
    path = os.path.realpath(path) + os.sep
    # What was left out is a link in the snapshot, and so leads back to the original.
    copy = os.path.realpath(os.path.join(_CODE, os.path.relpath(path, _ORIGINAL)))
    inside = path.startswith(_ORIGINAL + os.sep) and (copy + os.sep).startswith(_CODE + os.sep)
    return copy if inside and os.path.exists(copy) else None


def _fall_back(finder: "Any", other: "Any") -> None:
    """Let finder find what only the original folder has, such as a module that the job built."""
    find, forget = finder.find_spec, finder.invalidate_caches
    finder.find_spec = lambda *args: find(*args) or other.find_spec(*args)
    finder.invalidate_caches = lambda: (forget(), other.invalidate_caches())


def boot() -> None:
    """Redirect this interpreter, however it was started."""
    command: list[str] = getattr(sys, "orig_argv", [])
    if command[-len(sys.argv) :] == sys.argv and (script := _copy_of(sys.argv[0] or os.sep)):
        os.execv(
            sys.executable, [sys.executable, *command[1 : -len(sys.argv)], script, *sys.argv[1:]]
        )
    find_in_folder = sys.path_hooks[-1]

    def find_in_copy(entry: str) -> "Any":
        copy, original = _copy_of(entry), entry
        if (entry + os.sep).startswith(_CODE + os.sep):
            copy, original = entry, _ORIGINAL + entry[len(_CODE) :]
        if copy is None:
            raise ImportError
        finder: Any = find_in_folder(copy)
        if os.path.isdir(original):
            _fall_back(finder, find_in_folder(original))
        return finder

    sys.path_hooks.insert(0, find_in_copy)
    sys.path_importer_cache.clear()
