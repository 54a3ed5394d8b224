"""The execution engine that a custom strategy submits models to. Its names are NNI's."""

from __future__ import annotations

import atexit
import json
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from corral._sdk.client import Message, ThreadedClient
from corral._search.model import Model, model_of, update
from corral._search.objective import describe
from corral._search.space import Originals

_LISTENER_THREAD = "corral-listeners"
_HOOKS = ("on_intermediate_metric", "on_metric", "on_training_end")


def _same_params(one: Any, other: Any) -> bool:
    """Compare as JSON, which tells 0 from 0.0 and False where == does not."""
    return json.dumps(one) == json.dumps(other)


class Engine:
    """Runs the models that are submitted to it. As a context manager, it closes on exit."""

    __module__ = "corral.search"

    def __init__(self, server: ThreadedClient, originals: Originals) -> None:
        from corral._actor.background import TaskThread

        self._server, self._originals = server, originals
        self._models: dict[int, Model] = {}
        # An event about a model may come before the reply with its id, so it is matched by params.
        self._unnumbered: list[tuple[Any, Model]] = []
        self._listeners: list[Any] = []
        self._lock = threading.RLock()
        self._listener_thread = TaskThread(_LISTENER_THREAD)
        events = "submitted", "started", "intermediate", "ended"
        server.handlers.update(dict.fromkeys(events, self._on_event))

    def submit_models(self, *models: Model | Mapping[str, Any]) -> list[Model]:
        """Queue models or dicts of params, and return the models. Any over budget is stopped."""
        given = [model if isinstance(model, Model) else Model(model) for model in models]
        if any(model.id is not None for model in given) or len(set(given)) < len(given):
            raise ValueError("a model is submitted once; make a new one from its params")
        params = [self._originals.stand_in(model.params) for model in given]
        with self._lock:
            self._unnumbered += zip(params, given, strict=True)
        try:
            numbers = self._server.call("engine.submit", {"Params": params}) or ()
            for number, plain in zip(numbers, params, strict=False):
                self._model(number, plain)
        finally:
            with self._lock:
                if any(model.id is None for model in given):
                    self._unnumbered = [pair for pair in self._unnumbered if pair[1] not in given]
        return given

    def _model(self, number: int, params: Any) -> Model:
        """Return the model with that id, which may be one that is being submitted, or a new one."""
        with self._lock:
            if number not in self._models:
                for place, (plain, model) in enumerate(self._unnumbered):  # noqa: B007
                    if _same_params(plain, params):
                        del self._unnumbered[place]
                        break
                else:
                    model = Model(self._originals.restore(params))
                model.id, self._models[number] = number, model
            return self._models[number]

    def _load(self) -> None:
        """Load the models that a resumed search has already."""
        for view in self._server.call("engine.models", {}):
            with self._lock:
                self._models.setdefault(view["id"], model_of(view, self._originals))

    def list_models(self) -> list[Model]:
        """Return all the models that have been submitted, in order."""
        with self._lock:
            return [self._models[number] for number in sorted(self._models)]

    def wait_models(self, *models: Model, timeout: float | None = None) -> None:
        """Wait until the models have ended, or raise TimeoutError."""
        if models:
            self._wait("engine.wait", {"IDs": self._ids(models)}, timeout)

    def wait_for_room(self, timeout: float | None = None) -> None:
        """Wait until a model would start at once, or the budget is exhausted."""
        self._wait("engine.room", {}, timeout)

    def _wait(self, method: str, arguments: Message, timeout: float | None) -> None:
        if threading.current_thread().name == _LISTENER_THREAD:
            raise RuntimeError("a listener cannot wait for the engine, which waits for it")
        try:
            self._server.call(method, arguments, timeout)
        except TimeoutError:
            raise TimeoutError(f"the engine is still busy after {timeout} s") from None

    def query_available_resources(self) -> int:
        """Return how many more models would start at once."""
        return int(self._server.call("engine.available", {}))

    def budget_exhausted(self) -> bool:
        """Return whether no further model would run."""
        return bool(self._server.call("engine.exhausted", {}))

    def is_stopped_exec(self, model: Model) -> bool:
        """Return whether a model has ended, in whatever state."""
        if model.id is not None and not model.ended:
            # Asking moves a simulated clock on.
            self._server.call("engine.stopped", {"IDs": self._ids([model])})
        return model.ended

    def cancel_models(self, *models: Model) -> None:
        """Stop any of the models that have not ended."""
        self._server.call("engine.cancel", {"IDs": self._ids(models)})

    def _ids(self, models: Iterable[Model]) -> list[int | None]:
        for model in models:
            if not isinstance(model, Model) or self._models.get(model.id) is not model:  # type: ignore[arg-type]
                raise ValueError(f"{model!r} is no model that this engine has been given")
        return [model.id for model in models]

    def register_graph_listener(self, listener: Any) -> Callable[[], None]:
        """Add a listener, and return a function that removes it.

        A listener has any of the methods on_intermediate_metric(model, value), on_metric(model,
        score) and on_training_end(model, success). The engine waits for each call to return.
        """
        if not any(hasattr(listener, hook) for hook in _HOOKS):
            raise TypeError(f"{listener!r} is no listener: an object with any of {_HOOKS}")

        def replace(listeners: list[Any]) -> None:
            self._listeners = listeners
            self._server.call("engine.listen", {"Listening": bool(listeners)})

        replace([*self._listeners, listener])
        return lambda: replace([other for other in self._listeners if other is not listener])

    def _on_event(self, message: Message) -> None:
        view = message["value"]
        model = update(self._model(view["id"], view["params"]), view)
        if "id" in message:
            self._listener_thread.run(lambda: self._call_listeners(message, model))

    def _call_listeners(self, callback: Message, model: Model) -> None:
        from corral._actor.background import log_error

        this_thread.engine = self
        calls: dict[str, Any] = {}
        if callback["method"] == "intermediate":
            calls["on_intermediate_metric"] = model.curve[-1]
        elif callback["method"] == "ended":
            if model.state == "trained":
                calls["on_metric"] = model.score
            calls["on_training_end"] = model.state == "trained"
        for listener in self._listeners:
            for hook in (hook for hook in calls if hasattr(listener, hook)):
                try:
                    getattr(listener, hook)(model, calls[hook])
                except BaseException as error:
                    log_error(f"a listener's {hook} raised", error)
        self._server.reply(callback)

    def close(self) -> None:
        """End the engine's processes. This also happens when the program exits."""
        atexit.unregister(self.close)
        self._server.close()

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def init_execution_engine(config: Any = "py", objective: Any = None, **options: Any) -> Engine:
    """Return a new engine, which stores nothing. It does not become the current engine.

    config is "py" or "benchmark", or a dict with that as "name" and any of the other arguments.
    The options are those of run, except for the space and those that concern a strategy.
    """
    options = {**({"name": config} if isinstance(config, str) else config), **options}
    options["engine"] = options.pop("name", None)
    for key in "objective", "benchmark":
        objective = options.pop(key, objective)
    server, originals = ThreadedClient(takes_input=True), Originals()
    engine = Engine(server, originals)
    try:
        server.call("engine.start", describe(objective, options, originals, server))
    except BaseException:
        server.close()
        raise
    atexit.register(engine.close)
    return engine


