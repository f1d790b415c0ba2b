"""Pictures of fits. Each function takes plain arrays and returns its matplotlib axes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["coefficient_path", "forest", "loss_history", "validation_curve"]

_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' text is never markup
_GUIDE: dict[str, Any] = {"color": "0.4", "linewidth": 0.9, "linestyle": "--"}
_C_LABEL = "C (weaker penalty to the right)"
_NAMED_LINES = 10  # as many as matplotlib's default cycle has colours
_LONGEST_NAME = 48


def _axes(ax: "Axes | None", size: tuple[float, float] | None = None) -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need cylogit's plot extra: pip install matplotlib") from error
    ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _shortened(name: object) -> str:
    """Cut a long name in the middle, since the levels of one column differ at the end."""
    text, half = str(name), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"


def _one_each(name: str, values: Sequence[Any], count: int) -> list[Any]:
    if len(values) != count:
        raise ValueError(f"{name} must have {count} entries; got {len(values)}.")
    return list(values)


def _legend(ax: "Axes", lines: Sequence[Any], labels: Sequence[str], **placement: Any) -> None:
    # The labels are set afterwards because matplotlib hides those that start with an underscore.
    legend = ax.legend(lines, [" "] * len(lines), frameon=False, fontsize="small", **placement)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **_LITERAL)


def _grid_order(Cs: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The values of C that a log axis can show, ascending, and where each stood."""
    grid = np.asarray(Cs, dtype=float)
    order = np.argsort(grid)
    order = order[np.isfinite(grid[order])]
    return grid[order], order


