"""Architecture search: write one PyTorch module with choices in it, and run finds the best.

Every class of torch.nn has a Mutable version here, such as MutableLinear, whose arguments may be
choices.
"""

from collections.abc import Callable
from typing import Any

from torch import nn

from corral._nas.benchmarks import NasBench201, NasBenchMacro
from corral._nas.candidate import build, count_flops, count_parameters
from corral._nas.cell import Cell
from corral._nas.evaluators import Classification, Data, Evaluator, FunctionalEvaluator, Regression
from corral._nas.export import export
from corral._nas.limits import max_flops, max_parameters
from corral._nas.literals import CaptureError
from corral._nas.modules import (
    Frozen,
    InputChoice,
    LayerChoice,
    ModelSpace,
    Placeholder,
    Repeat,
    mutable,
)
from corral._nas.mutators import Draft, Mutator, Node
from corral._nas.run import init_execution_engine, run
from corral._nas.values import Symbol, ValueChoice, choice

__all__ = [
    "CaptureError", "Cell", "Classification", "Data", "Draft", "Evaluator", "Frozen",
    "FunctionalEvaluator", "InputChoice", "LayerChoice", "ModelSpace", "Mutator", "NasBench201",
    "NasBenchMacro", "Node", "Placeholder", "Regression", "Repeat", "Symbol", "ValueChoice",
    "build", "choice", "count_flops", "count_parameters", "export", "init_execution_engine",
    "max_flops", "max_parameters", "mutable", "run",
]  # fmt: skip


def __getattr__(name: str) -> Callable[..., Any]:
    kind = getattr(nn, name.removeprefix("Mutable"), None) if name.startswith("Mutable") else None
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise AttributeError(f"module 'corral.nas' has no attribute {name!r}")
    return mutable(kind)
