"""The paths of all the folds of a cross-validation, fitted side by side on the one copy of the data."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cylogit._input.schema import some_of
from cylogit._input.training import without_classes
from cylogit._input.vectors import read_offset
from cylogit._matrix import Csr, Floats, Problem
from cylogit._options import iterations, leaves_some_free
from cylogit._progress import Bar
from cylogit._solvers import Penalty, Settings, Solution, solve, solve_path
from cylogit._warnings import warn
from cylogit.estimators.folds import Fold
from cylogit.estimators.metrics import PROBABILITY_FLOOR, Metric, with_absent_classes
from cylogit.estimators.scoring import HeldOut
from cylogit.estimators.selection import Choice

LEAST_SHARED_WORK = 200_000  # entries of X times outputs; below it, threads would only queue for the GIL
FOLD_TOL = 1e-8  # a held-out score is not at a minimum, so its error goes as the root of the objective's
POLL_SECONDS = 0.1


class _Cancelled(Exception):
    """Stops a worker whose results are no longer wanted."""


class FoldPaths:
    """Results by fold, l1 ratio and C. No bit of them depends on the threads."""

    def __init__(
        self, problem: Problem, folds: Sequence[Fold], penalty: Penalty, l1_ratios: Sequence[float], held_out: HeldOut
    ) -> None:
        self.problem, self.folds, self.penalty, self.l1_ratios = problem, folds, penalty, l1_ratios
        self.held_out = held_out
        shape = len(folds), len(l1_ratios), 0
        self.Cs = np.empty(0)
        self.parameters = np.empty((*shape, problem.n_outputs, problem.X.shape[1] + 1))  # the intercept last
        self.scores, self.n_iter, self.failures = np.empty(shape), np.empty(shape, np.int32), np.empty(shape, object)
        self.present = np.ones((len(folds), problem.n_classes), bool)  # among a fold's training rows
        self._is_suspect = np.zeros(len(folds), bool)  # in any fit, since only the first to run away may notice
        self._cancelled = False

    def add(self, Cs: Floats, settings: Settings, bar: Bar) -> None:
        """Fit and score more values of C on every path."""
        new = slice(len(self.Cs), None)
        order = new.start + Cs.argsort(kind="stable")
        self.Cs = np.concatenate([self.Cs, Cs])
        self.parameters, self.scores, self.n_iter, self.failures = (
            _lengthened(results, len(self.Cs)) for results in (self.parameters, self.scores, self.n_iter, self.failures)
        )
        scorer = self.held_out.scorer
        starts = [self._shared_start(ratio, Cs.min(), settings) for ratio in self.l1_ratios]

        def run(fold: int, ratio: int, n_threads: int, heartbeat: Callable[[], object] | None) -> None:
            own = settings._replace(tol=min(settings.tol, FOLD_TOL), n_threads=n_threads, heartbeat=heartbeat)
            fits = self._path(fold, self.l1_ratios[ratio], self.Cs[order], own, starts[ratio])
            path = self.parameters[fold, ratio]
            for i, fit in zip(order.tolist(), fits, strict=True):
                path[i, :, :-1], path[i, :, -1] = fit.coef, fit.intercept
                self.n_iter[fold, ratio, i], self.failures[fold, ratio, i] = iterations(fit.n_iter), fit.failure
                if fit.suspect:
                    self._is_suspect[fold] = True
                bar.update()
                self._stop_if_cancelled()
            if isinstance(scorer, Metric):
                truth, rows = self.held_out.truth, self.folds[fold].test
                self.scores[fold, ratio, new] = scorer(truth, rows, path[new, :, :-1], path[new, :, -1], own)

        X = self.problem.X
        work = (len(X.data) if isinstance(X, Csr) else X.size) * self.problem.n_outputs
        tasks = list(product(range(len(self.folds)), range(len(self.l1_ratios))))
        if min(settings.n_threads, len(tasks)) > 1 and work >= LEAST_SHARED_WORK:
            self._share(run, tasks, settings)
        else:
            for task in tasks:
                run(*task, settings.n_threads, settings.heartbeat)
        if not isinstance(scorer, Metric):  # on this thread, since the user's code may not be safe on others
            for fold, ratio in tasks:
                self.scores[fold, ratio, new] = self.held_out.call_scorer(
                    self.folds[fold].test, Cs, self.l1_ratios[ratio], self.parameters[fold, ratio, new]
                )

    @property
    def complete(self) -> Any:
        """Which folds have every class among their training rows."""
        return self.present.all(axis=1)

    def suspects(self, chosen: Choice) -> Iterator[tuple[Problem, Solution]]:
        """Those of the chosen fits whose training rows may be separated, with these rows."""
        for fold, fit in zip(chosen.folds.tolist(), self.parameters[chosen], strict=True):
            if self._is_suspect[fold] and self.complete[fold]:
                yield self._training_rows(fold), Solution(fit[:, :-1].copy(), fit[:, -1].copy(), suspect=True)

    def warn_of_absent_classes(self, classes: NDArray[Any]) -> None:
        """Name the classes that some fold could not learn."""
        if n_folds := np.count_nonzero(~self.complete):
            absent = some_of(classes[~self.present.all(axis=0)].tolist())
            message = (
                f"The training rows of {n_folds} of {len(self.folds)} folds lack a class: {absent}. Those folds fit "
                f"the classes present, and score an absent one at a probability of {PROBABILITY_FLOOR:.1e}."
            )
            warn(UserWarning(message))

    def _share(self, run: Callable[..., None], tasks: list[tuple[int, int]], settings: Settings) -> None:
        """Run the tasks on threads, while this one waits where Ctrl-C can reach it."""
        from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

        n_cores = settings.n_threads
        n_last = len(tasks) % n_cores  # these leave cores spare, which the kernels' pool lends to one at a time
        threads = [1] * (len(tasks) - n_last) + [n_cores - n_last + 1] * n_last
        pool = ThreadPoolExecutor(n_cores, "cylogit")
        try:
            try:
                waiting = {pool.submit(run, *task, threads[i], self._stop_if_cancelled) for i, task in enumerate(tasks)}
            except RuntimeError as error:
                raise MemoryError("There is no room for another thread. With n_jobs=1, none is needed.") from error
            while waiting:
                done, waiting = wait(waiting, POLL_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                if settings.heartbeat is not None:
                    settings.heartbeat()
        except BaseException:
            self._cancelled = True
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _stop_if_cancelled(self) -> None:
        if self._cancelled:
            raise _Cancelled

    def _shared_start(self, l1_ratio: float, C: float, settings: Settings) -> Solution | None:
        """The fit of all rows. Where the optimum may not be unique, it would leak the held-out rows into a fold."""
        penalty = self.penalty._replace(C=C, l1_ratio=l1_ratio)
        if leaves_some_free(penalty):
            return None
        fit = solve(self.problem, penalty, settings)
        return None if fit.failure else fit

    def _training_rows(self, fold: int) -> Problem:
        return self.problem._replace(weight=self.folds[fold].training_weight(self.problem))

    def _path(
        self, fold: int, l1_ratio: float, Cs: Floats, settings: Settings, start: Solution | None
    ) -> Iterator[Solution]:
        problem, penalty = self._training_rows(fold), self.penalty._replace(l1_ratio=l1_ratio)
        present = self.present[fold] = _classes_present(problem)
        if not present.any():
            raise ValueError(f"Fold {fold} of cv has no training rows of positive weight.")
        if not present.all():
            return _path_of_classes(present, problem, penalty, Cs, settings)
        return solve_path(problem, penalty, Cs, settings, start)


def _lengthened(results: NDArray[Any], n_Cs: int) -> NDArray[Any]:
    longer = np.empty((*results.shape[:2], n_Cs, *results.shape[3:]), results.dtype)
    longer[:, :, : results.shape[2]] = results
    return longer


def _classes_present(problem: Problem) -> NDArray[np.bool_]:
    weight: Any = problem.weight
    if problem.n_classes > 2:
        return np.bincount(problem.y.astype(np.intp), weight, problem.n_classes) > 0
    counted = weight > 0
    return np.array([(counted & (problem.y < 1)).any(), (counted & (problem.y > 0)).any()])


def _path_of_classes(
    present: NDArray[np.bool_], problem: Problem, penalty: Penalty, Cs: Floats, settings: Settings
) -> Iterator[Solution]:
    """Fit the classes present, and give the others the least probability."""
    n_present = int(present.sum())
    fits: Any = [Solution(np.zeros((1, problem.X.shape[1])), np.zeros(1))] * len(Cs)
    if n_present > 1:
        y, offset = without_classes(problem.y, problem.offset, present)
        offset = read_offset(offset, len(y), n_present)
        fits = solve_path(Problem(problem.X, y, n_present, problem.weight, offset), penalty, Cs, settings)
    for fit in fits:
        coef, intercept = with_absent_classes(present, fit.coef, fit.intercept)
        yield fit._replace(coef=coef, intercept=intercept)
