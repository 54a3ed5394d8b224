"""Seeds the random number generators of a trial."""

from __future__ import annotations

import gc
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

from corral import _adapters
from corral._rank import events

_LEAVES = frozenset((type(None), bool, int, float, complex, str, bytes))
_LIBRARIES = "numpy.random", "torch"


class _Seeder:
    """Seeds the libraries that are loaded, and any other as it is imported."""

    def __init__(self) -> None:
        self.seed = 0
        self.finder = _adapters.Finder(_LIBRARIES, self.seed_library)
        self._entropy, self._pid = random.Random(0), 0

    def start(self, seed: int) -> None:
        self.seed = seed
        random.seed(seed)
        for name in _LIBRARIES:
            if module := sys.modules.get(name):
                self.seed_library(name, module)
        if self.finder not in sys.meta_path:
            sys.meta_path.insert(0, self.finder)

    def seed_library(self, name: str, module: ModuleType) -> None:
        if name == "torch":
            module.manual_seed(self.seed)
            return
        module.seed(self.seed % 2**32)
        # This is where default_rng() gets its entropy.
        module.bit_generator.randbits, self._pid = self._draw, os.getpid()
        self._entropy.seed(~self.seed % 2**64)

    def _draw(self, bits: int) -> int:
        # Forks, such as a DataLoader's workers, must not all draw the same.
        source = self._entropy if os.getpid() == self._pid else random
        return source.getrandbits(bits)


_seeder = _Seeder()
seed_libraries = _seeder.start


def next_draws() -> list[float]:
    """Draw from each library that is loaded."""
    numpy, torch = map(sys.modules.get, _LIBRARIES)
    drawn = [random.random(), numpy.random() if numpy else 0.0]
    return [*drawn, torch.rand((), device="cpu").item() if torch else 0.0]


@contextmanager
def borrowed(seed: int) -> Iterator[None]:
    """Seed the libraries inside the block, and restore their states afterwards."""
    numpy, torch = map(sys.modules.get, _LIBRARIES)
    python_state, numpy_state = random.getstate(), numpy and numpy.get_state()
    torch_state = torch and torch.get_rng_state()
    seed_libraries(seed)
    try:
        yield
    finally:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not _seeder.finder]
        random.setstate(python_state)
        if module := sys.modules.get("numpy.random"):
            module.bit_generator.randbits = random.SystemRandom().getrandbits
            module.set_state(numpy_state) if numpy else module.seed()
        if module := sys.modules.get("torch"):
            module.set_rng_state(torch_state) if torch else module.seed()


def is_generator(value: object) -> bool:
    """Return whether a value holds the state of a stream of random numbers."""
    return isinstance(value, _generator_types()) and not isinstance(value, random.SystemRandom)


def _generator_types() -> tuple[type, ...]:
    numpy, torch = map(sys.modules.get, _LIBRARIES)
    kinds = [numpy.BitGenerator, numpy.RandomState] if numpy else []
    return random.Random, *kinds, *([torch.Generator] if torch else [])


def generators_in(*roots: object) -> list[Any]:
    """Return the generators that the roots reach outside libraries, always in the same order."""
    homes = {id(vars(m)): m for m in list(sys.modules.values()) if type(m) is ModuleType}
    seen, found, level, kinds = {id(sys.modules)}, [], list(roots), _generator_types()
    while level:
        holders = []
        for value in level:
            if (kind := type(value)) in _LEAVES or id(value) in seen:
                continue
            seen.add(id(value))
            if issubclass(kind, kinds):
                found += [value] * is_generator(value)
            elif not _is_library(homes.get(id(value), value)):
                holders.append(value)
        level = gc.get_referents(*holders)
    return found


def _is_library(value: object) -> bool:
    if issubclass(type(value), type):
        value = sys.modules.get(str(vars(value).get("__module__", "builtins")))
    elif type(value) is FunctionType:
        return False  # a decorator's closure holds the user's function
    if not issubclass(type(value), ModuleType) or vars(value).get("__name__") == "__main__":
        return False
    file = vars(value).get("__file__")
    return not (file and events.is_users(file))


def seed_generators(generators: list[Any], seed: int) -> None:
    """Give each generator its own stream, or every trial's copy would draw the same numbers."""
    for place, generator in enumerate(generators, 1):
        own = place << 32 | seed
        if isinstance(generator, random.Random):
            generator.seed(own)
        elif hasattr(generator, "manual_seed"):  # which on a CPU uses only 32 bits
            generator.manual_seed(random.Random(own).getrandbits(63))
        elif hasattr(generator, "seed"):
            generator.seed([seed, place])
        else:
            generator.__init__(own)
