"""Measures Corral beside torchrun and TorchX, in turns, and prints Markdown tables.

Usage: python bench/launch.py CORRAL_BINARY [--runs N]
"""

import os
import platform
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

from figures import arguments, spread
from processes import Training, mebibytes, runs, tree

RANKS = 4
STEPS = str(Path(__file__).resolve().with_name("steps.py"))
LAUNCHERS = ("Corral", "torchrun", "TorchX")
EMPTY = "4 ranks of an empty script, start to exit (s)"
FIRST = "launch to first DDP step, 4 ranks (s)"
RECOVERY = "SIGKILL of a rank to the next DDP step (s)"
OWN = "memory of the launcher's own processes (MiB, PSS)"
WHOLE = "memory of the whole tree (MiB, PSS)"
TARGETS = {EMPTY: "20x", FIRST: "2.5x", RECOVERY: "20x", OWN: "5x", WHOLE: ""}


class Bench:
    def __init__(self, corral: str) -> None:
        self.corral = corral
        self.samples: dict[tuple[str, str], list[float]] = defaultdict(list)

    def command(self, launcher: str, script: str) -> list[str]:
        line = {
            "Corral": f"run -j {RANKS} --max_retries 3",
            "torchrun": f"--standalone --local-addr 127.0.0.1 --nproc-per-node {RANKS}"
            " --max-restarts 3",
            "TorchX": f"run -s local_cwd dist.ddp -j 1x{RANKS} --script",
        }[launcher]
        return [self.corral if launcher == "Corral" else launcher.lower(), *line.split(), script]

    def empty(self, launcher: str) -> float:
        began = time.perf_counter()
        subprocess.run(self.command(launcher, "empty.py"), check=True, capture_output=True)
        return time.perf_counter() - began

    def train(self, launcher: str) -> None:
        training = Training(self.command(launcher, STEPS))
        try:
            stepped, ranks = training.first_step(RANKS)
            self.samples[FIRST, launcher].append(stepped - training.began)
            pss = {
                pid: mebibytes(pid, "smaps_rollup", "Pss") for pid in tree(training.launcher.pid)
            }
            own = [pid for pid in pss if pid not in ranks.values()]
            if launcher == "Corral":
                own = [pid for pid in own if runs(pid, self.corral)]
            self.samples[OWN, launcher].append(sum(pss[pid] for pid in own))
            self.samples[WHOLE, launcher].append(sum(pss.values()))
        finally:
            training.stop()

    def recover(self, launcher: str) -> None:
        # By default torchrun reuses one store, and its restarted ranks trip on the old keys.
        fresh_store = ["env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"]
        training = Training(fresh_store + self.command(launcher, STEPS))
        try:
            _, ranks = training.first_step(RANKS)
            killed = time.time()
            os.kill(ranks[1], signal.SIGKILL)
            stepped, _ = training.first_step(RANKS)
            self.samples[RECOVERY, launcher].append(stepped - killed)
        finally:
            training.stop()

    def print_table(self) -> None:
        print("| Work | " + " | ".join(LAUNCHERS) + " | torchrun / Corral | Target |")
        print("|---|--:|--:|--:|--:|--:|")
        for work, target in TARGETS.items():
            cells = [spread(self.samples[work, launcher]) for launcher in LAUNCHERS]
            ours, theirs = self.samples[work, "Corral"], self.samples[work, "torchrun"]
            ratio = "-"
            if ours and theirs:
                ratio = f"{statistics.median(theirs) / statistics.median(ours):.1f}x"
            print(f"| {work} | {' | '.join(cells)} | **{ratio}** | {target} |")

    def log_flow(self, megabytes: int) -> tuple[float, float]:
        """Return MB/s from two ranks to disk and to stdout, and our processes' peak MiB."""
        script = f"yes {'x' * 79} | head -c {megabytes * 500_000}"
        began, peaks = time.perf_counter(), dict[int, float]()
        command = [self.corral, "run", "-j", "2", "sh", "-c", script]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            while run.poll() is None:
                for pid in tree(run.pid):
                    if runs(pid, self.corral):
                        peaks[pid] = max(peaks.get(pid, 0), mebibytes(pid, "status", "VmHWM"))
                time.sleep(0.02)
        rate = megabytes / (time.perf_counter() - began)
        if run.returncode:
            raise subprocess.CalledProcessError(run.returncode, command)
        subprocess.run([self.corral, "delete", "last"], check=True, capture_output=True)
        return rate, sum(peaks.values())


def measure(bench: Bench, count: int) -> None:
    Path("empty.py").touch()
    for launcher in LAUNCHERS:
        bench.empty(launcher)  # fills the page cache
    for run in range(count):
        print(f"run {run + 1} of {count}", file=sys.stderr)
        for launcher in LAUNCHERS:
            bench.samples[EMPTY, launcher].append(bench.empty(launcher))
            bench.train(launcher)
            if launcher != "TorchX":  # which does not restart local jobs
                bench.recover(launcher)
    print(
        f"{os.cpu_count()} cores, Python {platform.python_version()}, PyTorch {version('torch')},"
        f" TorchX {version('torchx')}. Median (least-greatest) of {count} runs.\n"
    )
    bench.print_table()
    print("\n| Output of one replica | MB/s | Peak memory of Corral's processes (MiB, RSS) |")
    print("|--:|--:|--:|")
    for megabytes in (200, 2000):
        rates, peaks = zip(*(bench.log_flow(megabytes) for _ in range(count)), strict=True)
        print(f"| {megabytes} MB | {spread(list(rates))} | {spread(list(peaks))} |")


def main() -> None:
    args = arguments("Measure Corral beside torchrun and TorchX.", runs=5).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
        os.environ.update(CORRAL_HOME=f"{folder}/home", TMPDIR=folder, GLOO_SOCKET_IFNAME="lo")
        os.environ["CORRALCONFIG"] = ""
        measure(Bench(args.corral), args.runs)


if __name__ == "__main__":
    main()
