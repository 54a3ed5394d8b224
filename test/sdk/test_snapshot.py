"""A job that runs in the submit folder, with a snapshot of it, as on Slurm."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import corral


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))


@pytest.fixture
def submit(folder, monkeypatch):
    """Takes a snapshot of the files, and returns what runs Python in that job."""
    (folder / "project").mkdir()
    monkeypatch.chdir(folder / "project")

    def submit(files, job="a"):
        write(files)
        code = shutil.copytree(".", folder / "jobs" / job / "code", symlinks=True)
        (code.parent / "job.json").touch()
        sdk = os.path.dirname(os.path.dirname(corral.__file__))
        hooked = {"CORRAL_CODE": str(code), "CORRAL_CODE_OF": os.getcwd(), "PYTHONPATH": sdk}

        def python(*args, code=0, **env):
            env = {**os.environ, **hooked, **env}
            done = subprocess.run([sys.executable, *args], env=env, capture_output=True, text=True)
            assert done.returncode == code, done.stderr
            return (done.stderr if code else done.stdout).split("\n")[:-1]

        return python

    return submit


CONFIGS = ["c.yaml", "conf/db/a.yaml", "config.json", "configs/a.json", "a.toml", "x.json", "flags"]
DATA = ["data.json", "words.txt", "model.pt", "input"]


@pytest.mark.parametrize("change", ["edit", "remove"])
def test_code_and_config_are_as_at_submit_and_data_is_live(submit, change):
    script = """
        import os, pathlib, runpy, sys
        import pkg.helper, space.part
        print(pkg.helper.WORD, space.part.WORD, runpy.run_path("recipe.py")["WORD"])
        print(*(pathlib.Path(name).read_text() for name in sys.argv[3:] if os.path.exists(name)))
        print(__file__, pkg.helper.__file__, sys.argv[0], sys.path[0], open("c.yaml").name)
        (pathlib.Path(__file__).parent / "out").write_text("result")"""
    modules = ["pkg/__init__.py", "pkg/helper.py", "space/part.py", "recipe.py"]
    files = dict.fromkeys(modules, "WORD = 'old'") | dict.fromkeys(CONFIGS + DATA, "old")
    python = submit({"train.py": script, **files})
    write(dict.fromkeys(["train.py", *modules], "WORD = 'new'") | dict.fromkeys(CONFIGS, "new"))
    if change == "remove":
        for path in list(Path().iterdir()):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    write(dict.fromkeys(DATA, "new"))
    here = os.getcwd()
    assert python("train.py", "--config=x.json", "@flags", *CONFIGS, *DATA) == [
        "old old old",
        " ".join(["old"] * len(CONFIGS) + ["new"] * len(DATA)),
        f"{here}/train.py {here}/pkg/helper.py train.py {here} c.yaml",
    ]
    assert Path("out").read_text() == "result"
    assert not list(Path().rglob("*.pyc"))  # or the next local run would load the old code


def test_a_traceback_shows_the_lines_that_ran(submit):
    python = submit({"train.py": "import helper\nhelper.f()", "helper.py": "def f(): 1 / 0"})
    as_submitted = python("train.py", code=1)
    write({"train.py": "edited\nedited", "helper.py": "edited"})
    assert python("train.py", code=1) == as_submitted
    assert "    def f(): 1 / 0" in as_submitted


def test_an_edited_script_spawns_and_exits_as_it_would_have(submit):
    script = """
        import atexit, multiprocessing, sys
        def word(_): return "old"
        if __name__ == "__main__":
            atexit.register(print, "left", file=sys.stderr)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                sys.exit(pool.map(word, [0])[0])"""
    python = submit({"train.py": script})
    write({"train.py": script.replace("old", "new")})
    assert python("train.py", code=1) == ["old", "left"]


@pytest.mark.parametrize(
    "rewrite",
    [
        "open('conf/c.yaml', 'w').write('own')",
        "open('t', 'w').write('own'); os.replace('t', 'conf/c.yaml')",
        "shutil.rmtree('conf'); os.mkdir('t'); open('t/c.yaml', 'w').write('own');"
        "os.rename('t', 'conf')",
        "os.system('printf own > conf/c.yaml')",
        "subprocess.run(['sed', '-i', 's/old/own/', 'conf/c.yaml'])",
    ],
)
def test_a_job_reads_what_it_has_written_even_after_a_restart(submit, rewrite):
    python, show = submit({"conf/c.yaml": "old"}), "print(open('conf/c.yaml').read())"
    assert python("-c", f"import os, shutil, subprocess; {rewrite}; {show}") == ["own"]
    assert python("-c", show) == ["own"]


def test_an_edit_beside_a_child_that_still_runs_is_not_the_jobs(submit):
    script = """
        import os, subprocess
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
            if (worker := os.fork()) == 0:  # the user's editor, and a DataLoader's worker
                os.execvp("sed", ["sed", "-i", "s/old/edited/", "c.yaml"])
            os.waitpid(worker, 0)
            print(open("c.yaml").read())"""
    assert submit({"c.yaml": "old", "train.py": script})("train.py") == ["old"]


def test_what_a_job_has_removed_stays_removed(submit):
    python = submit({"c.yaml": "old", "helper.py": ""})
    python("-c", "import os; os.remove('c.yaml'); os.remove('helper.py')")
    assert python("-c", "import os; print(os.path.exists('c.yaml'))") == ["False"]
    assert "No module named 'helper'" in python("-c", "import helper", code=1)[-1]


def test_a_job_reads_the_config_that_an_earlier_job_has_made_for_it(submit):
    first, second = submit({"best.yaml": "stale"}), submit({}, "b")
    first("-c", "open('best.yaml', 'w').write('found')")
    assert second("-c", "print(open('best.yaml').read())") == ["found"]


def test_only_what_changes_while_a_shell_is_in_charge_is_the_jobs(submit, folder):
    python, marker = submit({"a.yaml": "old", "b.yaml": "old"}), folder / "shell"
    write({"a.yaml": "edited"})
    while not marker.exists() or marker.stat().st_mtime <= os.stat("a.yaml").st_ctime:
        marker.touch()
    write({"b.yaml": "generated"})
    show = "print(open('a.yaml').read(), open('b.yaml').read())"
    assert python("-c", show, CORRAL_SHELL=str(marker)) == ["old generated"]
