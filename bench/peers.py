"""How each entrant of the race states the objective, and which problems it can take.

A `prepare` function gets the entrant's imported module, a problem, a tolerance and a thread
count. It returns the call to time, and a function that reads coefficients from that call's result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from scipy import sparse

from bench.race.problem import Problem

Prepared = tuple[Callable[[], Any], Callable[[Any], tuple[Any, Any]]]
NO_LIMIT = 100_000  # iterations: only the tolerance or the race's clock stops a peer
WIDEST_HESSIAN = 5500


def _coefficients(model: Any) -> tuple[Any, Any]:
    return model.coef_, getattr(model, "intercept_", 0.0)


def _stacked(points: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    return [coef for coef, _ in points], [intercept for _, intercept in points]


def _cylogit(lib: ModuleType, p: Problem, tol: float, threads: int) -> Prepared:
    settings = {"l1_ratio": p.l1_ratio, "fit_intercept": p.fit_intercept}
    if threads:
        settings["n_jobs"] = threads
    if p.is_path:
        fit = partial(lib.logistic_path, p.X, p.y, Cs=p.Cs, **settings)
        return fit, lambda path: (path.coefs, path.intercepts)
    model = lib.LogisticRegression(C=p.C, **settings)
    return partial(model.fit, p.X, p.y, p.weights), _coefficients


def _sklearn(solver: str, lib: ModuleType, p: Problem, tol: float, threads: int) -> Prepared:
    model = lib.LogisticRegression(
        C=p.C,
        l1_ratio=p.l1_ratio,
        fit_intercept=p.fit_intercept,
        solver=solver,
        tol=tol,
        max_iter=NO_LIMIT,
        random_state=0,
    )
    if lib.__name__.startswith("sklearnex"):
        model.n_jobs = threads
    return partial(model.fit, p.X, p.y, p.weights), _coefficients


def _liblinear(solver: int, lib: ModuleType, p: Problem, tol: float, threads: int) -> Prepared:
    rows = lib.problem(p.y, p.X, bias=1 if p.fit_intercept else -1)  # its own layout: not timed
    options = f"-q -s {solver} -e {tol}" + " -B 1 -R" * p.fit_intercept
    parameters = [lib.parameter(f"{options} -c {C}") for C in p.Cs]

    def read(model: Any) -> tuple[Any, Any]:
        width = p.X.shape[1]
        w = np.ctypeslib.as_array(model.w, (width + p.fit_intercept,))
        w = w * (1 if model.label[0] == 1 else -1)
        return w[:width], w[width:]

    return (
        lambda: [lib.train(rows, parameter) for parameter in parameters],
        lambda models: _stacked([read(model) for model in models]),
    )


def _glmnet(lib: ModuleType, p: Problem, tol: float, threads: int) -> Prepared:
    model = lib.LogitNet(
        alpha=p.l1_ratio,
        lambda_path=p.lambdas,
        standardize=False,
        fit_intercept=p.fit_intercept,
        n_splits=0,
        tol=tol,
        max_iter=100 * NO_LIMIT,
    )
    fit = partial(model.fit, p.X, p.y, p.weights)
    return fit, lambda m: (m.coef_path_.transpose(2, 0, 1), m.intercept_path_.T)


def _adelie(lib: ModuleType, p: Problem, tol: float, threads: int) -> Prepared:
    wrap = lib.matrix.sparse if sparse.issparse(p.X) else lib.matrix.dense
    fit = partial(
        lib.grpnet,
        wrap(p.X, method="naive", n_threads=threads),
        lib.glm.binomial(p.y.astype(np.float64), weights=p.weights),
        alpha=p.l1_ratio,
        lmda_path=p.lambdas,
        intercept=p.fit_intercept,
        tol=tol,
        irls_tol=tol,
        early_exit=False,
        n_threads=threads,
        progress_bar=False,
    )
    return fit, lambda state: (state.betas.toarray(), state.intercepts)


def _glum(lib: ModuleType, p: Problem, tol: float, threads: int) -> Prepared:
    model = lib.GeneralizedLinearRegressor(
        family="binomial",
        alpha=p.lambdas.tolist() if p.is_path else p.lambdas.item(),
        alpha_search=p.is_path,
        l1_ratio=p.l1_ratio,
        fit_intercept=p.fit_intercept,
        gradient_tol=tol,
        max_iter=NO_LIMIT,
    )
    fit = partial(model.fit, p.X, p.y, sample_weight=p.weights)
    return fit, (lambda m: (m.coef_path_, m.intercept_path_)) if p.is_path else _coefficients


def _skglm(lib: ModuleType, p: Problem, tol: float, threads: int) -> Prepared:
    def fit() -> list[tuple[Any, Any]]:
        model = lib.SparseLogisticRegression(
            l1_ratio=p.l1_ratio,
            fit_intercept=p.fit_intercept,
            tol=tol,
            max_iter=200,
            warm_start=True,
        )
        return [_coefficients(model.set_params(alpha=lam).fit(p.X, p.y)) for lam in p.lambdas]

    return fit, _stacked


def _cyanure(lib: ModuleType, p: Problem, tol: float, threads: int) -> Prepared:
    lam = p.lambdas.item()
    model = lib.Classifier(
        loss="logistic",
        penalty={0.0: "l2", 1.0: "l1"}.get(p.l1_ratio, "elasticnet"),
        lambda_1=lam * (p.l1_ratio or 1),
        lambda_2=lam * (1 - p.l1_ratio),
        fit_intercept=p.fit_intercept,
        tol=tol,
        max_iter=NO_LIMIT // 10,
        n_threads=threads,
        verbose=False,
    )
    return partial(model.fit, p.X, p.y), lambda m: (m.coef_.T, getattr(m, "intercept_", 0.0))


def _snapml(lib: ModuleType, p: Problem, tol: float, threads: int) -> Prepared:
    model = lib.LogisticRegression(regularizer=1 / p.C, tol=tol, max_iter=NO_LIMIT, n_jobs=threads)
    return partial(model.fit, p.X, p.y), _coefficients


def needs(p: Problem) -> set[str]:
    """Name what an entrant must be able to do to take the problem."""
    traits = {
        "ridge": p.l1_ratio == 0,
        "lasso": p.l1_ratio == 1,
        "enet": 0 < p.l1_ratio < 1,
        "intercept": p.fit_intercept,
        "classes": p.n_classes > 2,
        "weights": p.weights is not None,
        "path": p.is_path,
        "wide": p.X.shape[1] * (p.n_classes if p.n_classes > 2 else 1) > WIDEST_HESSIAN,
    }
    return {trait for trait, present in traits.items() if present}


@dataclass(frozen=True)
class Entrant:
    """One solver of one package."""

    package: str  # the name that pip knows
    module: str
    prepare: Callable[[ModuleType, Problem, float, int], Prepared]
    lacks: str = ""  # the words of `needs` that it cannot do
    layouts: str = ""  # those worth trying, of C, F, csr and csc
    loose: float = 1e-2  # the tolerance at which a search starts
    tight: float = 1e-10  # the one at which it ends
    threaded: bool = True
    float32: bool = True  # if not, it gets float32 data as float64
    compiles: bool = False  # with Numba, on its first fit


def _sklearn_entrant(solver: str, lacks: str, layouts: str = "C csr") -> Entrant:
    prepare = partial(_sklearn, solver)
    return Entrant("scikit-learn", "sklearn.linear_model", prepare, f"path {lacks}", layouts)


def _liblinear_entrant(solver: int, lacks: str, loose: float) -> Entrant:
    return Entrant(
        "liblinear-official",
        "liblinear.liblinearutil",
        partial(_liblinear, solver),
        f"enet classes weights {lacks}",
        "csr",
        loose,
        loose * 1e-8,
        threaded=False,
        float32=False,
        compiles=True,
    )


PEERS = {
    "sklearnex lbfgs": Entrant(
        "scikit-learn-intelex",
        "sklearnex.linear_model",
        partial(_sklearn, "lbfgs"),
        "lasso enet path weights",  # with weights or sparse data it calls scikit-learn
        "C F",
        loose=1e3,
        tight=1e-7,
    ),
    "liblinear primal": _liblinear_entrant(0, "lasso", 1e-2),
    "liblinear dual": _liblinear_entrant(7, "lasso intercept", 10),
    "liblinear l1": _liblinear_entrant(6, "ridge", 1e-2),
    "glum": Entrant("glum", "glum", _glum, "classes wide", "F csc"),
    "sklearn newton-cholesky": _sklearn_entrant("newton-cholesky", "lasso enet wide", "C F csr csc"),
    "sklearn newton-cg": _sklearn_entrant("newton-cg", "lasso enet"),
    "sklearn lbfgs": _sklearn_entrant("lbfgs", "lasso enet"),
    "glmnet": Entrant("python-glmnet", "glmnet", _glmnet, "", "F csr", 1e-6, 1e-14, False, float32=False),
    "adelie": Entrant("adelie", "adelie", _adelie, "classes", "F csc", 1e-6, 1e-14, float32=False),
    "skglm": Entrant("skglm", "skglm", _skglm, "classes weights", "F csc", float32=False, compiles=True),
    "cyanure": Entrant("cyanure", "cyanure.estimators", _cyanure, "path weights", "C csr", 1e-1, 1e-8),
    "snapml": Entrant("snapml", "snapml", _snapml, "lasso enet intercept classes path weights", "C csr"),
    "sklearn saga": _sklearn_entrant("saga", "ridge"),
}
ENTRANTS = PEERS | {"cylogit": Entrant("cylogit", "cylogit", _cylogit)}
