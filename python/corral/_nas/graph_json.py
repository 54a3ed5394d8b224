"""Converts a traced graph to the JSON that Go reads."""

from __future__ import annotations

import builtins
import functools
import keyword
import operator
import re
from typing import Any

import torch
from torch import fx, nn

from corral._nas.literals import CaptureError, value_of

_RESERVED = {"self", "torch", "nn", "F", "math", "operator", "super", "slice", "float", "getattr"}


@functools.cache
def function_name(function: Any) -> str:
    """Return the public name of one of PyTorch's functions, or an operator's."""
    name = getattr(function, "__name__", "")
    if getattr(function, "__module__", "") == "math":  # fx has patched the math module for now
        return f"math.{name}"
    homes = nn.functional, torch, torch.linalg, torch.fft, torch.special, operator, builtins
    for home in homes[1:2] + homes:
        for spelling in name, name.partition("_")[2]:  # as in linalg_norm
            if getattr(home, spelling, None) is function:
                return f"{home.__name__}.{spelling}"
    module = getattr(function, "__module__", None) or ""
    if module.partition(".")[0] not in ("torch", "torchvision"):
        raise CaptureError(f"{name or function} is not PyTorch's")
    return f"{module}.{name}"


def identifier(text: str, stem: str) -> str:
    name = re.sub(r"[\W_]+", "_", text, flags=re.ASCII).strip("_")
    if not name[:1].isalpha():
        name = f"{stem}_{name}".rstrip("_")
    return name + "_" if keyword.iskeyword(name) or name in _RESERVED else name


def named(graph: fx.Graph, fields: dict[fx.Node, dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the nodes in their JSON form, each with a descriptive name."""
    names: dict[fx.Node, str] = {}
    counts: dict[str, int] = {}
    taken: set[str] = set()

    def with_names(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: with_names(item) for key, item in value.items()}
        if isinstance(value, list):
            return [with_names(item) for item in value]
        return names[value] if isinstance(value, fx.Node) else value

    nodes = []
    for node in graph.nodes:
        extra = fields[node]
        stem = (
            extra.get("attribute") or extra.get("target", "").rpartition(".")[2] or str(node.target)
        )
        name = stem = identifier(stem, "node")
        while name in taken:
            counts[stem] = counts.get(stem, 1) + 1
            name = f"{stem.rstrip('_')}{counts[stem]}"
        names[node] = name
        taken.add(name)
        own = {
            "args": value_of(node.args)["items"],
            "keywords": {k: value_of(v) for k, v in node.kwargs.items()},
        }
        nodes.append(with_names({"name": name, **own, **extra}))
    return nodes
