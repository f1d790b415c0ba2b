"""The figures of a whole fit: counts, log-likelihoods and information criteria."""

import math
from functools import cached_property

from cylogit._matrix import Floats, Sharded
from cylogit._matrix.rowwise import sum_rows, weight_and_count
from cylogit.inference import profile, sums
from cylogit.inference.estimate import Estimate
from cylogit.inference.rows import Rows


class Criteria:
    """The figures come from the outcomes and weights alone: on first use, or at once if the rows are Dask's."""

    def __init__(self, rows: Rows, fit: Estimate) -> None:
        self._rows, self._fit = rows, fit
        if isinstance(rows.problem.X, Sharded):  # its cluster may be gone by the time of the first use
            _ = self._constant, self._null_loss

    @cached_property
    def _outcomes(self) -> tuple[Floats, float]:
        return sum_rows(sums.outcome_sums, self._rows.problem)

    @cached_property
    def _constant(self) -> float:
        trials = self._rows.trials
        return 0.0 if trials is None else sum_rows(sums.binomial_constant, self._rows.problem, along=[trials])

    @cached_property
    def _null_loss(self) -> float:
        return profile.null_loss(self._rows.problem, self._fit.point.intercept, self._outcomes[0])

    @property
    def nobs(self) -> int:
        """The number of rows of positive weight."""
        return weight_and_count(self._rows.problem)[1]

    @property
    def rank(self) -> int:
        """The number of coefficients that are not aliased."""
        return int(self._fit.active.sum())

    @property
    def df_model(self) -> int:
        """`rank`, less the intercepts."""
        return self.rank - self._fit.point.intercept * (self._rows.problem.n_classes - 1)

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom."""
        return self.nobs * (self._rows.problem.n_classes - 1) - self.rank

    @property
    def loglik(self) -> float:
        """The log-likelihood, without Firth's penalty. For counts it includes the binomial coefficients."""
        return float(self._constant - self._fit.loss)

    @property
    def loglik_penalized(self) -> float:
        """`loglik`, plus half the log determinant of the information in a Firth fit."""
        return self.loglik + float(self._fit.penalty or 0.0)

    @property
    def null_loglik(self) -> float:
        """The log-likelihood of the model with only the intercept and the offset."""
        return self._constant - self._null_loss

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from a model that fits every row exactly."""
        return max(2 * float(self._fit.loss + self._outcomes[1]), 0.0)

    @property
    def null_deviance(self) -> float:
        """The deviance of the model with only the intercept and the offset."""
        return max(2 * (self._null_loss + self._outcomes[1]), 0.0)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.rank - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with `nobs` as the sample size."""
        return math.log(self.nobs) * self.rank - 2 * self.loglik

    @property
    def pseudo_r2(self) -> float:
        """McFadden's R squared. Counts give the same value as one row for each trial."""
        return 1 - float(self._fit.loss) / self._null_loss if self._null_loss else math.nan
