"""Estimates pi from random points, and sends the estimate to the tally."""

import argparse
import math
import os
import random
import socket

parser = argparse.ArgumentParser()
parser.add_argument("--points", type=float, required=True)
points = int(parser.parse_args().points)
inside = sum(math.hypot(random.random(), random.random()) < 1 for _ in range(points))

# If the tally is not listening yet, this fails and Corral restarts this replica alone.
address = os.environ["CORRAL_HOSTS_TALLY"], int(os.environ["CORRAL_PORTS_TALLY_RESULTS"])
with socket.create_connection(address) as tally:
    tally.sendall(f"{4 * inside / points}\n".encode())
    tally.recv(1)  # it hangs up once the estimate is counted