def coefficient_path(
    Cs: ArrayLike,
    coefs: ArrayLike,
    names: Sequence[object] | None = None,
    classes: Sequence[object] | None = None,
    chosen_C: float | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each coefficient against C. The ten largest are coloured and named, and the rest are grey.

    Parameters
    ----------
    Cs : array of shape (m,)
    coefs : array of shape (m, n_features) or (m, n_outputs, n_features)
    names, classes : sequences, optional
        Labels of the features, and of the outputs when there are several.
    chosen_C : float, optional
        Marked by a vertical line.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    matplotlib.axes.Axes
    """
    values = np.asarray(coefs, dtype=float)
    if values.ndim not in (2, 3) or not values.size or values.shape[:1] != np.shape(Cs):
        raise ValueError(f"coefs must have one entry for each C; got shapes {values.shape} and {np.shape(Cs)}.")
    n_outputs, n_features = values.shape[1] if values.ndim == 3 else 1, values.shape[-1]
    names = [f"x{j}" for j in range(n_features)] if names is None else _one_each("names", names, n_features)
    classes = range(n_outputs) if classes is None or n_outputs == 1 else _one_each("classes", classes, n_outputs)
    grid, order = _grid_order(Cs)
    curves = values.reshape(len(values), -1)
    size = np.maximum(curves.max(axis=0), -curves.min(axis=0))
    ranked = np.argsort(-size, kind="stable")[: np.count_nonzero(size)]
    named, rest = ranked[:_NAMED_LINES], ranked[_NAMED_LINES:]

    def label(index: int) -> str:
        output, feature = divmod(index, n_features)
        return _shortened(names[feature]) + (f" (class {_shortened(classes[output])})" if n_outputs > 1 else "")

    ax = _axes(ax, (7.5, 4.5))
    from matplotlib.collections import LineCollection

    ax.set(xscale="log", xlabel=_C_LABEL, ylabel="coefficient")
    ax.axhline(0, color="0.4", linewidth=0.6)
    if len(rest):  # one collection draws thousands of lines in the time of a few
        points = np.stack(np.broadcast_arrays(grid, curves[np.ix_(order, rest)].T), axis=-1)
        ax.add_collection(LineCollection(list(points), colors="0.78", linewidths=0.6, zorder=1))
    if len(named):
        lines = ax.plot(grid, curves[np.ix_(order, named)], marker="." if len(grid) < 12 else "")
        _legend(ax, lines, [label(int(index)) for index in named], loc="upper left", bbox_to_anchor=(1.01, 1))
    if chosen_C is not None:
        ax.axvline(chosen_C, **_GUIDE)
    return ax


def validation_curve(
    Cs: ArrayLike,
    scores: ArrayLike,
    l1_ratios: Sequence[float] | None = None,
    chosen_C: float | None = None,
    score_name: str = "score",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the mean held-out score against C, in a band of one standard error over the folds.

    Parameters
    ----------
    Cs : array of shape (m,), or (n_l1_ratios, m) for a grid of its own at each ratio
    scores : array of shape (n_folds, m) or (n_folds, n_l1_ratios, m)
    l1_ratios : sequence of float, optional
        Labels of the curves.
    chosen_C : float, optional
        Marked by a vertical line.
    score_name : str
        The label of the vertical axis.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    matplotlib.axes.Axes
    """
    folds = np.asarray(scores, dtype=float)
    if folds.ndim not in (2, 3) or folds.shape[-1:] != np.shape(Cs)[-1:]:
        raise ValueError(f"scores must have one column for each C; got shapes {folds.shape} and {np.shape(Cs)}.")
    folds = folds.reshape(len(folds), -1, folds.shape[-1])
    means = folds.mean(axis=0)
    l1_ratios = None if l1_ratios is None else _one_each("l1_ratios", l1_ratios, len(means))
    errors = folds.std(axis=0) / np.sqrt(max(len(folds) - 1, 1))
    ax = _axes(ax)
    lines, labels = [], []
    for i, own_Cs in enumerate(np.broadcast_to(np.asarray(Cs), means.shape)):
        grid, order = _grid_order(own_Cs)
        mean, error = means[i, order], errors[i, order]
        lines += ax.plot(grid, mean, marker="." if len(grid) <= 30 else "")
        ax.fill_between(grid, mean - error, mean + error, color=lines[-1].get_color(), alpha=0.18, linewidth=0)
        labels.append("mean ± standard error" if l1_ratios is None else f"l1_ratio = {l1_ratios[i]:g}")
    if chosen_C is not None:
        lines.append(ax.axvline(chosen_C, **_GUIDE))
        labels.append(f"chosen C = {chosen_C:.3g}")
    _legend(ax, lines, labels)
    ax.set(xscale="log", xlabel=_C_LABEL)
    ax.set_ylabel(f"held-out {score_name}", **_LITERAL)
    return ax


def loss_history(losses: ArrayLike, unit: str = "iteration", ax: "Axes | None" = None) -> "Axes":
    """Draw the mean log loss of each iteration or epoch.

    Parameters
    ----------
    losses : array of shape (n,)
        A model's ``loss_history_``.
    unit : str
        The label of the horizontal axis.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    matplotlib.axes.Axes
    """
    values = np.asarray(losses, dtype=float)
    if values.ndim != 1:
        raise ValueError(f"losses must be one-dimensional; got shape {values.shape}.")
    ax = _axes(ax)
    ax.plot(np.arange(1, len(values) + 1), values, marker="." if len(values) <= 30 else "")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set_xlabel(unit, **_LITERAL)
    ax.set_ylabel("mean log loss")
    return ax


def forest(
    names: Sequence[object],
    ratios: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    label: str = "odds ratio",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw odds ratios and their intervals on a log axis, one row a name, with the figures at the right.

    An interval that reaches 0 or infinity ends in an arrow. A ratio with no finite estimate says so.

    Parameters
    ----------
    names : sequence of length k
    ratios, low, high : arrays of shape (k,)
    label : str
        The label of the horizontal axis.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if any(np.shape(column) != (len(names),) for column in (ratios, low, high)):
        raise ValueError(f"ratios, low and high must each hold one value for each of the {len(names)} names.")
    values = np.array([ratios, low, high], dtype=float)
    drawable = (values > 1e-30) & (values < 1e30)
    span = np.log([1.0, *values[drawable]])
    margin = 0.1 * np.ptp(span) or 0.5
    left, right = np.exp([span.min() - margin, span.max() + margin])
    rows = np.arange(len(names))

    ax = _axes(ax, (7.5, min(1.2 + 0.3 * len(names), 100)))
    from matplotlib import ticker

    ax.set(xscale="log", xlim=(left, right), ylim=(len(names) - 0.4, -0.6))
    ax.axvline(1, **_GUIDE)
    ax.hlines(rows, *np.clip(values[1:], left, right), color="C0")
    ax.plot(values[0, drawable[0]], rows[drawable[0]], "s", color="C0", markersize=5)
    for edge, arrow, open_rows in ((left, "<", rows[values[1] < left]), (right, ">", rows[values[2] > right])):
        if len(open_rows):
            ax.plot(np.full(len(open_rows), edge), open_rows, arrow, color="C0", markersize=5, clip_on=False)
    ax.set_yticks(rows, [_shortened(name) for name in names], **_LITERAL)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.set_xlabel(label, **_LITERAL)

    decades = np.log10(right / left)
    if decades < 0.8:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5))
    else:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 2.7 else (1,), numticks=7))
    ax.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    for row, (ratio, start, end) in enumerate(values.T):
        figures = f"{ratio:.3g}" if 0 < ratio < np.inf else "no estimate"
        if not np.isnan(start + end):
            figures += f" ({start:.3g} to {end:.3g})"
        ax.text(1.03, row, figures, transform=ax.get_yaxis_transform(), va="center", fontsize="small")
    return ax
