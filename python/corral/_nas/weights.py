"""Finds tensors, and tells them apart by their numbers."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn


def tensors_of(module: nn.Module, recurse: bool = True) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield a module's parameters and buffers, by name."""
    yield from module.named_parameters(recurse=recurse)
    yield from module.named_buffers(recurse=recurse)


def tensors_in(value: Any) -> list[torch.Tensor]:
    """Return the tensors in a value, and in its lists, tuples and dicts."""
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def has_numbers(tensor: torch.Tensor) -> bool:
    return not (nn.parameter.is_lazy(tensor) or tensor.is_meta)


def digest(tensors: Iterable[torch.Tensor]) -> str:
    """Return a digest of the tensors' numbers, or "" if there are no tensors."""
    hashed, found = hashlib.sha256(), False
    for tensor in tensors:
        found = True
        if has_numbers(tensor) and tensor.numel():
            dense = tensor.detach().to_dense().cpu().contiguous()
            hashed.update((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))
    return hashed.hexdigest()[:16] if found else ""
