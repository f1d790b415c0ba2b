"""The forms that X takes inside the library, and the sums over its rows that solvers ask for."""

from cylogit._matrix.forms import Csr, Floats, Matrix, Problem
from cylogit._matrix.losses import compressed, in_cache, is_mostly_centers
from cylogit._matrix.rowwise import total_weight
from cylogit._matrix.sharded import Sharded
from cylogit._matrix.sharded_loss import AnyLoss, ShardedLoss, column_moments, make_loss

__all__ = [
    "AnyLoss",
    "Csr",
    "Floats",
    "Matrix",
    "Problem",
    "Sharded",
    "ShardedLoss",
    "column_moments",
    "compressed",
    "in_cache",
    "is_mostly_centers",
    "make_loss",
    "total_weight",
]
