"""A function's trial depends on its params and its seed alone."""

import enum
import gzip
import json
import math
import multiprocessing
import os
import random
import subprocess
import threading
import time
from pathlib import Path

import numpy
import pytest
from conftest import alive, command, run

from corral import search, train
from corral._search.purity import is_pure

STEPS = {"x": search.randint(0, 100)}


def scores(objective, trials=4, space=STEPS, **options):
    options = {"mode": "min", "strategy": "random", "quiet": True, "seed": 0, **options}
    exp = search.run(objective, space, max_trials=trials, **options)
    assert [trial.cause for trial in exp.trials] == [None] * len(exp.trials)
    return [trial.metrics or trial.score for trial in exp.trials]


TORCH = """
    import json, random, numpy, torch
    from corral import search
    import data

    closed_over = numpy.random.default_rng(), random.Random(), torch.Generator()

    def objective(params):
        found = [str(torch.get_default_dtype()), float(data.table.sum())]
        torch.set_default_dtype(torch.float64)
        data.table += 1
        model = torch.nn.Linear(2, 1)
        torch.optim.SGD(model.parameters(), 0.1)  # which imports more of PyTorch
        array, python, tensor = closed_over
        draws = [random.random(), numpy.random.rand(), model.bias.item(), array.random()]
        draws += [python.random(), torch.rand((), generator=tensor).item(), data.noise.rand()]
        draws += [numpy.random.default_rng().random(), search.get_seed()]
        return {"default": 0, "found": [*found, list(set("abcdefg"))], "draws": draws}

    for concurrency in 1, 2:
        options = dict(mode="min", max_trials=4, seed=0, strategy="random", resources={"CPU": 1})
        exp = search.run(objective, {"x": search.uniform(0, 1)}, concurrency=concurrency, **options)
        print(json.dumps([[t.params, t.seed, t.metrics] for t in exp.trials]))
"""


def test_each_trial_starts_alike_and_draws_by_a_seed_of_its_own():
    Path("data.py").write_text(
        "import numpy, torch\n"
        "open('loads', 'a').write('.')\n"
        "table, noise = torch.rand(9), numpy.random.RandomState()"
    )
    one, two = map(json.loads, run(TORCH)[0].splitlines())
    assert one == two
    assert all(metrics["found"] == one[0][2]["found"] for _, _, metrics in one)
    assert one[0][2]["found"][0] == "torch.float32"
    draws = [number for _, _, metrics in one for number in metrics["draws"]]
    assert len(set(draws)) == len(draws) == 36
    assert all(seed == metrics["draws"][-1] for _, seed, metrics in one)
    assert len(Path("loads").read_text()) <= 1 + 1 + 2  # the driver, and each worker


@pytest.mark.parametrize("engine", ["py", "benchmark"])
def test_seeds_follow_from_the_searchs_and_options_start_fresh(engine):
    def objective(params):
        import numpy

        for option in params["list"], params["object"].items:
            option.append(0)
        assert len(params["list"]) == len(params["object"].items) == 1
        return random.random() + numpy.random.rand()

    class Box:
        def __init__(self):
            self.items = []

    space = {**STEPS, "list": search.choice([[]]), "object": search.choice([Box()])}
    before = random.getstate()
    first, again, other = (scores(objective, 3, space, engine=engine, seed=s) for s in (0, 0, 1))
    assert first == again and len({*first, *other}) == 6 and random.getstate() == before


def test_a_trainers_and_a_commands_trials_have_their_seeds():
    generator = numpy.random.default_rng()

    def loop(config):
        train.report({"default": random.random(), "own": generator.random()})

    trainer = train.Trainer(loop, {}, process_group=False)
    first = scores(trainer, 2, concurrency=2)
    assert first == scores(trainer, 2, concurrency=2)
    assert len({value for row in first for value in row.values()}) == 4
    seeds = scores(["sh", "-c", "echo $CORRAL_SEED >>$CORRAL_RESULTS"], 2)
    assert seeds == scores(lambda _: search.get_seed(), 2)


