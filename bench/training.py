"""Measures Trainer beside Ray Train and torchrun, in a network namespace that has only loopback.

Usage: python bench/training.py CORRAL_BINARY [--runs N] [--skip-goodput]
"""

import argparse
import os
import signal
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import offline
from figures import arguments, spread
from processes import Training
from training_work import MANY, RANKS, STEP_SECONDS

WORK = str(offline.HERE / "training_work.py")
MINUTE = round(60 / STEP_SECONDS)
KILL_EVERY = 10
PATIENCE = 600

# At its default of a poll every 2 s, Ray Train takes one checkpoint for each poll, and the
# undisturbed minute would last ten.
QUICK_RAY = "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S=0.1"


class Bench:
    def __init__(self, patches: Path) -> None:
        self.paths = {"corral": offline.HERE.parent / "python", "ray": patches, "torchrun": ""}

    @contextmanager
    def running(self, launcher: str, steps: int, *settings: str) -> Iterator[Training]:
        command = [sys.executable, WORK, launcher, str(steps)]
        if launcher == "torchrun":
            settings = ("TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1",)  # or it does not recover
            flags = "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={RANKS}"
            command[1:1] = "-m", "torch.distributed.run", *flags, f"--max-restarts={MANY}"
        time.sleep(2)  # for the last run's processes to be gone
        os.chdir(tempfile.mkdtemp(dir=Path.home()))
        Path("steps").touch()
        env = ["env", f"PYTHONPATH={self.paths[launcher]}", "GLOO_SOCKET_IFNAME=lo", *settings]
        training = Training([*env, *command])
        try:
            yield training
        finally:
            training.stop()

    def launch_and_recovery(self, launcher: str) -> tuple[float, float]:
        with self.running(launcher, 10**9) as training:
            first = await_notes("first", RANKS)
            time.sleep(6)
            killed = time.time()
            os.kill(first[-1][0], signal.SIGKILL)
            again = await_notes("first", 2 * RANKS)
        return latest(first) - training.began, latest(again) - killed

    def reports(self, launcher: str) -> float:
        with self.running(launcher, 0):
            return min(rate for _, rate in await_notes("reports", RANKS))

    def minute(self, launcher: str, disturbed: bool) -> tuple[float, int]:
        """Return the time from the first step to the last, and how many ranks were killed."""
        with self.running(launcher, MINUTE, QUICK_RAY):
            began, killed = latest(await_notes("first", RANKS)), set()
            due = began + KILL_EVERY
            while len(last := notes("last")) < RANKS:
                if time.time() > began + PATIENCE:
                    raise TimeoutError(f"{launcher} did not finish")
                if disturbed and time.time() >= due:
                    due += KILL_EVERY
                    # A launcher that is still recovering from the last kill is spared this one.
                    if (pid := notes("first")[-1][0]) not in killed and not last:
                        os.kill(pid, signal.SIGKILL)
                        killed.add(pid)
                time.sleep(0.05)
        return latest(last) - began, len(killed)


def notes(event: str) -> list[tuple[int, float]]:
    lines = [line.split() for line in Path("steps").read_text().splitlines()]
    return [(int(pid), float(figure)) for kind, _, pid, figure in lines if kind == event]


def await_notes(event: str, count: int) -> list[tuple[int, float]]:
    deadline = time.time() + PATIENCE
    while len(found := notes(event)) < count:
        if time.time() > deadline:
            raise TimeoutError(f"no {event} within {PATIENCE} s")
        time.sleep(0.05)
    return found


def latest(found: list[tuple[int, float]]) -> float:
    return max(at for _, at in found)


def compare(bench: Bench, runs: int) -> None:
    figures: dict[tuple[str, int], list[float]] = defaultdict(list)
    for launcher in "corral", "ray":
        bench.reports(launcher)  # warms the page cache
    for _ in range(runs):
        for launcher in "corral", "ray":
            measured = *bench.launch_and_recovery(launcher), bench.reports(launcher)
            for row, figure in enumerate(measured):
                figures[launcher, row].append(figure)
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, ", end="")
    print(f"PyTorch {version('torch')}, Ray {version('ray')}. ", end="")
    print(f"Median (least-greatest) of {runs} runs.\n")
    print(f"| Work, {RANKS} ranks | Corral | Ray Train | Result | Target |\n|---|--:|--:|--:|--:|")
    for row, (work, target) in enumerate(
        (
            ("launch to first step (s)", "8x"),
            ("SIGKILL of a rank to the next step (s)", "50x"),
            ("reports a second, on the slowest rank", "10,000"),
        )
    ):
        ours, theirs = figures["corral", row], figures["ray", row]
        gain = statistics.median(theirs) / statistics.median(ours)
        result = f"**{gain:.1f}x**" if target.endswith("x") else ""
        print(f"| {work} | {spread(ours)} | {spread(theirs)} | {result} | {target} |")


def goodput(bench: Bench) -> None:
    print("\n| One run each | Undisturbed (s) | Disturbed (s) | Kills | Goodput | Target |")
    print("|---|--:|--:|--:|--:|--:|")
    for launcher, name in ("corral", "Corral"), ("torchrun", "torchrun"), ("ray", "Ray Train"):
        calm, (actual, kills) = bench.minute(launcher, False)[0], bench.minute(launcher, True)
        target = "95%" if launcher == "corral" else ""
        print(
            f"| {name} | {calm:.1f} | {actual:.1f} | {kills} | **{calm / actual:.1%}** | {target} |"
        )


def main() -> None:
    parser = arguments("Measure Trainer beside its peers.", runs=3)
    parser.add_argument("--skip-goodput", action="store_true")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.inside:
        offline.rerun("--inside")
        return
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(offline.settle(folder, args.corral))
        compare(bench, args.runs)
        if not args.skip_goodput:
            goodput(bench)


if __name__ == "__main__":
    main()
