"""One run of a space's own code, in which each Mutable layer is made with a candidate's values."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from corral._nas.rng import RngScope
from corral._nas.values import Sample, Token, ValueChoice

# Identifies a Mutable layer within a run: its number, after those of any layers that contain it.
Place = tuple[int, ...]
# The values of a layer's choices, as ValueChoice.pick gives them, so that they hold in any run.
Picks = list[Any]

current: ContextVar[Construction | None] = ContextVar("construction", default=None)


class Construction:
    """One run of a space's code. Unlabelled choices get their values from known_picks."""

    def __init__(
        self, seed: int | None, params: Sample, known_picks: Mapping[Place, Picks]
    ) -> None:
        self.seed, self.params, self.known_picks = seed, params, known_picks
        self.token = Token()
        # The ids of the modules with choices that this run has made or copied.
        self.own: set[int] = set()
        self._counts = [0]

    @contextmanager
    def running(self) -> Iterator[None]:
        before = current.set(self)
        try:
            with RngScope(self.seed):
                yield
        finally:
            current.reset(before)

    def next_place(self) -> Place:
        self._counts[-1] += 1
        return tuple(self._counts)

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """Give a layer its own random state, so that its size changes no other layer's weights."""
        self._counts.append(0)
        try:
            with RngScope(derived(self.seed, place)):
                yield
        finally:
            self._counts.pop()

    def sample(self, place: Place, leaves: Sequence[ValueChoice]) -> Sample:
        """Return the values for a layer's choices, with a guess for each that is not known."""
        sample = {leaf.key: leaf.guess() for leaf in leaves}
        for leaf in leaves:
            with suppress(ValueError):  # it has no label yet, or its option is still in JSON form
                sample[leaf.key] = leaf.option(leaf.pick(self.params))
        for leaf, pick in zip(leaves, self.known_picks.get(place, ()), strict=False):
            sample[leaf.key] = leaf.option(pick)
        return sample


def derived(seed: int | None, purpose: object) -> int | None:
    return None if seed is None else zlib.crc32(f"{seed} {purpose}".encode())
