import numpy as np
from numpy.typing import NDArray

from cylogit._matrix.forms import Floats

def whiten(gram: Floats, floor: Floats) -> tuple[Floats, int]: ...
def estimates_and_errors(theta: Floats, root: Floats, center: Floats, intercept: bool) -> tuple[Floats, Floats]: ...
def group_totals(
    groups: NDArray[np.intp], values: Floats, scales: Floats, n_groups: int
) -> tuple[NDArray[np.intp], Floats]: ...
