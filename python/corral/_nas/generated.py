"""Gives a candidate the forward that Go has written."""

from __future__ import annotations

import copy
import functools
import keyword
import linecache
import operator
import re
import textwrap
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from corral._nas import literals, weights
from corral._nas.candidate import Builder
from corral._nas.choices import attributes
from corral._nas.construction import derived
from corral._nas.modules import Frozen
from corral._nas.rng import RngScope

# Where each attribute of Go's source comes from: a module's path in the space, and any tensor's
# name.
Sources = Mapping[str, tuple[str, "str | None"]]

_FORWARD = "    def forward("
# Matches self.NAME, and skips over string literals.
_ATTRIBUTE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?<![\w.])self\.(\w+)(\(?)""")
_MADE = re.compile(r'^ {8}self\.(?:(\w+) = (.*)|register_buffer\("(\w+)", (.*)\))$', re.MULTILINE)
_SETUP = re.compile(r"^ {8}(with torch\.no_grad.*)$", re.MULTILINE)


def define(source: str, name: str = "Model") -> Any:
    """Run some source, and return the object that it defines under that name."""
    file = f"<model-{zlib.crc32(source.encode()):08x}.py>"
    names: dict[str, Any] = {"__name__": "model"}
    linecache.cache[file] = len(source), None, source.splitlines(True), file  # for tracebacks
    exec(compile(source, file, "exec"), names)
    return names[name]


def is_listed(module: nn.Module, name: str) -> bool:
    """Return whether a child is an item of a list, and its name its index."""
    if not (isinstance(module, (nn.Sequential, nn.ModuleList)) and name.isdigit()):
        return False
    count = int(name) + 1
    return list(module._modules)[:count] == list(map(str, range(count)))


def reach(module: nn.Module, place: str, name: str) -> str:
    """Return the expression for a module's child or tensor. place is that for the module."""
    if is_listed(module, name):
        return f"{place}[{name}]"
    if isinstance(module, nn.ModuleDict) and name in module:
        return f"{place}[{name!r}]"
    is_word = name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("__")
    return f"{place}.{name}" if is_word else f"getattr({place}, {name!r})"


def descend(module: Any, place: str, path: str) -> str:
    """Return the expression for a dotted path below a module."""
    for name in path.split("."):
        place, module = reach(module, place, name), getattr(module, name)
    return place


class GraphModel:
    """A candidate, changed to have the layers that Go's source adds and not those that it drops.

    Go's source is flat, as in self.block_conv. places maps that to self.block.conv.
    """

    def __init__(
        self, builder: Builder, source: str, sources: Sources, mutated: bool = False
    ) -> None:
        """Change a copy of the builder's candidate, since other candidates may share its parts."""
        copies: dict[int, Any] = {}
        model = copy.deepcopy(builder.model, copies)
        modules = {path: copies[id(m)] for path, m in builder.modules.items() if id(m) in copies}
        self.model, self.mutated = model, mutated
        self.places: dict[str, str] = {}
        self.imports = source.partition("\n\n")[0].splitlines()
        self.inputs = source.rpartition(_FORWARD)[2].partition("\n")[0].count(",")
        within = {id(model): "self"}
        for module in model.modules():
            for name, child in module._modules.items():
                within.setdefault(id(child), reach(module, within[id(module)], name))
        added = {}
        for match in _MADE.finditer(source.rpartition(_FORWARD)[0]):
            attribute = match[1] or match[3]
            path, tensor = sources.get(attribute, ("", None))
            owner = modules.get(path) if attribute in sources else None
            if owner is None or id(owner) not in within:
                added[attribute] = match[2] or match[4]
            else:
                place = within[id(owner)]
                self.places[attribute] = reach(owner, place, tensor) if tensor else place
        if mutated:
            kept = {sources[attribute][0] for attribute in self.places}
            layers = {id(modules.get(path)) for path, name in sources.values() if name is None}
            self._drop(layers - {id(modules[path]) for path in kept})
        for attribute, expression in added.items():
            with RngScope(derived(builder.seed, attribute)):
                self._add(attribute, expression, source)

    def _drop(self, layers: set[int]) -> None:
        for module in list(self.model.modules()):
            for name, child in module._modules.items():
                if id(child) in layers:
                    module._modules[name] = nn.Identity()

    def _add(self, attribute: str, expression: str, source: str) -> None:
        own, lines = f"self.{attribute}.", [*self.imports, f"made = {expression}"]
        lines += (line.replace(own, "made.") for line in _SETUP.findall(source) if own in line)
        made = define("\n".join(lines), "made")
        name = attribute
        while hasattr(self.model, name):
            name += "_"
        if isinstance(made, (nn.Module, nn.Parameter)):
            setattr(self.model, name, made)
        else:
            self.model.register_buffer(name, made, persistent=False)
        self.places[attribute] = reach(self.model, "self", name)

    def forward_of(self, source: str) -> str:
        """Return the text of source's forward, with the attributes renamed to their places."""

        def placed(match: re.Match[str]) -> str:
            place = self.places.get(match[1])
            if place is None:
                return match[0]
            if place == "self" and match[2]:  # the whole candidate is one layer
                kinds = (kind.__name__ for kind in type(self.model).__mro__)
                return f"nn.{next(name for name in kinds if hasattr(nn, name))}.forward(self, "
            return place + match[2]

        return _ATTRIBUTE.sub(placed, _FORWARD + source.rpartition(_FORWARD)[2])

    def compiled(self, source: str) -> Callable[..., Any]:
        """Return source's forward as a function."""
        lines = *self.imports, textwrap.dedent(self.forward_of(source))
        forward: Callable[..., Any] = define("\n".join(lines), "forward")
        return forward

    def install(self, forward: Callable[..., Any], *checks: Callable[[Any, Any], None]) -> None:
        """Have the model run this forward for as long as the model is as it was captured.

        An evaluator may pass an optional argument, set an attribute that forward reads, or set a
        hook or a mode on an inner part. The model then runs its own forward. Each check is called
        with the arguments and keywords of the first call.
        """
        kind, mutated, model = type(self.model), self.mutated, self.model
        parts = [part for part in model.modules() if not literals.is_layer(part)]
        frozen = {p for part in parts if isinstance(part, Frozen) for p in part.modules()}
        following = [part for part in parts if part not in frozen]

        def current_state() -> list[Any]:
            hooks = (vars(part)[name] for part in parts[1:] for name in literals.HOOKS)
            return [
                any(hooks) or any(part.training != model.training for part in following),
                any(part.training for part in frozen if not isinstance(part, Frozen)),
                *(value for part in parts for _, value in attributes(part)),
                *(child for part in parts for child in part._modules.values()),
            ]

        captured, pending = [False, False, *current_state()[2:]], list(checks)

        def run(own: nn.Module, *args: Any, **kwargs: Any) -> Any:
            while pending:
                pending.pop()(args, kwargs)
            now = current_state()
            alike = len(now) == len(captured) and all(map(operator.is_, now, captured))
            alike = alike and own is model and len(args) + len(kwargs) == self.inputs
            chosen = forward if mutated or alike else kind.forward
            return chosen(own, *args, **kwargs)

        def reduce(own: nn.Module, _: int) -> Any:
            return object.__new__, (kind,), vars(own)  # a pickle or a copy is the plain candidate

        methods = {"forward": run} if mutated else {"forward": run, "__reduce_ex__": reduce}
        model.__class__ = type(kind.__name__, (kind,), methods)


class Shared:
    """The common prefix of several models' graphs. It runs once for each input."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._state: Any = None
        self._inputs: Any = None
        self._results: Any = None

    def joined(self, graph_model: GraphModel, rest: str) -> Callable[..., Any]:
        """Return a forward that takes the prefix's results from here, and then runs rest."""
        start, finish = graph_model.compiled(self._source), graph_model.compiled(rest)
        used = (match[1] or match[3] for match in _MADE.finditer(self._source))
        parts = eval(f"lambda self: [{', '.join(graph_model.places[name] for name in used)}]")

        def forward(own: nn.Module, *args: Any, **kwargs: Any) -> Any:
            results = self._run(functools.partial(start, own), parts(own), args, kwargs)
            return finish(own, *results, *args, **kwargs)

        return forward

    def _run(self, start: Callable[..., Any], parts: list[Any], args: Any, kwargs: Any) -> Any:
        # An evaluator may have changed its own model's prefix, so compare before reusing results.
        layers = [layer for p in parts if isinstance(p, nn.Module) for layer in p.modules()]
        bare = [part for part in parts if isinstance(part, torch.Tensor)]
        state = bare, [(layer.training, layer._parameters, layer._buffers) for layer in layers]
        if (
            any(tensor.requires_grad for tensor in weights.tensors_in((args, kwargs, state)))
            or any(layer._forward_hooks or layer._forward_pre_hooks for layer in layers)
            or torch.is_autocast_enabled()
            or torch.is_autocast_enabled("cpu")
        ):
            return start(*args, **kwargs)
        if not _equal(state, self._state):
            self._state, self._inputs = copy.deepcopy(state), None
        if not _equal((args, kwargs), self._inputs):
            self._inputs, self._results = None, start(*args, **kwargs)
            self._inputs = copy.deepcopy((args, kwargs))
        return copy.deepcopy(self._results)  # a model may change what it is given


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
