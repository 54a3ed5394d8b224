"""Makes modules of the source that Go has written."""

from __future__ import annotations

import copy
import linecache
import re
import zlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from corral._nas.candidate import Builder
from corral._nas.chance import Chance

Sources = Mapping[str, tuple[str, "str | None"]]


def _model_class(source: str) -> Any:
    file = f"<model-{zlib.crc32(source.encode()):08x}.py>"
    names: dict[str, Any] = {"__name__": "model"}
    linecache.cache[file] = len(source), None, source.splitlines(True), file  # for tracebacks
    exec(compile(source, file, "exec"), names)
    return names["Model"]


def instantiate(source: str, builder: Builder, sources: Sources) -> nn.Module:
    """Return the source's module, with the weights that the same candidate has under py."""
    with Chance(builder.seed):
        model: nn.Module = _model_class(source)()
    for attribute in sources.keys() & {*model._modules, *model._parameters, *model._buffers}:
        path, name = sources[attribute]
        original = builder.modules.get(path)
        if original is not None and name is None:
            getattr(model, attribute).load_state_dict(original.state_dict())
        elif original is not None and name is not None:
            getattr(model, attribute).data = getattr(original, name).detach().clone()
    # Layers come in the candidate's order, on which sums over its parameters depend.
    order = {builder.paths.get(id(part)): i for i, part in enumerate(builder.model.modules())}
    places = {name: order.get(path, len(order)) for name, (path, _) in sources.items()}
    for name in sorted(model._modules, key=lambda name: places.get(name, len(order))):
        model._modules[name] = model._modules.pop(name)
    return model


class Shared:
    """The start of several models' graphs. It runs once for each input, whoever asks first."""

    def __init__(self, source: str) -> None:
        self._forward = _model_class(source).forward
        self._names = re.findall(r"self\.(\w+)", source.rpartition("def forward")[2])
        self._state: Any = None
        self._inputs: Any = None
        self._results: Any = None

    def join(self, model: nn.Module, rest: str) -> None:
        """Have a whole model take its start from here, and go on as the source of its rest does."""
        finish = _model_class(rest).forward

        def forward(own: nn.Module, *args: Any, **kwargs: Any) -> Any:
            return finish(own, *self._run(own, args, kwargs), *args, **kwargs)

        model.__class__ = type("Model", (type(model),), {"forward": forward})

    def _run(self, model: nn.Module, args: Any, kwargs: Any) -> Any:
        # An evaluator may have done anything to its own model's start.
        parts = [getattr(model, name) for name in self._names]
        layers = [layer for p in parts if isinstance(p, nn.Module) for layer in p.modules()]
        bare = [part for part in parts if isinstance(part, torch.Tensor)]
        state = bare, [(layer.training, layer._parameters, layer._buffers) for layer in layers]
        if (
            _takes_gradients((args, kwargs, state))
            or any(layer._forward_hooks or layer._forward_pre_hooks for layer in layers)
            or torch.is_autocast_enabled()
            or torch.is_autocast_enabled("cpu")
        ):
            return self._forward(model, *args, **kwargs)
        if not _equal(state, self._state):
            self._state, self._inputs = copy.deepcopy(state), None
        if not _equal((args, kwargs), self._inputs):
            self._inputs, self._results = None, self._forward(model, *args, **kwargs)
            self._inputs = copy.deepcopy((args, kwargs))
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
