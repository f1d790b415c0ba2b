"""`logit` beside statsmodels: fits with standard errors, and the questions that follow a fit.

statsmodels has neither Firth's correction nor profile intervals for it, so there the peer is firthmodels, with Numba.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from firthmodels import FirthLogisticRegression

import cylogit
from bench.race.datasets import correlated
from bench.timing import Comparison, best_time


def compare(task: str, theirs: Callable[[], Any], ours: Callable[[], Any], peer: str = "statsmodels") -> Comparison:
    """Both return the same figures."""
    np.testing.assert_allclose(np.ravel(ours()), np.ravel(theirs()), rtol=1e-5, atol=1e-6 * (peer != "statsmodels"))
    return Comparison(task, peer, best_time(theirs, at_least=2), best_time(ours))


def compare_on(n_rows: int, n_columns: int) -> Iterator[Comparison]:
    X, y = correlated(n_rows, n_columns)
    Z, shape, rng = sm.add_constant(X), f"{n_rows:,} x {n_columns}", np.random.default_rng(0)
    groups = rng.integers(n_rows // 10, size=n_rows)
    three = y * rng.integers(1, 3, n_rows)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.array(list("abcde"))[groups % 5], y=y)
    formula = "y ~ " + " + ".join(["kind", *frame.columns[:n_columns]])

    def peer(**options: Any) -> Any:
        return sm.Logit(y, Z).fit(disp=0, **options)

    yield compare(f"fit and errors, {shape}", lambda: peer().bse, lambda: cylogit.logit(X, y).se)
    yield compare(f"fit and p-values, {shape}", lambda: peer().pvalues + 1, lambda: cylogit.logit(X, y).p + 1)
    yield compare(f"HC0, {shape}", lambda: peer(cov_type="HC0").bse, lambda: cylogit.logit(X, y, cov_type="HC0").se)
    yield compare(
        f"clustered, {shape}",
        lambda: peer(cov_type="cluster", cov_kwds={"groups": groups}).bse * np.sqrt(1 - n_columns / (n_rows - 1)),
        lambda: cylogit.logit(X, y, cov_type="cluster", groups=groups).se,
    )
    yield compare(
        f"three classes, {shape}", lambda: sm.MNLogit(three, Z).fit(disp=0).bse.T, lambda: cylogit.logit(X, three).se
    )
    yield compare(
        f"formula, {shape}",
        lambda: sm.Logit.from_formula(formula, frame).fit(disp=0).bse,
        lambda: cylogit.logit(formula, data=frame).se,
    )
    yield compare(
        f"fit and printed table, {shape}",
        lambda: bool(str(peer().summary())),
        lambda: bool(str(cylogit.logit(X, y))),
    )
    theirs, ours = peer(), cylogit.logit(X, y)
    yield compare(
        f"marginal effects, {shape}", lambda: theirs.get_margeff().margeff_se, lambda: ours.marginal_effects().se
    )
    yield compare(
        f"prediction intervals, {shape}",
        lambda: theirs.get_prediction(Z).conf_int()[:, 0],
        lambda: ours.predict_interval(X).low,
    )
    yield compare(f"predictions, {shape}", lambda: theirs.predict(Z), lambda: ours.predict(X))
    numbers = frame.iloc[:, :n_columns]
    with_ones = sm.add_constant(numbers)
    theirs, ours = sm.Logit(y, with_ones).fit(disp=0), cylogit.logit(numbers, y)
    yield compare(f"predictions, pandas, {shape}", lambda: theirs.predict(with_ones), lambda: ours.predict(numbers))
    theirs, ours = sm.Logit.from_formula(formula, frame).fit(disp=0), cylogit.logit(formula, data=frame)
    yield compare(f"predictions, formula, {shape}", lambda: theirs.predict(frame), lambda: ours.predict(frame))
    yield compare(
        f"marginal effects, formula, {shape}",
        lambda: theirs.get_margeff().margeff_se[-n_columns:],
        lambda: ours.marginal_effects().se[-n_columns:],
    )


def compare_refits(n_rows: int, n_columns: int) -> Iterator[Comparison]:
    X, y = correlated(n_rows, n_columns)
    shape = f"{n_rows:,} x {n_columns}"
    yield compare(
        f"Firth, {shape}",
        lambda: FirthLogisticRegression(backend="numba").fit(X, y).coef_,
        lambda: cylogit.logit(X, y, firth=True).coef[1:],
        "firthmodels",
    )
    for firth in (False, True):
        model = FirthLogisticRegression(backend="numba", penalty_weight=firth / 2)
        yield compare(
            f"{'Firth' if firth else 'fit'} and profile intervals, {shape}",
            lambda model=model: np.roll(model.fit(X, y).conf_int(method="pl"), 1, axis=0),
            lambda firth=firth: cylogit.logit(X, y, firth=firth).conf_int(method="profile"),
            "firthmodels",
        )


def compare_separated(n_rows: int, n_columns: int) -> Iterator[Comparison]:
    """statsmodels runs to its limit of steps, and names no column."""
    X, y = correlated(n_rows, n_columns)
    with_flag = np.column_stack([X, y * (np.arange(n_rows) % 7 == 0)])
    for kind, Z, labels in (("complete", X, X.sum(axis=1) > 0), ("quasi-complete", with_flag, y)):
        shape = f"{kind} separation, {n_rows:,} x {n_columns}"
        theirs, ours = partial(sm.Logit, labels * 1, sm.add_constant(Z)), partial(cylogit.logit, Z, labels)
        firth = partial(FirthLogisticRegression(backend="numba").fit, Z, labels)
        with warnings.catch_warnings(action="ignore"):
            their_seconds = best_time(lambda theirs=theirs: theirs().fit(disp=0, skip_hessian=True))
            yield Comparison(f"fit, {shape}", "statsmodels", their_seconds, best_time(ours))
            yield Comparison(f"Firth, {shape}", "firthmodels", best_time(firth), best_time(partial(ours, firth=True)))


def comparisons(data_folder: Path | None) -> Iterator[Comparison]:
    """All the data are synthetic."""
    yield from compare_on(500, 10)
    yield from compare_on(300_000, 20)
    for shape in ((60, 3), (500, 10), (20_000, 20)):
        yield from compare_refits(*shape)
    for shape in ((100, 4), (5000, 20)):
        yield from compare_separated(*shape)
