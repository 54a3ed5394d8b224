"""Takes steps in lockstep over TCP, as a process group would, until it is told to finish."""

import os
import socket
import sys
import tempfile
import time
from pathlib import Path

from witness import acknowledge, finishing

from corral import train

sharded = sys.argv[1] == "true"
context = train.get_context()
rank, attempt = context.rank, context.attempt
store = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def contents(step):
    return f"{step:9}\n" * 500


def connect():
    if rank == 0:
        server = socket.create_server(store)
        train.barrier()
        return [server.accept()[0] for _ in range(context.world_size - 1)]
    train.barrier()
    return [socket.create_connection(store)]


def hear(peer):
    if word := peer.recv(1):
        return word
    raise ConnectionError("Connection closed by peer")


def goes_on():
    """Wait for every rank, and return rank 0's decision."""
    if rank != 0:
        peers[0].sendall(b"?")
        return hear(peers[0]) == b"y"
    word = b"n" if finishing() else b"y"
    for peer in peers:
        hear(peer)
    for peer in peers:
        peer.sendall(word)
    return word == b"y"


acknowledge("started")
step = 0
if folder := train.get_checkpoint():
    parts = [path.read_text() for path in folder.iterdir()]
    step, shards = int(parts[0][:9]), int(next(folder.iterdir()).suffix[1:])
    if parts != [contents(step)] * shards:
        acknowledge("wrong", text=f"{folder} is not the whole of step {step}")
acknowledge("resumed", rank=rank, attempt=attempt, step=step)
peers = connect()
while goes_on():
    step += 1
    time.sleep(0.03)
    if sharded or rank == 0:
        shards = context.world_size if sharded else 1
        with tempfile.TemporaryDirectory(dir=os.environ["CHAOS_OUTSIDE"]) as folder:
            Path(folder, f"{rank}.{shards}").write_text(contents(step))
            train.report({"step": step, "padding": "x" * 1000}, checkpoint=folder, sharded=sharded)
        acknowledge("saved", rank=rank, attempt=attempt, step=step, of=shards)
    if train.should_stop():
        sys.exit()
acknowledge("finished", rank=rank, attempt=attempt, of=context.world_size)