def test_what_a_trial_leaves_ends_with_it_and_what_it_wrote_is_kept():
    Path("rows").write_text("first\nsecond\n")
    Path("files.py").write_text("rows, log, kept = open('rows'), open('log', 'a'), []")

    def save():
        with open("late", "a") as late:
            late.write(".")

    def objective(params):
        import atexit

        assert files.rows.readline() == "first\n" and threading.active_count() == 1
        assert not any(map(alive, Path("pids").read_text().split()))
        subprocess.run("sleep 600 >/dev/null 2>&1 & echo $! >pids", shell=True)
        files.kept.append(subprocess.Popen("sleep 0.05; printf . >>late", shell=True))
        multiprocessing.get_context("fork").Process(target=save).start()
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        files.log.write("shared ")
        files.kept.append(open("own", "a"))  # noqa: SIM115
        atexit.register(files.kept[-1].write, "own ")
        files.kept.append(gzip.open("rows.gz", "at"))  # noqa: SIM115
        files.kept[-1].write("row ")
        os.chdir("/")
        return 0

    Path("pids").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(os.getcwd())
        import files

        scores(objective, 3)
        files.rows.close()
        files.log.close()
    assert (Path("log").read_text(), Path("own").read_text()) == ("shared " * 3, "own " * 3)
    assert gzip.decompress(Path("rows.gz").read_bytes()) == b"row " * 3
    assert Path("late").read_text() == "." * 6


LIFE = """
    import os, sys, tempfile
    from corral import search
    import config

    sys.path.insert(0, "site-packages")

    def set_up():
        import atexit
        config.scratch = tempfile.TemporaryDirectory(dir=".")
        atexit.register(lambda: open("ended", "a").write("."))

    def objective(params):
        if params["x"] == 3:
            os.environ["MODE"] = "10"
        import tracker, tuned, late
        open("late.py", "w").write("VALUE = -1")
        assert os.path.isdir(config.scratch.name) and not os.path.exists("ended")
        return config.EPOCHS + tuned.MODE + late.VALUE

    config.EPOCHS = 100
    first = [{"x": x} for x in (1, 2, 3)]
    options = dict(mode="min", first=first, initializer=set_up, env={"PYTHONPATH": "site-packages"})
    print([t.score for t in search.run(objective, {"x": search.choice(1, 2, 3)}, **options).trials])
"""


def test_trials_have_the_scripts_settings_its_first_code_and_their_own_exit_handlers():
    os.mkdir("site-packages")
    for name, text in {
        "config": "EPOCHS = 1",
        "late": "VALUE = 1",
        "site-packages/tracker": "import atexit, os\natexit.register(os.system, 'printf . >>sent')",
        "site-packages/tuned": "import os; MODE = int(os.getenv('MODE', 0))",
    }.items():
        Path(f"{name}.py").write_text(text)
    assert run(LIFE)[0] == "[101.0, 101.0, 111.0]\n"
    assert Path("sent").read_text().startswith("...") and Path("ended").read_text() == "."
    assert not list(Path().glob("tmp*"))


THREADED = """
    import functools, os
    from corral import search
    import feed

    @functools.cache
    def load():
        open("loads", "a").write(".")
        return feed.start() if os.path.exists("threaded") else lambda: 7

    def objective(params):
        return load()()

    def with_import(params):
        return feed.take()

    def tune(function, **options):
        exp = search.run(function, {"x": search.choice(1, 2, 3)}, mode="min", **options)
        print([trial.score for trial in exp.trials], os.path.getsize("loads"))

    tune(objective, initializer=load)
    open("threaded", "w").close()
    tune(objective, initializer=load)
    tune(with_import)
"""
FEED = """
import itertools, os, queue, threading

def start():
    items = queue.Queue(1)
    fill = lambda: [items.put(n) for n in itertools.count()]
    threading.Thread(target=fill, name="feeder", daemon=True).start()
    return items.get

if os.path.getsize("loads") == 2:
    take = start()
"""


def test_set_up_is_done_once_for_each_worker_unless_that_would_mix_trials_unasked():
    Path("feed.py").write_text(FEED)
    Path("loads").touch()
    stdout, stderr = run(THREADED)
    assert stdout.splitlines() == ["[7.0, 7.0, 7.0] 1", "[0.0, 1.0, 2.0] 2", "[0.0, 0.0, 0.0] 2"]
    assert stderr.count("trials share its process, since loading the function has started") == 1
    assert stderr.count("loads the function anew, since loading it has started the thread fe") == 1


def test_each_trial_has_its_own_output(capsys):
    def objective(params):
        print("out", search.get_sequence_id())
        os.write(2, b"no line end")
        return 0

    scores(objective, 6, concurrency=2, name="printing", quiet=False)
    assert "[trial 4] out 4\n" in capsys.readouterr().err
    for number in range(6):
        log = command("search", "show", "printing", "--trial", str(number), "--log")
        assert sorted(log.splitlines()) == ["no line end", f"out {number}"]


