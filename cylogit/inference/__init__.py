"""Unpenalised fits with standard errors, intervals and tests."""

from cylogit.inference.fit import logit
from cylogit.inference.result import LikelihoodRatioTest, LogitResult
from cylogit.inference.table import Table

__all__ = ["LikelihoodRatioTest", "LogitResult", "Table", "logit"]