_current: Engine | None = None
# A search's threads see its engine as the current one, so that several searches can run at once.
this_thread = threading.local()


def set_execution_engine(engine: Engine | None) -> Engine | None:
    """Set the engine that this module's functions use, and return the previous one."""
    global _current
    previous, _current = _current, engine
    return previous


def get_execution_engine() -> Engine:
    """Return the current engine. Inside a custom strategy, that is the search's engine."""
    engine: Engine | None = getattr(this_thread, "engine", None) or _current
    if engine is None:
        raise RuntimeError("no engine is set; give set_execution_engine a new one")
    return engine


def submit_models(*models: Model | Mapping[str, Any]) -> list[Model]:
    """Call Engine.submit_models on the current engine."""
    return get_execution_engine().submit_models(*models)


def list_models() -> list[Model]:
    """Call Engine.list_models on the current engine."""
    return get_execution_engine().list_models()


def wait_models(*models: Model, timeout: float | None = None) -> None:
    """Call Engine.wait_models on the current engine."""
    get_execution_engine().wait_models(*models, timeout=timeout)


def query_available_resources() -> int:
    """Call Engine.query_available_resources on the current engine."""
    return get_execution_engine().query_available_resources()


def budget_exhausted() -> bool:
    """Call Engine.budget_exhausted on the current engine."""
    return get_execution_engine().budget_exhausted()


def is_stopped_exec(model: Model) -> bool:
    """Call Engine.is_stopped_exec on the current engine."""
    return get_execution_engine().is_stopped_exec(model)
