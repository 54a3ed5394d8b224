import contextlib
import json
import math
import os
import random
import resource
import signal
import tempfile
import threading
import time
from pathlib import Path

import pytest
from conftest import command, eventually, fit, reached, release, wait_at

from corral import train


def give(step, name="state", metrics=(), **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(str(step))
        train.report({"step": step, **dict(metrics)}, checkpoint=folder, **options)


def resumed():
    folder = train.get_checkpoint()
    return folder and {file.name: int(file.read_text()) for file in folder.iterdir()}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def count_to(config):
    began = (resumed() or {"state": 0})["state"]
    for step in range(began + 1, config["end"] + 1):
        give(step)
    return began


def test_one_ranks_checkpoint_is_resumed_by_all_and_no_row_is_shown_twice():
    def work():
        me, began = train.get_context(), (resumed() or {"state": 0})["state"]
        for step in range(began + 1, 7):
            if me.rank == 0 and step == 2:
                give(step)
            else:
                train.report({"n": step})
            train.barrier()
            if (me.attempt, me.rank, step) == (0, 1, 4):
                die()
        return began

    result = fit(work, num_workers=2, max_failures=1)
    assert result.returns == [2, 2]
    for rank in 0, 1:
        steps = [sum(row.values()) for row in result.history if row.rank == rank]
        assert steps == [1, 2, 3, 4, 5, 6]
    rows = [json.loads(command("metrics", "--json", *f, "last")) for f in ([], ["--all"])]
    assert len(rows[0]) == 12 < len(rows[1])


def test_a_sharded_checkpoint_that_lacks_a_part_is_never_resumed():
    def work():
        me = train.get_context()
        if me.attempt:
            return resumed()
        for step in 1, 2, 3:
            if (me.rank, step) == (1, 3):
                wait_at("gate")
                die()
            give(step, f"shard{me.rank}")
            if step == 1:
                train.barrier()
        release()
        return time.sleep(3600)

    result = fit(work, num_workers=2, workers_per_node=1, max_failures=1)
    assert result.returns == [{"shard0": 2, "shard1": 2}] * 2
    assert sum(path.is_dir() for path in result.checkpoint.parent.glob("checkpoint-*")) == 2


def test_a_first_part_is_not_resumed_when_a_rank_dies_before_its_own(capsys):
    def work():
        me = train.get_context()
        if me.attempt:
            return resumed()
        if me.rank == 1:
            wait_at("gate")
            die()
        give(1, "shard0")
        release()
        return time.sleep(3600)

    assert fit(work, num_workers=2, max_failures=1).returns == [None, None]
    assert "which may lack a part" in capsys.readouterr().err
    assert [file.read_text() for file in Path().glob("corral-runs/*/checkpoint-*/shard0")] == ["1"]


def test_a_lone_savers_first_checkpoint_is_resumed_once_ddp_has_gone_on():
    def work():
        import torch

        me = train.get_context()
        if me.attempt:
            return resumed()
        model = train.prepare_model(torch.nn.Linear(2, 1))
        for step in range(1, 4):
            model(torch.ones(2)).backward()
            if (me.rank, step) == (0, 1):
                give(step)
        return die()

    result = train.Trainer(work, num_workers=2, max_failures=1).fit()
    assert result.returns == [{"state": 1}] * 2


def test_each_nodes_first_rank_may_save():
    def work():
        me = train.get_context()
        for step in 1, 2, 3:
            if me.local_rank == 0:
                give(step, f"node{me.node_rank}")
            train.barrier()

    kept = fit(work, num_workers=4, workers_per_node=2).checkpoints
    assert [sorted(os.listdir(c.path)) for c in kept] == [["node0", "node1"]] * 3


def test_a_report_that_raises_drops_its_checkpoint_and_no_other():
    def work():
        rank = train.get_context().rank
        for step in 1, 2, 3, 4:
            Path(f"shard{rank}").write_text(str(step))
            given = "absent" if (rank, step) == (1, 2) else f"shard{rank}"
            with contextlib.suppress(RuntimeError):
                train.report({}, checkpoint=given, sharded=True)

    kept = fit(work, num_workers=2).checkpoints
    steps = [[file.read_text() for file in c.path.iterdir()] for c in kept]
    assert steps == [["1", "1"], ["3", "3"], ["4", "4"]]
    assert sum(path.is_dir() for path in kept[0].path.parent.glob("checkpoint-*")) == 3


def test_each_rank_gets_back_its_own_file_of_one_name(capsys):
    def work():
        me = train.get_context()
        if me.attempt:
            return resumed()
        Path(str(me.rank)).mkdir()
        Path(str(me.rank), "state").write_text(str(me.rank // 2))
        train.report({}, checkpoint=str(me.rank))
        train.barrier()
        return die()

    result = fit(work, num_workers=3, max_failures=1)
    assert result.returns == [{"state": 0}, {"state": 0}, {"state": 1}]
    assert "different files called state" in capsys.readouterr().err


def test_a_checkpoint_that_does_not_fit_is_removed_at_once():
    def work():
        give(1)
        Path("large").mkdir()
        Path("large/a").write_text("fits")
        Path("large/b").write_bytes(bytes(2 << 20))
        # The agent does the copying, and a limit on its files' size stands for a full disk.
        resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))
        with pytest.raises(RuntimeError, match="file too large"):
            train.report({}, checkpoint="large")
        return [path.name for path in Path().glob("corral-runs/*/checkpoint-*/*")]

    assert fit(work).returns == [["state"]]


def test_a_rank_that_is_far_ahead_or_late_to_ask_changes_nothing():
    def work():
        rank = train.get_context().rank
        if rank == 1:
            wait_at("gate")
        before = resumed()
        for step in range(1, 6):
            give(step, f"shard{rank}")
        release()
        return before

    result = fit(work, num_workers=2, keep_checkpoints=2)
    assert result.returns == [None, None]
    assert [sorted(os.listdir(c.path)) for c in result.checkpoints] == [["shard0", "shard1"]] * 2


@pytest.mark.parametrize("background", [False, True])
def test_a_kill_at_any_instant_leaves_a_whole_checkpoint(background):
    def work():
        me, state = train.get_context(), resumed()
        assert me.attempt == 0 or (len(state), len(set(state.values()))) == (3, 1), state
        if me.attempt == 6:
            return
        first = min(state.values()) + 1 if state else 1
        for step in range(first, 10**6):
            give(step, f"shard{me.rank}", background=background)
            train.barrier()
            if step == first + 1 and me.rank == me.attempt % 3:
                threading.Timer(random.Random(me.attempt).random() / 20, die).start()

    heard = []

    class Listener:
        def on_failure(self, failure):
            heard.append(failure.reason)

    options = {"max_failures": 6, "keep_checkpoints": 1, "callbacks": [Listener()]}
    assert len(fit(work, num_workers=3, **options).checkpoints) == 1
    assert heard == ["signal"] * 6


@pytest.mark.parametrize(("sharded", "late"), [(None, 0), (None, 1), (True, 0)])
def test_one_rank_may_save_often_and_all_at_the_end(sharded, late):
    def work():
        import torch.distributed as dist

        rank = train.get_context().rank
        for _ in range(4):
            if rank == 0:
                Path("model").touch()
                train.report({"epoch": 0}, checkpoint="model")
            dist.barrier()
        if rank == late:
            wait_at("gate")
        Path(f"final{rank}").touch()
        train.report({"epoch": 0}, checkpoint=f"final{rank}", sharded=sharded)
        release()

    result = train.Trainer(work, num_workers=2).fit()
    kept = [sorted(os.listdir(c.path)) for c in result.checkpoints]
    assert kept == [["model"]] * 4 + [["final0", "final1"]]


@pytest.mark.parametrize(
    ("together", "expected"), [(False, {"shard0": 0, "shard1": 0}), (True, {"shard0": 4})]
)
def test_a_sharded_run_turns_lone_only_if_its_ranks_go_on_together(together, expected):
    def work():
        me = train.get_context()
        if me.attempt == 2:
            return resumed()
        if me.attempt == 0:
            give(0, f"shard{me.rank}")
        for step in range(1, 5) if me.attempt else ():
            if me.rank == 0:
                give(step, "shard0")
            if together:
                train.barrier()
        train.barrier()
        return die()

    result = fit(work, num_workers=2, max_failures=2, keep_checkpoints=1)
    assert result.returns == [expected] * 2


@pytest.mark.parametrize("both", [True, False])
def test_shards_that_found_no_partner_are_not_committed_at_the_end(both, capsys):
    def work(config):
        rank = train.get_context().rank
        if both or rank == 0 or not config:
            give(1 + rank * len(config), f"shard{rank}{'new' * both * len(config)}")

    whole = fit(work, num_workers=2, name="run").checkpoint
    again = fit(work, {"uneven": True}, num_workers=2, name="run", resume=True, keep_checkpoints=1)
    assert (again.checkpoint, len(os.listdir(whole))) == (whole, 2)
    assert "is not committed" in capsys.readouterr().err


def test_parts_pair_across_a_barrier_by_their_step():
    def work():
        rank = train.get_context().rank
        for step, sharded in (1, None), (2, True):
            for turn in 0, 1:
                if rank == turn:
                    give(step, f"shard{rank}", sharded=sharded)
                train.barrier()
        if rank == 0:
            give(9, "final")

    kept = [sorted(os.listdir(c.path)) for c in fit(work, num_workers=2).checkpoints]
    assert kept == [["shard0", "shard1"]] * 2 + [["final"]]


def test_shards_of_different_steps_are_not_merged_even_when_told(capsys):
    def work():
        rank = train.get_context().rank
        give(1 + rank, f"shard{rank}", sharded=True)

    assert fit(work, num_workers=2, name="run").checkpoint is None
    assert len(list(Path("corral-runs/run").glob("*/shard?"))) == 2
    assert "is kept, but is not committed" in capsys.readouterr().err


def test_a_rank_that_waits_for_one_that_the_warning_has_ended_is_told(capsys):
    def work():
        me = train.get_context()
        if me.attempt == 0 and me.rank == 0:
            train.should_stop()
            os.kill(os.getppid(), signal.SIGTERM)
            train.barrier()
        time.sleep(0 if me.attempt else 3600)

    fit(work, num_workers=2, grace="1h")
    assert "every rank must call should_stop" in capsys.readouterr().err


def test_a_process_of_another_launcher_is_warned(capsys):
    def work():
        os.environ["WORLD_SIZE"] = "8"
        train.barrier()

    fit(work)
    assert "one of 8, but Corral started 1" in capsys.readouterr().err


def test_the_last_and_the_best_are_kept():
    def work():
        for step, loss in enumerate([5, math.nan, 1, 4, None, 3, 2]):
            give(step, metrics={"val": {"loss": loss}}, background=True)

    result = fit(work, keep_checkpoints=2, metric="val/loss", mode="min")
    assert [c.metrics["step"] for c in result.checkpoints] == [2, 5, 6]
    assert (result.best_checkpoint / "state").read_text() == "2"
    assert (result.checkpoint / "state").read_text() == "6"
    assert len(list(result.checkpoint.parent.glob("checkpoint-*"))) == 6


def test_the_last_checkpoint_with_finite_metrics_is_kept():
    def work():
        for step, loss in enumerate([3, 2, math.nan, math.inf, math.nan]):
            give(step, metrics={"loss": loss})

    assert [c.metrics["step"] for c in fit(work, keep_checkpoints=2).checkpoints] == [1, 3, 4]


def test_the_same_name_resumes_and_no_name_does_not():
    assert fit(count_to, {"end": 2}, name="a b", storage="runs").returns == [0]
    assert fit(count_to, {"end": 3}, name="a b", storage="runs", resume=True).returns == [2]
    again = fit(count_to, {"end": 3}, name="a b", storage="runs")
    assert (again.returns, again.metrics, len(again.checkpoints)) == ([3], {"step": 3}, 3)
    assert [fit(count_to, {"end": 1}).returns for _ in range(2)] == [[0], [0]]
    assert len(list(Path("corral-runs").glob("count-to-20??????-??????-*"))) == 2


def test_a_training_with_no_checkpoint_makes_no_folder():
    assert (fit(train.get_checkpoint).checkpoint, os.listdir()) == (None, [])


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda folder: (folder / "state").write_text("9"), "state has changed"),
        (lambda folder: (folder / "state").write_text(""), "state has 0 bytes"),
        (lambda folder: (folder / "state").unlink(), "state is missing"),
        (lambda folder: Path(f"{folder}.json").write_text('{"v": 1, '), "cannot be read"),
    ],
)
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(damage, said, capsys):
    last = fit(count_to, {"end": 2}, name="run").checkpoint
    damage(last)
    assert fit(count_to, {"end": 3}, name="run", resume=True, keep_checkpoints=1).returns == [1]
    assert said in capsys.readouterr().err.partition(f"{last} is damaged")[2]
    assert fit(count_to, {"end": 3}, name="run").returns == [3]
    assert last.is_dir()


