import functools
import json
import math
import os
import signal
import subprocess
import sys
import time
from argparse import Namespace

import pytest
from conftest import PATIENCE, alive, command, eventually, reached, release, run, start, wait_at

import corral
from corral import search, train


def each(objective, values, **options):
    """Try the values of x in order."""
    first = [{"x": value} for value in values]
    options = {"mode": "min", "quiet": True, "max_trials": len(values), **options}
    return search.run(objective, {"x": search.choice(values)}, first=first, **options)


def test_a_function_is_tuned_by_warm_workers_that_it_has_to_itself():
    def objective(params):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # only the main thread can
        return {"default": (params["x"] - 1) ** 2, "worker": os.getsid(0), "pid": os.getpid()}

    space = {"x": search.uniform(-5, 5)}
    exp = search.run(objective, space, mode="min", max_trials=30, concurrency=2, seed=0)
    workers, pids = ({trial.metrics[key] for trial in exp.trials} for key in ("worker", "pid"))
    assert len(workers) <= 2 and len(pids) == 30 and not any(map(alive, workers | pids))
    assert exp.state == "done" and abs(exp.best.params["x"] - 1) < 0.1
    assert exp.best.score == min(trial.score for trial in exp.trials)
    assert os.listdir() == []


def test_each_misbehaviour_has_its_cause_and_the_search_goes_on():
    def objective(params):
        kind = params["x"]
        if kind in ("twice", "reports", "both", "differs", "model", "path", "more"):
            search.report_final_result(1)
        if kind == "twice":
            search.report_final_result(2)
        if kind == "unfinished":
            search.report_intermediate_result(math.nan)
        if kind == "raises":
            raise KeyError("lr")
        if kind == "crashes":
            os.kill(os.getpid(), signal.SIGSEGV)
        if kind == "exits":
            sys.exit(3)
        if kind == "invalid":
            raise search.InvalidModelError("too wide")
        if kind == "hog":
            params["held"] = b"x" * (400 << 20)
            time.sleep(600)
        results = {
            "both": 1,
            "differs": 2,
            "model": Namespace(),
            "path": "model.pt",
            "more": {"epochs": 3},
            "nan": math.nan,
            "text": "good",
            "vague": {"a": 1, "b": 2},
        }
        return results.get(kind)

    want = {
        "reports": "trained",
        "both": "trained",
        "model": "trained",
        "path": "trained",
        "more": "trained",
        "differs": "failed result reported a final result twice: 1, and then 2",
        "twice": "failed result reported a final result twice: 1, and then 2",
        "nothing": "failed result ended with no result",
        "unfinished": "failed result ended with no final result",
        "nan": "failed result reported NaN as its score",
        "text": 'failed result reported "good", which is not a number',
        "vague": "failed result reported {a, b}; say which is the score",
        "raises": "failed error raised KeyError: 'lr'",
        "exits": "failed error called exit(3)",
        "crashes": "failed signal on ",
        "hog": "failed oom on ",
        "invalid": "invalid invalid is invalid: too wide",
    }
    exp = each(objective, list(want), resources={"memory": "300MiB"})
    got = {t.params["x"]: " ".join([t.state, *(t.cause or ())]) for t in exp.trials}
    assert {kind: text[: len(want[kind])] for kind, text in got.items()} == want
    assert 'raise KeyError("lr")' in got["raises"] and "SIGSEGV" in got["crashes"]


def test_a_hung_function_is_killed_with_its_children():
    def objective(params):
        with open("pids", "a") as pids:
            print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, file=pids)
        time.sleep(600)

    with pytest.raises(search.SearchFailedError, match="longer than its limit") as caught:
        each(objective, [1], trial_timeout=0.5)
    assert caught.value.experiment.trials[0].cause.reason == "timeout"
    with open("pids") as pids:
        assert not any(map(alive, pids.read().split()))


