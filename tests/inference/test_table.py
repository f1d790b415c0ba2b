import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_array_equal
from published import load, simulated

from cylogit import logit

matplotlib.use("Agg")
X, y, y3 = simulated()


def test_the_printed_table():
    case = load("mtcars")
    lines = str(logit(pd.DataFrame(case.X, columns=case.columns), case.y)).splitlines()
    assert lines == [
        "Logistic regression on 32 rows. The event is y = 1, against 0.",
        "Log-likelihood -5.03, AIC 16.06, BIC 20.46, McFadden's pseudo R2 0.7673.",
        "Deviance 10.06 on 29 df; null deviance 43.23 on 31 df.",
        "Likelihood ratio against the null model: 33.17 on 2 df, p = 6.27e-08.",
        "Standard errors: classical. Intervals: 95% Wald.",
        "",
        "term          coef      se      z       p       low     high",
        "------------------------------------------------------------",
        "Intercept  18.8663  7.4436   2.53  0.0113    4.2772  33.4554",
        "hp          0.0363  0.0177   2.04  0.0409    0.0015   0.0710",
        "wt         -8.0835  3.0687  -2.63  0.0084  -14.0980  -2.0690",
    ]


def test_users_text_stays_text():
    frame = pd.DataFrame(np.column_stack([X[:, :2], X[:, 0]]), columns=["<b>&", "two\nlines\x1b", "<script>"])
    result = logit(frame, np.array(["<a>", "<i>"])[y])
    for html in (result._repr_html_(), result.odds_ratios()._repr_html_()):
        assert not any(tag in html for tag in ("<b>", "<script>", "<a>", "<i>"))
        assert all(text in html for text in ("&lt;b&gt;&amp;", "&lt;script&gt;", "&lt;i&gt;"))
    assert r"two\nlines\x1b" in str(result)


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_frames(backend):
    result = logit(X, np.array(["a", "b", "c"])[y3])
    frame = result.to_frame(backend)
    assert_array_equal(frame["se"], result.se.ravel())
    if backend == "pandas":
        assert frame.loc[("c", "x1"), "coef"] == result.coef[1, 2]
    else:
        assert np.asarray(frame["class"]).tolist() == ["b"] * 4 + ["c"] * 4


def test_a_long_table_prints_its_ends():
    table = logit(X, y).predict_interval()
    assert len(str(table).splitlines()) < 30
    assert table.to_frame().shape == np.shape(table) == (400, 4)


@pytest.mark.parametrize(("target", "first"), [(y, "x0"), (y3, "1: x0")])
def test_plot_shows_the_odds_ratios_without_the_intercept(target, first):
    result = logit(X, target)
    ax = result.plot()
    assert ax.get_yticklabels()[0].get_text() == first
    assert_array_equal(ax.lines[1].get_xdata(), np.exp(result.coef[..., 1:]).ravel())
    pyplot.close(ax.figure)


@pytest.mark.parametrize("options", [{"level": 95}, {"level": 0}, {"method": "exact"}])
def test_bad_interval_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        logit(X, y).conf_int(**options)
