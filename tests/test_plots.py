import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from cylogit import plots

matplotlib.use("Agg")

AWKWARD = ["$5 to $10", r"$\notacommand$", "_hidden"]
CS = np.geomspace(0.01, 10, 8)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def drawn(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)
    return ax


def literal(texts):
    assert not any(text.get_parse_math() for text in texts)
    return [text.get_text() for text in texts]


def test_path_names_the_largest_coefficients_as_text():
    coefs = np.log1p(CS)[:, None, None] * [[1, -3, 2, 0]]
    ax = drawn(plots.coefficient_path(CS[::-1], coefs[::-1], [*AWKWARD, "unused"], chosen_C=1))
    assert literal(ax.get_legend().get_texts()) == [AWKWARD[1], AWKWARD[2], AWKWARD[0]]
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), np.column_stack([CS, coefs[:, 0, 1]]))
    assert ax.get_xscale() == "log"


def test_path_of_many_coefficients_and_classes():
    coefs = np.log1p(CS)[:, None, None] * np.arange(1, 61).reshape(3, 20)
    ax = plots.coefficient_path(CS, coefs, classes=["a", "b", "c"])
    assert ax.get_legend().get_texts()[0].get_text() == "x19 (class c)"
    assert len(ax.collections[0].get_segments()) == 50


def test_validation_curve_shows_the_mean_and_its_error():
    scores = np.random.default_rng(0).normal(size=(5, 2, 8))
    ax = drawn(plots.validation_curve(CS, scores, [0, 0.5], chosen_C=CS[3], score_name=AWKWARD[1]))
    np.testing.assert_allclose(ax.lines[1].get_ydata(), scores[:, 1].mean(axis=0))
    top = scores[:, 0].mean(axis=0) + scores[:, 0].std(axis=0, ddof=1) / np.sqrt(5)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top.max())
    assert literal(ax.get_legend().get_texts()) == ["l1_ratio = 0", "l1_ratio = 0.5", "chosen C = 0.193"]


def test_loss_history_draws_on_the_given_axes():
    _, given = pyplot.subplots()
    assert plots.loss_history([0.7, 0.5, 0.4], "epoch", ax=given) is given
    assert given.lines[0].get_xydata().tolist() == [[1, 0.7], [2, 0.5], [3, 0.4]]
    assert given.get_xlabel() == "epoch"


def test_forest_marks_what_has_no_estimate():
    ax = drawn(plots.forest(AWKWARD, [2, np.inf, np.nan], [1.5, 3, np.nan], [4, np.inf, np.nan]))
    assert literal(ax.get_yticklabels()) == AWKWARD
    assert [text.get_text() for text in ax.texts] == ["2 (1.5 to 4)", "no estimate (3 to inf)", "no estimate"]
    assert ax.get_xlim()[0] < 1 < 4 < ax.get_xlim()[1] < 10


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plots.coefficient_path(CS, np.ones((7, 2))),
        lambda: plots.coefficient_path(CS, np.ones((8, 2)), ["a"]),
        lambda: plots.validation_curve(CS, np.ones((5, 7))),
        lambda: plots.loss_history(np.ones((2, 2))),
        lambda: plots.forest(["a"], [1, 2], [1, 2], [1, 2]),
    ],
)
def test_mismatched_shapes_are_refused(draw):
    with pytest.raises(ValueError, match=r"shape|names"):
        draw()


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="plot extra: pip install matplotlib"):
        plots.loss_history([1.0])


def test_labels_pair_up_by_position_and_must_be_enough():
    names = pd.Series(["small", "large"], index=[1, 0])
    legend = plots.coefficient_path([1, 2], [[0, 1], [1, 2]], names).get_legend()
    assert [text.get_text() for text in legend.texts] == ["large", "small"]
    with pytest.raises(ValueError, match="classes must have 3 entries"):
        plots.coefficient_path([1, 2], np.ones((2, 3, 2)), classes=["a"])
