"""Finds the named resources and components that installed packages register."""

from __future__ import annotations

import importlib
import inspect
import os
import pkgutil
import re
import site
import sys
import sysconfig
from collections.abc import Callable
from functools import partial
from importlib import metadata
from types import ModuleType
from typing import Any

from corral._components import wire
from corral._components.function import Function
from corral._components.model import Resource
from corral._components.named import named_resources

# The prefixes of entry point groups. Of two entries with one name, the later prefix wins.
_PREFIXES = ("torchx", "corral")


def _entry_points() -> list[metadata.EntryPoint]:
    """Return our entry points, from the first copy of each package on the path."""
    seen, found = set(), []
    for package in metadata.distributions():
        ours = [e for e in package.entry_points if e.group.partition(".")[0] in _PREFIXES]
        # Reading each package's metadata for its name would take most of the time.
        path = os.path.basename(getattr(package, "_path", ""))
        name = re.split(r"-|\.egg-info$", path)[0].lower()
        if name not in seen or name in ("", "egg"):
            found += ours
        seen.add(name)
    return sorted(found, key=lambda entry: _PREFIXES.index(entry.group.partition(".")[0]))


def _record_variables() -> set[str]:
    """Return a set that gains each variable that is read from now on."""
    names: set[str] = set()
    environ: Any = type(os.environ)
    lookup = environ.__getitem__

    def recording(self: object, name: str | bytes) -> object:
        names.add(os.fsdecode(name))
        return lookup(self, name)

    environ.__getitem__ = recording
    return names


def _is_component(function: object, module: ModuleType) -> bool:
    if not inspect.isfunction(function) or function.__module__ != module.__name__:
        return False
    returned = inspect.signature(function).return_annotation
    return str(getattr(returned, "__name__", returned)).endswith("AppDef")


class Indexer:
    """Loads each entry point. One that fails is listed as a problem, and the rest still load."""

    def __init__(self, builtins: dict[str, Any], explain: Callable[[BaseException], str]) -> None:
        self._factories, self._explain = named_resources._load(builtins), explain
        self._resources: dict[str, Any] = {}
        self._components: dict[str, Any] = {}
        self._folders: list[str] = []
        self._problems: list[str] = []

    def run(self) -> dict[str, Any]:
        variables = _record_variables()
        entries = _entry_points()
        resources = [e for e in entries if e.group.endswith(".named_resources")]
        components = [e for e in entries if e.group.endswith(".components")]
        packages = {entry.module.partition(".")[0] for entry in resources + components}
        before, inputs = set(sys.modules), _Inputs(packages)
        for entry in resources:
            hidden = self._factories.get(entry.name)
            self._factories[entry.name] = partial(self._resource, entry, hidden)
        for name, entry in {entry.name: entry for entry in resources}.items():
            self._attempt(f"{entry.group} {name}", self._factories[name])
        for entry in components:
            self._attempt(f"{entry.group} {entry.name}", partial(self._add_entry, entry))
        modules = [getattr(sys.modules[name], "__dict__", {}) for name in set(sys.modules) - before]
        code = [module["__file__"] for module in modules if inputs.is_source(module)]
        return {
            "resources": self._resources,
            "components": list(self._components.values()),
            "sources": sorted({*self._folders, *code, *inputs.files}),
            "variables": sorted(variables),
            "volatile": inputs.volatile,
            "problems": self._problems,
        }

    def _attempt(self, what: str, load: Callable[[], object]) -> None:
        try:
            load()
        except (Exception, SystemExit) as error:
            self._problems.append(f"plug-in {what} is left out: {self._explain(error)}")

    def _resource(
        self, entry: metadata.EntryPoint, hidden: Callable[[], Resource] | None
    ) -> Resource:
        # A resource may build on any other resource, including the one that it overrides.
        own = self._factories.pop(entry.name)
        self._factories.update({entry.name: hidden} if hidden else {})
        try:
            made = entry.load()
            encoded = wire.encode_resource(made() if callable(made) else made, "what it gives")
        finally:
            self._factories[entry.name] = own
        self._resources[entry.name] = encoded
        return wire.decode_resource(encoded)

    def _add_entry(self, entry: metadata.EntryPoint) -> None:
        loaded = entry.load()
        if isinstance(loaded, ModuleType):
            self._add_module(loaded, [] if entry.name.startswith("_") else [entry.name])
        else:
            self._add(entry.name, loaded, f"{entry.module}:{entry.attr}")

    def _add(self, name: str, function: Callable[..., Any], source: str) -> None:
        self._components[name] = Function(function, source).describe(name)

    def _add_module(self, module: ModuleType, prefix: list[str]) -> None:
        for name, function in list(vars(module).items()):
            if not name.startswith("_") and _is_component(function, module):
                source = f"{module.__name__}:{name}"
                self._attempt(
                    source, partial(self._add, ".".join([*prefix, name]), function, source)
                )
        folders = list(getattr(module, "__path__", []))
        self._folders += folders
        for found in pkgutil.iter_modules(folders):
            if found.name != "__main__":
                name = f"{module.__name__}.{found.name}"
                self._attempt(name, partial(self._import, name, [*prefix, found.name]))

    def _import(self, name: str, prefix: list[str]) -> None:
        self._add_module(importlib.import_module(name), prefix)


class _Inputs:
    """Notes the files that plug-ins open, and whether they ask a program or a server."""

    def __init__(self, packages: set[str]) -> None:
        self.files: set[str] = set()
        self.volatile = False
        self._packages = packages
        self._managed = (sysconfig.get_path("stdlib"), sys.path[0], *site.getsitepackages())
        self._managed += (site.getusersitepackages(),)
        sys.addaudithook(self._audit)

    def is_source(self, module: dict[str, Any]) -> bool:
        """Report whether a module is a plug-in's own, or another that no installer manages."""
        file, package = module.get("__file__"), str(module.get("__name__")).partition(".")[0]
        if not isinstance(file, str) or not os.path.isabs(file):
            return False
        return package in self._packages or not file.startswith(self._managed)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in ("open", "subprocess.Popen", "os.system", "socket.connect"):
            return
        frame = inspect.currentframe()
        while frame and not self.is_source(frame.f_globals):
            if frame.f_code.co_name == "_find_and_load":  # a library's import, not the plug-in
                return
            frame = frame.f_back
        if frame and event != "open":
            self.volatile = True
        elif frame and not isinstance(args[0], int):
            self.files.add(os.fsdecode(args[0]))
