"""Averages the estimates that the samplers send."""

import os
import socket
import statistics

host = os.environ["CORRAL_HOSTS_TALLY"]
server = socket.create_server((host, int(os.environ["CORRAL_PORT_RESULTS"])))
estimates = []
while True:
    with server.accept()[0] as sampler, sampler.makefile() as lines:
        estimates.append(float(lines.readline()))
        print(f"mean of {len(estimates)}: {statistics.mean(estimates):.4f}")
