"""Minimisers of the penalised log loss."""

from cylogit._solvers.choose import null_C, solve, solve_path
from cylogit._solvers.spec import NonFiniteError, Penalty, Settings, Solution

__all__ = ["NonFiniteError", "Penalty", "Settings", "Solution", "null_C", "solve", "solve_path"]
