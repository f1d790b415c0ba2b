"""scikit-learn's best case for a call: its fastest solver, at the loosest tolerance that gives the right answer."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from bench.timing import best_time

TOLERANCES = [10.0**-digits for digits in range(2, 11)]
LONG_CALL = 1.0  # seconds; a longer call is timed only once


def fastest(call: Callable[..., Any], is_right: Callable[[Any], bool], entrants: Sequence[dict]) -> tuple[str, float]:
    """The name and the seconds of the best `call(tol=..., **entrant)`. List the likeliest winner first."""
    name, least = "none is accurate enough", float("inf")
    with warnings.catch_warnings(action="ignore"):
        for entrant in entrants:
            for tol in TOLERANCES:
                run = partial(call, tol=tol, **entrant)
                start = perf_counter()
                result = run()
                seconds = perf_counter() - start
                if is_right(result):
                    seconds = min(seconds, best_time(run, at_least=2) if seconds < LONG_CALL else seconds)
                    if seconds < least:
                        name, least = "sklearn " + ", ".join(f"{k}={v}" for k, v in run.keywords.items()), seconds
                    break
                if seconds > max(least, LONG_CALL / 10):  # tighter is slower still
                    break
    return name, least
