"""Runs real work in a scratch home, and photographs the dashboard.

    python scripts/screenshots.py [--all FOLDER]

It writes the README's picture. With --all, every page also goes to FOLDER, wide and narrow, light
and dark. corral must be on PATH.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Page, sync_playwright

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "python"))

import corral  # noqa: E402
from corral import search  # noqa: E402

TRAINING = """
import os, sys, tempfile, time, torch, torch.distributed as dist
from sklearn.datasets import load_digits
from corral import train

dist.init_process_group("gloo")
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images, context, first = images.float() / 16, train.get_context(), 0
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
if folder := train.get_checkpoint():
    first, weights = torch.load(folder / "state.pt")
    model.load_state_dict(weights)
    print(f"resuming from step {first}")
ddp = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.Adam(ddp.parameters(), float(sys.argv[1]))
for step in range(first + 1, 601):
    batch = torch.randint(1500, (64,))
    if step == 290 and context.rank == 1 and not first and "--flaky" in sys.argv:
        raise ValueError("batch 290 has a label out of range")
    loss = torch.nn.functional.cross_entropy(ddp(images[batch]), labels[batch])
    optimizer.zero_grad(), loss.backward(), optimizer.step(), time.sleep(0.02)
    right = model(images[1500:]).argmax(1) == labels[1500:]
    row = {"step": step, "loss": loss.item(), "accuracy": right.float().mean().item()}
    with tempfile.TemporaryDirectory() as saved:
        if due := step % 200 == 0 and context.rank == 0:
            torch.save((step, model.state_dict()), f"{saved}/state.pt")
        train.report(row, checkpoint=saved if due else None)
    if step % 50 == 0:
        print(f"step {step}: loss {row['loss']:.4f}")
while "--stay" in sys.argv:
    time.sleep(1)
del ddp
dist.destroy_process_group()
"""


def command(*args: str) -> str:
    done = subprocess.run(["corral", *args], stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout.strip()


def train(name: str, *args: str, retries: int = 1) -> str:
    """Start a training, and return its page's path."""
    flags = "-d", "-j", "1x2", "--name", name, "--max_retries", str(retries)
    return "/jobs/local/" + command("run", *flags, "train.py", *args).rpartition("/")[2]


def size_and_error(params: dict[str, Any]) -> dict[str, float]:
    from sklearn.datasets import load_digits
    from sklearn.tree import DecisionTreeClassifier

    images, labels = load_digits(return_X_y=True)
    tree = DecisionTreeClassifier(**params, random_state=0).fit(images[:1200], labels[:1200])
    return {"error": 1 - tree.score(images[1200:], labels[1200:]), "leaves": tree.get_n_leaves()}


@corral.remote_class(wait=False)
class Simulator:
    def __init__(self, megabytes: int) -> None:
        self.state = b"x" * (megabytes << 20)
        print(f"holding {megabytes} MiB")


def other_pages(training: str) -> dict[str, str]:
    """Do work of every other kind, and return its pages' paths by name."""
    others = [train("digits-slow", "0.001"), train("digits-fast", "0.03", "--flaky", retries=0)]
    for script in ("tuning/tune.py", "architectures/find.py"):
        subprocess.run([sys.executable, ROOT / "examples" / script], check=True)
    networks = search.load("last").name
    space = {"max_depth": search.randint(2, 14), "criterion": search.choice("gini", "entropy")}
    space["min_samples_leaf"] = search.randint(1, 30)
    goal: dict[str, Any] = {"metric": ["error", "leaves"], "mode": ["min", "min"]}
    search.run(size_and_error, space, **goal, max_trials=80, strategy="random", name="trees")
    jobs = "&".join("job=" + path.removeprefix("/jobs/") for path in [training, *others])
    return {
        "jobs": "/", "failed": f"{others[1]}?find=step", "compare": f"/compare?{jobs}",
        "pools": "/pools", "searches": "/searches", "search": "/searches/digits",
        "pareto": "/searches/trees", "trial": f"/searches/{networks}/1",
    }  # fmt: skip


@contextmanager
def dashboard_in(home: str) -> Iterator[tuple[Browser, str]]:
    os.chdir(home)
    os.environ.update(CORRAL_HOME=f"{home}/state", PYTHONPATH=str(ROOT / "python"))
    with subprocess.Popen(["corral", "ui", "--port=0"], stdout=subprocess.PIPE, text=True) as ui:
        try:
            with sync_playwright() as playwright:
                chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                yield chromium, next(ui.stdout or iter([])).strip()
        finally:
            ui.terminate()


def visit(browser: Browser, address: str, path: str, width: int, scheme: Any) -> Page:
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    page.goto(address)
    page.goto(address.partition("/?")[0] + path, wait_until="networkidle")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description="Photograph the dashboard.")
    parser.add_argument("--all", type=os.path.abspath, metavar="FOLDER")
    folder = parser.parse_args().all
    with tempfile.TemporaryDirectory(prefix="digits") as home, dashboard_in(home) as (browser, url):
        Path("train.py").write_text(TRAINING)
        training = train("digits", "0.01", "--flaky", "--stay")
        try:
            page = visit(browser, url, f"{training}?cause=train/0", 1280, "light")
            page.get_by_text("step 600: loss").wait_for(timeout=120_000)
            page.set_viewport_size({"width": 1280, "height": 960})
            page.screenshot(path=ROOT / "docs/dashboard.png")
            if folder:
                pages = {"job": training, **other_pages(training)}
                pool = corral.connect(nodes=2, cpu=2)
                options = Simulator.options(max_memory=200, n_cpu=1)  # type: ignore[attr-defined]
                actors = [options(size) for size in (20, 60, 120, 185, 10)]
                pages["pool"] = "/pools/local/" + pool.handle.rpartition("/")[2]
                for name, path in pages.items():
                    for width, scheme in ((1280, "light"), (1280, "dark"), (390, "light")):
                        page = visit(browser, url, path, width, scheme)
                        page.screenshot(
                            path=f"{folder}/{name}-{width}-{scheme}.png", full_page=True
                        )
                        page.close()
                del actors
        finally:
            corral.disconnect()
            command("cancel", training.rpartition("/")[2])


if __name__ == "__main__":
    main()