def test_a_checkpoint_of_a_newer_corral_is_not_taken_for_damage():
    Path(f"{fit(count_to, {'end': 1}, name='run').checkpoint}.json").write_text('{"v": 99}')
    with pytest.raises(train.TrainingFailedError, match="newer Corral"):
        fit(count_to, {"end": 2}, name="run")


def test_two_jobs_cannot_share_a_run():
    first = train.Trainer(lambda: wait_at("gate"), name="run", process_group=False).start()
    reached()
    with pytest.raises(train.TrainingFailedError, match="in use by the job run-"):
        fit(lambda: 0, name="run")
    first.cancel()


def test_storage_that_cannot_be_written_fails_the_start():
    Path("file").touch()
    with pytest.raises(train.TrainingFailedError, match="not a directory") as caught:
        fit(lambda: Path("ran").touch(), storage="file/runs", max_failures=5)
    assert (caught.value.failure.reason, os.path.exists("ran")) == ("start", False)


@pytest.mark.parametrize(("path", "said"), [("absent", "does not exist"), (".", "own storage")])
def test_a_wrong_folder_is_an_error_in_the_rank(path, said):
    with pytest.raises(RuntimeError, match=said):
        fit(lambda: train.report({}, checkpoint=path))


def test_a_part_that_waits_for_others_in_vain_is_explained(capsys):
    result = fit(lambda: train.get_context().rank or give(1, sharded=True), num_workers=2)
    assert result.checkpoint is None
    assert "no part from rank 1" in capsys.readouterr().err


