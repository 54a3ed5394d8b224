"""Makes modules of the source that Go has written."""

from __future__ import annotations

import copy
import linecache
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from corral._nas.candidate import Builder
from corral._nas.chance import Chance

Sources = Mapping[str, tuple[str, "str | None"]]


def instantiate(source: str, builder: Builder, sources: Sources) -> nn.Module:
    """Return the source's module, with the weights that the same candidate has under py."""
    file = "<model.py>"
    names: dict[str, Any] = {"__name__": "model"}
    linecache.cache[file] = len(source), None, source.splitlines(True), file  # for tracebacks
    exec(compile(source, file, "exec"), names)
    with Chance(builder.seed):
        model: nn.Module = names["Model"]()
    for attribute in sources.keys() & {*model._modules, *model._parameters, *model._buffers}:
        path, name = sources[attribute]
        original = builder.modules.get(path)
        if original is not None and name is None:
            getattr(model, attribute).load_state_dict(original.state_dict())
        elif original is not None and name is not None:
            getattr(model, attribute).data = getattr(original, name).detach().clone()
    return model


class Shared:
    """The start of several models' graphs. It runs once for each input, whoever asks first."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._inputs: Any = None
        self._results: Any = None

    def __call__(self, inputs: Any, device: torch.device) -> Any:
        if (
            _takes_gradients(inputs)
            or torch.is_autocast_enabled()
            or torch.is_autocast_enabled("cpu")
        ):
            return self.module.to(device)(*inputs[0], **inputs[1])
        if not _equal(inputs, self._inputs):
            self._inputs, self._results = None, self.module.to(device)(*inputs[0], **inputs[1])
            self._inputs = copy.deepcopy(inputs)
        return copy.deepcopy(self._results)  # a model may change what it is given


def _takes_gradients(value: Any) -> bool:
    if isinstance(value, (list, tuple, dict)):
        return any(map(_takes_gradients, value.values() if isinstance(value, dict) else value))
    return isinstance(value, torch.Tensor) and value.requires_grad


def _equal(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, torch.Tensor):
        alike = (a.dtype, a.device, a.stride()) == (b.dtype, b.device, b.stride())
        return alike and torch.equal(a, b)
    if isinstance(a, dict):
        return _equal(list(a.items()), list(b.items()))
    if isinstance(a, (list, tuple)):
        return len(a) == len(b) and all(map(_equal, a, b))
    return a is b or (isinstance(a, (str, int, float)) and a == b)


class Joined(nn.Module):
    """A model whose start is shared."""

    def __init__(self, shared: Shared, rest: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.shared, self.rest, self.device = shared, rest, device

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.rest(*self.shared((args, kwargs), self.device), *args, **kwargs)
