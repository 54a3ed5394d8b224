"""What a Trainer sends to its workers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, ClassVar

from corral._train import pytorch


@dataclass
class Work:
    """A training function with its config and set-up. It is pickled, so its fields must stay."""

    loading: ClassVar[bool] = False
    """True while a worker unpickles its work, which imports the function's module."""

    function: Callable[..., Any]
    config: Any
    keyword: str | None
    contexts: list[Any]
    gpus: float
    # In a search, this applies the trial's params to the config.
    tune: Callable[[Any], Any] | None
    group_if_torch: bool = False
    sources: dict[str, list[str]] | None = None

    def run(self) -> Any:
        """Call the function inside its contexts, and return its result."""
        if self.tune:
            self.config = self.tune(self.config)
        if self.group_if_torch and find_spec("torch"):
            self.contexts.insert(0, pytorch.TorchGroup())
        with ExitStack() as stack:
            for context in self.contexts:
                is_manager = hasattr(type(context), "__enter__")
                stack.enter_context(context if is_manager else context())
            if self.keyword is None:
                return self.function()
            if self.keyword:
                return self.function(**{self.keyword: self.config})
            return self.function(self.config)