WIDTH, SIZES = 3, [1]


def formula(params, scale=2):
    search.report_intermediate_result(0)
    return scale * sum(math.sin(value) for value in params.values()) + WIDTH


def test_only_a_function_that_can_change_nothing_does_without_a_fork():
    def assigns(_):
        global WIDTH
        WIDTH = 4

    held = []
    others = [assigns, lambda _: SIZES.pop(), lambda _: held.pop(), lambda _, seen=[]: seen.pop()]
    others += [lambda _: os.chdir("/"), lambda _: setattr(math, "pi", 3), lambda _: [math][0]]
    others += [lambda _: formula.__globals__, lambda _: [Alike(n) for n in (1, 2)], Alike(1)]
    assert is_pure(formula) and is_pure(lambda params: -formula(params))
    assert [function for function in others if is_pure(function)] == []


class Alike:
    def __init__(self, value):
        self.value = value

    def __repr__(self):
        return "alike"


class Colour(enum.Enum):
    RED = 1


def test_options_stay_distinct_and_unchanged():
    options = [0, False, 0.0, 1, 1.0, math.inf, "inf", numpy.float64(-math.inf), (1,), [1], [1.0]]
    options += [Colour.RED, int, "int", None]
    want = sorted(repr(float(o) if isinstance(o, float) else o) for o in options)
    space = {"x": search.choice(options)}
    got = scores(lambda p: {"default": 0, "got": repr(p["x"])}, 99, space, name="options")
    assert sorted(row["got"] for row in got) == want
    assert sorted(repr(t.params["x"]) for t in search.load("options").trials) == want
    assert sorted(scores(lambda p: p["x"].value, 9, {"x": search.choice(Alike(1), Alike(2))})) == [
        1,
        2,
    ]
    with pytest.raises(RuntimeError, match=r'no search called "opt".*did you mean "options"'):
        search.load("opt")
    assert "give the whole name" in command("search", "show", "opt", "--json", code=1)


def test_a_script_gets_an_infinity_as_a_number():
    Path("space.yaml").write_text("x: {_type: choice, _value: [-.inf]}")
    code = (
        "from corral import search as s; s.report_final_result(+(s.get_next_parameter()['x'] < 0))"
    )
    for space in "space.yaml", {"x": search.choice(-math.inf)}:
        assert scores(["python", "-c", code], 1, space) == [1]


EDITED = """
    import argparse, enum, time
    from corral import search
    import helper

    START = time.time()

    class Kind(enum.Enum):
        ONLY = 1

    parser = argparse.ArgumentParser()
    parser.add_argument("trials", type=int)
    parser.add_argument("offset", type=int)
    args = parser.parse_args()

    def fit(args, params):
        return getattr(helper, "base")() + args.offset + params["x"]

    def objective(params):
        return fit(args, params) + 0 * START

    space = {"x": search.uniform(0, 1), "kind": search.choice(Kind)}
    search.run(objective, space, mode="min", max_trials=args.trials, name="edited", resume=True)
    assert search.load("edited").best.params["kind"] is Kind.ONLY
"""


def test_scores_of_an_edited_objective_are_not_ranked_with_the_earlier_ones():
    def standing():
        exp = search.load("edited")
        return [int(t.outdated) for t in exp.trials], int(exp.best.score)

    Path("helper.py").write_text("def base(): return 0\n")
    run(EDITED, "1", "0")
    run(EDITED, "2", "0")
    assert standing() == ([0, 0], 0)
    assert "args.offset was 0 and is now 10; the scores are still" in run(EDITED, "2", "10")[1]
    assert "leaves 2 trials from before out of the ranking" in run(EDITED, "3", "10")[1]
    assert standing() == ([1, 1, 0], 10)
    run(EDITED, "4", "0")
    assert standing() == ([0, 0, 1, 0], 0)
    Path("helper.py").write_text("def base(): return 100\n")
    command("search", "resume", "edited", "--max_trials", "5")
    assert standing() == ([1, 1, 1, 1, 0], 100)
    Path("helper.py").write_text("def base(): return 1000\n")
    run(EDITED, "6", "0")
    Path("helper.py").write_text("def base(): return 20000\n")
    run(EDITED, "7", "0")
    assert standing() == ([1] * 6 + [0], 20000)
    command("search", "resume", "edited", "--keep_scores")
    assert standing()[0] == [0] * 7
