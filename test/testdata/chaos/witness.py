"""Tells the harness what a workload has been promised, on a disk that never fills."""

import json
import os


def acknowledge(kind, **facts):
    line = json.dumps({"kind": kind, "pid": os.getpid(), **facts})
    with open(os.environ["CHAOS_OUTSIDE"] + "/acknowledged", "a") as file:
        file.write(line + "\n")


def finishing():
    return os.path.exists(os.environ["CHAOS_OUTSIDE"] + "/finish")
