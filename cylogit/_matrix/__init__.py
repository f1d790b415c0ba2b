"""The forms that X takes inside the library, and the sums over its rows that solvers ask for."""

from cylogit._matrix.forms import Csr, Floats, Matrix, Problem
from cylogit._matrix.losses import compressed, in_cache, make_loss

__all__ = ["Csr", "Floats", "Matrix", "Problem", "compressed", "in_cache", "make_loss"]