@pytest.mark.parametrize("target", [os.getppid, os.getpid])
def test_all_ranks_stop_at_one_step_and_come_back_with_no_retry(target, capsys):
    def work():
        me = train.get_context()
        if me.attempt:
            return resumed()
        for step in range(10**9):
            if step == 2 and target is os.getpid:
                signal.signal(signal.SIGTERM, lambda *_: None)
            train.barrier()
            if train.should_stop():
                give(step, f"shard{me.rank}")
                return None
            if (me.rank, step) == (3, 5):
                os.kill(target(), signal.SIGTERM)
        return None

    result = fit(work, num_workers=4, workers_per_node=2, grace="1h")
    state = result.returns[0]
    assert (len(state), len(set(state.values())), result.restarts) == (4, 1, 0)
    assert "resuming is the function's job" in capsys.readouterr().err


def test_a_data_loaders_workers_outlast_the_warning():
    def work():
        from torch.utils.data import DataLoader

        if train.get_context().attempt:
            return resumed()
        batches = iter(DataLoader(range(10**6), num_workers=1))
        next(batches)
        train.should_stop()
        os.kill(os.getppid(), signal.SIGTERM)
        eventually(train.should_stop)
        give(sum(1 for _ in zip(range(50), batches, strict=False)))
        return None

    assert fit(work, preload="torch").returns == [{"state": 50}]


def test_no_requeue_keeps_it_down_and_a_cancel_allows_a_last_checkpoint():
    def work(config):
        train.should_stop()
        config["then"]()
        eventually(train.should_stop)
        give(7)

    with pytest.raises(train.TrainingFailedError, match="told to leave") as caught:
        fit(work, {"then": lambda: os.kill(os.getppid(), signal.SIGTERM)}, no_requeue=True)
    assert caught.value.failure.reason == "preempted"
    started = train.Trainer(work, {"then": release}, process_group=False).start()
    wait_at("gate")
    started.cancel()
    with pytest.raises(train.TrainingFailedError, match="CANCELLED") as caught:
        started.wait()
    assert caught.value.result.metrics == {"step": 7}
    assert caught.value.result.checkpoint


def test_an_elastic_training_has_the_returns_of_its_last_group():
    def work():
        me = train.get_context()
        if me.attempt == 0:
            train.barrier()
            if me.rank == 1:
                os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(3600)
        return me.rank, me.world_size

    assert fit(work, num_workers=(2, 3)).returns == [(0, 2), (1, 2)]
