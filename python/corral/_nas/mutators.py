"""Mutators in Python. Go holds the graph, so each use of a Draft is a call to the SDK server."""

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
    """One step of the forward pass. It is a copy, which later edits do not change."""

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
    """A candidate's graph, as a mutator edits it. A node may be given by its name."""

    def __init__(self, server: ThreadedClient, number: int, recorder: InitRecorder) -> None:
        self._server, self._number, self._recorder = server, number, recorder

    def _edit(self, verb: str, *nodes: Node | str, **more: Any) -> Any:
        names = [node if isinstance(node, str) else node.name for node in nodes]
        edit = {"Draft": self._number, "Verb": verb, "Nodes": names, **more}
        return self._server.call("graph.edit", edit)

    def choose(self, label: str, candidates: Iterable[Candidate]) -> Candidate:
        """Draw a decision from the strategy. The candidates may depend on earlier decisions."""
        given = list(candidates)
        texts = [c.name if isinstance(c, Node) else str(getattr(c, "__name__", c)) for c in given]
        index: int = self._edit("Choose", Label=label, Candidates=texts)
        return given[index]

    def nodes(self) -> list[Node]:
        """Return all the nodes."""
        return [_node(view) for view in self._edit("Nodes")]

    def labelled(self, label: str) -> list[Node]:
        """Return the nodes of a choice or a placeholder, or the one with that path or name."""
        return [_node(view) for view in self._edit("Labelled", Label=label)]

    def of_type(self, kind: Any) -> list[Node]:
        """Return the nodes that call a class or a function, or one of that name."""
        return [_node(v) for v in self._edit("OfType", Label=getattr(kind, "__name__", kind))]

    def replace(self, node: Node | str, step: Any, *arguments: Any) -> Node:
        """Put a layer of torch.nn, or a function with further arguments, in a node's place."""
        return _node(self._edit("Replace", node, Fresh=_new_node(step, arguments, self._recorder)))

    def insert_after(self, node: Node | str, step: Any, *arguments: Any) -> Node:
        """Insert a layer or a function between a node and all the nodes that use its result."""
        return _node(
            self._edit("InsertAfter", node, Fresh=_new_node(step, arguments, self._recorder))
        )

    def remove(self, node: Node | str) -> None:
        """Remove a node. The nodes that used its result get its first input instead."""
        self._edit("Remove", node)

    def rewire(self, node: Node | str, old: Node | str, new: Node | str) -> None:
        """Replace one of a node's inputs, old, with new."""
        self._edit("Rewire", node, old, new)


def _new_node(step: Any, arguments: Sequence[Any], recorder: InitRecorder) -> dict[str, Any]:
    """Return a new node for a layer or a function, as Go's graph.Node."""
    args = [{"node": a.name} if isinstance(a, Node) else literals.value_of(a) for a in arguments]
    if not isinstance(step, nn.Module):
        return {"kind": "function", "target": function_name(step), "args": args}
    if not literals.is_layer(step):
        raise TypeError(
            f"a {type(step).__name__} is no layer of torch.nn; insert its layers in turn"
        )
    target = f"torch.nn.{type(step).__name__}"
    node = {"kind": "module", "target": target, "args": args, "settings": literals.settings(step)}
    untrained = {parameter.requires_grad for parameter in step.parameters()} == {False}
    return {**node, "untrained": untrained, "setup": list(_setup(step, recorder))}


def _setup(layer: nn.Module, recorder: InitRecorder) -> Iterator[str]:
    """Yield statements that initialise a new layer like this one, with {} for its name."""
    source = f"import torch; from torch import nn; made = {literals.value_of(layer)['python']}"
    defaults = dict(weights.tensors_of(generated.define(source, "made")))
    for name, tensor in weights.tensors_of(layer):
        steps = recorder.setup(tensor, defaults[name], exact=False)
        for step in [copying(tensor)] if steps is None else steps:
            yield step.format(generated.descend(layer, "{}", name))


Mutator = Callable[[Draft], object]


def serve(server: ThreadedClient, mutators: Sequence[Mutator]) -> list[str]:
    """Run the mutators when the server calls back, and return their names."""
    from corral._actor.background import TaskThread

    def mutate(callback: Message) -> None:
        index, number = callback["value"]
        try:
            with InitRecorder() as recorder:
                mutators[index](Draft(server, number, recorder))
        except InvalidModelError as error:
            server.reply_error(callback, INVALID, str(error))
        except BaseException as error:
            server.reply_error(callback, FAILED, f"it raised {type(error).__name__}: {error}")
        else:
            server.reply(callback)

    thread = TaskThread("corral-mutators")
    server.handlers["mutate"] = lambda callback: thread.run(lambda: mutate(callback))
    return [name_of(mutator) for mutator in mutators]
