"""Named resources."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from corral._components import wire
from corral._components.model import NULL_RESOURCE, Resource, Unstated


class NamedResources(Mapping[str, Resource]):
    """The resources that -h takes, by name: built in, from plug-ins and from the config files.

    Each lookup returns a copy.
    """

    def __init__(self) -> None:
        self._factories: dict[str, Callable[[], Resource]] = {}

    def _load(self, table: dict[str, Any]) -> dict[str, Callable[[], Resource]]:
        self._factories = {name: partial(wire.decode_resource, table[name]) for name in table}
        return self._factories

    def _all(self) -> dict[str, Callable[[], Resource]]:
        if not self._factories:
            from corral._sdk.runner import call

            self._load(call("runner.resources", {}))
        return self._factories

    def __getitem__(self, name: str) -> Resource:
        if name in ("NULL", "MISSING"):
            return Resource.copy(NULL_RESOURCE)
        if name not in self._all():
            import difflib

            nearest = difflib.get_close_matches(str(name), self._all(), 1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else "corral resources lists them"
            raise KeyError(f"unknown resource {name!r}; {hint}")
        return self._all()[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())


named_resources = NamedResources()


def get_named_resources(res: str) -> Resource:
    """Return the resource of that name, or raise KeyError."""
    return named_resources[res]


def resource(
    cpu: int | None = None, gpu: int | None = None, memMB: int | None = None, h: str | None = None
) -> Resource:
    """Return the resource named h, or else the numbers.

    The defaults are 2 CPUs, no GPU and 1024 MB. A default is not enforced as a limit.
    """
    if h:
        return named_resources[h]
    gpus = Unstated(0) if gpu is None else gpu
    return Resource(cpu or Unstated(2), gpus, memMB or Unstated(1024))
