"""`fit_many` beside a loop over each peer that is installed; the fastest counts. Only statsmodels gives errors too."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import cylogit
from bench.timing import Comparison, best_time

N_FITS, N_ROWS, N_FEATURES = 2000, 200, 5
N_TIMED = 100  # a loop is timed on its first fits, and scaled up
TOLERANCES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)


def _liblinear(X: Any, y: Any, tol: float) -> Any:
    from liblinear import liblinearutil as lib
    from scipy.sparse import csr_matrix

    n, p = X.shape
    rows = csr_matrix((X.ravel(), np.tile(np.arange(p), n), np.arange(n + 1) * p), X.shape)
    model = lib.train(lib.problem(y, rows, bias=1), lib.parameter(f"-q -s 0 -B 1 -R -c 1e10 -e {tol}"))
    return np.array(model.w[: p + 1]) * (1 if model.label[0] == 1 else -1)


def _sklearn(solver: str, X: Any, y: Any, tol: float) -> Any:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=1e10, solver=solver, tol=tol).fit(X, y)
    return np.append(model.coef_, model.intercept_)


def _statsmodels(X: Any, y: Any, tol: float) -> Any:
    from statsmodels.discrete.discrete_model import Logit

    return Logit(y, np.column_stack([X, np.ones(len(X))]), check_rank=False).fit(tol=tol, disp=False).params


PEERS: dict[str, tuple[str, Callable[[Any, Any, float], Any]]] = {
    "liblinear": ("liblinear", _liblinear),
    "sklearn liblinear": ("sklearn", partial(_sklearn, "liblinear")),
    "sklearn lbfgs": ("sklearn", partial(_sklearn, "lbfgs")),
    "sklearn newton-cholesky": ("sklearn", partial(_sklearn, "newton-cholesky")),
    "statsmodels": ("statsmodels", _statsmodels),
}


def _loss(X: Any, y: Any, theta: Any) -> float:
    return np.logaddexp(0, (1 - 2 * y) * (X @ theta[:-1] + theta[-1])).sum()


def _compare(task: str, problems: list[tuple[Any, Any]], ours: Callable[[], Any]) -> Comparison:
    """Each peer runs at the loosest tolerance that is within 1e-6 of our loss on each of `problems`."""
    fits = ours()
    least = [_loss(*problem, np.append(fits.coef[b], fits.intercept[b])) for b, problem in enumerate(problems)]
    our_seconds, seconds = best_time(ours), {}
    for name, (module, fit) in PEERS.items():
        for tol in TOLERANCES if find_spec(module) else ():
            if all(
                abs(_loss(X, y, fit(X, y, tol)) / low - 1) <= 1e-6 for (X, y), low in zip(problems, least, strict=True)
            ):
                loop = best_time(lambda fit=fit, tol=tol: [fit(X, y, tol) for X, y in problems], 0.1, 2)
                seconds[name] = loop * len(fits) / len(problems)
                break
    peer = min(seconds, key=seconds.__getitem__)
    return Comparison(task, f"loop over {peer}", seconds[peer], our_seconds)


def comparisons(data_folder: Path | None) -> Iterator[Comparison]:
    """The loops get their rows already gathered."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_FITS, N_ROWS, N_FEATURES))
    slopes, noise = np.linspace(1, -1, N_FEATURES), rng.logistic(size=(N_FITS, N_ROWS))
    y, outcomes = (X @ slopes + noise > 0.5).astype(int), (X[0] @ slopes + noise > 0.5).astype(int)
    problems = list(zip(X[:N_TIMED], y[:N_TIMED], strict=True))
    yield _compare(f"{N_FITS:,} problems of {N_ROWS} x {N_FEATURES}", problems, partial(cylogit.fit_many, X, y))

    order = rng.permutation(y.size)
    table, groups = (X.reshape(-1, N_FEATURES)[order], y.ravel()[order]), order // N_ROWS
    yield _compare("the same as shuffled groups", problems, partial(cylogit.fit_many, *table, groups=groups))
    problems = [(X[0], outcome) for outcome in outcomes[:N_TIMED]]
    yield _compare(f"{N_FITS:,} outcomes", problems, partial(cylogit.fit_many, X[0], outcomes))

    counts = rng.multinomial(N_ROWS, np.full(N_ROWS, 1 / N_ROWS), N_FITS)
    problems = [(X[0].repeat(count, 0), y[0].repeat(count)) for count in counts[:N_TIMED]]
    yield _compare(f"{N_FITS:,} bootstrap draws", problems, partial(cylogit.fit_many, X[0], y[0], sample_weight=counts))
