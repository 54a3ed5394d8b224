"""Runs a training function in one rank. The template imports this, and all that it will need."""

from __future__ import annotations

import multiprocessing  # noqa: F401 - for adopt_script
import os
import traceback
from base64 import b64encode
from contextlib import suppress
from functools import partial
from typing import Any

import corral.train  # preloaded for the function
from corral._actor import faults
from corral._rank import rankapi
from corral._train import inputfile, pytorch
from corral._train.function import adopt_script, name_of, show_sources
from corral._train.work import Work  # stored inputs also name it in this module

with suppress(ImportError):  # the input file then brings cloudpickle
    import corral._actor.pickler  # noqa: F401


def _load(has_path: bool = False) -> Work:
    Work.loading = True
    try:
        work: Work = inputfile.read(os.environ["CORRAL_INPUT"], has_path)
    finally:
        Work.loading = False
    pytorch.gpus_per_worker = work.gpus
    show_sources(work.sources or {})
    return work


def _pickled(work: Work, value: Any) -> bytes:
    from corral._actor import pickler

    try:
        return pickler.dumps(value)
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
        trace, own_modules = error.__traceback__, (__name__, Work.__module__)
        while trace and trace.tb_next and trace.tb_frame.f_globals.get("__name__") in own_modules:
            trace = trace.tb_next
        text = "".join(traceback.format_exception(type(error), error, trace))
        with suppress(Exception):  # the exception itself says more
            _end(faults.describe("", error)[1], text[-100_000:])
        raise
