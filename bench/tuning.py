"""Measures searches beside Ray Tune and Optuna, in a network namespace that has only loopback.

Usage: python bench/tuning.py CORRAL_BINARY [--runs N] [--data FOLDER]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import offline
from figures import arguments, spread
from tuning_work import MANY


def measure(work: str, patches: Path) -> Any:
    path = patches if work.endswith("ray") else offline.HERE.parent / "python"
    command = [sys.executable, str(offline.HERE / "tuning_work.py"), work]
    env = {**os.environ, "PYTHONPATH": str(path)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{work} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def timed(*args: object) -> float:
    began = time.perf_counter()
    subprocess.run(["corral", "search", *map(str, args)], check=True, capture_output=True)
    return time.perf_counter() - began


def compare(patches: Path, runs: int) -> None:
    works = ["trivial_corral", "trivial_ray", "trivial_optuna", "tpe_corral", "tpe_optuna"]
    works += "forked_corral", "torch_corral"
    rounds = [[measure(work, patches) for work in works] for _ in range(runs)]
    ours, ray, sqlite, our_tpe, their_tpe, forked, heavy = map(list, zip(*rounds, strict=True))
    median = statistics.median
    print("| Work | Corral | Peer | Result | Target |\n|---|--:|--:|--:|--:|")
    for work, own, peer, theirs, target in (
        ("trivial Python trials a second, stored", ours, "Ray Tune", ray, "30x"),
        ("trivial Python trials a second, stored", ours, "Optuna on SQLite", sqlite, "30x"),
        ("the same, each in a fork", forked, "Optuna on SQLite", sqlite, "30x"),
        ("the same, with PyTorch loaded", heavy, "Optuna on SQLite", sqlite, ""),
    ):
        gain = median(own) / median(theirs)
        cells = f"{spread(own)} | {peer}: {spread(theirs)} | **{gain:.1f}x**"
        print(f"| {work} | {cells} | {target} |")
    gain = median(their_tpe) / median(our_tpe)
    cells = f"{spread(our_tpe)} | Optuna in memory: {spread(their_tpe)} | **{gain:.1f}x**"
    print(f"| 1,000 TPE trials of 8 floats (s) | {cells} | 10x |")


def alone(patches: Path, runs: int, data: Path | None) -> None:
    print("\n| Other work | Corral | Target |\n|---|--:|--:|")
    if data:
        table = "--benchmark", data / "nas-bench-macro_cifar10.json", "--mode", "max"
        times = [timed("run", *table, "--max-trials", 100) for _ in range(3 * runs)]
        print(f"| 100 trials of NAS-Bench-Macro, the whole command (s) | {spread(times)} | 0.5 |")
    first, last = measure("long_search", patches)
    rates = f"{first:.0f}, {last:.0f} | flat"
    print(f"| trials a second, in the first and last tenth of {MANY:,} | {rates} |")
    times = [timed("resume", "long", "--max-trials", MANY + 1 + n) for n in range(runs)]
    print(f"| resuming that for one more trial, the whole command (s) | {spread(times)} | 2 |")
    early, late = measure("long_surrogate", patches)
    rates = f"{early:.0f}, {late:.0f} | flat"
    print(f"| the default strategy's trials a second, after 1,000 and {MANY:,} | {rates} |")


def main() -> None:
    parser = arguments("Measure searches beside their peers.", runs=3)
    parser.add_argument("--data", type=lambda path: Path(path).resolve())
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.inside:
        offline.rerun("--inside")
        return
    print(
        f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, Ray {version('ray')}, ", end=""
    )
    print(f"Optuna {version('optuna')}. Median (least-greatest) of {args.runs} runs.\n")
    with tempfile.TemporaryDirectory() as folder:
        patches = offline.settle(folder, args.corral)
        compare(patches, args.runs)
        alone(patches, args.runs, args.data)


if __name__ == "__main__":
    main()
