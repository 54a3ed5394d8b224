"""Gives a piece of work its own random state."""

from __future__ import annotations

import random
import sys
from typing import Any

import torch


class RngScope:
    """Inside `with`, PyTorch, NumPy and random use a separate state, which persists across uses.

    With no seed it does nothing.
    """

    def __init__(self, seed: int | None, device: torch.device | None = None) -> None:
        self._seed, self._own, self._outer = seed, None, None
        self._gpu = device if device is not None and device.type == "cuda" else None
        self._numpy = sys.modules.get("numpy")

    def _swap(self, state: Any) -> Any:
        numpy, gpu = self._numpy, self._gpu
        before = (
            torch.get_rng_state(),
            random.getstate(),
            numpy and numpy.random.get_state(),
            gpu and torch.cuda.get_rng_state(gpu),
        )
        if state is None:
            assert self._seed is not None
            torch.default_generator.manual_seed(self._seed)
            random.seed(self._seed)
            if numpy:
                numpy.random.seed(self._seed % 2**32)
            if gpu:
                torch.cuda.set_rng_state(
                    torch.Generator(gpu).manual_seed(self._seed).get_state(), gpu
                )
            return before
        torch.set_rng_state(state[0])
        random.setstate(state[1])
        if numpy:
            numpy.random.set_state(state[2])
        if gpu:
            torch.cuda.set_rng_state(state[3], gpu)
        return before

    def __enter__(self) -> None:
        if self._seed is not None:
            self._outer = self._swap(self._own)

    def __exit__(self, *_: object) -> None:
        if self._seed is not None:
            self._own = self._swap(self._outer)


def fingerprint() -> tuple[Any, ...]:
    """Return a value that changes when any random number is drawn on the CPU."""
    numpy = sys.modules.get("numpy")
    words = numpy and numpy.random.get_state()
    state = bytes(torch.get_rng_state()[:64].tolist())
    return state, random.getstate(), words and (words[1].tobytes(), *words[2:])
