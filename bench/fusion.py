"""Measures eight models under cgo beside the same eight as solo trials, on the same cores.

Usage: python bench/fusion.py CORRAL_BINARY [--runs N]
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from figures import arguments, spread
from torch import nn
from torch.utils.data import Dataset

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

from corral import nas

MODELS, WORKERS, SIDE = 8, 2, 16


class Images(Dataset[tuple[torch.Tensor, int]]):
    """Random images. Costly ones are cropped, resized and blurred from a larger size."""

    def __init__(self, count: int, costly: bool) -> None:
        self.count, self.costly, side = count, costly, 128 if costly else SIDE
        self.images = torch.rand(32, 3, side, side, generator=torch.Generator().manual_seed(0))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = self.images[index % 32]
        if self.costly:
            top, left = torch.randint(32, (2,)).tolist()
            crop = nn.functional.avg_pool2d(image[None, :, top : top + 96, left : left + 96], 5, 1)
            image = nn.functional.interpolate(crop, SIDE, mode="bicubic", antialias=True)[0]
        return image, index % 10


def space(stem: bool) -> nn.Module:
    channels, width = 16 if stem else 3, nas.choice("width", range(8, 8 + MODELS))
    layers = [nn.Conv2d(3, 64, 3, padding=1), *(nn.Conv2d(64, 64, 3, padding=1) for _ in range(4))]
    frozen = nas.Frozen(nn.Sequential(*layers, nn.Conv2d(64, 16, 1), nn.ReLU())) if stem else None
    head = nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nas.MutableLinear(4 * width, 10)
    return nn.Sequential(frozen or nn.Identity(), nas.MutableConv2d(channels, width, 3), *head)


def seconds(engine: str, costly: bool, stem: bool, count: int) -> tuple[float, list[Any]]:
    """Return the time from the first trial's start to the last one's end, and the curves."""
    data = nas.Data(Images(count, costly), Images(count // 8, costly), epochs=2)
    options: dict[str, Any] = {"concurrency": WORKERS, "strategy": "grid", "quiet": True}
    if engine == "cgo":
        options["max_concurrency"] = MODELS // WORKERS
    evaluator = nas.Classification(data)
    exp = nas.run(lambda: space(stem), evaluator, engine=engine, mode="max", seed=0, **options)
    spans = [(t["started"], t["started"] + t["duration"]) for t in exp._view["trials"]]
    took = max(end for _, end in spans) - min(start for start, _ in spans)
    return took, [trial.curve for trial in exp.trials]


def main() -> None:
    args = arguments("Measure fused training beside solo trials.", runs=3).parse_args()
    os.environ["PATH"] = os.path.dirname(args.corral) + os.pathsep + os.environ["PATH"]
    print(f"{os.cpu_count()} cores, PyTorch {torch.__version__}. ", end="")
    print(f"Seconds. Median (least-greatest) of {args.runs} runs.\n")
    print(f"| {MODELS} models on {WORKERS} workers | Fused | Solo | Result | Target |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as os.environ["CORRAL_HOME"]:
        for work, target, *case in (
            ("a costly input pipeline", "2x", True, False, 2048),
            ("a shared frozen stem", "3x", False, True, 2048),
            ("nothing to share", "0.9x", False, False, 4096),
        ):
            times: dict[str, list[float]] = {"cgo": [], "py": []}
            for _ in range(args.runs):
                results = {engine: seconds(engine, *case) for engine in times}  # type: ignore[arg-type]
                if results["cgo"][1] != results["py"][1]:
                    sys.exit(f"with {work}, the fused models' results differ")
                for engine, (took, _) in results.items():
                    times[engine].append(took)
            gain = statistics.median(times["py"]) / statistics.median(times["cgo"])
            cells = f"{spread(times['cgo'])} | {spread(times['py'])} | **{gain:.2f}x**"
            print(f"| {work} | {cells} | {target} |", flush=True)


if __name__ == "__main__":
    main()
