"""Measures Transformers and Lightning under Corral and torchrun, in turns, and prints a table.

Usage: python bench/frameworks.py CORRAL_BINARY [--runs N]
"""

import os
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

from figures import arguments, spread
from processes import Training

RANKS = 2
FRAMEWORKS = ("transformers", "lightning")
FIRST, RECOVERY = "launch to first step (s)", "SIGKILL of a rank to the next step (s)"


def measure(launcher: list[str], framework: str) -> dict[str, float]:
    """Kill a rank once a checkpoint is saved, so that the next step follows a resume."""
    shutil.rmtree("out", ignore_errors=True)
    training = Training([*launcher, str(Path(__file__).with_name(f"steps_{framework}.py"))])
    try:
        first, ranks = training.first_step(RANKS)
        training.await_saves(RANKS)
        killed = time.time()
        os.kill(ranks[1], signal.SIGKILL)
        again, _ = training.first_step(RANKS)
    finally:
        training.stop()
    return {FIRST: first - training.began, RECOVERY: again - killed}


def main() -> None:
    args = arguments("Measure the frameworks beside torchrun.", runs=5).parse_args()
    torchrun = f"--standalone --local-addr 127.0.0.1 --nproc-per-node {RANKS} --max-restarts 3"
    launchers = {
        "Corral": [args.corral, "run", "-j", str(RANKS), "--max_retries", "3"],
        # By default torchrun reuses one store, and its restarted ranks trip on the old keys.
        "torchrun": ["env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1", "torchrun", *torchrun.split()],
    }
    samples: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        os.environ.update(CORRAL_HOME=f"{folder}/home", TMPDIR=folder, GLOO_SOCKET_IFNAME="lo")
        os.environ["CORRALCONFIG"] = ""
        for run in range(args.runs):
            print(f"run {run + 1} of {args.runs}", file=sys.stderr)
            for framework in FRAMEWORKS:
                for name, launcher in launchers.items():
                    for work, seconds in measure(launcher, framework).items():
                        samples[framework, work, name].append(seconds)
    print(f"| Work, {RANKS} ranks | Corral | torchrun | torchrun / Corral | Target |")
    print("|---|--:|--:|--:|--:|")
    for framework in FRAMEWORKS:
        for work, target in (FIRST, ""), (RECOVERY, "20x"):
            ours, theirs = (samples[framework, work, name] for name in launchers)
            ratio = statistics.median(theirs) / statistics.median(ours)
            row = f"{framework.title()} {version(framework)}: {work}"
            print(f"| {row} | {spread(ours)} | {spread(theirs)} | **{ratio:.1f}x** | {target} |")


if __name__ == "__main__":
    main()
