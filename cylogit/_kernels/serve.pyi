from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from cylogit._matrix.forms import Floats, Matrix

SCORES: int
PROBABILITIES: int
LOG_PROBABILITIES: int
CLASS_INDICES: int

def is_ready(coef: object, intercept: object, classes: object) -> bool: ...
def predict(
    X: Matrix,
    coef: Floats,
    intercept: Floats,
    offset: Floats | None,
    output: int,
    threshold: float,
    count_threads: Callable[[], int],
) -> tuple[NDArray[Any], bool]: ...
def predict_row(estimator: object, row: object, offset: object) -> float | Floats | None: ...
