import contextlib
import functools
import json
import math
import os
import pickle
import signal
import textwrap
import threading
import time
from pathlib import Path

import numpy
import pytest
from conftest import command, eventually, fit, reached, release, run, start, wait_at

from corral import train


class Callable:
    def __call__(self, config):
        return config


def scaled(factor, config):
    return factor * config["x"]


@pytest.mark.parametrize(
    ("function", "config", "name", "returned"),
    [
        (lambda: 1, None, "<lambda>", 1),
        (lambda config: config, None, "<lambda>", {}),
        (lambda config=None: config, {"x": 2}, "<lambda>", {"x": 2}),
        (lambda config=None: config, None, "<lambda>", {}),
        (lambda lr=0.1: lr, None, "<lambda>", 0.1),
        (lambda *, config: config, {"x": 2}, "<lambda>", {"x": 2}),
        (lambda *args: args, {"x": 2}, "<lambda>", ({"x": 2},)),
        (functools.partial(functools.partial(scaled), 3), {"x": 2}, "scaled", 6),
        (Callable(), {"x": 2}, "Callable", {"x": 2}),
    ],
)
def test_every_kind_of_function_gets_its_config_and_a_name(function, config, name, returned):
    result = fit(function, config)
    assert result.returns == [returned]
    status = json.loads(command("status", "--json", result.handle))
    assert (status["name"], status["roles"][0]["role"]) == (name, name)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (scaled, {}, "scaled has 2 required arguments"),
        (lambda: 0, {"config": {"x": 1}}, "would never see the config"),
        (lambda c: 0, {"config": threading.Lock()}, "cannot be pickled"),
        (lambda: 0, {"num_workers": 0}, "num_workers is a whole number"),
        (lambda: 0, {"num_workers": (3, 2)}, "is above the most"),
        (lambda: 0, {"num_workers": 3, "workers_per_node": 2}, "does not make up"),
        (lambda: 0, {"resources_per_worker": {"cpu": 1}}, 'write "CPU"'),
        (lambda: 0, {"resources_per_worker": {"memory": 300}}, "in bytes"),
        (lambda: 0, {"resources_per_worker": {"memory": "999TiB"}}, "ask for less"),
        (lambda: 0, {"metric": "loss"}, '"min" or "max"'),
        (lambda: 0, {"name": "../out"}, "inside its storage"),
        (lambda: 0, {"resume": True}, "needs the name"),
        (lambda: 0, {"storage": "gs://bucket"}, "neither a path nor s3"),
        (lambda: 0, {"scheduler": "slrum"}, 'did you mean "slurm"'),
        (lambda: 0, {"hang_timeout": "soon"}, "soon"),
        (lambda: 0, {"callbacks": [print]}, "no callback"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_submitted(function, options, message):
    before = command("list", "--json")
    with pytest.raises((TypeError, ValueError), match=message):
        fit(function, **options)
    assert command("list", "--json") == before


def test_contexts_wrap_the_function_on_the_main_thread():
    @contextlib.contextmanager
    def note(name):
        print("enter", name)
        yield
        print("leave", name)

    def work():
        print("main" if threading.current_thread() is threading.main_thread() else "other")

    result = fit(work, contexts=[lambda: note("a"), functools.partial(note, "b")])
    assert command("log", result.handle) == "enter a\nenter b\nmain\nleave b\nleave a"


def test_ranks_know_their_places_and_meet():
    def work():
        me = train.get_context()
        Path(f"here{me.rank}").touch()
        train.barrier()
        all_here = len(list(Path().glob("here*"))) == 4
        shared = train.broadcast(numpy.arange(me.rank), source=3).tolist()
        return me.rank, me.local_rank, me.node_rank, me.world_size, all_here, shared

    assert fit(work, num_workers=4, workers_per_node=2).returns == [
        (rank, rank % 2, rank // 2, 4, True, [0, 1, 2]) for rank in range(4)
    ]


@pytest.mark.parametrize(
    ("other", "message"),
    [(lambda: None, "rank 1 finished without reaching"), (train.broadcast, "in the same order")],
)
def test_a_meeting_that_cannot_happen_is_an_error_and_not_a_hang(other, message):
    with pytest.raises(RuntimeError, match=message):
        fit(lambda: other() if train.get_context().rank else train.barrier(), num_workers=2)


def test_the_first_failure_is_raised_with_its_traceback_and_waits_for_nobody():
    def deep():
        raise KeyError("bad batch")

    def work():
        train.should_stop()  # it now outlives SIGTERM
        train.report({"rank": train.get_context().rank})
        train.barrier()
        if train.get_context().rank == 1:
            deep()
        time.sleep(3600)

    heard = []

    class Listener(train.Callback):
        def on_report(self, row):
            heard.append((row.attempt, row.rank, row["rank"]))

        def on_failure(self, failure):
            heard.append((failure.attempt, failure.rank, failure.reason))

    with pytest.raises(KeyError, match=r"(?s)rank 1 .*in deep.*bad batch") as caught:
        fit(work, num_workers=2, max_failures=1, grace="1h", callbacks=[Listener()])
    error = caught.value
    assert isinstance(error, train.TrainingFailedError)
    assert (error.args, error.failure.rank, error.result.restarts) == (("bad batch",), 1, 1)
    assert "bad batch" in str(pickle.loads(pickle.dumps(error)))
    assert [set(heard[:2]), heard[2], set(heard[3:5]), heard[5]] == [
        {(0, 0, 0), (0, 1, 1)},
        (0, 1, "error"),
        {(1, 0, 0), (1, 1, 1)},
        (1, 1, "error"),
    ]


def test_a_workers_error_keeps_its_fields():
    with pytest.raises(FileNotFoundError) as caught:
        fit(lambda: os.stat("absent"))
    assert (caught.value.errno, caught.value.filename) == (2, "absent")


def test_a_return_value_that_cannot_travel_is_named():
    with pytest.raises(TypeError, match="returned cannot be pickled"):
        fit(lambda: threading.Lock())


def test_a_large_config_is_in_a_nodes_memory_once():
    def work(config):
        total = config["data"].sum()
        train.barrier()
        with open("/proc/self/smaps") as maps:
            mapping = maps.read().partition(os.environ["CORRAL_INPUT"])[2]
        share = int(mapping.partition("Pss:")[2].split()[0]) >> 10
        train.barrier()
        config["data"][0] += train.get_context().rank
        return total, share, config["data"][0]

    returns = fit(work, {"data": numpy.ones(8 << 20)}, num_workers=4).returns
    assert returns == [(8 << 20, 16, 1 + rank) for rank in range(4)]


def test_a_large_return_value_arrives_whole():
    assert fit(lambda: b"x" * 3_000_000, num_workers=2).returns == [b"x" * 3_000_000] * 2


def test_report_takes_what_a_training_has_and_waits_for_no_rank():
    def work():
        import torch

        if train.get_context().rank == 1:
            wait_at("gate")
            return
        loss = torch.ones(1, requires_grad=True) * 2
        train.report({"loss": loss, "n": numpy.int64(3), "f": numpy.float32(0.5), "t": "=é,\n"})
        train.report({"nan": torch.tensor(math.nan), "val": {"inf": -math.inf}, "v": torch.ones(2)})
        with pytest.raises(TypeError, match="metric 'model' is of type object"):
            train.report({"model": object()})
        release()

    result = fit(work, num_workers=2)
    first, last = result.history
    assert first == {"loss": 2.0, "n": 3, "f": 0.5, "t": "=é,\n"}
    assert math.isnan(result.metrics["nan"])
    assert (last["val"], last["v"], last.rank) == ({"inf": -math.inf}, [1.0, 1.0], 0)
    assert abs(last.time.timestamp() - time.time()) < 3600
    header, rows = command("metrics", "--csv", result.handle).split("\n", 1)
    assert header == "time,attempt,rank,loss,n,f,t,nan,val/inf,v"
    assert ',0,0,2.0,3,0.5,"\'=é,\n",,,\n' in rows
    assert rows.endswith(',NaN,-Infinity,"[1.0,1.0]"')
    assert json.loads(command("metrics", "--json", result.handle))[1]["metrics"]["nan"] == "NaN"
    assert "=é,\\n" in command("metrics", result.handle)


def test_no_report_is_lost_to_threads_a_signal_handler_or_a_kill():
    def work():
        signal.signal(signal.SIGALRM, lambda *_: train.report({"who": "handler"}))
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        many = lambda: [train.report({"who": "loop"}) for _ in range(5000)]  # noqa: E731
        thread = threading.Thread(target=many)
        thread.start()
        many()
        thread.join()
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(train.TrainingFailedError, match="SIGKILL") as caught:
        fit(work)
    assert sum(row["who"] == "loop" for row in caught.value.result.history) == 10_000


def test_outside_a_job_everything_is_harmless():
    train.report({"loss": 1}, checkpoint="absent")
    train.barrier()
    assert (train.get_checkpoint(), train.should_stop(), train.broadcast(5)) == (None, False, 5)
    assert (train.get_context().rank, train.get_context().world_size, os.listdir()) == (0, 1, [])


def test_a_detached_training_outlives_its_driver():
    handle, _ = run("""
        import os, time
        from corral import train
        def work():
            while not os.path.exists("gate"):
                time.sleep(0.01)
            train.report({"a": 1})
            return "done"
        print(train.Trainer(work, process_group=False).start().handle)""")
    release()
    result = train.Run(handle.strip()).wait()
    assert (result.returns, result.metrics) == (["done"], {"a": 1})
    command("rerun", result.handle)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_blocking_training_ends_with_its_driver(number):
    driver = start("""
        import time
        from corral import train
        def work():
            open("gate.reached", "w").close()
            time.sleep(3600)
        train.Trainer(work, process_group=False).fit()""")
    reached()
    driver.send_signal(number)
    driver.communicate()
    assert driver.returncode == -number
    eventually(lambda: json.loads(command("status", "--json", "last"))["state"] == "CANCELLED")


def test_the_drivers_modules_and_classes_are_found_by_its_workers():
    Path("project").mkdir()
    Path("project/helper.py").write_text("def word(): return 'found'")
    stdout, stderr = run(
        """
        import pickle
        import helper
        from corral import train
        class Own: pass
        def work():
            train.report({"step": 1})
            return helper.word(), pickle.loads(pickle.dumps(Own()))
        word, own = train.Trainer(work, process_group=False).fit().returns[0]
        print(word, type(own) is Own)""",
        name="project/driver.py",
    )
    assert stdout == "found True\n"
    assert "rank 0 reports step=1" in stderr


def test_an_unguarded_import_does_not_start_trainings_without_end():
    Path("eager.py").write_text(
        "from corral import train\ndef f(): pass\ntrain.Trainer(f, process_group=False).fit()"
    )
    assert "under if __name__" in run("import eager", code=1)[1]


def test_the_torch_helpers_share_out_the_data_and_keep_the_ranks_in_step():
    def work():
        import torch
        from torch.utils.data import DataLoader

        loader = train.prepare_data_loader(DataLoader(torch.arange(12.0), 2, shuffle=True))
        passes = [[int(x) for batch in loader for x in batch] for _ in range(2)]
        loader.set_epoch(1)
        assert [int(x) for batch in loader for x in batch] == passes[1] != passes[0]
        model = train.prepare_model(torch.nn.Linear(1, 1, bias=False), reproducible=True)
        model(torch.tensor([[float(train.get_context().rank)]])).sum().backward()
        with pytest.raises(TypeError, match="sampler of its own"):
            train.prepare_data_loader(DataLoader(range(4), sampler=[1, 2]))
        return passes[0], model.module.weight.grad.item(), len(loader)

    zero, one = train.Trainer(work, num_workers=2).fit().returns
    assert sorted(zero[0] + one[0]) == list(range(12))
    assert zero[1:] == one[1:] == (0.5, 3)


def test_a_second_rank_of_another_launcher_is_refused_and_saves_nothing():
    def work():
        Path("shard").write_text("half")
        os.environ.update(WORLD_SIZE="2", RANK="1")
        for call in train.get_context, train.barrier, lambda: train.report({}, "shard"):
            with pytest.raises(RuntimeError, match="let corral run -j start the ranks"):
                call()

    assert fit(work).checkpoints == []


@pytest.mark.slow
def test_shards_from_mp_spawn_do_not_pass_for_checkpoints():
    Path("spawn.py").write_text(
        "import torch\n"
        "from corral import train\n"
        "def work(rank):\n"
        f"    torch.distributed.init_process_group('gloo', 'file://{Path.cwd()}/store', rank=rank, "
        "world_size=2)\n"
        "    train.report({}, checkpoint=__file__)\n"
        "if __name__ == '__main__':\n"
        "    torch.multiprocessing.spawn(work, nprocs=2)\n"
    )
    assert "RuntimeError: this process is one of 2" in command("run", "spawn.py", code=1)


def test_a_named_run_resumes_only_the_same_training():
    def work(config):
        folder = train.get_checkpoint()
        done = int(Path(folder, "epoch").read_text()) if folder else 0
        Path("epoch").write_text(str(config["epochs"]))
        train.report({}, checkpoint="epoch")
        return done

    first = fit(work, {"epochs": 2}, name="a")
    with pytest.raises(ValueError, match=r"config.epochs was 2 and is now 3; .*resume=True"):
        fit(work, {"epochs": 3}, name="a")
    assert fit(work, {"epochs": 3}, name="a", resume=True).returns == [2]
    assert fit(work, {"epochs": 3}, name="a").returns == [3]
    # The job checks too, which is all that there is for a rerun, S3 or Kubernetes.
    assert "config.epochs was 3 and is now 2" in command("rerun", first.handle, code=126)


def test_a_rerun_says_what_it_runs_and_shows_those_lines():
    source = """
        from corral import train
        def work():
            raise KeyError("stored")
        train.Trainer(work, process_group=False).fit()"""
    run(source, code=1)
    Path("driver.py").write_text("edited\n" * 9)
    said = command("rerun", "last", code=1)
    assert "reruns its function and config as they were stored" in said
    assert 'raise KeyError("stored")' in said
    assert "    edited" not in said


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_ranks_own_processes_find_the_classes_and_functions_of_the_script(method):
    source = """
        import multiprocessing, sys
        from corral import train
        class Batch(list): pass
        class Dataset:
            def read(self): return Batch([OFFSET])
        OFFSET = 0
        def begin():
            global OFFSET
            OFFSET = 5
        def work(config):
            with multiprocessing.get_context(config["method"]).Pool(1, begin) as pool:
                return pool.apply(config["data"].read)
        config = {"method": sys.argv[1], "data": Dataset()}
        print(train.Trainer(work, config, process_group=False, timeout=60).fit().returns)"""
    # A notebook's names have no file.
    notebook = f"del __file__; exec({textwrap.dedent(source)!r})"
    assert run(source if method == "spawn" else notebook, method)[0] == "[[5]]\n"


@pytest.mark.parametrize(
    "launch", ["trainer.fit()", "search.run(trainer, {'x': search.choice(1)}, mode='min')"]
)
def test_a_driver_keeps_no_pickle_in_tmpdir(launch, own_home, monkeypatch, folder):
    (folder / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder / "tmp"))
    driver = start(f"""
        import time
        from corral import search, train
        def work(config):
            open("gate.reached", "w").close()
            time.sleep(3600)
        trainer = train.Trainer(work, {{"key": "hunter2"}}, process_group=False)
        {launch}""")
    reached()
    files = [path for path in (folder / "tmp").rglob("*") if path.is_file()]
    driver.kill()
    assert not [path for path in files if path.exists() and b"hunter2" in path.read_bytes()]
    driver.communicate()
    eventually(lambda: not os.listdir(folder / "tmp"))


def test_a_trials_own_processes_find_the_functions_of_the_script():
    source = """
        import multiprocessing
        from corral import search
        def square(x): return x * x
        def objective(params):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.apply(square, [params["x"]])
        space = {"x": search.choice(3)}
        print(search.run(objective, space, mode="min", trial_timeout=60).best.score)"""
    assert float(run(source)[0]) == 9


@pytest.mark.slow
def test_a_data_loader_spawns_workers_for_a_dataset_of_the_script():
    source = """
        import torch
        from corral import train
        class Squares(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, i): return i * i
        def total(batch): return sum(batch)
        def work():
            more = {"num_workers": 1, "collate_fn": total}
            return [
                list(torch.utils.data.DataLoader(Squares(), 2, multiprocessing_context=m, **more))
                for m in ("spawn", "forkserver")
            ]
        print(train.Trainer(work).fit().returns[0])"""
    assert run(source)[0] == "[[1, 13], [1, 13]]\n"
