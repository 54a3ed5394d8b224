"""corral top, in a real terminal."""

import os
import re
import shutil
import subprocess
import tempfile

import pytest
from conftest import Eager, command, detach, eventually, reached, wait_at

import corral
from corral import search


class Terminal:
    def __init__(self, folder):
        self.socket = f"{folder}/tmux"
        shell = "echo before; corral top; echo ended with $?; stty -a; exec cat"
        self.tmux("new-session", "-d", "-x", "110", "-y", "40", "sh", "-c", shell)

    def tmux(self, *args):
        line = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *args]
        return subprocess.run(line, check=True, capture_output=True, encoding="utf-8").stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, *patterns, without="\0"):
        def check():
            self.text = self.tmux("capture-pane", "-p")
            return all(re.search(p, self.text, re.M) for p in patterns) and without not in self.text

        try:
            eventually(check)
        except AssertionError:
            pytest.fail(f"no {patterns} in:\n{self.text}")


@pytest.fixture
def top(own_home):
    folder = tempfile.mkdtemp()  # a socket's path must be short
    terminal = Terminal(folder)
    yield terminal
    terminal.press("C-c")
    terminal.shows("before\nended with 0", r" icanon .*echo ", without="1 Jobs")
    terminal.tmux("kill-server")
    shutil.rmtree(folder)


def test_jobs(top):
    top.shows("No jobs yet")
    title = top.tmux("display-message", "-p", "#{pane_title}")
    failed = detach(r"raise ValueError('bad \x1b]2;owned\x07 \x1b[2J batch')", "--name", "broken")
    top.shows(f"{failed} +failed")
    script = """
        import os, time
        from corral import train
        for step in range(8):
            train.report({"step": step, "loss": 7 - step})
        print("hello from", os.environ["RANK"], "\\x1b]2;owned\\x07")
        time.sleep(3600)
    """
    job = detach(script, "-j", "1x2", "--name", "steady")
    top.shows(f"{job} +running .* loss=0", f"{failed} +failed .*ValueError")
    top.press("Enter")  # the selection has stayed with its row
    top.shows(r"cause: .*raised ValueError: bad \\x1b\]2;owned", "^STDERR")
    top.press("Escape")
    top.shows("1 running, 1 failed")
    top.press("/", "stea", "Enter")
    top.shows("filter: stea", job, without=failed)
    top.press("Enter")
    top.shows("is running", r" 1 +running .*% +\d+ [KM]iB", "loss +0 +█▇▆▅▄▃▂▁", "hello from 0")
    top.press("Right")
    top.shows("hello from 1")
    top.press("s")
    top.shows("ranks 0", r"job.py:\d+ in <module>")
    top.press("Escape")
    top.shows("is running")
    top.tmux("resize-window", "-x", "30", "-y", "6")
    top.shows("…$")
    top.tmux("resize-window", "-x", "110", "-y", "40")
    top.press("c", "n", "c")
    top.shows(f"cancel {job}\\? y/n", "is running")
    top.press("y")
    top.shows("was cancelled")
    assert top.tmux("display-message", "-p", "#{pane_title}") == title


def test_pools_and_searches(top):
    corral.connect(cpu=1)
    actors = [Eager.options(n_cpu=1, max_memory=300)() for _ in range(2)]
    top.shows("1 Jobs")
    top.press("2")
    top.shows("^pool-.* running")
    top.press("Enter")
    top.shows("1 driver, 2 actors", r"Runner .* alive .*iB of 300 MiB", "waiting .*waits for")
    with pytest.raises(corral.ActorDiedError):
        actors[0].do(lambda _: os._exit(3)).get()
    top.shows("Runner .* dead .*actor 1")
    del actors
    corral.disconnect()

    def objective(params):
        print("trying", params["x"], flush=True)
        return params["x"] if params["x"] < 3 else wait_at("never")

    options = {"strategy": "grid", "max_trials": 4, "name": "slow", "detach": True}
    search.run(objective, {"x": search.randint(0, 9)}, mode="max", **options)
    reached("never")
    top.press("3")
    top.shows("^slow +running +█*░+ \\d/4")
    top.press("Enter")
    top.shows("best first")
    top.press("o", "o")
    top.shows(r"\(running\)", r"^\d +running")
    top.press("Enter")
    top.shows("^OUTPUT\n+trying [3-8]$")
    top.press("Escape")
    top.shows(r"\(running\)", r"^\d +running")
    top.press("x")
    top.shows(r"stop trial \d\?")
    top.press("y")
    top.shows("1 stopped")
    command("search", "stop", "slow")


def test_it_needs_a_terminal():
    assert "needs a full-screen terminal" in command("top", code=2)
