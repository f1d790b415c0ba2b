"""The exact fit, with its penalty chosen by cross-validation."""

from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from cylogit._grid import make_grid
from cylogit._input import Training, read_features, read_offset, read_training
from cylogit._input.arrays import is_dask, read_numbers
from cylogit._input.lazy import collect_predictions
from cylogit._input.parameters import choice, flag, integer, number
from cylogit._input.schema import some_of, unnamed
from cylogit._input.truth import read_truth
from cylogit._matrix import Floats, Problem
from cylogit._options import leaves_some_free, read_penalty, read_settings
from cylogit._progress import progress_bar, ticking
from cylogit._reports import bad_values_error, warn_of_failures
from cylogit._solvers import NonFiniteError, Settings, Solution, solve
from cylogit._solvers.separation import warn_if_separated
from cylogit.estimators.base import LinearClassifier
from cylogit.estimators.blockwise import predict_block
from cylogit.estimators.compatibility import (
    UNSET,
    check_multi_class,
    check_unused,
    given,
    in_legacy_shapes,
    inverse,
    named_l1_ratios,
    read_grid,
)
from cylogit.estimators.fold_paths import FoldPaths
from cylogit.estimators.folds import is_splitter, make_folds, strata
from cylogit.estimators.metrics import Metric
from cylogit.estimators.protocol import routing_is_on
from cylogit.estimators.scoring import HeldOut, ScoredModel, read_scoring, score_outcomes
from cylogit.estimators.selection import Selection

MOST_EXTENSIONS = 4  # of the default grid, by four values each


