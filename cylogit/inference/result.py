"""What `logit` returns."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cylogit import plots
from cylogit._input import parameters
from cylogit._input.arrays import is_dask
from cylogit._input.lazy import check_lazy_columns, predict_blocks
from cylogit._kernels import algebra
from cylogit._matrix import Floats, Matrix
from cylogit._matrix.sharded import Sharded, as_array, map_blocks
from cylogit._solvers.separation import describe, listing
from cylogit._warnings import warn
from cylogit.inference import effects, profile
from cylogit.inference.criteria import Criteria
from cylogit.inference.estimate import Estimate, limits
from cylogit.inference.prediction import Predictor
from cylogit.inference.rows import Rows
from cylogit.inference.table import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_METHODS = {"wald": "Wald", "profile": "profile likelihood (p-values: Wald)"}


class LikelihoodRatioTest(NamedTuple):
    """What `LogitResult.lr_test` returns.

    Attributes
    ----------
    statistic : float
        Twice the gain in log-likelihood.
    df : int
    p : float
        From the chi-squared distribution.
    """

    statistic: float
    df: int
    p: float


def _two_sided(z: Floats) -> Floats:
    return np.array(list(map(math.erfc, abs(z * math.sqrt(0.5)).ravel().tolist()))).reshape(z.shape)


def _ratio(estimates: Floats, errors: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return estimates / errors


def _critical_value(level: float) -> float:
    from statistics import NormalDist

    return -NormalDist().inv_cdf((1 - parameters.number("level", level, 0, 1, "()")) / 2)


def _test(statistic: float, df: int) -> LikelihoodRatioTest:
    from scipy.special import chdtrc

    statistic = max(float(statistic), 0.0)
    return LikelihoodRatioTest(statistic, df, float(chdtrc(df, statistic)))


class LogitResult(Criteria):
    """A fit for inference, made by `cylogit.logit`. Print it for the table.

    With K > 2 classes, `coef`, `se`, `z` and `p` have one row for each class but the first, and `cov` goes class by
    class. An aliased coefficient is NaN. One that separation leaves without an estimate is infinite, or NaN if even its
    sign is open. Neither has an error or a p-value.

    Attributes
    ----------
    coef, se : arrays of shape (k,) or (K - 1, k)
        The estimates, with the intercept first, and their standard errors.
    classes : array of shape (K,)
        Of two, ``classes[1]`` is the event.
    cov_type : str
    n_clusters : int or None
    firth, converged : bool
    """

    def __init__(self, rows: Rows, fit: Estimate, root: Floats, cov_type: str, n_clusters: int | None) -> None:
        super().__init__(rows, fit)
        self._root = root
        self.classes, self.cov_type, self.n_clusters = rows.classes, cov_type, n_clusters
        self.firth, self.converged = fit.penalty is not None, fit.converged
        self._width = 1 if rows.formula is not None and not rows.formula.names else fit.point.theta.shape[1]
        coef, se = algebra.estimates_and_errors(fit.point.theta, root, fit.point.center, fit.point.intercept)
        if fit.null is not None:
            limit = limits(fit)
            coef, se = np.where(limit == 0, coef, limit), np.where(limit == 0, se, np.nan)
        self.coef, self.se = self._shaped(coef), self._shaped(se)

    def _shaped(self, values: NDArray[Any]) -> NDArray[Any]:
        """One entry a parameter, as users see them."""
        if len(values) == self._width:
            return values
        shaped = values.reshape(self._fit.point.theta.shape + values.shape[1:])[:, : self._width]
        return shaped[0] if len(shaped) == 1 else shaped

    @cached_property
    def names(self) -> NDArray[np.object_]:
        """The name of each coefficient."""
        return np.array((["Intercept"] * self._fit.point.intercept + self._rows.schema.names)[: self._width], object)

    @cached_property
    def cov(self) -> Floats:
        """The covariance of ``coef.ravel()``."""
        root = self._shaped(self._fit.point.uncentred(self._root)).reshape(self.coef.size, self._root.shape[1])
        unknown = np.isnan(self.se.ravel())
        return np.where(unknown | unknown[:, None], np.nan, root @ root.T)

    @property
    def z(self) -> Floats:
        """Each estimate over its standard error."""
        return _ratio(self.coef, self.se)

    @property
    def p(self) -> Floats:
        """The two-sided p-value of each `z`."""
        return _two_sided(self.z)

    @property
    def aliased(self) -> list[str]:
        """The columns that are combinations of earlier ones, and so were left out."""
        return [] if self._fit.aliased is None else list(self.names[self._fit.aliased[: self._width]])

    @property
    def separated(self) -> list[str]:
        """The columns that separate the classes."""
        columns = () if self._fit.separation is None else self._fit.separation.blamed
        return [self.names[j + self._fit.point.intercept] for j in columns]

    def _trust_the_likelihood(self, what: str) -> None:
        if self.cov_type != "classical":
            warn(UserWarning(f"{what} takes the likelihood as it stands, and ignores cov_type={self.cov_type!r}."))

    def conf_int(self, level: float = 0.95, method: str = "wald") -> Floats:
        """Confidence intervals, of shape ``coef.shape + (2,)``.

        Parameters
        ----------
        level : float
        method : {"wald", "profile"}
            A profile interval holds the values that a likelihood-ratio test does not reject. It uses the penalised
            likelihood of a Firth fit, and has an infinite end for a separating column.
        """
        z = _critical_value(level)
        if parameters.choice("method", method, _METHODS) == "wald":
            return self.coef[..., None] + self.se[..., None] * [-z, z]
        self._trust_the_likelihood("A profile interval")
        return self._shaped(profile.profile_intervals(self._rows.checked_likelihood(self._fit), self._fit, z))

    def _labels(self, names: Any, first_class: int = 1) -> dict[str, list[Any]]:
        if len(self.classes) == 2:
            return {"term": list(names)}
        classes = self.classes[first_class:].tolist()
        return {"class": [label for label in classes for _ in names], "term": list(names) * len(classes)}

    def _about(self) -> str:
        outcome = "y" if self._rows.formula is None else self._rows.formula.outcome
        first, second = self.classes[:2].tolist()
        if len(self.classes) > 2:
            return f"Each class of {outcome} is against the reference, {first!r}."
        if self._rows.trials is not None:
            return f"The event is a success, which {outcome} counts."
        return f"The event is {outcome} = {second!r}, against {first!r}."

    def _errors(self, level: float, method: str) -> str:
        kind = f"clustered in {self.n_clusters:,} groups" if self.n_clusters else self.cov_type
        return f"Standard errors: {kind}. Intervals: {100 * level:g}% {_METHODS[method]}."

    def _separation_note(self) -> str:
        complete = self._fit.separation is not None and self._fit.separation.complete
        lost = np.isnan(self.se).reshape(-1, self._width).any(axis=0)
        rest = [name for name in self.names[lost] if name not in {*self.separated, *self.aliased}]
        also = f" Nor is there one for {listing(rest)}." if rest and not complete else ""
        return f"{describe(self.separated, complete)}{also} Use firth=True for finite estimates, or a penalty."

    def _notes(self) -> list[str]:
        notes = [f"Left out, as combinations of earlier columns: {listing(self.aliased)}."] if self.aliased else []
        notes += [] if self._fit.separation is None else [self._separation_note()]
        return notes + ([] if self.converged else ["The fit did not converge."])

    def summary(self, level: float = 0.95, method: str = "wald") -> Table:
        """The table of coefficients, under the figures of the whole fit.

        Parameters
        ----------
        level : float
        method : {"wald", "profile"}
            As in `conf_int`.

        Returns
        -------
        Table
            ``coef``, ``se``, ``z``, ``p``, ``low`` and ``high``.
        """
        low, high = np.moveaxis(self.conf_int(level, method), -1, 0)
        title = "Logistic regression" if len(self.classes) == 2 else "Multinomial logistic regression"
        title += " with Firth's correction" * self.firth
        weight = "" if self._rows.problem.weight is None else f" of total weight {self._outcomes[0].sum():,.10g}"
        heading = [
            f"{title} on {self.nobs:,} rows{weight}. {self._about()}",
            f"Log-likelihood {self.loglik:.2f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}, "
            f"McFadden's pseudo R2 {self.pseudo_r2:.4f}.",
            f"Deviance {self.deviance:.2f} on {self.df_resid:,} df; "
            f"null deviance {self.null_deviance:.2f} on {self.df_resid + self.df_model:,} df.",
        ]
        if self.df_model and not self.firth and self.cov_type == "classical":
            statistic, df, p = self.lr_test()
            shown = f"= {p:.3g}" if p > 1e-300 else "< 1e-300"
            heading.append(f"Likelihood ratio against the null model: {statistic:.2f} on {df} df, p {shown}.")
        columns = {"coef": self.coef, "se": self.se, "z": self.z, "p": self.p, "low": low, "high": high}
        return Table(self._labels(self.names), columns, [*heading, self._errors(level, method)], self._notes())

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def to_frame(self, backend: str = "pandas") -> Any:
        """The table of coefficients as a data frame.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}
        """
        return self.summary().to_frame(backend)

    def odds_ratios(self, level: float = 0.95, method: str = "wald") -> Table:
        """exp(coef), with its intervals.

        Parameters
        ----------
        level : float
        method : {"wald", "profile"}
            As in `conf_int`.

        Returns
        -------
        Table
            ``odds_ratio``, ``low``, ``high`` and ``p``.
        """
        with np.errstate(over="ignore"):
            ratios, (low, high) = np.exp(self.coef), np.exp(np.moveaxis(self.conf_int(level, method), -1, 0))
        heading = [f"Odds ratios. {self._about()}", self._errors(level, method)]
        columns = {"odds_ratio": ratios, "low": low, "high": high, "p": self.p}
        return Table(self._labels(self.names), columns, heading, self._notes())

    def plot(self, level: float = 0.95, method: str = "wald", ax: "Axes | None" = None) -> "Axes":
        """Draw the odds ratios but the intercept's as a forest plot.

        Parameters
        ----------
        level : float
        method : {"wald", "profile"}
            As in `conf_int`.
        ax : matplotlib.axes.Axes, optional
            A new figure by default.

        Returns
        -------
        matplotlib.axes.Axes
        """
        table = self.odds_ratios(level, method)
        rows = np.flatnonzero(np.arange(len(table)) % self._width >= self._fit.point.intercept)
        names = [": ".join(str(labels[row]) for labels in table.labels.values()) for row in rows.tolist()]
        label = f"odds ratio, with its {100 * level:g}% interval\n{self._about()}"
        return plots.forest(names, table.odds_ratio[rows], table.low[rows], table.high[rows], label, ax)

    def marginal_effects(self, level: float = 0.95, discrete: bool = False) -> Table:
        """Average marginal effects on the probability: ``effect``, ``se``, ``z``, ``p``, ``low`` and ``high``.

        A number gets its mean slope, and a category the mean change from its first level. With a formula there is one
        effect for each variable, through all of its terms.

        Parameters
        ----------
        level : float
        discrete : bool
            Give numeric columns that hold only 0 and 1 the change from 0 to 1, not the slope.

        Returns
        -------
        Table
        """
        z, discrete = _critical_value(level), parameters.flag("discrete", discrete)
        rows, point = self._rows, self._fit.point
        problem = rows.checked(self._fit)
        if rows.formula is None:
            found = list(effects.column_effects(problem, point, rows.schema, discrete))
        else:
            found = list(effects.variable_effects(problem, point, rows.formula, discrete))
        effect, se = (values[len(values) == 2 :] for values in effects.averaged(found, problem, self._fit, self._root))
        ratio = _ratio(effect, se)
        columns = {"effect": effect, "se": se, "z": ratio, "p": _two_sided(ratio)}
        columns |= {"low": effect - z * se, "high": effect + z * se}
        about = f" {self._about()}" if len(self.classes) == 2 else ""
        heading = [f"Average marginal effects on the probability.{about}", self._errors(level, "wald")]
        return Table(self._labels([item.name for item in found], 0), columns, heading, self._notes())

    def lr_test(self, smaller: "LogitResult | None" = None) -> LikelihoodRatioTest:
        """Test this model against a smaller one, fitted to the same rows, or by default against the null model.

        For Firth fits it compares penalised likelihoods, both under this model's penalty.

        Parameters
        ----------
        smaller : LogitResult, optional

        Returns
        -------
        LikelihoodRatioTest
        """
        self._trust_the_likelihood("A likelihood-ratio test")
        if smaller is not None and not isinstance(smaller, LogitResult):
            raise TypeError(f"lr_test takes another result of logit; got {type(smaller).__name__}.")
        df = self.df_model if smaller is None else self.rank - smaller.rank
        if df <= 0:
            raise ValueError("The smaller model must have fewer coefficients than this one: larger.lr_test(smaller).")
        if smaller is None and not self.firth:
            return _test(2 * (self._null_loss - self._fit.loss), df)
        likelihood, point = self._rows.checked_likelihood(self._fit), self._fit.point
        if smaller is None:
            columns = np.eye(point.theta.shape[1], int(point.intercept))
            start = np.zeros(len(point.theta) * point.intercept)
        else:
            columns = profile.nested_columns(
                likelihood, self._fit, smaller._rows.checked_likelihood(smaller._fit), smaller._fit
            )
            if not self.firth:
                return _test(2 * (smaller._fit.loss - self._fit.loss), df)
            start = smaller._fit.point.theta.ravel()[smaller._fit.active]
        return _test(profile.penalised_statistic(likelihood, self._fit, columns, start), df)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._rows, self._fit, self._fit.point.n_threads)

    def _rows_to_predict(self, new: Any, offset: Any) -> tuple[Matrix, Floats | None]:
        if new is not None:
            return self._predictor.read(new, offset)
        if offset is not None:
            raise ValueError("offset= goes with new rows. The training rows keep their own.")
        problem = self._rows.checked(self._fit)
        return problem.X, problem.offset

    def predict(self, new: Any = None, *, offset: Any = None) -> Floats:
        """The event's probability for each row, or with K > 2 classes an array of shape (n, K).

        Parameters
        ----------
        new : array, sparse matrix or data frame, optional
            Rows in the form that was fitted; the training rows by default. Dask rows give a lazy Dask array.
        offset : array, optional
            Needed if the fit was given one as an array.
        """
        width = None if len(self.classes) == 2 else len(self.classes)
        if type(new) is not np.ndarray and is_dask(new):
            if self._rows.formula is not None:
                raise TypeError("A model fitted with a formula predicts only on a frame in memory.")
            check_lazy_columns(new, self._rows.schema, "this logit fit")
            self._predictor.check_offset(offset)
            return predict_blocks(Predictor(self._rows, self._fit, n_threads=1), new, offset, width, float)
        X, offset = self._rows_to_predict(new, offset)
        if isinstance(X, Sharded):
            return as_array(map_blocks(self._predictor.probabilities, X, offset), width, float)
        return self._predictor.probabilities(X, offset)

    def predict_interval(self, new: Any = None, *, offset: Any = None, level: float = 0.95) -> Table:
        """`predict` as ``probability``, with its ``se`` and a confidence interval from ``low`` to ``high``.

        The interval is symmetric in the log odds. It is NaN for a row whose probability the data do not determine.

        Parameters
        ----------
        new, offset
            As in `predict`, but in memory.
        level : float

        Returns
        -------
        Table
        """
        z, (X, offset) = _critical_value(level), self._rows_to_predict(new, offset)
        if isinstance(X, Sharded):
            raise TypeError("predict_interval makes a table in memory, so after a fit on Dask input it needs new rows.")
        labels, classes = {}, self.classes.tolist()
        if len(classes) > 2:
            labels = {"row": np.arange(X.shape[0]).repeat(len(classes)).tolist(), "class": classes * X.shape[0]}
        return Table(labels, self._predictor.intervals(X, offset, self._root, z), [self._errors(level, "wald")])
