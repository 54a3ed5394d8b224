"""Writes constants, tensors and PyTorch's own modules as values of a graph."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx, nn
from torch.nn.parameter import is_lazy

Value = dict[str, Any]
_MAX_ELEMENTS = 4_000_000
_MADE_WITH = "_corral_made_with"


class CaptureError(ValueError):
    """A module does something that a graph cannot represent."""

    __module__ = "corral.nas"


def value_of(value: Any) -> Value:
    """Return a constant or a traced node, or a list, tuple, dict or slice of them."""
    if isinstance(value, fx.Node):
        return {"node": value}
    if (parts := _grouped(value)) is not None:
        return {"group": parts[0], "items": [value_of(item) for item in parts[1]]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"python": f'float("{value}")'}
    if isinstance(value, torch.device):
        return {"python": f'torch.device("{value}")'}
    if value is None or value is ... or type(value) in (bool, int, float, complex, str):
        return {"python": "..." if value is ... else repr(value)}
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return {"python": str(value)}
    if type(value).__module__ == "numpy" and value.shape == ():
        return value_of(value.item())
    if isinstance(value, nn.Module) and is_layer(value):  # as in a TransformerEncoder
        words = (f"{s.get('name', '')}={_source(s['value'])}".lstrip("=") for s in settings(value))
        return {"python": f"nn.{type(value).__name__}({', '.join(words)})"}
    if getattr(nn.functional, name := getattr(value, "__name__", ""), None) is value:
        return {"python": f"nn.functional.{name}"}
    raise CaptureError(f"a {type(value).__name__} cannot be written as source")


def _source(value: Value) -> str:
    if "python" in value:
        return str(value["python"])
    if value["group"] not in ("list", "tuple"):
        raise CaptureError(f"a {value['group']} cannot be the argument of an inner layer")
    items = [_source(item) for item in value["items"]]
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _grouped(value: Any) -> tuple[str, list[Any]] | None:
    if isinstance(value, (list, tuple)) and not hasattr(value, "_fields"):
        return "list" if isinstance(value, list) else "tuple", list(value)
    if isinstance(value, dict):
        return "dict", [part for entry in value.items() for part in entry]
    return ("slice", [value.start, value.stop, value.step]) if isinstance(value, slice) else None


def tensor(value: torch.Tensor) -> Value:
    """Return an expression for a tensor. A large parameter is redrawn with the same spread."""
    shape, dtype, flat = tuple(value.shape), value.dtype, value.detach().flatten()
    if len(flat) and bool((flat == flat[0]).all()):
        fill = value_of(flat[0].item())["python"]
        return {"python": f"torch.full({shape}, {fill}, dtype={dtype})"}
    if value.requires_grad and len(flat) > 16:
        mean, deviation = flat.mean().item(), flat.std().item()
        return {"python": f"torch.normal({mean:.3g}, {deviation:.3g}, {shape}, dtype={dtype})"}
    if len(flat) > _MAX_ELEMENTS:
        raise CaptureError(f"a constant tensor of the shape {shape} is too large for source")
    numbers = repr(value.tolist()).replace("inf", "torch.inf").replace("nan", "torch.nan")
    return {"python": f"torch.tensor({numbers}, dtype={dtype})"}


def is_layer(module: nn.Module) -> bool:
    """Return whether a module is one of PyTorch's own, and so is one node."""
    kind = type(module)
    is_container = kind.__module__ == nn.Sequential.__module__ or kind is nn.Module
    return getattr(nn, kind.__name__, None) is kind and not is_container


@contextmanager
def recording() -> Iterator[None]:
    """Have PyTorch's modules record their arguments, since not all keep them as attributes."""

    def remembering(initialise: Any) -> Any:
        @functools.wraps(initialise)
        def remember(self: nn.Module, *args: Any, **kwargs: Any) -> None:
            initialise(self, *args, **kwargs)
            vars(self)[_MADE_WITH] = args, kwargs  # a subclass's arguments are recorded last

        return remember

    kinds: list[Any] = [kind for kind in vars(nn).values() if isinstance(kind, type)]
    kinds = [kind for kind in kinds if issubclass(kind, nn.Module) and kind is not nn.Module]
    # A container's arguments are its children, which a copy of it must not get twice.
    kinds = [kind for kind in kinds if kind.__module__ != nn.Sequential.__module__]
    originals = {kind: vars(kind).get("__init__") for kind in kinds}
    for kind, wrapped in [(kind, remembering(kind.__init__)) for kind in kinds]:
        kind.__init__ = wrapped
    try:
        yield
    finally:
        for kind, original in originals.items():
            if original:
                kind.__init__ = original
            else:
                del kind.__init__


def settings(layer: nn.Module) -> list[dict[str, Any]]:
    """Return the arguments that recreate a layer, spelt the same way for all equal layers."""
    kind, problem = type(layer), "it has been changed since it was made"
    own = "_initialize_hook" in vars(layer)  # a lazy layer has one
    if sum(len(vars(layer)[name]) for name in HOOKS) > own:
        raise CaptureError(f"a {kind.__name__} has hooks")
    for args, kwargs in filter(None, (_from_attributes(layer), vars(layer).get(_MADE_WITH))):
        try:
            named = [{"name": name, "value": value_of(value)} for name, value in kwargs.items()]
            with torch.device("meta"):
                if _outline(kind(*args, **kwargs)) == _outline(layer):
                    return [*({"value": value_of(value)} for value in args), *named]
        except (CaptureError, TypeError, ValueError, AssertionError) as error:
            problem = str(error)
    raise CaptureError(f"a {kind.__name__} cannot be made again from its arguments: {problem}")


HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def _from_attributes(layer: nn.Module) -> tuple[list[Any], dict[str, Any]] | None:
    args, kwargs = [], {}
    for name, parameter in inspect.signature(type(layer)).parameters.items():
        value = getattr(layer, name, parameter.default)
        if name == "bias" and not isinstance(value, bool):
            # A norm that is not affine has no bias, whatever its argument was.
            value = value is not None or getattr(layer, "weight", True) is None
        if name == "dtype":
            found = {one.dtype for one in layer.parameters()} - {torch.float32}
            value = found.pop() if found else None
        if isinstance(value, tuple) and "Conv" in type(layer).__name__ and len(set(value)) == 1:
            value = value[0]
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if value is parameter.empty or isinstance(value, (torch.Tensor, nn.Module)):
            return None
        if parameter.default is parameter.empty:
            args.append(value)
        elif value != parameter.default:
            kwargs[name] = value
    return args, kwargs


def _outline(layer: nn.Module) -> list[Any]:
    def public(module: nn.Module) -> Any:
        return {k: repr(v) for k, v in vars(module).items() if k[0] != "_" and k != "training"}

    state = layer.state_dict().items()
    weights = [(name, is_lazy(value) or value.shape, value.dtype) for name, value in state]
    return [weights, *((name, type(part), public(part)) for name, part in layer.named_modules())]
