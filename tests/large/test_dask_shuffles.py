"""Rows stay with their labels when Dask orders them differently in each computation."""

from contextlib import suppress

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from optimality import make_data
from sharding import cut

from cylogit import LogisticRegression, LogisticRegressionCV, logit

pytestmark = pytest.mark.usefixtures("one_thread")

X, y = make_data()
COLUMNS = ["a", "b", "c"]
TABLE = pd.DataFrame(X, columns=COLUMNS).assign(
    y=np.array(["no", "yes"])[y], y3=make_data(3)[1], key=np.arange(400) % 7, shift=X[:, 0] ** 2
)
FRAME = dd.from_pandas(TABLE, npartitions=4)
KEYS = dd.from_pandas(pd.DataFrame({"key": range(7), "other": 1}), npartitions=2)
SHUFFLES = {
    "shuffle": lambda: FRAME.shuffle("key"),
    "merge": lambda: FRAME.merge(KEYS, on="key", broadcast=False),
    "sort": lambda: FRAME.sort_values("key"),
    "set_index": lambda: FRAME.set_index("key"),
}


@pytest.mark.filterwarnings("ignore:The best C")
@pytest.mark.parametrize(
    ("scoring", "label"),
    [("neg_log_loss", "y"), ("roc_auc", "y"), ("f1_macro", "y3"), ("roc_auc_ovo_weighted", "y3")],
)
def test_cross_validated_scores(scoring, label):
    restless = FRAME.map_partitions(lambda part: part.sample(frac=1))
    offset = "shift" if label == "y" else None
    model = LogisticRegressionCV([1.0], scoring=scoring).fit(TABLE[COLUMNS], TABLE[label], offset=TABLE.get(offset))
    weight = None if "ovo" in scoring else "key"

    def score(data):
        return model.score(data[COLUMNS], data[label], weight and data[weight], offset=offset and data[offset])

    assert score(restless) == pytest.approx(score(TABLE))
    assert score(FRAME.shuffle("key")) == pytest.approx(score(TABLE))


def test_a_cross_validated_score_of_counts_in_memory():
    model, trials = LogisticRegressionCV([1.0]).fit(X, y), np.arange(400) % 3 + 1
    assert model.score(cut(X), y, 2, trials=trials) == pytest.approx(model.score(X, y, trials=trials))


@pytest.mark.filterwarnings("error:X and")
@pytest.mark.parametrize("kind", SHUFFLES)
def test_columns_of_one_frame_pair_up(kind):
    expected = logit(X, y, sample_weight=TABLE["shift"], cov_type="cluster", groups=TABLE.y3)
    for frame in (SHUFFLES[kind](), SHUFFLES[kind]().persist()):
        result = logit(frame[COLUMNS], frame.y, sample_weight=frame["shift"], cov_type="cluster", groups=frame.y3)
        assert_allclose([result.coef, result.se], [expected.coef, expected.se], rtol=1e-6)


@pytest.mark.parametrize("kind", SHUFFLES)
def test_a_shuffle_that_is_not_shared_gives_a_warning(kind):
    frame, model = SHUFFLES[kind](), LogisticRegression().fit(TABLE[COLUMNS], TABLE.y)
    pairs = (frame[COLUMNS].persist(), frame.y), (frame[COLUMNS], frame.y.compute()), (frame[COLUMNS].values, frame.y)
    for pair in pairs:
        with pytest.warns(UserWarning, match="X and y may not pair up"), suppress(ValueError):
            model.score(*pair)


@pytest.mark.filterwarnings("ignore:X and y may not pair up")
def test_rows_that_a_shuffle_has_plainly_mispaired_are_refused():
    frame = FRAME.shuffle("key")
    backwards = frame[COLUMNS].map_partitions(lambda part: part.sort_index(ascending=False)).persist()
    with pytest.raises(ValueError, match="same index labels in different orders"):
        LogisticRegression().fit(backwards, frame.y)


def test_the_index_is_otherwise_ignored():
    rows = dd.from_pandas(TABLE[COLUMNS].set_axis(range(399, -1, -1)), npartitions=1, sort=False)
    assert_allclose(logit(rows, dd.from_pandas(TABLE.y, npartitions=1)).coef, logit(X, y).coef, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:X and y may not pair up")
def test_a_sort_without_ties_needs_no_shared_shuffle():
    frame = FRAME.sort_values("a")
    assert_allclose(logit(frame[COLUMNS].persist(), frame.y).coef, logit(X, y).coef, rtol=1e-7)
