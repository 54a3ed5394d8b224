"""One run of the actor benchmark: actor_work.py corral|ray|bare|scale|slurm. It prints JSON."""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any


class Echo:
    def echo(self, value: Any = None) -> Any:
        return value

    def read(self, array: Any) -> float:
        return float(array.sum())

    def write(self, array: Any) -> None:
        array = array if array.flags.writeable else array.copy()  # Ray's are read-only
        array += 1


def rate(work: Callable[[], object], each: int = 1, seconds: float = 2) -> float:
    """Return how many a second, after a quarter of the time to warm up."""
    for period in seconds / 4, seconds:
        count, began = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - began) < period:
            work()
            count += each
    return count / elapsed


def memory() -> float:
    """Have the parent measure this process's tree, since doing so here would add to it."""
    print("memory?", flush=True)
    return float(input())


class Corral:
    def __init__(self, *pool: str, **options: Any) -> None:
        import corral

        self.pool = corral.connect(*pool, **options)
        self.get: Any = corral.get
        self.create: Any = corral.remote_class(Echo, wait=False)

    def method(self, actor: Any, name: str) -> Any:
        return getattr(actor, name)


class Ray:
    def __init__(self) -> None:
        import ray

        ray.init(include_dashboard=False, _node_ip_address="127.0.0.1")
        self.get: Any = ray.get
        self.create: Any = ray.remote(Echo).remote

    def method(self, actor: Any, name: str) -> Any:
        return getattr(actor, name).remote


def many(system: Corral | Ray, count: int) -> tuple[float, list[Any]]:
    began = time.perf_counter()
    actors = [system.create() for _ in range(count)]
    system.get([system.method(actor, "echo")() for actor in actors])
    return time.perf_counter() - began, actors


def calls(system: Corral | Ray, actor: Any) -> dict[str, float]:
    import numpy

    get, array = system.get, numpy.ones((100 << 20) // 8)
    echo, read, write = (system.method(actor, name) for name in ("echo", "read", "write"))
    return {
        "blocking": rate(lambda: get(echo(1))),
        "pipelined": rate(lambda: get([echo(i) for i in range(2000)]), 2000),
        "read": rate(lambda: get(read(array))),
        "written": rate(lambda: get(write(array))),
    }


def compare(name: str) -> dict[str, float]:
    began = time.perf_counter()
    system = Corral() if name == "corral" else Ray()
    _, (actor,) = many(system, 1)
    first = time.perf_counter() - began
    time.sleep(3)  # so that each has started all that it will
    return {"first": first, "idle": memory(), **calls(system, actor), "32": many(system, 32)[0]}


def bare() -> dict[str, float]:
    import pickle
    import socket

    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        ours.close()
        echo = Echo()
        while data := theirs.recv(65536):
            name, args = pickle.loads(data)
            theirs.sendall(pickle.dumps(getattr(echo, name)(*args)))
        os._exit(0)

    def call() -> Any:
        ours.sendall(pickle.dumps(("echo", (1,))))
        return pickle.loads(ours.recv(65536))

    return {"blocking": rate(call)}


def scale() -> dict[str, float]:
    system = Corral()
    actor, sizes = system.create(), []
    for thousand in range(1, 1101):
        system.get([actor.echo(i) for i in range(1000)])
        if thousand in (100, 1100):
            sizes.append(memory())
    seconds, actors = many(system, 500)
    return {
        "before": sizes[0],
        "after": sizes[1],
        "500": seconds,
        "500 memory": memory(),
        "500 calls": rate(lambda: system.get([actor.echo(1) for actor in actors]), 500),
    }


def slurm() -> dict[str, float]:
    """Measure from an actor on one node to an actor on the other."""
    import corral

    system = Corral("slurm", nodes=2)

    @corral.remote_class
    class Caller:
        def measure(self, callee: Any) -> dict[str, float]:
            near = Corral()
            return calls(near, callee)

    caller, callee = Caller(), system.create()
    assert len({actor["replica"] for actor in system.pool.status()["actors"]}) == 2
    figures: dict[str, float] = caller.measure(callee)
    return figures


if __name__ == "__main__":
    own = {"bare": bare, "scale": scale, "slurm": slurm}.get(sys.argv[1])
    print(json.dumps(own() if own else compare(sys.argv[1])))
