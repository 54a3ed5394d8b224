"""Deals the fault that $FAULT names, as in "kill 13", to the last rank, once for each output."""

import os
import signal
import sys

_calls = 0


def step():
    global _calls
    _calls += 1
    kind, _, at = os.environ.get("FAULT", "").partition(" ")
    last = int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1
    dealt = sys.argv[1] + ".dealt"
    if at != str(_calls) or not last or os.path.exists(dealt):
        return
    os.mkdir(dealt)
    if kind == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    # A scheduler takes the machine back. The step goes on once the rank has been told.
    told, tell = os.pipe2(0)
    os.set_blocking(tell, False)
    signal.set_wakeup_fd(tell)
    os.kill(int(os.environ["CORRAL_AGENT_PID"]), signal.SIGTERM)
    os.read(told, 1)
