"""Finds the tensors of one value that share memory, so that they can arrive sharing it."""

from __future__ import annotations

from bisect import bisect_right
from itertools import pairwise
from typing import Any

# Any element's size divides this.
_ALIGNMENT = 16


class Overlaps:
    """Has each run of memory that several tensors use, as a tensor of bytes."""

    def __init__(self, tensors: list[Any]) -> None:
        self.runs: list[Any] = []
        group: list[Any] = []
        end = 0
        for tensor in sorted(tensors, key=lambda tensor: tensor.data_ptr()):
            if tensor.data_ptr() >= end:
                self._add(group, end)
                group = []
            group.append(tensor)
            end = max(end, tensor.data_ptr() + _extent(tensor))
        self._add(group, end)

    def _add(self, group: list[Any], end: int) -> None:
        if len(group) < 2 or not hasattr(group[0], "untyped_storage") or _are_interleaved(group):
            return
        import torch

        storage = group[0].untyped_storage()
        start, stop = group[0].data_ptr() - storage.data_ptr(), end - storage.data_ptr()
        if stop <= storage.nbytes():  # two storages may each cover only a part of the memory
            start -= start % _ALIGNMENT
            self.runs.append(torch.empty(0, dtype=torch.uint8).set_(storage)[start:stop])

    def reduce(self, tensor: Any) -> Any:
        """Return what rebuilds a tensor's data within its run, or None if it is in none."""
        after = bisect_right(self.runs, tensor.data_ptr(), key=lambda run: run.data_ptr())
        if not after or tensor is (run := self.runs[after - 1]):
            return None
        offset, misaligned = divmod(tensor.data_ptr() - run.data_ptr(), tensor.element_size())
        if misaligned or tensor.data_ptr() + _extent(tensor) > run.data_ptr() + len(run):
            return None
        return _view, (run, str(tensor.dtype), offset, tuple(tensor.shape), tensor.stride())


def _view(run: Any, dtype: str, offset: int, *layout: Any) -> Any:
    import torch

    empty = torch.empty(0, dtype=getattr(torch, dtype.partition(".")[2]))
    offset += run.storage_offset() // empty.element_size()
    return empty.set_(run.untyped_storage(), offset, *layout)


def _extent(tensor: Any, below: float = float("inf")) -> int:
    """Return how many bytes a tensor spans, along the dimensions with strides under a limit."""
    dimensions = zip(tensor.shape, tensor.stride(), strict=True)
    steps = sum((size - 1) * stride for size, stride in dimensions if stride < below)
    return int((steps + 1) * tensor.element_size())


def _are_interleaved(group: list[Any]) -> bool:
    """Return whether they are different columns of the same rows, and so share nothing."""
    rows = {(max(tensor.stride(), default=0), tensor.element_size()) for tensor in group}
    (row, size), *others = rows
    if others or not row:
        return False
    columns = sorted((t.data_ptr() % (row * size), _extent(t, row)) for t in group)
    columns.append((columns[0][0] + row * size, 0))
    return all(start + width <= after for (start, width), (after, _) in pairwise(columns))
