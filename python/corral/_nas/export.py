"""Exports a candidate, for a program or for the command line."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from corral import search
from corral._nas import generated, literals, standalone
from corral._nas import mutators as mutation
from corral._nas.candidate import Builder, Space
from corral._nas.capture import Capture
from corral._nas.choices import ChoiceIndex, StoredParams, walk
from corral._nas.initializers import InitRecorder
from corral._nas.mutators import Mutator
from corral._nas.objective import Objective
from corral._nas.plan import Plan
from corral._sdk.client import ThreadedClient
from corral._search.space import Originals
from corral._search.template import Function


def export(
    space: Space,
    choices: Mapping[str, Any] | search.Model,
    path: str | os.PathLike[str] | None = None,
    *,
    mutators: Iterable[Mutator] = (),
    model_seed: int = 0,
) -> str:
    """Return a candidate's source, a module that needs only PyTorch, and write it to any path.

    The module's Model has the candidate's state_dict keys and pretrained weights, and initialises
    the other weights as the space does. Over a megabyte of weights go beside the path, in
    NAME.initial.pt.

    choices is a trial or its params. If the search had mutators, pass them too, and a trial.
    """
    params = choices.params if isinstance(choices, search.Model) else choices
    mutations, mutators = getattr(choices, "mutations", ()), list(mutators)
    if mutations and not mutators:
        raise ValueError("the trial was made by mutators; give export the same")
    builder, recorder = _build(space, params, model_seed)
    if not mutators and not getattr(choices, "network", ""):
        # With the choices made, a trace follows each `if` on one as the candidate does.
        with literals.recording():
            capture = Capture(builder.model, ChoiceIndex())
        builder.modules = dict(walk(builder.model))
        flat = _source({"graph": capture.json}, {}, [])
        return _write(builder, recorder, flat, capture.sources, False, path)
    plan, originals = Plan(space, None, True, params), Originals()
    originals.encode(plan.parameters)
    own = plan.index.sample({k: v for k, v in params.items() if k in plan.index.choices})
    plain = originals.stand_in(own)
    for done in mutations:
        plain.update({decision["label"]: decision["choice"] for decision in done["decisions"]})
    flat = _source(plan.network, plain, mutators)
    return _write(builder, recorder, flat, plan.sources, bool(mutators), path)


def export_for_go() -> None:
    """Export a stored search's candidate, as standard input asks, and print the source as JSON."""
    request = json.load(sys.stdin)
    objective = Function(Path(request["input"]).read_bytes()).objective
    path = request["path"] or None
    if not isinstance(objective, Objective):
        sys.exit("only a search by nas.run has a model to export")
    params, seed = StoredParams(request["params"]), objective.seed_for(request)
    if not request["source"]:
        source = export(objective.space, params, path, model_seed=seed)
    else:
        graph = Plan(objective.space, None, True, params).network["graph"]
        if _layers(graph) != _layers(request["graph"]):
            sys.exit("its model space has been edited; undo that, or use nas.export")
        built = _build(objective.space, params, seed)
        source = _write(*built, request["source"], objective.sources, request["mutated"], path)
    print("\n" + json.dumps(source))


def _layers(graph: dict[str, Any]) -> list[Any]:
    """Return a graph's layers and settings, without random numbers, which differ by machine."""
    layers = (node for node in graph["nodes"] if node["kind"] == "module")
    return [(node["attribute"], node["target"], node["settings"]) for node in layers]


def _build(space: Space, params: Mapping[str, Any], seed: int) -> tuple[Builder, InitRecorder]:
    with literals.recording(), InitRecorder() as recorder:
        return Builder(space, params, seed), recorder


def _source(network: dict[str, Any], params: dict[str, Any], mutators: list[Mutator]) -> str:
    """Have Go write a candidate's graph as Python source."""
    objective = {"python": {"network": network}}
    with ThreadedClient() as server:
        names = mutation.serve(server, mutators)
        source: str = server.call(
            "graph.source", {"Objective": objective, "Params": params, "Mutators": names}
        )
    return source


def _write(
    builder: Builder,
    recorder: InitRecorder,
    flat: str,
    sources: generated.Sources,
    mutated: bool,
    path: str | os.PathLike[str] | None,
) -> str:
    with literals.recording(), recorder:
        attached = generated.GraphModel(builder, flat, sources, mutated)
    return standalone.write(attached, flat, recorder, None if path is None else Path(path))