def test_a_stopped_function_unwinds_and_its_worker_goes_on():
    def objective(params):
        try:
            for step in range(9):
                train.report({"step": step, "loss": params["x"], "other": 0})
                train.report({"lr": 0.1})
        finally:
            (search.get_output_dir() / "last").write_text(f"{os.getsid(0)} {step}")

    exp = each(objective, [2, 3, 1], metric="loss", early_stopping="asha:grace=2", storage="out")
    assert [(t.state, t.score, len(t.curve)) for t in exp.trials] == [
        ("trained", 2, 9),
        ("stopped", None, 2),
        ("trained", 1, 9),
    ]
    notes = subprocess.check_output("tail -q out/*/[012]/last", shell=True, text=True)
    pid = notes.split()[0]
    assert notes == f"{pid} 8{pid} 1{pid} 8"


def test_each_trial_starts_with_an_empty_folder_that_stays_only_if_it_is_used():
    def objective(params):
        folder = os.environ["NNI_OUTPUT_DIR"]
        found = len(os.listdir(folder))
        if params["x"] % 3 == 1:
            open(f"{folder}/note-{params['x']}", "w").close()
        return found

    exp = each(objective, list(range(6)), storage="out")
    assert [trial.score for trial in exp.trials] == [0] * 6
    left = subprocess.check_output("cd out/*; find . -mindepth 1", shell=True, text=True)
    assert sorted(left.split()) == ["./.gitignore", "./1", "./1/note-1", "./4", "./4/note-4"]


def test_rows_must_leave_no_doubt_which_number_is_the_score():
    def objective(params):
        for row in {"loss": 5, "step": 0}, {params["x"]: 4, "step": 1}:
            train.report(row)

    one, two = each(objective, ["loss", "seconds"]).trials
    assert one.score == 4 and "{loss, seconds}; say which" in two.cause.message


def test_options_that_json_cannot_hold_arrive_as_they_were_given():
    space = {
        "kind": search.choice(int, float),
        "shape": search.choice([(1, 2), (3,)]),
        "net": search.choice({"_name": "deep", "act": search.choice(math.tanh), "depth": 2}),
        "epochs": 10,
    }

    def objective(params):
        net = params["net"]
        assert type(params["shape"]) is tuple and net["act"] is math.tanh and net["depth"] == 2
        return params["kind"](sum(params["shape"]) / 2 + len(params["shape"])), params["epochs"]

    def small(params):
        return params["kind"] is int or len(params["shape"]) == 1

    exp = search.run(objective, space, mode=["max", "min"], constraints=small, quiet=True)
    assert sorted(trial.score for trial in exp.trials) == [[2, 10], [2.5, 10], [3, 10]]
    assert [(m.params["kind"], m.params["shape"]) for m in exp.front] == [(int, (1, 2))]
    assert search.load(exp.name).front[0].params == exp.front[0].params


def test_mistakes_are_refused_before_anything_runs():
    space = {"x": search.uniform(0, 1)}
    for error, message, objective, options in (
        (ValueError, "min or max", abs, {"mode": "best"}),
        (ValueError, 'did you mean "tpe"', abs, {"strategy": "tep"}),
        (ValueError, 'no parameter "y"', abs, {"constraints": "y > 0"}),
        (ValueError, "GPUs cannot|several whole", abs, {"resources": {"GPU": 1.5}}),
        (ValueError, "not found", ["no-such-program"], {}),
        (TypeError, "did you mean trial_timeout", abs, {"trial_timout": 1}),
        (TypeError, "must take one argument", lambda: 0, {}),
        (TypeError, "cannot be pickled", functools.partial(max, (x for x in ())), {}),
    ):
        with pytest.raises(error, match=message):
            search.run(objective, space, **{"mode": "min", "name": "refused", **options})
    assert "refused" not in command("search", "list", "--json")
    with pytest.raises(ZeroDivisionError):
        search.run(abs, space, mode="min", engine="benchmark", constraints=lambda _: 1 / 0)


