"""The problems on which strategies are compared. Each is to be minimised."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

Row = tuple[int, ...]


@dataclass
class Function:
    bounds: list[tuple[float, float]]
    loss: Callable[[Sequence[float]], float]
    least: float


@dataclass
class Table:
    """Rows are keyed by the index of each column's value, and the metric is to be maximised."""

    path: Path
    metric: str
    rows: dict[Row, float]
    ordered: bool

    def loss(self, row: Sequence[float]) -> float:
        return -self.rows[tuple(map(int, row))]

    @property
    def least(self) -> float:
        return -max(self.rows.values())


Task = Function | Table


def branin(x: Sequence[float]) -> float:
    valley = x[1] - 5.1 / (4 * math.pi**2) * x[0] ** 2 + 5 / math.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x[0]) + 10


WELLS = (
    (1.0, (10, 3, 17, 3.5, 1.7, 8), (1312, 1696, 5569, 124, 8283, 5886)),
    (1.2, (0.05, 10, 17, 0.1, 8, 14), (2329, 4135, 8307, 3736, 1004, 9991)),
    (3.0, (3, 3.5, 1.7, 10, 17, 8), (2348, 1451, 3522, 2883, 3047, 6650)),
    (3.2, (17, 8, 0.05, 10, 0.1, 14), (4047, 8828, 8732, 5743, 1091, 381)),
)


def hartmann(x: Sequence[float]) -> float:
    return -sum(
        depth
        * math.exp(-sum(w * (v - c / 1e4) ** 2 for v, w, c in zip(x, widths, centre, strict=True)))
        for depth, widths, centre in WELLS
    )


def rosenbrock(x: Sequence[float]) -> float:
    return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(len(x) - 1))


def ackley(x: Sequence[float]) -> float:
    bowl = math.exp(-0.2 * math.sqrt(sum(v * v for v in x) / len(x)))
    ripples = math.exp(sum(math.cos(2 * math.pi * v) for v in x) / len(x))
    return 20 + math.e - 20 * bowl - ripples


FUNCTIONS = {
    "Branin": Function([(-5, 10), (0, 15)], branin, 5 / (4 * math.pi)),
    "Hartmann 6": Function([(0, 1)] * 6, hartmann, -3.322368011415515),
    "Rosenbrock 4": Function([(-5, 10)] * 4, rosenbrock, 0),
    "Ackley 5": Function([(-15, 30)] * 5, ackley, 0),  # its least is off the centre
}


def macro(path: Path) -> Table:
    entries = json.loads(path.read_text())
    rows = {tuple(map(int, key)): entry["mean_acc"] for key, entry in entries.items()}
    return Table(path, "mean_acc", rows, ordered=False)


def translation(path: Path) -> Table:
    settings = [tuple(map(float, line.split())) for line in path.read_text().splitlines()]
    bleu = [float(line.split()[0]) for line in path.with_suffix(".evals").read_text().splitlines()]
    levels = [sorted(set(column)) for column in zip(*settings, strict=True)]
    rows = (
        tuple(level.index(value) for level, value in zip(levels, row, strict=True))
        for row in settings
    )
    return Table(path, "bleu", dict(zip(rows, bleu, strict=True)), ordered=True)


def load(data: Path | None) -> dict[str, Task]:
    """Return the functions, after the public tables if there is a folder of them."""
    if data is None:
        return {**FUNCTIONS}
    return {
        "NAS-Bench-Macro": macro(data / "nas-bench-macro_cifar10.json"),
        "NMT sw-en": translation(data / "nmt-hpo/sw-en.hyps"),
        "NMT so-en": translation(data / "nmt-hpo/so-en.hyps"),
        **FUNCTIONS,
    }
