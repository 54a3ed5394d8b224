"""Model search: run tries parameters for a function, a command or a Trainer, and keeps the best.

A trial script needs only get_next_parameter and the two report functions. These have the same names
as in NNI, and so do the engine's functions, which are for a strategy of your own.
"""

from corral._search.engine import (
    Engine,
    budget_exhausted,
    get_execution_engine,
    init_execution_engine,
    is_stopped_exec,
    list_models,
    query_available_resources,
    set_execution_engine,
    submit_models,
    wait_models,
)
from corral._search.experiment import Experiment, SearchFailedError, load, resume, run
from corral._search.model import Cause, Model
from corral._search.objective import Table
from corral._search.space import (
    choice,
    lognormal,
    loguniform,
    normal,
    qlognormal,
    qloguniform,
    qnormal,
    quniform,
    randint,
    uniform,
)
from corral._search.trial import (
    InvalidModelError,
    get_current_parameter,
    get_experiment_id,
    get_next_parameter,
    get_next_parameters,
    get_output_dir,
    get_seed,
    get_sequence_id,
    get_trial_id,
    merge_parameter,
    report_final_result,
    report_intermediate_result,
)

__all__ = [
    "Cause", "Engine", "Experiment", "InvalidModelError", "Model", "SearchFailedError", "Table",
    "budget_exhausted", "choice", "get_current_parameter", "get_execution_engine",
    "get_experiment_id", "get_next_parameter", "get_next_parameters", "get_output_dir", "get_seed",
    "get_sequence_id", "get_trial_id", "init_execution_engine", "is_stopped_exec", "list_models",
    "load", "lognormal", "loguniform", "merge_parameter", "normal", "qlognormal", "qloguniform",
    "qnormal", "query_available_resources", "quniform", "randint", "report_final_result",
    "report_intermediate_result", "resume", "run", "set_execution_engine", "submit_models",
    "uniform", "wait_models",
]  # fmt: skip
