"""Makes Accelerate, and so Transformers, treat Corral's ranks as one training on CPUs too."""

from __future__ import annotations

import os
from typing import Any

from corral._adapters.trainings import wrap


def adapt(module: Any) -> None:
    """Adapt accelerate.state. With no GPU, it would leave each rank to train alone."""

    @wrap(module.PartialState, "_prepare_backend")
    def prepare_backend(original: Any, state: Any, cpu: bool = False, *args: Any) -> Any:
        backend, kind = original(state, cpu, *args)
        alone = kind == module.DistributedType.NO and int(os.environ.get("WORLD_SIZE", 1)) > 1
        if alone and state.default_device.type == "cpu":
            return original(state, True, *args)
        return backend, kind