KILLED = """
    import os, sys, time
    from corral import search

    def objective(params):
        number = search.get_sequence_id()
        with open(search.get_experiment_id(), "a") as runs:
            print(number, file=runs)
        for step in range(3):
            search.report_intermediate_result(abs(params["x"]) - step)
            while number == 11 and os.path.exists("hold"):
                open("held.reached", "w").close()
                time.sleep(0.01)
        return abs(params["x"])

    space = {"x": search.uniform(-5, 5), "y": search.choice(1, 2)}
    options = dict(mode="min", max_trials=16, seed=1, early_stopping="median:grace=2")
    search.run(objective, space, name=sys.argv[1], **options)
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_driver_is_resumed_without_its_script(ending):
    whole, broken = f"whole{ending:d}", f"broken{ending:d}"
    run(KILLED, whole)
    release("hold")
    driver = start(KILLED, broken)
    reached("held")
    driver.send_signal(ending)
    driver.communicate(timeout=PATIENCE)
    os.remove("hold")
    os.remove("driver.py")
    assert search.load(broken).wait().state == "interrupted"

    resumed = json.loads(command("search", "resume", broken, "--json"))["trials"]
    unbroken = [(t.params, t.state, t.score, t.curve) for t in search.load(whole).trials]
    assert [(t["params"], t["state"], t["score"], t["curve"]) for t in resumed] == unbroken
    with open(broken) as runs:
        assert list(map(int, runs)) == [*range(12), *range(11, 16)]


def test_a_detached_search_takes_changes_as_it_runs():
    def objective(params):
        wait_at(f"gate{params['x']}")
        return params["x"]

    space, first = {"x": search.randint(0, 9)}, [{"x": 0}, {"x": 1}]
    exp = search.run(objective, space, mode="max", max_trials=2, first=first, detach=True)
    reached("gate0")
    assert search.resume(exp.name, add=[{"x": 7}]).state == "running"
    command("search", "stop", exp.name, "--trial", "0")
    reached("gate1")
    assert [t.state for t in exp.stop().trials] == ["stopped", "queued", "queued"]
    release("gate1")
    release("gate7")
    assert command("search", "resume", "-d", exp.name) == exp.name
    assert [t.score for t in exp.wait().trials] == [None, 1, 7]


def test_trials_use_the_pool_that_the_driver_has(pool):
    exp = each(lambda params: float(os.environ["CORRAL_POOL"] == params["x"]), [pool.handle])
    assert exp.best.score == 1
    eventually(lambda: pool.status()["actors"] == [])


def test_a_trainer_is_a_trial_and_so_is_one_within_a_function():
    def loop(config):
        context = train.get_context()
        for epoch in range(3):
            if epoch == 2 and context.attempt == 0 and context.rank == 0:
                os._exit(1)
            train.report(
                {"epoch": epoch, "loss": config["x"] * config["scale"] - epoch + context.rank}
            )

    options = {"num_workers": 2, "process_group": False, "max_failures": 1}
    exp = each(train.Trainer(loop, {"scale": 10}, **options), [1, 2], concurrency=2)
    assert [(t.score, t.curve) for t in exp.trials] == [(8, [10, 9, 8]), (18, [20, 19, 18])]
    assert json.loads(command("status", "--json", exp.best.job))["num_restarts"] == 1

    def objective(params):
        train.Trainer(loop, {**params, "scale": 1}, **options).fit()

    assert each(objective, [5]).best.score == 3


@pytest.mark.parametrize("name", ["py", "benchmark"])
def test_the_engine_under_nnis_names(name):
    def objective(params):
        for step in range(2):
            search.report_intermediate_result(step)
        return 1 / params["x"]

    heard = []

    class Listener:
        def on_intermediate_metric(self, model, value):
            heard.append(value)
            if model.params["x"] == 4:
                engine.cancel_models(model)

        def on_metric(self, model, value):
            heard.append(f"final {value}")

        def on_training_end(self, model, success):
            heard.append(success)

    with pytest.raises(RuntimeError, match="no engine is set"):
        search.list_models()
    config = {"name": name, "objective": objective, "mode": "max", "max_trials": 4}
    with search.init_execution_engine(config) as engine:
        search.set_execution_engine(engine)
        remove = search.get_execution_engine().register_graph_listener(Listener())
        assert search.query_available_resources() == 1 and not search.budget_exhausted()
        models = [search.Model({"x": x}) for x in (2, 0, 4)]
        search.submit_models(*models)
        search.wait_models(*models, timeout=PATIENCE)
        assert heard == [0, 1, "final 0.5", True, 0, 1, False, 0, False]
        remove()
        models += search.submit_models({"x": 1}, {"x": 1})
        eventually(lambda: all(map(search.is_stopped_exec, models)))
        assert search.list_models() == models and search.budget_exhausted()
        assert [m.status for m in models] == ["trained", "failed", "stopped", "trained", "stopped"]
        assert (models[0].metric, models[0].intermediate_metrics) == (0.5, [0, 1])
    with pytest.raises(RuntimeError, match="closed"):
        search.list_models() and search.submit_models({"x": 1})
    search.set_execution_engine(None)


def test_a_wait_has_a_deadline():
    with search.init_execution_engine("py", ["sleep", "600"], mode="min") as engine:
        (model,) = engine.submit_models({})
        with pytest.raises(TimeoutError):
            engine.wait_models(model, timeout=0.01)
        engine.cancel_models(model)
        with pytest.raises(TypeError, match="'act' is <built-in function abs>"):
            engine.submit_models({"act": abs})
        engine.wait_models(model)
        assert model.cause.reason == "cancelled"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_strategy_in_python_is_stopped_on_request_though_it_has_forked():
    def endless(engine):
        if (child := os.fork()) == 0:
            time.sleep(600)
        children.append(child)
        stopping.append(subprocess.Popen(["corral", "search", "stop", "endless"]))
        while not search.budget_exhausted():
            search.wait_models(*search.submit_models({}), timeout=math.inf)

    children, stopping = [], []
    exp = search.run(len, mode="min", strategy=endless, engine="benchmark", name="endless")
    os.kill(children[0], signal.SIGKILL)
    assert exp.state == "interrupted" and stopping[0].wait() == 0


def test_a_strategy_in_python_is_stored_and_resumed():
    def doubling(engine):
        while not search.budget_exhausted():
            last = max((model.score for model in search.list_models()), default=1)
            search.wait_models(*search.submit_models({"x": last}))

    options = {"strategy": doubling, "engine": "benchmark", "name": "own", "resume": True}
    for budget in 2, 4:
        exp = search.run(lambda params: 2 * params["x"], mode="max", max_trials=budget, **options)
    assert [trial.score for trial in exp.trials] == [2, 4, 8, 16]
    options.update(first=[{"x": 1}, {"x": -1}], keep_scores=True)
    assert len(search.run(len, mode="max", max_trials=4, **options).trials) == 5
    assert "run that again with resume" in command("search", "resume", "own", code=2)
    exp.export("own.csv")
    assert search.run("own.csv", mode="max", quiet=True).best.params == {"x": 8}


def test_a_trial_script_runs_outside_a_search(capsys):
    with pytest.warns(UserWarning, match="no trial"):
        assert corral.search.get_next_parameter() == {}
    search.report_final_result(1)
    assert "final result, outside a search: 1" in capsys.readouterr().err
    assert (search.get_trial_id(), search.get_sequence_id()) == ("STANDALONE", 0)

    merged = search.merge_parameter(Namespace(lr=0.1, n=2, to=None), {"lr": 1, "n": 4.0, "to": "a"})
    assert repr(merged) == "Namespace(lr=1.0, n=4, to='a')"
    with pytest.raises(ValueError, match="'m' is not among n"):
        search.merge_parameter({"n": 1}, {"m": 2})
    with pytest.raises(TypeError, match="'n' is 'a'"):
        search.merge_parameter({"n": 1}, {"n": "a"})
