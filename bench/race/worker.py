"""The process that serves one package: `python -m bench.race.worker ENTRANT`.

It imports the package once and answers JSON requests, a line each. Every fit runs in a fork that
an alarm ends at the cutoff, so that a slow peer costs neither its full time nor a new import.
"""

import gc
import importlib
import importlib.metadata
import importlib.util
import json
import logging
import os
import signal
import sys
import warnings
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any, TextIO

import numpy as np
from scipy import sparse
from threadpoolctl import ThreadpoolController

from bench.peers import ENTRANTS
from bench.race.problem import Problem
from bench.timing import best_time

LONG_FIT = 3.0  # seconds; a fit that takes longer is timed once


def convert(problem: Problem, layout: str, keep_float32: bool) -> Problem:
    """Return the problem with a floating-point X in the layout that a peer asks for."""
    X = problem.X
    X = X.astype(X.dtype if keep_float32 and X.dtype == np.float32 else np.float64, copy=False)
    if layout in ("csr", "csc"):
        X = (sparse.csr_matrix if layout == "csr" else sparse.csc_matrix)(X)
    else:
        X = np.asarray(X.toarray() if sparse.issparse(X) else X, order="F" if layout == "F" else "C")
    return replace(problem, X=X)


@lru_cache(maxsize=1)
def load(folder: str, layout: str, keep_float32: bool) -> Problem:
    """Load a problem, as its user holds it unless a layout is named."""
    problem = Problem.load(Path(folder))
    return convert(problem, layout, keep_float32) if layout else problem


def rehearsal(problem: Problem, layout: str) -> Problem:
    """Return a tiny problem of the same types, on which Numba can compile."""
    X = np.random.default_rng(0).standard_normal((20, 3))
    tiny = replace(problem, X=X, y=(X[:, 0] > 0).astype(np.int64), Cs=np.array([1.0, 2.0]))
    return convert(tiny, layout, keep_float32=False)


def measure(lib: ModuleType, problem: Problem, request: dict[str, Any]) -> dict[str, Any]:
    """Fit once for the objective, then again for up to `budget` seconds for the best time."""
    prepare = ENTRANTS[request["entrant"]].prepare
    fit, read = prepare(lib, problem, request["tol"], request["threads"])
    signal.setitimer(signal.ITIMER_REAL, request["cutoff"])
    start = perf_counter()
    result = fit()
    seconds = perf_counter() - start
    signal.setitimer(signal.ITIMER_REAL, 0)
    if seconds < min(LONG_FIT, 8 * request["budget"]):
        seconds = min(seconds, best_time(fit, request["budget"], at_least=2 if seconds < 1 else 1))
    return {"seconds": seconds, "objective": problem.objective(*read(result)).tolist()}


def serve(lib: ModuleType, replies: TextIO) -> None:
    """Answer each request with one line: a measurement, an error or the lack of either."""
    pools = ThreadpoolController()
    for line in sys.stdin:
        request = json.loads(line)
        entrant = ENTRANTS[request["entrant"]]
        problem = load(request["folder"], request["layout"], entrant.float32)
        if entrant.compiles:
            entrant.prepare(lib, rehearsal(problem, request["layout"]), 1e-4, 1)[0]()
        gc.freeze()  # or a collection in the fork would copy every page of the imports
        if (child := os.fork()) == 0:
            try:
                pools.limit(limits=request["threads"] or None)
                reply = measure(lib, problem, request)
            except Exception as error:  # one entrant's failure must not end the race
                reply = {"error": repr(error)}
            print(json.dumps(reply), file=replies, flush=True)
            os._exit(0)
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            reply = {} if code == -signal.SIGALRM else {"error": f"exit status {code}"}
            print(json.dumps(reply), file=replies, flush=True)


def main(name: str) -> None:
    """Announce the package's version, or null if it is missing, and serve."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some peers print from C
    entrant = ENTRANTS[name]
    if not importlib.util.find_spec(entrant.module.partition(".")[0]):
        print("null", file=replies, flush=True)
        return
    lib = importlib.import_module(entrant.module)
    if name == "cylogit":
        version = "{} ({build} build)".format(lib.__version__, **lib.show_config())
    else:
        version = importlib.metadata.version(entrant.package)
        warnings.simplefilter("ignore")
        logging.disable()
    print(json.dumps(version), file=replies, flush=True)
    serve(lib, replies)


if __name__ == "__main__":
    main(sys.argv[1])
