"""Minimisers of the penalised log loss."""

from cylogit._solvers.spec import NonFiniteError, Penalty, Settings, Solution

__all__ = ["NonFiniteError", "Penalty", "Settings", "Solution"]
