"""Records how weights are initialised, so that an export can initialise them in the same way."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from corral._nas import literals, weights

# These overwrite a tensor. A factory makes a new tensor, filled as by the method that it maps to.
_DRAWS = "uniform_", "normal_", "kaiming_uniform_"
_FACTORIES = {"rand": "uniform_", "randn": "normal_"}
# These return a new tensor. The in-place methods of the same names reproduce them.
_ARITHMETIC = "add", "sub", "mul", "div"


class _Recording(NamedTuple):
    # Holding the tensor keeps its address from being reused.
    tensor: torch.Tensor
    rng_state: torch.Tensor
    steps: list[str]


class InitRecorder(TorchFunctionMode):
    """Inside `with`, records what is done to each tensor since its last random draw.

    In the statements that it returns, {} stands for the tensor.
    """

    def __init__(self) -> None:
        super().__init__()
        self._recordings: dict[int, _Recording] = {}

    def steps(self, tensor: torch.Tensor) -> list[str] | None:
        """Return statements that draw a tensor, if replaying them gives exactly its numbers."""
        recording = self._recordings.get(_address(tensor))
        if recording is None:
            return None
        again, before = torch.empty_like(tensor, requires_grad=False), torch.get_rng_state()
        torch.set_rng_state(recording.rng_state)
        try:
            exec("\n".join(step.format("t") for step in recording.steps), {"nn": nn, "t": again})
        except (RuntimeError, IndexError, ValueError):  # it had another shape or type then
            return None
        finally:
            torch.set_rng_state(before)
        return recording.steps if torch.equal(again, tensor) else None

    def setup(self, tensor: torch.Tensor, default: torch.Tensor, exact: bool) -> list[str] | None:
        """Return statements that turn default into tensor's initial value, or None if none can.

        With exact, the numbers must be equal, and not only drawn from the same distribution.
        """
        if not weights.has_numbers(tensor) or not tensor.numel():
            return []
        steps, usual = None if exact else self.steps(tensor), self.steps(default)
        if steps == usual if steps or usual else torch.equal(tensor.cpu(), default):
            return []
        flat = tensor.detach().flatten()  # a single number need not be a constant
        if not (steps and len(flat) == 1) and bool((flat == flat[0]).all()):
            return [f"{{}}.fill_({literals.value_of(flat[0].item())['python']})"]
        return steps

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        rng_state = torch.get_rng_state() if name in _DRAWS or name in _FACTORIES else None
        result = func(*args, **kwargs)
        if not _address(result):
            return result
        if name in _FACTORIES and rng_state is not None:
            steps = [f"{{}}.{_FACTORIES[name]}()"]
            self._recordings[_address(result)] = _Recording(result, rng_state, steps)
            return result
        source = args[0] if args else kwargs.get("tensor")
        recording = self._recordings.get(_address(source))
        if rng_state is not None:
            recording = _Recording(result, rng_state, [])
        if recording is not None and name == "clone":
            self._recordings[_address(result)] = recording._replace(tensor=result)
        elif recording is not None and (name in _ARITHMETIC or name[-1:] == "_" != name[:1]):
            step = _step(func, _row(result), args[1:], kwargs)
            steps = [*recording.steps, step] if step else recording.steps
            self._recordings[_address(result)] = _Recording(result, recording.rng_state, steps)
        return result


def copying(tensor: torch.Tensor) -> str:
    """Return a statement that sets a tensor to these exact numbers."""
    return f"{{}}.copy_({literals.tensor(tensor.detach())['python']})"


def _address(value: Any) -> int:
    """Return what a tensor has in common with its views, or 0 if it cannot be followed."""
    if not isinstance(value, torch.Tensor) or not weights.has_numbers(value):
        return 0
    return value.untyped_storage().data_ptr() if value.layout == torch.strided else 0


def _row(tensor: torch.Tensor) -> str:
    """Return the subscript of a view, assuming that it is a row, such as an embedding's padding."""
    if tensor.nbytes == tensor.untyped_storage().nbytes() or not tensor.numel():
        return ""
    return f"[{tensor.storage_offset() // tensor.numel()}]"


def _step(func: Callable[..., Any], row: str, args: Any, kwargs: dict[str, Any]) -> str:
    keywords = {k: v for k, v in kwargs.items() if k != "tensor" and v is not None}
    given = [*args, *keywords.values()]
    if func.__name__ == "requires_grad_" or not all(map(_is_plain, given)):
        return ""
    words = [*map(repr, args), *(f"{name}={value!r}" for name, value in keywords.items())]
    if getattr(func, "__module__", "") == nn.init.__name__:
        return f"nn.init.{func.__name__}({', '.join(['{}' + row, *words])})"
    return f"{{}}{row}.{func.__name__.rstrip('_')}_({', '.join(words)})"


def _is_plain(value: Any) -> bool:
    if type(value) is str:
        return value.isidentifier()
    return type(value) in (bool, int, float) and math.isfinite(value)
