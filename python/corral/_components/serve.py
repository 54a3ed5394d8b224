"""Serves Go's package plugins, in JSON lines: requests on descriptor 3, and answers on 4."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import json
import os
import signal
import site
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from corral._components import wire
from corral._components.function import ComponentError, Function
from corral._components.named import named_resources

_SDK = sys.path[0]


def _explain(error: BaseException) -> str:
    """Say in one line what was raised, and where in the user's code."""
    if isinstance(error, ComponentError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    machinery = (_SDK, "<", os.path.dirname(importlib.__file__))
    theirs = [f for f in frames if not f.filename.startswith(machinery)]
    own = [f for f in theirs if not f.filename.startswith((sys.prefix, sys.base_prefix))] or theirs
    where = f" (at {own[-1].filename}:{own[-1].lineno})" if own else ""
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} (at {error.filename}:{error.lineno})"
    return f"{type(error).__name__}: {' '.join(str(error).split())}{where}"


class _PackageFirst:
    """Keeps a components file that is named after a package, as torchx.py is, from hiding it."""

    def __init__(self, file: str) -> None:
        self._file, self._folder = file, os.path.dirname(file)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        file = os.path.join(self._folder, f"{name}.py")
        if path or not (file == self._file or (name == "torchx" and os.path.exists(file))):
            return None
        folders = [entry for entry in sys.path if os.path.abspath(entry) != self._folder]
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (f.find_spec(name, folders if f is PathFinder else None) for f in later)
        spec = next(filter(None, found), None)
        if spec is None and name == "torchx":
            raise ModuleNotFoundError(
                f"TorchX is not installed, and {file} is not it; "
                "install it, or import specs from corral",
                name=name,
            )
        return spec if spec and spec.origin else None


def _import_file(path: str) -> ModuleType:
    path = os.path.abspath(os.path.expanduser(path))
    if not os.path.isfile(path):
        raise ComponentError(f"there is no file {path}; check its path")
    sys.path.insert(1, os.path.dirname(path))
    sys.meta_path.insert(0, _PackageFirst(path))
    # Under the file's own name, the module could hide one that it imports.
    spec = importlib.util.spec_from_file_location("__component__", path)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with open(path, "rb") as file:  # with no bytecode, which is stale after an edit within a second
        exec(compile(file.read(), path, "exec", dont_inherit=True), vars(module))
    return module


class _Server:
    """Go calls these methods by name."""

    source = ""
    module: ModuleType
    function: Function

    def path(self) -> list[str]:
        # Python leaves the user's site folder off sys.path until it exists.
        return [*sys.path[1:], site.getusersitepackages()]

    def index(self, builtins: dict[str, Any]) -> dict[str, Any]:
        from corral._components.index import Indexer

        return Indexer(builtins, _explain).run()

    def load(self, source: str, resources: dict[str, Any]) -> dict[str, Any]:
        self.source = source
        named_resources._load(resources)
        where, _, name = source.rpartition(":")
        sys.path.append(os.getcwd())
        self.module = (_import_file if where.endswith(".py") else importlib.import_module)(where)
        found: Any = self.module
        for part in name.split("."):
            found = getattr(found, part, None)
        if not callable(found):
            functions = inspect.getmembers(self.module, inspect.isfunction)
            own = [n for n, f in functions if f.__module__ == self.module.__name__ and n[0] != "_"]
            raise ComponentError(
                f"there is no function {name!r}; it has {', '.join(own) or 'none'}"
            )
        self.function = Function(found, source)
        return self.function.describe("")

    def text(self) -> str:
        return inspect.getsource(self.module)

    def call(self, given: dict[str, Any], rest: list[str] | None) -> dict[str, Any]:
        app = self.function.call(given, rest or [])
        try:
            return wire.encode_app(app, "what it returns")
        except (TypeError, ValueError) as error:
            raise ComponentError(str(error)) from None


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    server = _Server()
    with open(3, "rb") as requests, open(4, "wb") as answers:
        os.set_inheritable(3, False)
        os.set_inheritable(4, False)
        for line in requests:
            method, *args = json.loads(line)
            try:
                answer = wire.dumps({"value": getattr(server, method)(*args)})
            except (Exception, SystemExit) as error:
                answer = wire.dumps({"error": f"{server.source or method}: {_explain(error)}"})
            sys.stdout.flush()
            sys.stderr.flush()
            answers.write(answer)
            answers.flush()
    os._exit(0)  # a thread that a module has started would hold up the launch
