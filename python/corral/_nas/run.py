"""Searches a model space."""

from __future__ import annotations

import functools
import importlib
import json
import os
import sys
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from typing import Any

from corral import search
from corral._nas import candidate
from corral._nas.candidate import Space
from corral._nas.evaluators import Evaluator, FunctionalEvaluator
from corral._nas.export import export as export  # stored pickles name it here
from corral._nas.limits import Limit
from corral._nas.mutators import Mutator
from corral._nas.plan import Plan
from corral._search.experiment import listed
from corral._search.objective import pickled_function
from corral._search.space import Originals
from corral._train.function import name_of


def run(
    space: Space,
    evaluator: Any,
    *,
    engine: str | None = None,
    limits: Iterable[Limit] | Limit = (),
    hyperparameters: Mapping[str, Any] | None = None,
    mutators: Iterable[Mutator] = (),
    model_seed: int = 0,
    **options: Any,
) -> search.Experiment:
    """Search a model space. A trial's params are its choices, from which build makes its model.

    Args:
        space: a module's class, or any function that makes a module with choices in it.
        evaluator: an Evaluator; a function of make_model that returns or reports a score; or, for
            the benchmark engine, a search.Table or its path.
        engine: "py", which runs any module; "base", which captures it as a graph; "cgo", which also
            trains several candidates together; or "benchmark".
        limits: functions of a candidate, such as max_parameters(1e6). One that fails any is not
            trained, and uses none of the budget.
        hyperparameters: keywords for a function, which may be choices or search's parameters.
        mutators: functions that edit each candidate's Draft, under base or cgo.
        model_seed: seeds every candidate's weights and random numbers.
        options: as for search.run, and cgo's max_concurrency and batch_waiting_time.
    """
    captured, known = engine in ("base", "cgo"), _stored_labels(options)
    if (mutators := list(mutators)) and not captured:
        raise ValueError("mutators edit graphs, so they need engine='base' or 'cgo'")
    if not isinstance(evaluator, (str, os.PathLike, search.Table)):
        evaluator = _evaluator(evaluator, hyperparameters)
        plan = Plan(space, evaluator, captured, known)
        work: Any = plan.objective(listed(limits), model_seed, mutators)
    elif hyperparameters:
        raise TypeError("hyperparameters are a function's keywords, and a table takes none")
    else:
        plan, work = Plan(space, None, False, known), evaluator
        if limits := listed(limits):
            options = _limits_as_constraints(space, limits, options)
    if not plan.parameters and not mutators:
        raise ValueError(f"{name_of(space)} has no choices; keep each in an attribute or a child")
    return search.run(work, plan.parameters, engine=engine, **options)


def init_execution_engine(
    name: str,
    space: Space,
    evaluator: Any,
    *,
    limits: Iterable[Limit] | Limit = (),
    hyperparameters: Mapping[str, Any] | None = None,
    model_seed: int = 0,
    **options: Any,
) -> search.Engine:
    """Return a "py", "base" or "cgo" engine, whose models are a space's choices.

    The arguments are those of run and of search.init_execution_engine.
    """
    plan = Plan(space, _evaluator(evaluator, hyperparameters), name in ("base", "cgo"))
    return search.init_execution_engine(
        name, plan.objective(listed(limits), model_seed, []), **options
    )


def _stored_labels(options: Mapping[str, Any]) -> Container[str]:
    """Return the labels of the search that is to be resumed, if there is one."""
    if options.get("resume") and options.get("name"):
        with suppress(LookupError, ValueError, RuntimeError):  # search.run says what is wrong
            stored = search.load(options["name"])
            return (stored._view["space"] or ()) if stored.name == options["name"] else ()
    return ()


def _evaluator(function: Any, keywords: Mapping[str, Any] | None) -> Any:
    keywords = keywords or {}
    if isinstance(function, Evaluator):
        if keywords:
            raise TypeError("hyperparameters are a function's keywords; an Evaluator takes its own")
        return function
    if isinstance(function, FunctionalEvaluator):
        return FunctionalEvaluator(function.function, **{**function.keywords, **keywords})
    if isinstance(function, functools.partial) and not function.args:
        return FunctionalEvaluator(function.func, **{**function.keywords, **keywords})
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"an evaluator is a function or an instance of Evaluator, not {function!r}")
    return FunctionalEvaluator(function, **keywords)


def _limits_as_constraints(
    space: Space, limits: list[Limit], options: dict[str, Any]
) -> dict[str, Any]:
    """Add the limits to the constraints, since a table has no worker to check them."""
    verdicts: dict[str, bool] = {}

    def permits(params: dict[str, Any]) -> bool:
        if repr(params) not in verdicts:
            built = candidate.build(space, params, 0)
            verdicts[repr(params)] = all(limit(built) for limit in limits)
        return verdicts[repr(params)]

    return {**options, "constraints": [*listed(options.get("constraints", ())), permits]}


def describe_for_go() -> None:
    """Print the objective and the space for a model and an evaluator that Go has named."""

    def load(name: str) -> Any:
        module, _, attribute = name.partition(":")
        return getattr(importlib.import_module(module), attribute)

    plan = Plan(load(sys.argv[1]), _evaluator(load(sys.argv[2]), None), True)
    originals = Originals()
    parameters = originals.encode(plan.parameters)
    with open(sys.argv[3], "wb") as file:
        python = pickled_function(plan.objective([], 0, []), {}, originals, file)
    print(json.dumps([{"python": {**python, "network": plan.network}}, parameters]))
