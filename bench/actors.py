"""Measures Corral's actors beside Ray's, in a network namespace that has only loopback.

Usage: python bench/actors.py CORRAL_BINARY [--runs N]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

import offline
from figures import arguments, spread
from processes import mebibytes, tree

HERE = Path(__file__).resolve().parent
WORK = str(HERE / "actor_work.py")
Samples = dict[str, list[float]]

# Each row's key, its name, whether more is better, and its target.
ROWS = (
    ("blocking", "blocking calls a second", True, "10x"),
    ("pipelined", "pipelined calls a second", True, "10x"),
    ("first", "import to first result (s)", False, "20x"),
    ("32", "32 actors up and answering (s)", False, "20x"),
    ("idle", "idle memory, driver and one actor (MiB, PSS)", False, "10x"),
    ("read", "100 MiB arguments a second, every byte read", True, "2x"),
    ("written", "the same, every byte written", True, ""),
)


def sample(into: Samples, *command: str, path: Path = HERE.parent / "python") -> None:
    """Run a command, and add the figures that it prints."""
    env = {**os.environ, "PYTHONPATH": str(path)}
    time.sleep(2)  # for the last run's processes to be gone
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as work:
        for line in work.stdout or []:
            if line == "memory?\n":
                total = sum(mebibytes(pid, "smaps_rollup", "Pss") for pid in tree(work.pid))
                print(total, file=work.stdin, flush=True)
            elif line.startswith("{"):
                for key, figure in json.loads(line).items():
                    into[key].append(figure)
    if work.returncode:
        raise subprocess.CalledProcessError(work.returncode, command)


def measure(go_calls: str, runs: int, patches: Path) -> dict[str, Samples]:
    figures: dict[str, Samples] = defaultdict(lambda: defaultdict(list))
    for run in range(runs + 1):
        print(f"run {run} of {runs}" if run else "warming up", file=sys.stderr)
        sample(figures["ray"], sys.executable, WORK, "ray", path=patches)
        for name in "corral", "bare", "scale":
            sample(figures[name], sys.executable, WORK, name)
        sample(figures["go"], go_calls)
        if not run:
            figures.clear()
    return figures


def report(figures: dict[str, Samples], runs: int) -> None:
    def ratio(one: list[float], other: list[float]) -> float:
        return statistics.median(one) / statistics.median(other)

    ours, scale, python = figures["corral"], figures["scale"], sys.version.split()[0]
    print(f"{os.cpu_count()} cores, Python {python}, Ray {version('ray')}. ", end="")
    print(f"Median (least-greatest) of {runs} runs.\n")
    print("| Work, Python to Python | Corral | Ray | Result | Target |\n|---|--:|--:|--:|--:|")
    for key, work, more_is_better, target in ROWS:
        theirs = figures["ray"][key]
        gain = ratio(ours[key], theirs) if more_is_better else ratio(theirs, ours[key])
        print(f"| {work} | {spread(ours[key])} | {spread(theirs)} | **{gain:.1f}x** | {target} |")
    bare = figures["bare"]["blocking"]
    share = f"Corral has **{ratio(ours['blocking'], bare):.2f}** of it; the target is 0.5"
    print("\n| Other work | Result |\n|---|--:|")
    print(f"| a bare pickle loop on a Unix socket, calls a second | {spread(bare)}. {share} |")
    for samples, work in (
        (figures["go"]["blocking"], "Go to Go, blocking calls a second"),
        (figures["go"]["pipelined"], "Go to Go, pipelined calls a second"),
        (scale["500"], "500 actors up and answering (s)"),
        (scale["500 memory"], "memory with 500 actors (MiB, PSS)"),
        (scale["500 calls"], "calls a second, one to each of 500 actors at a time"),
        (scale["before"], "memory after 100,000 calls (MiB, PSS)"),
        (scale["after"], "memory after a million more (MiB, PSS)"),
    ):
        print(f"| {work} | {spread(samples)} |")


def main() -> None:
    parser = arguments("Measure actors beside Ray.", runs=5)
    parser.add_argument("--go-calls", help=argparse.SUPPRESS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not args.go_calls:
            program = f"{folder}/gocalls"
            subprocess.run(["go", "build", "-o", program, "."], cwd=HERE / "gocalls", check=True)
            offline.rerun("--go-calls", program)
            return
        patches = offline.settle(folder, args.corral)
        report(measure(args.go_calls, args.runs, patches), args.runs)


if __name__ == "__main__":
    main()
