"""What is left to do when a driver or an actor ends."""

import multiprocessing
import os
import signal
import time

import pytest
from conftest import Eager, Runner, alive, eventually, reached, release, run, start

import corral

WRITER = """
    import os, sys, time, corral
    corral.connect()
    @corral.remote_class(wait=False)
    class Writer:
        def __init__(self, name=None):
            if name: self.save(name)
        def save(self, name):
            open(name + ".reached", "w")
            while not os.path.exists(name): time.sleep(0.005)
            print("saved", name)
        def delegate(self, other, name): other.save(name)
"""


def test_exit_waits_for_calls_and_all_that_follows_from_them():
    driver = start(
        WRITER
        + """
    corral._actor.session._QUIET_SECONDS = 0.1
    writer = Writer()
    writer.save("first").add_done_callback(lambda _: Writer().delegate(Writer(), "passed"))
    Writer("constructor")
    executor = corral.Executor(1)
    for word in "ab": executor.submit(print, word)
    """
    )
    notice = "corral: waiting for 1 unfinished call, such as Writer.save; Ctrl-C ends the wait\n"
    assert driver.stderr.readline() == notice
    for gate in "first", "constructor", "passed":
        reached(gate)
        release(gate)
    stdout, stderr = driver.communicate()
    said = sorted(line.partition("] ")[2] for line in stdout.splitlines())
    assert (said, stderr) == (["a", "b", "saved constructor", "saved first", "saved passed"], "")


def test_at_exit_idle_actors_make_room_for_those_that_have_calls():
    stdout, _ = run("""
        import corral
        corral.connect(cpu=1)
        @corral.remote_class(wait=False, n_cpu=1)
        class A:
            def say(self): print("ran")
        actors = [A(), A(), A()]
        for actor in actors: actor.say()
    """)
    assert stdout.count("ran") == 3


def test_ctrl_c_ends_the_wait():
    driver = start(WRITER + '    Writer().delegate(Writer(), "never")')
    what = "the call of Writer.save that actor 1 (Writer) made"
    assert what in driver.stderr.readline()
    driver.send_signal(signal.SIGINT)
    stderr = driver.communicate()[1]
    assert stderr.startswith(f"corral: abandoned {what}\n")
    assert "Traceback" not in stderr


def test_a_script_that_fails_does_not_wait_for_ever():
    ending = """
    corral._actor.pool._FAILED_SECONDS = 0
    Writer().save("never")
    raise KeyError
    """
    assert "abandoned 1 unfinished call, such as Writer.save" in run(WRITER + ending, code=1)[1]


def test_an_actor_lasts_for_its_constructor_and_its_own_calls(pool):
    middle, writer = Runner(), Eager()
    pid = middle.pid()
    middle.do(lambda _, w: len([w.hold(), w.do(lambda _: release("after"))]), writer)
    del middle, writer
    reached()
    assert [actor["state"] for actor in pool.status()["actors"]] == ["alive"] * 2
    release()
    eventually(lambda: os.path.exists("after") and not alive(pid))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_waits_for_its_calls(pool):
    actor = Eager([])
    child = multiprocessing.get_context("fork").Process(
        target=lambda: [actor.do(lambda self, x: self.kept.append(x), x) for x in range(200)]
    )
    child.start()
    child.join()
    assert actor.kept == list(range(200))


@pytest.mark.slow
def test_output_is_whole_however_slowly_it_is_read():
    run("""
        import sys, time, atexit, corral
        class Slow:
            text = ""
            def write(self, text):
                if not Slow.text: time.sleep(4)
                Slow.text += text
            def flush(self): pass
        sys.stdout = Slow()
        corral.connect()
        @corral.remote_class
        class Talker:
            def talk(self):
                atexit.register(lambda: (time.sleep(2), print("last")))
                for line in range(50_000): print(line, "x" * 50)
        Talker().talk()
        corral.disconnect()
        assert Slow.text.count("\\n") == 50_001 and Slow.text.endswith("last\\n")
    """)


def test_output_of_an_actor_that_stays_is_whole(lasting, capsys):
    for count in range(3):
        corral.connect(lasting)
        Runner.options(name=str(count))().do(lambda _: os.write(1, b"line\n" * 12_000))
        corral.disconnect()
        assert capsys.readouterr().out.count("line\n") == 12_000


def test_exit_handlers_have_time():
    stdout, stderr = run("""
        import atexit, time, corral
        corral.connect()
        @corral.remote_class
        class A:
            def __init__(self): atexit.register(lambda: (time.sleep(1.5), print("saved")))
        a = A()
    """)
    assert (stdout, stderr) == ("[A 1] saved\n", "")


@pytest.mark.slow
def test_a_suspended_pool_goes_on(two_nodes):
    actors = [Runner("state"), Runner("state")]
    pids = [pid for actor in actors for pid in actor.do(lambda _: (os.getppid(), os.getpid()))]
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(12)  # the suspension
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
    for _ in range(200):
        assert [actor.kept for actor in actors] == ["state"] * 2
    assert len(two_nodes.status()["nodes"]) == 2
