"""Gradient descent beside a NumPy loop, and stochastic gradient descent beside scikit-learn and Vowpal Wabbit."""

import math
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn import linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cylogit
from bench.race.datasets import clicks, correlated, odd_against_even, pixels, read, standardised, tfidf
from bench.timing import Comparison, best_time, markdown_table

ALPHA = 1e-4
EPOCHS_TRIED = (1, 2, 3, 5, 10, 20)
SCHEDULES = [{"learning_rate": "optimal"}, {"learning_rate": "optimal", "average": True}] + [
    {"learning_rate": "constant", "eta0": eta, "average": True} for eta in (1e-3, 1e-2, 1e-1, 1.0)
]
ours = partial(cylogit.SGDClassifier, tol=None, random_state=0)
theirs = partial(linear_model.SGDClassifier, "log_loss", tol=None, random_state=0)


class Split(NamedTuple):
    """Three quarters of the rows to learn from, the rest, and the exact fit's loss on the rest."""

    X: Any
    y: Any
    X_test: Any
    y_test: Any
    exact_loss: float


def _split(X: Any, y: Any) -> Split:
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [3 * len(y) // 4])
    exact = cylogit.LogisticRegression(C=1 / (ALPHA * len(train))).fit(X[train], y[train])
    return Split(X[train], y[train], X[test], y[test], exact.log_loss(X[test], y[test]))


def _plain_descent(X: Any, y: Any, eta: float, n_steps: int) -> list[float]:
    """The textbook steps, with one product each way and a loss that cannot overflow."""
    w, b, history = np.zeros(X.shape[1]), 0.0, []
    z = np.zeros(len(y))
    for _ in range(n_steps):
        residuals = expit(z) - y
        w -= eta / len(y) * (residuals @ X)
        b -= eta * residuals.mean()
        z = X @ w + b
        history.append(np.mean(np.logaddexp(0, z) - y * z))
    return history


def _tuned_descent(X: Any, y: Any, eta: float, n_steps: int) -> list[float]:
    """The same with one vectorised exponential and logarithm a step, which overflow for large margins."""
    w, b, history = np.zeros(X.shape[1]), 0.0, []
    residuals = 0.5 - y
    for _ in range(n_steps):
        w -= eta / len(y) * (residuals @ X)
        b -= eta * residuals.mean()
        z = X @ w + b
        odds = 1 + np.exp(z)
        residuals = (1 - y) - 1 / odds
        history.append((np.log(odds).sum() - y @ z) / len(y))
    return history


def _batch_descent() -> Iterator[Comparison]:
    for n, p, n_steps in ((5000, 2, 200), (5000, 20, 200), (5000, 100, 200), (10**6, 2, 20), (10**6, 20, 20)):
        X, y = correlated(n, p)
        model = cylogit.GDClassifier(0, learning_rate="constant", eta0=0.1, max_iter=n_steps, tol=None)
        our_seconds = best_time(partial(model.fit, X, y), 0.2)
        for peer, descent in (("NumPy loop", _plain_descent), ("tuned NumPy loop", _tuned_descent)):
            loop = partial(descent, X, y.astype(float), 0.1, n_steps)
            np.testing.assert_allclose(model.loss_history_, loop(), rtol=1e-9)
            yield Comparison(f"GD, {n_steps} steps on {n:,} x {p}", peer, best_time(loop, 0.2, 1), our_seconds)


def _epochs(name: str, X: Any, y: Any, **options: Any) -> Comparison:
    settings = {"learning_rate": "constant", "eta0": 0.01, "max_iter": 5, **options}
    task = ", ".join([f"5 epochs, {name}", *(f"{key}={value}" for key, value in options.items())])
    their_seconds = best_time(partial(theirs(**settings).fit, X, y), 0.1, 2)
    return Comparison(task, "scikit-learn", their_seconds, best_time(partial(ours(**settings).fit, X, y), 0.1))


def _dense_epochs() -> Iterator[Comparison]:
    for n, p in ((100_000, 10), (200_000, 50), (50_000, 200), (10_000, 1000)):
        X, y = correlated(n, p)
        yield _epochs(f"{n:,} x {p}", X, y)
        yield _epochs(f"{n:,} x {p}", X, y, shuffle=False)
    X, y = correlated(100_000, 50)
    yield _epochs("100,000 x 50 float32", X.astype(np.float32), y)
    yield _epochs("100,000 x 50 in Fortran order", np.asfortranarray(X), y)
    yield _epochs("100,000 x 50", X, y, learning_rate="optimal", penalty="elasticnet")
    yield _epochs("100,000 x 50", X, y, average=True)
    yield _epochs("50,000 x 50, 10 classes", *correlated(50_000, 50, classes=10))


def _default_fit(name: str, split: Split) -> Comparison:
    """Each stops by its own rule. Only cylogit's result is sure to be near the optimum."""
    their_seconds, our_seconds = (
        best_time(partial(make(tol=1e-3).fit, split.X, split.y), 0.1, 2) for make in (theirs, ours)
    )
    return Comparison(f"default fit, {name}", "scikit-learn", their_seconds, our_seconds)


def _stream(name: str, X: Any, y: Any, size: int, predict: bool = False) -> Comparison:
    def stepper(model: Any) -> Callable[[], None]:
        model.partial_fit(X[:1000], y[:1000], classes=np.unique(y))
        batches = cycle([(X[i : i + size], y[i : i + size]) for i in range(0, 200 * size, size)])

        def step() -> None:
            rows, labels = next(batches)
            if predict:
                model.predict_proba(rows)
            model.partial_fit(rows, labels)

        return step

    task = f"{'predict_proba and ' * predict}partial_fit, {size} x {name}"
    return Comparison(task, "scikit-learn", best_time(stepper(theirs()), 0.2), best_time(stepper(ours()), 0.2))


def _streams() -> Iterator[Comparison]:
    hashed, dense = clicks(50_000, 20, 2**20), correlated(50_000, 20)
    for size in (1, 100):
        yield _stream("2^20 sparse", *hashed, size)
        yield _stream("20 dense", *dense, size)
    yield _stream("2^20 sparse", *hashed, 1, predict=True)


def _loss(margins: Any, y: Any) -> float:
    return float(np.logaddexp(0, margins * (1 - 2 * y)).mean())


def _time_to_target(split: Split, fit: Callable[[int], Any], predict: Callable[[Any], Any], limit: float) -> float:
    """The time of `fit(epochs)` for the fewest epochs that come within 1% of the exact fit; inf beyond `limit`."""
    for n_epochs in EPOCHS_TRIED:
        models: list[Any] = []
        seconds = best_time(lambda: models.append(fit(n_epochs)), 0, 1)  # noqa: B023
        if _loss(predict(models[0]), split.y_test) <= 1.01 * split.exact_loss:
            return best_time(partial(fit, n_epochs), 0.05, 2)
        if seconds > limit:
            break
    return math.inf


def _estimator_time(split: Split, make: Callable[..., Any], limit: float = math.inf) -> float:
    return _time_to_target(
        split, lambda n: make(max_iter=n).fit(split.X, split.y), lambda fit: fit.decision_function(split.X_test), limit
    )


def _best_schedule_time(split: Split, estimator: Callable[..., Any], best: float = math.inf) -> float:
    """The best of several schedules. Dense columns are standardised first, which counts in the time."""

    def make(**settings: Any) -> Any:
        model = estimator(**settings)
        return model if sparse.issparse(split.X) else make_pipeline(StandardScaler(), model)

    for schedule in SCHEDULES:
        best = min(best, _estimator_time(split, partial(make, **schedule), best))
    return best


def _write_examples(path: Path, X: Any, y: Any) -> None:
    X = sparse.csr_array(X)
    words = [f"{j}:{value:.7g}" for j, value in zip(X.indices.tolist(), X.data.tolist(), strict=True)]
    rows = zip(y, X.indptr[:-1], X.indptr[1:], strict=True)
    path.write_text("".join(f"{2 * label - 1} | {' '.join(words[start:end])}\n" for label, start, end in rows))


def _vowpal_wabbit_time(split: Split, limit: float) -> float:
    """The best of several learning rates, from a cache file that is written beforehand."""
    from vowpalwabbit import Workspace

    def run(*arguments: object) -> None:
        Workspace(arg_list=[*map(str, arguments), "--quiet", "--loss_function=logistic", "--holdout_off"]).finish()

    with tempfile.TemporaryDirectory() as name:
        folder, bits = Path(name), max(18, split.X.shape[1].bit_length())
        for part, X, y in (("train", split.X, split.y), ("test", split.X_test, split.y_test)):
            _write_examples(folder / part, X, y)
            run("-d", folder / part, "--cache_file", folder / f"{part}.cache", "-b", bits, "--noop")

        def fit(rate: float, n_epochs: int) -> None:
            settings = "-b", bits, "-l", rate, "--passes", n_epochs
            run("--cache_file", folder / "train.cache", *settings, "-f", folder / "model")

        def predict(_: None) -> Any:
            run(
                "--cache_file",
                folder / "test.cache",
                "--passes=1",
                "-t",
                "-i",
                folder / "model",
                "-p",
                folder / "margins",
            )
            return np.loadtxt(folder / "margins")

        best = math.inf
        for rate in (0.5, 2.0, 0.1):
            best = min(best, _time_to_target(split, partial(fit, rate), predict, min(best, limit)))
        return best


def _to_one_percent(name: str, split: Split) -> Iterator[Comparison]:
    our_seconds, sklearn_seconds = _estimator_time(split, ours), _best_schedule_time(split, theirs)
    times = {"scikit-learn": sklearn_seconds}
    if find_spec("vowpalwabbit"):
        times["Vowpal Wabbit"] = _vowpal_wabbit_time(split, 2 * sklearn_seconds)
    peer = min(times, key=times.__getitem__)
    if math.isfinite(times[peer] + our_seconds):
        yield Comparison(f"within 1% of the exact held-out loss, {name}", peer, times[peer], our_seconds)
        if (tuned_seconds := _best_schedule_time(split, ours, our_seconds)) < our_seconds:
            yield Comparison(f"the same with cylogit's schedule chosen too, {name}", peer, times[peer], tuned_seconds)
    print(f"{name}: seconds to within 1%: cylogit {our_seconds:.3g},", *(f"{k} {v:.3g}," for k, v in times.items()))


def _print_five_epochs(splits: dict[str, Split]) -> None:
    rows = []
    for name, split in splits.items():
        loss = ours(max_iter=5).fit(split.X, split.y).log_loss(split.X_test, split.y_test)
        rows.append([name, f"{split.exact_loss:.4f}", f"{loss:.4f}", f"{loss / split.exact_loss - 1:+.1%}"])
    print(markdown_table(["held-out log loss", "exact fit", "five default epochs", "excess"], rows, 1), end="\n\n")


def comparisons(data_folder: Path | None) -> Iterator[Comparison]:
    """The timings. The losses after five default epochs, and each entrant's time to the target, are printed."""
    yield from _batch_descent()
    yield from _dense_epochs()
    yield from _streams()
    text_and_clicks = {"clicks": clicks(300_000, 20, 2**18)}
    raced, others = {"correlated": correlated(200_000, 50)}, {}
    if data_folder is not None:
        sets = {name: read(data_folder / f"{name}.npz") for name in ("adult", "credit_default", "covertype", "letter")}
        news, digits = read(data_folder / "news20.npz"), read(data_folder / "mnist5k.npz")
        text_and_clicks["news20 tf-idf"] = odd_against_even(*tfidf(*news))
        raced |= {"raw adult": sets["adult"], "raw credit_default": sets["credit_default"]}
        others = {"news20 counts": odd_against_even(*news), "news20 tf-idf, 20 classes": tfidf(*news)}
        others |= {"raw covertype": sets["covertype"], "raw letter": sets["letter"], "mnist5k": pixels(*digits)}
        yield _epochs("standardised adult", *standardised(*sets["adult"]))
        yield _epochs("news20 tf-idf, 20 classes", *tfidf(*news))
    for name, data in text_and_clicks.items():
        yield _epochs(name, *data)
        yield _epochs(name, *data, shuffle=False)
        yield _epochs(name, *data, learning_rate="optimal", penalty="elasticnet")
        yield _epochs(name, *data, average=True)
    splits = {name: _split(*data) for name, data in (raced | text_and_clicks | others).items()}
    _print_five_epochs(splits)
    for name, split in splits.items():
        if name in raced or sparse.issparse(split.X):  # scikit-learn takes many seconds over the others
            yield _default_fit(name, split)
    for name in raced | text_and_clicks:
        yield from _to_one_percent(name, splits[name])
