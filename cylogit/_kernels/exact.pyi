from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._matrix.forms import Floats, Matrix

_Indices = NDArray[np.intp]
_Heartbeat = Callable[[], object] | None

FIRST_DRAWS: float
SAFETY: float
CERTAIN_SHARE: float
FAR: float
BEAT: float

class Status(IntEnum):
    CONVERGED = 0
    OUT_OF_STEPS = 1
    STALLED = 2
    NOT_FINITE = 3
    UNDERFLOW = 4
    BAD_START = 5

class Cholesky:
    def __init__(self, capacity: int) -> None: ...
    def root(self, matrix: Floats) -> Floats | None: ...
    def divide_by_root(self, values: Floats) -> Floats: ...

class Pulse:
    heartbeat: _Heartbeat

class Loss:
    pulse: Pulse
    width: int
    n_outputs: int
    size: int
    intercept: bool
    center: Floats
    class_totals: Floats
    curvatures: Floats | None
    mean_offset: float
    swing: float
    pass_work: float
    hessian_work: float
    def __init__(self, n_features: int, n_outputs: int, intercept: bool, heartbeat: _Heartbeat = None) -> None: ...
    def work_of_hessian(self, draws: float) -> float: ...
    def intercept_curvatures(self) -> Floats: ...
    def null_model(self) -> tuple[Floats, float]: ...
    def coefficients(self, theta: Floats) -> tuple[Floats, Floats]: ...

class RowLoss(Loss):
    X: Matrix
    y: Floats
    weight: Floats | None
    offset: Floats | None
    temper: Floats | None
    chosen: _Indices | None
    n_threads: int
    n_rows: int
    def __init__(
        self,
        X: Matrix,
        y: Floats,
        n_outputs: int,
        weight: Floats | None,
        offset: Floats | None,
        chosen: _Indices | None,
        intercept: bool,
        center: Floats | bool,
        n_threads: int,
        heartbeat: _Heartbeat = None,
        temper: Floats | None = None,
    ) -> None: ...
    def evaluate(self, theta: Floats) -> tuple[float, Floats]: ...
    def hessian(self, theta: Floats | None) -> Floats: ...
    def gram(self, row_weights: Floats) -> Floats: ...
    def product(self, vectors: Floats, squared: bool = False) -> Floats: ...
    def correlate(self, vectors: Floats, squared: bool = False) -> Floats: ...
    def moments(self, squared: bool) -> Floats: ...
    def diagonal(self) -> Floats: ...
    def largest_leverage(self) -> float: ...
    def row_curvatures(self) -> Floats: ...
    def subset(self, positions: _Indices, scales: Floats) -> RowLoss: ...
    def on_matrix(self, X: Matrix, center: Floats, same_rows: bool = False) -> RowLoss: ...
    def tempered(self, temper: Floats, offset: Floats) -> RowLoss: ...
    def far_columns(self) -> list[tuple[int, float, bool]]: ...
    def thinned(self, rates: Floats) -> RowLoss: ...

class SmallLoss(Loss):
    @staticmethod
    def of(loss: RowLoss) -> SmallLoss: ...

class Compressor:
    def __init__(self, loss: RowLoss) -> None: ...
    def density(self) -> float: ...
    def arrays(self, most_values: int) -> tuple[Floats, NDArray[np.int32], NDArray[np.int64]] | None: ...

class DualAscent:
    leverage: float
    theta: Floats
    def __init__(self, loss: RowLoss, ridge: float) -> None: ...
    def epoch(self) -> float: ...
    def penalty(self) -> float: ...
    def certify(self, margins: Floats) -> tuple[float, float]: ...

class ColumnLoss(Loss):
    residuals: Floats
    def __init__(self, whole: RowLoss) -> None: ...
    def extend(self, features: _Indices, allocate: Callable[[int], Floats] | None = None) -> None: ...

class Model:
    loss: Loss
    price: float
    least_pivot: float
    def move_to(self, loss: Loss, keep: bool, overweight: float = 0) -> None: ...

class QuasiNewton(Model):
    def __init__(self, loss: Loss, ridge: Floats) -> None: ...

class LowRankQuasiNewton(Model):
    def __init__(
        self, loss: Loss, ridge: Floats, sketch: Callable[[Floats], tuple[Any, ...]], doubt: float
    ) -> None: ...

class ProximalQuasiNewton(Model):
    def __init__(
        self,
        loss: Loss,
        ridge: Floats,
        sketch: Callable[[Floats], tuple[Any, ...]],
        doubt: float,
        lasso: Floats,
        lower: Floats | None,
        upper: Floats | None,
    ) -> None: ...

class Proximal(Model):
    def __init__(
        self, loss: Loss, ridge: Floats, lasso: Floats, lower: Floats | None, upper: Floats | None
    ) -> None: ...

class ColumnProximal(Proximal):
    def expected_residuals(self) -> Floats: ...

class Newton:
    model: Model
    least_rate: float
    objective: float
    loss_value: float
    n_steps: int
    suspect: bool
    ill_scaled: bool
    certified: bool
    def __init__(self, model: Model) -> None: ...
    def minimise(self, theta: Floats, tol: float, max_steps: int, ceiling: float = ..., floor: float = 0) -> int: ...
    def renew(self, theta: Floats, draws: float) -> None: ...

def factor_work(size: float) -> float: ...

class Verdict(IntEnum):
    FITTED = 0
    ONE_CLASS = 1
    SEPARATED = 2
    SINGULAR = 3
    UNFINISHED = 4
    WILD_DATA = 5
    NO_ROWS = 6
    UNDECIDED = 7

def rows_by_group(group_of_row: _Indices, n_groups: int) -> tuple[_Indices, _Indices]: ...
def fit_batch(
    X: NDArray[Any],
    y: Floats,
    weight: Floats | None,
    order: _Indices | None,
    starts: _Indices | None,
    capacity: int,
    ridge: float,
    intercept: bool,
    tol: float,
    max_steps: int,
    n_threads: int,
    theta: Floats,
    errors: Floats,
    verdicts: NDArray[np.int8],
) -> None: ...
def eigen(matrix: Floats) -> tuple[Floats, Floats]: ...
def strongest_pulls(gradients: Floats, up: Floats, down: Floats, n_outputs: int) -> Floats: ...

class FirthLoss(Loss):
    def __init__(self, plain: RowLoss) -> None: ...

class LevelSearch:
    value: float
    def __init__(self, loss: Loss, origin: Floats, axes: Floats) -> None: ...
    def descend(self, most_drift: float = ...) -> tuple[Floats | None, bool]: ...
    def reaches(self, pulls: Floats, rise: float) -> Floats: ...
