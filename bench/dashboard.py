"""Measures each page of the dashboard in a real browser, with a large home.

Usage: python bench/dashboard.py CORRAL_BINARY [--runs N]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from figures import arguments, spread
from playwright.sync_api import Browser, sync_playwright
from processes import mebibytes

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))

from corral import search

JOBS, TRIALS = 10_000, 100_000
COUNTED = ".choices:not(:has(a[href*=unknown]))"
HEAVY = """
import random, sys
from corral import train
for step in range(1_000_000):
    train.report({"step": step, "loss": random.random() + 1000 / (step + 1000)})
for block in range(12_500):
    sys.stdout.write(f"{block:8} {'Some ordinary output. ' * 3}....\\n" * 1000)
print("the needle")
"""


def command(*args: str) -> str:
    return subprocess.run(["corral", *args], capture_output=True, text=True).stdout.strip()


def run(*args: str) -> str:
    """Run a job to its end, and return its id."""
    job = command("run", "-d", *args).rpartition("/")[2]
    command("wait", job)
    return job


def fill(home: Path) -> str:
    """Make the jobs and the search, and return the id of the job with the metrics and the log."""
    Path("fails.py").write_text("raise ValueError('bad batch')")
    Path("empty.py").touch()
    real = [run("-j", "2x2", script) for script in ("fails.py", *["empty.py"] * 3)]
    jobs = home / "jobs/local"
    for number in range(JOBS - len(real) - 2):
        model = real[number % len(real)]
        (copy := jobs / f"copy-{number}").mkdir()
        for name in ("job.json", "journal.0.jsonl", "alive"):
            (copy / name).write_text((jobs / model / name).read_text().replace(model, copy.name))
    space = {f"x{index}": search.uniform(0, 1) for index in range(8)}
    options = {"strategy": "random", "max_trials": TRIALS, "concurrency": 2, "quiet": True}
    search.run(lambda p: sum(p.values()), space, mode="min", name="large", **options)  # type: ignore[arg-type]
    Path("heavy.py").write_text(HEAVY)
    return run("heavy.py")


@contextmanager
def server() -> Iterator[tuple[str, int]]:
    """Yield a new server's address, with a gap for a path and its query, and its process id."""
    line = ["corral", "ui", "--port", "0"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as ui:
        try:
            yield next(ui.stdout or iter([])).decode().strip().replace("/?", "{}"), ui.pid
        finally:
            ui.terminate()


def seconds(browser: Browser, address: str, wanted: list[str]) -> float:
    """Return the time from asking for a page to its showing all that is wanted."""
    page = browser.new_page()
    began = time.perf_counter()
    page.goto(address, wait_until="commit")
    page.wait_for_function("all => all.every(one => document.querySelector(one))", arg=wanted)
    took = time.perf_counter() - began
    page.close()
    return took


def main() -> None:
    args = arguments("Measure the dashboard.", runs=3).parse_args()
    os.environ["PATH"] = os.path.dirname(args.corral) + os.pathsep + os.environ["PATH"]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        os.chdir(folder)
        os.environ["CORRAL_HOME"] = str(home := Path(folder, "home"))
        heavy = f"/jobs/local/{fill(home)}"
        os.sync()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        rows, chart = ["tbody .succeeded", "tbody .failed"], "[aria-label^=loss] canvas"
        pages = {
            "jobs, never listed before": ("/?", rows),
            "until all are counted, never listed before": ("/?", [*rows, COUNTED]),
            "jobs": ("/?", [*rows, COUNTED]),
            "jobs, filtered by cause": ("/?q=bad+batch&", rows[1:]),
            "the job's charts and log": (f"{heavy}?", [chart, ".lines div"]),
            "until every point is in them": (f"{heavy}?", [chart, "main:not(:has(.skimmed))"]),
            "until its whole log has been searched": (f"{heavy}?find=needle&", [".matches button"]),
            "searches": ("/searches?", ["tbody .meter"]),
            "the search's plots and table": ("/searches/large?", ["canvas", "polyline", "tbody a"]),
            "its table by a parameter": ("/searches/large?sort=param:x7&", ["tbody a"]),
            "a trial": ("/searches/large/99999?", ["tbody td"]),
        }
        print(f"{os.cpu_count()} cores, Chromium {browser.version}. ", end="")
        print(f"Median (least-greatest) of {args.runs} runs.\n")
        print("| Page | From a new server (s) | Again (s) |\n|---|--:|--:|")
        for name, (path, wanted) in pages.items():
            first, again = [], []
            for _ in range(args.runs):
                if "never" in name:
                    shutil.rmtree(home / "cache", ignore_errors=True)
                with server() as (address, _pid):
                    first.append(seconds(browser, address.format(path), wanted))
                    again.append(seconds(browser, address.format(path), wanted))
            print(f"| {name} | {spread(first)} | {spread(again)} |", flush=True)
        with server() as (address, pid):
            for path, wanted in pages.values():
                seconds(browser, address.format(path), wanted)
            export = "/api/searches/large/export?format="
            for path in ("/metrics?", f"{export}csv&", f"{export}json&"):
                assert browser.new_context().request.get(address.format(path)).ok
            peak = mebibytes(pid, "status", "VmHWM") * 2**20 / 1e6
        print(f"\nOne server's peak, after every page and both exports: {peak:.0f} MB (RSS).\n")
        print(f"| With {JOBS} jobs | Seconds |\n|---|--:|")
        for listing in (["list"], ["list", "--json"]):
            times = []
            for _ in range(max(args.runs, 5)):
                began = time.perf_counter()
                subprocess.run(["corral", *listing], stdout=subprocess.DEVNULL, check=True)
                times.append(time.perf_counter() - began)
            print(f"| `corral {' '.join(listing)}` | {spread(times)} |")


if __name__ == "__main__":
    main()
