"""Checks generated source against its module, on the first input that it gets.

A trace cannot see everything: `is None` on a value that depends on a choice silently takes one
branch.
"""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import nn

from corral._nas.literals import CaptureError
from corral._nas.rng import RngScope
from corral._nas.weights import tensors_in


def compare(original: nn.Module, generated: nn.Module, args: Any, kwargs: Any) -> None:
    """Raise CaptureError if the modules differ on an input, in training or in evaluation."""
    device = next((tensor.device for tensor in tensors_in((args, kwargs))), torch.device("cpu"))

    def outcome(module: nn.Module, training: bool) -> list[torch.Tensor]:
        own = {id(tensor): tensor.detach().clone() for tensor in tensors_in((args, kwargs))}
        positional, keywords = copy.deepcopy((args, kwargs), own)
        with RngScope(0, device), torch.no_grad():
            return tensors_in(module.to(device).train(training)(*positional, **keywords))

    for training in True, False:
        try:
            want = outcome(original, training)
        except Exception:
            return  # it does not take this input in this mode, or the real call will fail
        try:
            got = outcome(generated, training)
            # Avoid assert_close if possible: its first call spends over a second on imports.
            if len(got) != len(want) or not all(map(_identical, got, want)):
                torch.testing.assert_close(got, want, equal_nan=True)
        except Exception as error:
            mode = "training" if training else "evaluation"
            raise CaptureError(
                f"the graph differs from its module in {mode}, as when forward tests a choice with "
                f"`is None`; engine='py' runs any module ({str(error).splitlines()[0]})"
            ) from None


def _identical(a: torch.Tensor, b: torch.Tensor) -> bool:
    plain = all(t.layout == torch.strided and not (t.is_nested or t.is_meta) for t in (a, b))
    return plain and (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)
