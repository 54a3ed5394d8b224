"""Mutators in Python. Their graph is Go's, which each call here asks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from torch import nn

from corral._nas import generated, literals, weights
from corral._nas.graph_json import function_name
from corral._nas.initializers import InitRecorder, copying
from corral._sdk.client import Message, ThreadedClient
from corral._sdk.errors import FAILED, INVALID
from corral._search.trial import InvalidModelError
from corral._train.function import name_of

Candidate = TypeVar("Candidate")


class Node(NamedTuple):
    """A step of the forward pass, as it was when it was asked for."""

    name: str
    type: str
    """Such as "torch.nn.Conv2d" or "torch.relu", or else "input" or "output"."""
    label: str
    inputs: list[str]
    """The names of the nodes that it uses."""


def _inputs(values: Iterable[dict[str, Any]]) -> list[str]:
    return [
        name
        for v in values
        for name in ([v["node"]] if "node" in v else _inputs(v.get("items", ())))
    ]


def _node(view: dict[str, Any]) -> Node:
    inputs = _inputs([*view.get("args", ()), *view.get("keywords", {}).values()])
    return Node(view["name"], view.get("target", view["kind"]), view.get("label", ""), inputs)


class Draft:
    """A candidate's graph, while a mutator is at work on it. A node may be given by its name."""

    def __init__(self, server: ThreadedClient, number: int, draws: InitRecorder) -> None:
        self._server, self._number, self._draws = server, number, draws

    def _ask(self, verb: str, *nodes: Node | str, **more: Any) -> Any:
        names = [node if isinstance(node, str) else node.name for node in nodes]
        edit = {"Draft": self._number, "Verb": verb, "Nodes": names, **more}
        return self._server.call("graph.edit", edit)

    def choose(self, label: str, candidates: Iterable[Candidate]) -> Candidate:
        """Draw a decision from the strategy. The candidates may depend on earlier decisions."""
        given = list(candidates)
        texts = [c.name if isinstance(c, Node) else str(getattr(c, "__name__", c)) for c in given]
        index: int = self._ask("Choose", Label=label, Candidates=texts)
        return given[index]

    def nodes(self) -> list[Node]:
        """Return them all."""
        return [_node(view) for view in self._ask("Nodes")]

    def labelled(self, label: str) -> list[Node]:
        """Return the nodes of a choice or a placeholder, or the one with that path or name."""
        return [_node(view) for view in self._ask("Labelled", Label=label)]

    def of_type(self, kind: Any) -> list[Node]:
        """Return the nodes that call a class or a function, or one of that name."""
        return [_node(v) for v in self._ask("OfType", Label=getattr(kind, "__name__", kind))]

    def replace(self, node: Node | str, step: Any, *arguments: Any) -> Node:
        """Put a layer of torch.nn, or a function with further arguments, in a node's place."""
        return _node(self._ask("Replace", node, Fresh=_fresh(step, arguments, self._draws)))

    def insert_after(self, node: Node | str, step: Any, *arguments: Any) -> Node:
        """Pass a node's result through such a step, for all that used it."""
        return _node(self._ask("InsertAfter", node, Fresh=_fresh(step, arguments, self._draws)))

    def remove(self, node: Node | str) -> None:
        """Take a node out. What used it gets its first input."""
        self._ask("Remove", node)

    def rewire(self, node: Node | str, old: Node | str, new: Node | str) -> None:
        """Have a node use another in the place of one of its inputs."""
        self._ask("Rewire", node, old, new)


def _fresh(step: Any, arguments: Sequence[Any], draws: InitRecorder) -> dict[str, Any]:
    args = [{"node": a.name} if isinstance(a, Node) else literals.constant(a) for a in arguments]
    if not isinstance(step, nn.Module):
        return {"kind": "function", "target": function_name(step), "args": args}
    if not literals.is_layer(step):
        raise TypeError(
            f"a {type(step).__name__} is no layer of torch.nn; insert its layers in turn"
        )
    target = f"torch.nn.{type(step).__name__}"
    node = {"kind": "module", "target": target, "args": args, "settings": literals.settings(step)}
    untrained = {parameter.requires_grad for parameter in step.parameters()} == {False}
    return {**node, "untrained": untrained, "setup": list(_setup(step, draws))}


def _setup(layer: nn.Module, draws: InitRecorder) -> Iterator[str]:
    """Yield statements that initialise a new layer, {}, as this one has been."""
    source = f"import torch; from torch import nn; made = {literals.constant(layer)['python']}"
    defaults = dict(weights.tensors_of(generated.define(source, "made")))
    for name, tensor in weights.tensors_of(layer):
        steps = draws.setup(tensor, defaults[name], exact=False)
        for step in [copying(tensor)] if steps is None else steps:
            yield step.format(generated.descend(layer, "{}", name))


Mutator = Callable[[Draft], object]


def serve(server: ThreadedClient, mutators: Sequence[Mutator]) -> list[str]:
    """Run the mutators when Go asks, and return their names."""
    from corral._actor.background import TaskThread

    def mutate(callback: Message) -> None:
        index, number = callback["value"]
        try:
            with InitRecorder() as draws:
                mutators[index](Draft(server, number, draws))
        except InvalidModelError as error:
            server.reply_error(callback, INVALID, str(error))
        except BaseException as error:
            server.reply_error(callback, FAILED, f"it raised {type(error).__name__}: {error}")
        else:
            server.reply(callback)

    helper = TaskThread("corral-mutators")
    server.handlers["mutate"] = lambda callback: helper.run(lambda: mutate(callback))
    return [name_of(mutator) for mutator in mutators]
