"""NASNet's cell."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from corral._nas.modules import Gather, InputChoice, LayerChoice, Settle, Undecided, copied
from corral._nas.values import Sample, Symbol, resolve


class Cell(nn.Module):
    """A NASNet cell. Each node sums some operations, and each operation picks an earlier node.

    The inputs count as the first nodes. The output concatenates every node, or with
    merge_op="loose_end" those that no other uses. The labels are LABEL/op_NODE_K and
    LABEL/input_NODE_K.

    Args:
        op_candidates: a dict or a list. Each is a module, which is copied, or a function of the
            node's index, the operation's, and None.
        preprocessor: takes the list of inputs, and returns another.
        postprocessor: takes the output and the list of inputs.
    """

    def __init__(
        self,
        op_candidates: Any,
        num_nodes: int,
        num_ops_per_node: int = 1,
        num_predecessors: int = 1,
        merge_op: str = "all",
        preprocessor: Callable[..., Any] | None = None,
        postprocessor: Callable[..., Any] | None = None,
        concat_dim: int = 1,
        *,
        label: str | None = None,
    ) -> None:
        super().__init__()
        if merge_op not in ("all", "loose_end"):
            raise ValueError(f"merge_op is 'all' or 'loose_end', not {merge_op!r}")
        if min(num_nodes, num_ops_per_node, num_predecessors) < 1:
            raise ValueError("a cell needs at least one node, operation and predecessor")
        self.num_predecessors, self.width = num_predecessors, num_ops_per_node
        self.preprocessor, self.postprocessor = preprocessor, postprocessor
        self.ops, self.inputs = nn.ModuleList(), nn.ModuleList()
        picks: list[Symbol] = []
        nodes = range(num_predecessors, num_predecessors + num_nodes)
        for node in nodes:
            for k in range(num_ops_per_node):
                pick = InputChoice(node, label=label and f"{label}/input_{node}_{k}")
                candidates = _made(op_candidates, node, k)
                self.ops.append(LayerChoice(candidates, label=label and f"{label}/op_{node}_{k}"))
                self.inputs.append(pick)
                picks += pick._places()
        self.merge = Ends(nodes, picks if merge_op == "loose_end" else [], concat_dim)

    def forward(self, *inputs: Any) -> Any:
        given = list(inputs[0] if isinstance(inputs[0], (list, tuple)) else inputs)
        if len(given) != self.num_predecessors:
            raise ValueError(f"the cell takes {self.num_predecessors} inputs, not {len(given)}")
        states = list(self.preprocessor(given)) if self.preprocessor else list(given)
        for first in range(0, len(self.ops), self.width):
            parts = [self.ops[i](self.inputs[i](states)) for i in range(first, first + self.width)]
            states.append(sum(parts[1:], parts[0]))
        output: torch.Tensor = self.merge(states)
        return self.postprocessor(output, given) if self.postprocessor else output


def _made(candidates: Any, node: int, k: int) -> Any:
    def make(one: Any) -> Any:
        return copied(one) if isinstance(one, nn.Module) else one(node, k, None)

    if callable(candidates):
        return candidates()
    if isinstance(candidates, Mapping):
        return {key: make(one) for key, one in candidates.items()}
    return [make(one) for one in candidates]


class Ends(Undecided):
    """Concatenates those of the nodes that none of the picks has taken."""

    def __init__(self, nodes: range, picks: list[Symbol], dim: int) -> None:
        super().__init__()
        self.nodes, self.picks, self.dim = nodes, picks, dim

    def _decide(self, sample: Sample, settle: Settle) -> nn.Module:
        taken = resolve(self.picks, sample)
        return Gather([node for node in self.nodes if node not in taken], "concat", self.dim)
