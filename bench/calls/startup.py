"""What a short script pays: a new interpreter, the import and one small fit."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.timing import Comparison, best_time

FIT = "LogisticRegression().fit([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1])"


def _time(module: str, rest: str) -> float:
    command = [sys.executable, "-c", f"from {module} import LogisticRegression\n{rest}"]
    return best_time(partial(subprocess.run, command, check=True), at_least=3)


def comparisons(data_folder: Path | None) -> Iterator[Comparison]:
    for task, rest in (("import", ""), ("import and fit", FIT)):
        yield Comparison(task, "scikit-learn", _time("sklearn.linear_model", rest), _time("cylogit", rest))
