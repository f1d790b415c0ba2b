"""Stochastic gradient descent."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from cylogit._input import Training, parameters, read_any_training
from cylogit._input.labels import read_classes
from cylogit._input.schema import some_of
from cylogit._kernels import online
from cylogit._matrix.forms import Floats
from cylogit._matrix.sharded import Sharded
from cylogit._progress import progress_bar
from cylogit._solvers.spec import NonFiniteError, Solution
from cylogit._solvers.stochastic import Checkpoint, Learner, Rule
from cylogit._solvers.stochastic_epochs import Block, Stopping, accuracy, by_rows, hold_out, run_epochs
from cylogit.estimators.iterative import TOO_SMALL, advance, read_start
from cylogit.estimators.streaming import StreamingClassifier

_L1_SHARES = {"l2": 0.0, "l1": 1.0, "elasticnet": None, None: 0.0}
_PATIENCE = 5  # times n_iter_no_change: the automatic epochs after which the exact solver takes over
_ENOUGH_TO_JUDGE = 32  # rows; fewer may have an enormous mean loss by chance


class SGDClassifier(StreamingClassifier):
    """Logistic regression by stochastic gradient descent, for streams and for data too large to fit exactly.

    It minimises the mean of the weighted log losses plus ``alpha`` times the penalty. The parameters are those of
    scikit-learn's ``SGDClassifier(loss="log_loss")``. Several classes are one softmax, and dense and sparse input give
    the same model.

    Parameters
    ----------
    loss : "log_loss"
        The only loss; accepted for scikit-learn's scripts.
    penalty : {"l2", "l1", "elasticnet", None}
    alpha : float
        The strength of the penalty: ``1 / (C * n_rows)``.
    l1_ratio : float
        The lasso's share of an "elasticnet" penalty.
    learning_rate : {"auto", "constant", "optimal", "invscaling", "adaptive"}
        "auto" finds a step for each feature, and reports an average of the weights that favours the later ones, so it
        needs no scaling and no tuning. The others take a step of `eta0`; of ``1 / (alpha * (t0 + t))``; of
        ``eta0 / t ** power_t``; and of `eta0`, divided by 5 whenever the fit stalls.
    eta0, power_t : float
    batch_size : int
        The rows in one update. A schedule steps along their mean gradient.
    max_iter : int
        The most epochs of `fit`.
    tol : float or None
        `fit` stops after `n_iter_no_change` epochs in a row that improve on the best objective by less than this.
        With "auto" and no `early_stopping`, the exact solver then replaces a result that is over a share of ten times
        `tol` above the minimum; it also takes over after five times `n_iter_no_change` epochs.
    n_iter_no_change : int, optional
        By default 1 where the exact solver checks the result, and otherwise 5.
    shuffle : bool
        Whether each epoch, and each call of `partial_fit`, takes its rows in a new random order.
    average : bool or int
        Report the plain average of the weights after each row; for a number, from that row on.
    early_stopping : bool
        Hold out `validation_fraction` of each class, and watch the accuracy there in place of the objective.
    validation_fraction : float
    fit_intercept : bool
    class_weight : dict or "balanced", optional
    warm_start : bool
        Whether `fit` starts from the present coefficients.
    random_state : int, RandomState or Generator, optional
        The same seed gives the same model, to the bit.
    n_jobs : int, optional
        Threads for prediction. Learning is sequential.
    verbose : int
        Show a progress bar.
    epsilon : float
        No effect; accepted for scikit-learn's scripts.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Learning goes on from any values that are assigned to these two, or edited in them.
    classes_ : ndarray of shape (n_classes,)
    loss_history_ : ndarray
        For each epoch of `fit`, the mean of each row's log loss just before its update. After `partial_fit`, that one
        pass's.
    validation_scores_ : ndarray
        The held-out accuracy after each epoch of `fit`; empty without `early_stopping`.
    n_iter_ : int
        The epochs of the last call.
    t_ : float
        One more than the rows seen.
    """

    _unit = "epoch"
    validation_scores_: Floats
    t_: float

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = 0.15,
        learning_rate: str = "auto",
        eta0: float = 0.01,
        power_t: float = 0.5,
        batch_size: int = 1,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        n_iter_no_change: int | None = None,
        shuffle: bool = True,
        average: bool | int = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        fit_intercept: bool = True,
        class_weight: Any = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        epsilon: float = 0.1,
    ) -> None:
        self.loss, self.epsilon = loss, epsilon
        self.penalty, self.alpha, self.l1_ratio = penalty, alpha, l1_ratio
        self.learning_rate, self.eta0, self.power_t, self.batch_size = learning_rate, eta0, power_t, batch_size
        self.max_iter, self.tol, self.n_iter_no_change = max_iter, tol, n_iter_no_change
        self.shuffle, self.average, self.random_state = shuffle, average, random_state
        self.early_stopping, self.validation_fraction = early_stopping, validation_fraction
        self.fit_intercept, self.class_weight, self.warm_start = fit_intercept, class_weight, warm_start
        self.n_jobs, self.verbose = n_jobs, verbose

    def fit(self, X: Any, y: Any, coef_init: Any = None, intercept_init: Any = None, sample_weight: Any = None) -> Self:
        """Learn for up to `max_iter` epochs, and return the model.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_rows, n_features)
            Of a Dask X or a large memory map, the blocks are shuffled, and the rows within each.
        y : array of shape (n_rows,)
        coef_init, intercept_init : arrays shaped like `coef_` and `intercept_`, optional
            Where to start; zero by default.
        sample_weight : array of shape (n_rows,), optional

        Raises
        ------
        ValueError
            For bad input, or if the steps diverge. An earlier fit stays whole.
        """
        rule = self._rule()
        (max_iter, tol), holds_out = self._limits(), parameters.flag("early_stopping", self.early_stopping)
        is_checked = rule.is_adaptive and tol is not None and not holds_out
        stopping = self._stopping(max_iter, tol, is_checked)
        training = read_any_training(
            X, y, sample_weight=sample_weight, class_weight=self.class_weight, n_jobs=self.n_jobs
        )
        start = self._start(training, coef_init, intercept_init)
        learner = self._new_learner(training, rule)
        block, validate = self._split(training, rule, learner.seed, holds_out)
        with progress_bar(self.verbose, type(self).__name__, stopping.max_iter, self._unit) as bar:
            try:
                if start is not None:
                    learner.start_from(*start, *block, rule)
                history = run_epochs(learner, block, rule, stopping, validate, partial(advance, bar))
                learner.check_finite()
                self._check_divergence(history.losses[-1], len(training.classes))
                if rule.is_adaptive and not rule.is_penalised and start is None and learner.coef.has_underflowed():
                    raise ValueError(TOO_SMALL)
                fit, converged = Solution(*learner.coefficients()), history.converged or stopping.max_iter < max_iter
                if is_checked and converged:
                    fit = self._finish(learner, training, rule, fit)
            except NonFiniteError:
                raise self._why_not_finite(training) from None
        written = self._written_out(fit.coef, fit.intercept)  # first, so that running out of memory changes nothing
        self._adopt(learner, training)
        vars(self).update(written)
        self.loss_history_, self.validation_scores_ = np.array(history.losses), np.array(history.validation_scores)
        self.n_iter_, self.t_ = len(history.losses), learner.n_rows_seen + 1.0
        if rule.is_penalised or not self._warn_if_separated(training, fit):
            self._warn_of_trouble(converged, tol is not None, fit.failure)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from these rows once, going on from any earlier call or `fit`, and return the model.

        Sparse rows cost their nonzeros, however wide the model is.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : array, optional
            Every class that the stream will hold. The first call needs it.

        Raises
        ------
        ValueError
            For bad input, or if the steps diverge. The model stays as it was.
        """
        rule = self._rule()
        if self.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit.")
        with nullcontext() if self._learner is None else self._learner.lock:
            training = self._read(X, y, sample_weight, classes=self._stream_classes(classes), schema=self._schema)
            problem, rows = training.problem, np.arange(len(training.problem.y))
            checkpoint = None
            try:
                learner = self._learner_for(training, rule)
                checkpoint = Checkpoint(learner, problem, rule)
                loss, weight = learner.learn(problem, rows, rule)
                learner.check_finite(checkpoint.features)
                loss = loss / weight if weight else 0.0
                if len(rows) >= _ENOUGH_TO_JUDGE:
                    self._check_divergence(loss, problem.n_classes)
            except BaseException as error:
                if checkpoint is not None:
                    checkpoint.roll_back()
                if isinstance(error, NonFiniteError):
                    raise self._why_not_finite(training) from None
                raise
            if learner is self._learner:
                self._withdraw()
            else:
                self._adopt(learner, training)
            self.loss_history_, self.n_iter_, self.t_ = np.array([loss]), 1, learner.n_rows_seen + 1.0
        return self

    def _rule(self) -> Rule:
        if self.loss != "log_loss":
            raise ValueError(f"cylogit fits logistic regression only, so loss must be 'log_loss'; got {self.loss!r}.")
        share = _L1_SHARES[parameters.choice("penalty", self.penalty, _L1_SHARES)]
        if share is None:
            share = parameters.number("l1_ratio", self.l1_ratio, 0, 1, "[]")
        alpha = parameters.number("alpha", self.alpha, 0)
        strength = 0.0 if self.penalty is None else alpha
        learning_rate = parameters.choice("learning_rate", self.learning_rate, online.SCHEDULES)
        if learning_rate == "optimal" and alpha == 0:
            raise ValueError("alpha must be > 0 since learning_rate is 'optimal', whose step is 1 / (alpha * t).")
        eta0 = parameters.number("eta0", self.eta0, 0, ends="[)" if learning_rate in ("auto", "optimal") else "()")
        return Rule(
            learning_rate,
            alpha if learning_rate == "optimal" else eta0,
            parameters.number("power_t", self.power_t, 0),
            strength * share,
            strength * (1 - share),
            min(parameters.integer("batch_size", self.batch_size, 1), 2**31 - 1),
            parameters.integer("average", bool(self.average) if type(self.average) is np.bool_ else self.average),
            parameters.flag("fit_intercept", self.fit_intercept),
            parameters.flag("shuffle", self.shuffle),
        )

    def _stopping(self, max_iter: int, tol: float | None, is_checked: bool) -> Stopping:
        """Waiting for more stalls guards against stopping too soon, which the check of the result does better."""
        n_stalls = (1 if is_checked else 5) if self.n_iter_no_change is None else self.n_iter_no_change
        n_stalls = parameters.integer("n_iter_no_change", n_stalls, 1)
        return Stopping(min(max_iter, _PATIENCE * n_stalls) if is_checked else max_iter, tol, n_stalls)

    def _finish(self, learner: Learner, training: Training, rule: Rule, reached: Solution) -> Solution:
        """The checked result, from which the learner then goes on."""
        n_rows = training.problem.X.shape[0]
        fit = self._checked(training, rule.l1 * n_rows, rule.l2 * n_rows, reached)
        if fit.coef is not reached.coef:
            learner.assign(fit.coef, fit.intercept)
        return fit

    def _split(
        self, training: Training, rule: Rule, seed: int, holds_out: bool
    ) -> tuple[Block, Callable[..., float] | None]:
        """The rows to learn from, and with early stopping the score of the others."""
        if isinstance(X := training.problem.X, Sharded):
            if holds_out:
                raise ValueError("early_stopping is not supported on Dask input. Leave it False, and stop by tol.")
            return Block(training.problem, np.arange(len(X.keys))), None
        problem = by_rows(training.problem) if rule.shuffle else training.problem
        if not holds_out:
            return Block(problem, np.arange(len(problem.y))), None
        fraction = parameters.number("validation_fraction", self.validation_fraction, 0, 1, "()")
        block, held_out = hold_out(problem, fraction, seed)
        return block, partial(accuracy, held_out, self._count_threads())

    def _new_learner(self, training: Training, rule: Rule) -> Learner:
        return Learner(training.problem.X.shape[1], training.problem.n_outputs, rule.form, _seed(self.random_state))

    def _stream_classes(self, classes: Any) -> Any:
        known = vars(self).get("classes_")
        if known is None and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if known is not None and classes is not None:
            listed, earlier = read_classes(classes).tolist(), np.asarray(known).tolist()
            if listed != earlier:
                raise ValueError(f"classes is {some_of(listed)}, but the model's classes are {some_of(earlier)}.")
        return classes if known is None else known

    def _learner_for(self, training: Training, rule: Rule) -> Learner:
        """The learner to go on with: the present one, or a new one if the user changed the coefficients or the form."""
        present, problem = self._learner, training.problem
        shape = problem.n_outputs, problem.X.shape[1]
        fits = present is not None and (present.form, present.coef.n_outputs, present.coef.n_features) == (
            rule.form,
            *shape,
        )
        if present is not None and fits and not self._is_edited():
            return present
        if not self.__sklearn_is_fitted__():
            return self._new_learner(training, rule)
        coef, intercept = self._coefficients() if present else (self.coef_, getattr(self, "intercept_", None))
        start = read_start(coef, "coef_", shape), read_start(intercept, "intercept_", shape[:1])
        if present is not None and fits:
            learner = Learner.from_plain(present.to_plain())
            learner.assign(*start)
        else:
            learner = self._new_learner(training, rule)
            if present is not None:
                learner.progress[:2] = present.progress[:2]
            learner.start_from(*start, problem, np.arange(len(problem.y)), rule)
        if present is not None:
            learner.lock = present.lock
        return learner

    def _adopt(self, learner: Learner, training: Training) -> None:
        placeholder = np.empty(0)
        self._set_fitted(placeholder, placeholder, training.classes, training.schema, _learner=learner, _preview=None)
        self._withdraw()


def _seed(random_state: Any) -> int:
    """A seed that is given, or drawn from the given source; from NumPy's global one for None, as in scikit-learn."""
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**64:
        return int(random_state)
    source = np.random if random_state is None else random_state
    if not hasattr(source, "bytes"):
        raise ValueError(
            f"random_state must be None, a seed from 0 to 2^64 - 1, a RandomState or a Generator; got {random_state!r}."
        )
    return int.from_bytes(source.bytes(8), "little")
