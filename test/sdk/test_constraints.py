import os
import signal
import subprocess
import sys

import pytest

from corral import search


def test_a_constraint_that_nothing_meets_is_named_and_leaves_no_search():
    def too_wide(params):
        return params["x"] > 99

    space, rules = {"x": search.randint(0, 20)}, ["x > 4", lambda _: True, too_wide]
    named = r'"x > 4" refused \d+ draws, and the function too_wide \(test_constraints.py:\d+\) ref'
    with pytest.raises(ValueError, match=named):
        search.run(abs, space, mode="min", constraints=rules, name="unmet")
    with pytest.raises(Exception, match="there is no search"):
        search.load("unmet")


def test_ctrl_c_stops_a_proposal():
    script = """
from corral import search
asked = []
def first_only(params):
    asked.append(params)
    if len(asked) == 500:
        print("spinning", flush=True)
    return params == asked[0]
space = {"x": search.randint(0, 9_000_000)}
search.run(lambda p: 0, space, mode="min", engine="benchmark", constraints=first_only, name="spin")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as driver:
        assert driver.stdout.readline() == b"spinning\n"
        os.kill(driver.pid, signal.SIGINT)
    assert search.load("spin").state == "interrupted"
