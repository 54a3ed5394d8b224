"""Runs a training function in one rank. The template imports this, and all that it will need."""

from __future__ import annotations

import multiprocessing  # noqa: F401 - for adopt_script
import os
import traceback
from base64 import b64encode
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import corral.train
from corral._actor import faults, values
from corral._rank import rankapi
from corral._train import inputfile, pytorch
from corral._train.function import adopt_script, name_of, show_sources

with suppress(ImportError):  # the input file then brings cloudpickle
    import corral._actor.pickler


@dataclass
class Work:
    """What the driver sends."""

    function: Callable[..., Any]
    config: Any
    keyword: str | None
    contexts: list[Any]
    gpus: float
    # In a search, this lays the trial's params over the config.
    tune: Callable[[Any], Any] | None
    group_if_torch: bool = False
    sources: dict[str, list[str]] | None = None

    def run(self) -> Any:
        if self.tune:
            self.config = self.tune(self.config)
        if self.group_if_torch and find_spec("torch"):
            self.contexts.insert(0, pytorch.TorchGroup())
        with ExitStack() as stack:
            for context in self.contexts:
                stack.enter_context(context if _is_ready(context) else context())
            if self.keyword is None:
                return self.function()
            if self.keyword:
                return self.function(**{self.keyword: self.config})
            return self.function(self.config)


def _is_ready(context: Any) -> bool:
    """Tell a context manager from what makes one."""
    return hasattr(type(context), "__enter__")


def _load(has_path: bool = False) -> Work:
    corral.train.Trainer._loading = True
    try:
        work: Work = inputfile.read(os.environ["CORRAL_INPUT"], has_path)
    finally:
        corral.train.Trainer._loading = False
    pytorch.gpus_per_worker = work.gpus
    show_sources(work.sources or {})
    return work


def _pickled(work: Work, value: Any) -> bytes:
    from corral._actor import pickler

    try:
        return pickler.dumps(value, values.Contents(None), None)
    except Exception as error:
        raise TypeError(
            f"what {name_of(work.function)} returned cannot be pickled: {error}"
        ) from None


def _end(value: bytes, trace: str = "") -> None:
    rankapi.ask("end", outcome={"value": b64encode(value).decode(), "traceback": trace})


def main() -> None:
    """Do the work, and tell the agent how it ended."""
    try:
        work = _load()
        adopt_script(lambda: partial(_load, has_path=True))
        try:
            value = work.run()
        except SystemExit as leaving:
            if leaving.code:
                raise
            value = None
        _end(_pickled(work, value))
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_next and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        text = "".join(traceback.format_exception(type(error), error, trace))
        with suppress(Exception):  # the exception itself says more
            _end(faults.describe("", error)[1], text[-100_000:])
        raise