class LogisticRegressionCV(LinearClassifier):
    """`LogisticRegression` with C and l1_ratio chosen by cross-validation.

    Parameters
    ----------
    Cs : int or array-like, optional
        An array is used as given, in its order. A count makes a grid from the data. By default that grid has two
        values a decade and at least 16, and it grows while larger values score clearly better.
    alphas : int or array-like, optional
        ``1 / Cs``, as scikit-learn states them from 1.10, or the same count. Set one of the two.
    l1_ratios : array-like
        The values of `l1_ratio` to try.
    cv : int, splitter or iterable of (train, test)
        A count gives the folds of scikit-learn's ``StratifiedKFold``, or of ``GroupKFold`` if `fit` gets groups.
    scoring : str or callable
        The name of any scikit-learn scorer, or ``scorer(model, X, y)``; greater is better, and None is accuracy.
        The usual names, such as "roc_auc" and "f1_macro", do not need scikit-learn.
    rule : {"best", "1se"}
        "1se" takes the smallest C whose mean score is within one standard error of the best, at the best ratio.
    refit : bool
        Whether to fit all rows with the chosen penalty. If not, the model is the mean of the folds' models, each at
        its own best penalty; under "1se", at the chosen one.
    fit_intercept, class_weight, penalty_factor, bounds, tol, max_iter, n_jobs, verbose
        As for `LogisticRegression`. Class weights count in the fits, and not in the scores.
    penalty, solver, dual, intercept_scaling, random_state, multi_class
        As for `LogisticRegression`.
    use_legacy_attributes : bool
        Whether the attributes take scikit-learn's older shapes, with dicts by class.

    Attributes
    ----------
    coef_, intercept_, classes_
        As for `LogisticRegression`.
    C_, alpha_, l1_ratio_ : float
        The chosen penalty; alpha is 1 / C.
    Cs_, alphas_, l1_ratios_ : ndarray
        The values tried.
    scores_, n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, len(coef_), n_features + fit_intercept)
        Every fold's coefficients, with the intercept last.
    at_edge_ : bool
        Whether the best score is at an end of `Cs_`. A warning says so too, unless the score has levelled off.
    converged_ : bool
        Whether every fit reached its optimum.
    """

    alphas: Any = None  # for a pickle without it
    C_: Any
    l1_ratio_: Any
    Cs_: Floats
    l1_ratios_: Floats
    _scores: Floats

    def __init__(
        self,
        Cs: Any = None,
        *,
        alphas: Any = None,
        l1_ratios: Any = (0.0,),
        cv: Any = 5,
        scoring: Any = "neg_log_loss",
        rule: str = "best",
        refit: bool = True,
        fit_intercept: bool = True,
        class_weight: Any = None,
        penalty_factor: Any = None,
        bounds: Any = None,
        tol: float = 1e-6,
        max_iter: int = 100,
        n_jobs: int | None = None,
        verbose: int = 0,
        penalty: str | None = UNSET,
        solver: str = "auto",
        dual: bool = False,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        multi_class: str = "auto",
        use_legacy_attributes: bool = False,
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.cv = cv
        self.scoring = scoring
        self.rule = rule
        self.refit = refit
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.penalty = penalty
        self.solver = solver
        self.dual = dual
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.multi_class = multi_class
        self.use_legacy_attributes = use_legacy_attributes

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        **metadata: Any,
    ) -> Self:
        """Score every penalty on every fold, fit the chosen one, and return the model.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As for `LogisticRegression.fit`. They count in the scores as well as in the fits.
        groups : array-like of shape (n_samples,), optional
            Rows with the same label stay in the same fold. A splitter is given them.
        **metadata
            For the splitter and the scorer, when scikit-learn's metadata routing is on.
        """
        Cs, alphas, l1_ratios = self._candidates()
        settings = read_settings(self.fit_intercept, self.tol, self.max_iter, self.n_jobs)
        rule, refit = choice("rule", self.rule, ("best", "1se")), flag("refit", self.refit)
        legacy = flag("use_legacy_attributes", given(self.use_legacy_attributes, False))
        integer("verbose", self.verbose)
        check_unused(self)
        extras = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
        training = read_training(X, y, class_weight=self.class_weight, n_jobs=self.n_jobs, **extras)
        problem, classes, schema = training
        check_multi_class(self.multi_class, problem.n_classes)
        penalty = read_penalty(1.0, 0.0, self.penalty_factor, self.bounds, schema)
        scorer = read_scoring(given(self.scoring, "neg_log_loss"), classes, name_all_classes=True)
        truth = problem if self.class_weight is None else _without_class_weights(training, y, sample_weight, trials)
        weight = None if sample_weight is None else truth.weight
        for_splitter, for_scorer = self._route("fit", metadata, sample_weight, weight, groups)
        cv = self.cv
        if is_splitter(cv):
            cv = cv.split(X, y if trials is None else strata(truth), **for_splitter)
        folds = make_folds(cv, truth, groups)
        held_out = HeldOut(scorer, truth, classes, for_scorer, counts=trials is not None)
        paths = FoldPaths(problem, folds, penalty, l1_ratios, held_out)
        try:
            selection = self._search(paths, Cs, settings)
            paths.warn_of_absent_classes(classes)
            selection.warn_of_doubts(grid_from_data=not isinstance(Cs, np.ndarray))
            chosen = selection.choose(rule, not refit, preferred=paths.complete)
            alpha = None if alphas is None else _mean_of(alphas[chosen.Cs])
            C = _mean_of(paths.Cs[chosen.Cs]) if alpha is None else float(inverse(alpha))
            l1_ratio = _mean_of(np.take(l1_ratios, chosen.ratios))
            penalty, mean = penalty._replace(C=C, l1_ratio=l1_ratio), paths.parameters[chosen].mean(axis=0)
            fit = Solution(mean[:, :-1].copy(), mean[:, -1] * settings.fit_intercept)
            if refit:  # a free coefficient may have run away in a fold, and from there separation goes unnoticed
                is_safe_start = paths.complete[chosen.folds].all() and not leaves_some_free(penalty)
                fit = solve(problem, penalty, settings, fit if is_safe_start else None)
        except NonFiniteError:
            raise bad_values_error(training) from None
        for rows, fitted in [(problem, fit)] if refit else paths.suspects(chosen):
            if fitted.suspect and warn_if_separated(rows, penalty, settings, fitted, schema.names):
                break
        failures = [*paths.failures.flat] + [fit.failure] * refit
        warn_of_failures(failures)
        results = {
            "C_": C,
            "alpha_": 1 / C if alpha is None else alpha,
            "l1_ratio_": l1_ratio,
            "scores_": paths.scores,
            "coefs_paths_": paths.parameters if settings.fit_intercept else paths.parameters[..., :-1],
            "n_iter_": paths.n_iter,
        }
        self._set_fitted(
            fit.coef,
            fit.intercept,
            classes,
            schema,
            uses_offset=offset is not None,
            Cs_=paths.Cs,
            alphas_=1 / paths.Cs if alphas is None else alphas,
            l1_ratios_=np.array(l1_ratios),
            at_edge_=selection.edge is not None,
            converged_=not any(failures),
            _scores=paths.scores,
            **(in_legacy_shapes(results, classes, self.l1_ratios) if legacy else results),
        )
        return self

    def _search(self, paths: FoldPaths, Cs: Floats | int | None, settings: Settings) -> Selection:
        """Fit and score the grid. The default one grows for as long as larger values of C score clearly better."""
        may_grow, title = Cs is None, type(self).__name__
        if not isinstance(Cs, np.ndarray):
            Cs = make_grid(Cs, paths.problem, paths.penalty, paths.l1_ratios, settings)
        for _ in range(1 + MOST_EXTENSIONS):
            with progress_bar(self.verbose, title, len(paths.folds) * len(paths.l1_ratios) * len(Cs)) as bar:
                paths.add(Cs, settings._replace(heartbeat=ticking(bar)), bar)
            selection = Selection(paths.scores, paths.Cs)
            if not (may_grow and selection.edge == "upper" and selection.still_rising()):
                break
            Cs = Cs[-1] * (Cs[-1] / Cs[-2]) ** np.arange(1, 5)
        return selection

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None, **metadata: Any
    ) -> float:
        """Return the score that `scoring` names: by default, minus the mean log loss.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As for `LogisticRegression.score`. A class that the model never saw is scored as one that a fold lacks.
        **metadata
            For the scorer, when scikit-learn's metadata routing is on.
        """
        coef, intercept = self._coefficients()
        classes, schema = np.asarray(self.classes_), self._schema_for(coef)
        scorer = read_scoring(given(self.scoring, "neg_log_loss"), classes, name_all_classes=False)
        for_scorer = self._route("score", metadata, sample_weight, sample_weight, None)[1]
        if self.scoring in (None, "accuracy") or (self._uses_offset and offset is None):  # it refuses the latter
            return super().score(X, y, sample_weight, offset=offset, trials=trials)
        if is_dask(X) and (isinstance(scorer, Metric) or hasattr(scorer, "_score_func")):
            rows = {"y": y, "sample_weight": sample_weight, "trials": trials}
            rows |= {name: values for name, values in metadata.items() if is_dask(values)}
            model, scores, rows = self._in_memory(X, offset, rows)
            return model.score(scores, **metadata | rows)
        if isinstance(scorer, Metric):
            scores = self.decision_function(X, offset=offset)
            return score_outcomes(scorer, scores, read_truth(y, len(scores), classes, sample_weight, trials), classes)
        if trials is None:
            return float(scorer(ScoredModel().show(coef, intercept, classes, schema, offset), X, y, **for_scorer))
        X = read_features(X, schema, type(self).__name__, self.n_jobs)
        y, weight, _ = read_truth(y, X.shape[0], classes, sample_weight, trials)
        held_out = HeldOut(scorer, Problem(X, y, 2, weight, read_offset(offset, len(y))), classes, for_scorer, True)
        fit = np.column_stack([coef, intercept])
        return held_out.call_scorer(np.arange(len(y)), np.ravel(self.C_), np.ravel(self.l1_ratio_)[0], fit[None])[0]

    def _in_memory(self, X: Any, offset: Any, rows: dict[str, Any]) -> tuple[Self, Floats, dict[str, Any]]:
        """A model that predicts from the scores of a Dask X what this one does from X; those scores; and the rows."""
        decide = partial(predict_block, self._for_workers(X, offset), "decision_function", {})
        scores, rows = collect_predictions(decide, X, offset, rows)
        model, width = copy(self), len(self._coefficients()[0])
        model._set_fitted(np.eye(width), np.zeros(width), self.classes_, unnamed(width))
        return model, scores.reshape(-1, width), rows

    def plot(self, ax: Any = None) -> Any:
        """Draw the held-out score against C, on `ax` or on new matplotlib axes, and return the axes."""
        from cylogit import plots

        self._coefficients()
        name = "score" if callable(self.scoring) else given(self.scoring, "neg_log_loss") or "accuracy"
        scores = self._scores[~np.isnan(self._scores).all(axis=(1, 2))]
        return plots.validation_curve(self.Cs_, scores, self.l1_ratios_.tolist(), np.ravel(self.C_)[0], name, ax)

    def get_metadata_routing(self) -> Any:
        """Return the metadata that this model, its splitter and its scorer ask for, as scikit-learn reads it."""
        from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

        router, own = MetadataRouter(owner=type(self).__name__), self._get_metadata_request()
        if is_splitter(self.cv):
            del own.fit.requests["groups"]  # the splitter asks for them itself
            router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        if callable(self.scoring):
            calls = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
            router.add(scorer=self.scoring, method_mapping=calls)
        return router.add_self_request(own)

    def _route(
        self, method: str, metadata: dict[str, Any], sample_weight: Any, weight: Any, groups: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keyword arguments of the splitter and of the scorer: what they ask for, or else groups and `weight`."""
        for_splitter = {} if groups is None else {"groups": groups}
        for_scorer = {} if weight is None else {"sample_weight": weight}
        if not routing_is_on():
            if metadata:
                raise TypeError(f"{method} got {some_of(metadata)}, which it only takes with metadata routing enabled.")
            return for_splitter, for_scorer
        from sklearn.utils.metadata_routing import process_routing

        passed = metadata | for_splitter | ({} if sample_weight is None else {"sample_weight": sample_weight})
        routed = process_routing(self, method, **passed)
        if method == "fit" and is_splitter(self.cv):
            for_splitter = routed.splitter.split
        return for_splitter, routed.scorer.score if hasattr(self.scoring, "get_metadata_routing") else for_scorer

    def _candidates(self) -> tuple[Floats | int | None, Floats | None, list[float]]:
        """Cs, the alphas if they were listed, and l1_ratios, as `penalty` leaves them."""
        (Cs, alphas), ratios = read_grid(self.Cs, self.alphas), None
        if given(self.l1_ratios, None) is not None:
            listed = np.atleast_1d(read_numbers(self.l1_ratios, "l1_ratios"))
            if listed.ndim != 1 or not listed.size:
                raise ValueError(f"l1_ratios must list numbers from 0 to 1; got {self.l1_ratios!r}.")
            ratios = [number("Each of l1_ratios", ratio, 0, 1, "[]") for ratio in listed.tolist()]
        ratios = named_l1_ratios(self.penalty, ratios)
        return (np.array([np.inf]), None, [0.0]) if ratios is None else (Cs, alphas, ratios)


def _without_class_weights(training: Training, y: Any, sample_weight: Any, trials: Any) -> Problem:
    """The rows as scores count them. Those of a class that has no weight stay out."""
    problem = training.problem
    y, weight, left_out = read_truth(y, len(problem.y), training.classes, sample_weight, trials)
    if left_out:
        y, weight = problem.y, (y < problem.n_classes) * (1.0 if weight is None else weight)
    return problem._replace(y=y, weight=weight)


def _mean_of(values: Floats) -> float:
    """The mean, which for equal values is exactly that value."""
    return float(values[0] if (values == values[0]).all() else values.mean())
