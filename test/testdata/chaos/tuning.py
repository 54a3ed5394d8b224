"""Is a search of a function or, with the argument "trial", one trial of a command."""

import sys
import time

from witness import acknowledge, finishing

from corral import search


def objective(params):
    acknowledge("started", step=params["x"])
    search.report_intermediate_result(params["x"])
    if not finishing():
        time.sleep(0.15)
    acknowledge("saved", step=params["x"])
    return params["x"] + 0.5


if sys.argv[1] == "trial":
    search.report_final_result(objective(search.get_next_parameter()))
else:
    space = {"x": search.randint(0, int(sys.argv[1]))}
    options = {"strategy": "grid", "concurrency": 2, "nodes": 2, "max_retries": 100}
    search.run(objective, space, mode="max", name="chaos", resume=True, **options)
