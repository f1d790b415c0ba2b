"""SGD streams over the blocks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import make_data
from scipy import sparse
from sharding import cut

from cylogit import LogisticRegression, SGDClassifier

pytestmark = pytest.mark.usefixtures("one_thread")

X, y = make_data()
y3 = make_data(3)[1]
WEIGHT = np.random.default_rng(1).integers(0, 4, 400).astype(float)


@pytest.mark.parametrize("learning_rate", ["auto", "constant"])
@pytest.mark.parametrize("form", [None, sparse.csr_array], ids=["dense", "csr"])
def test_sgd_in_order_takes_the_same_steps(learning_rate, form):
    model = SGDClassifier(learning_rate=learning_rate, shuffle=False, max_iter=3, tol=None)
    expected = model.fit(X, y3, sample_weight=WEIGHT + 1).coef_, model.loss_history_
    model.fit(cut(X, form=form), cut(y3), sample_weight=cut(WEIGHT + 1))
    assert_allclose(model.coef_, expected[0], rtol=1e-9)
    assert_allclose(model.loss_history_, expected[1], rtol=1e-9)


def test_shuffled_sgd_nears_the_optimum_and_can_go_on():
    tall, labels = make_data(n=8000)
    model = SGDClassifier(random_state=0).fit(cut(tall, 1000), cut(labels, 1000))
    assert model.log_loss(tall, labels) < 1.005 * LogisticRegression().fit(tall, labels).log_loss(tall, labels)
    assert_array_equal(SGDClassifier(random_state=0).fit(cut(tall, 1000), labels).coef_, model.coef_)
    n_epochs = model.n_iter_
    assert model.partial_fit(X, y).t_ == 8000 * n_epochs + 401


@pytest.mark.parametrize("form", [None, sparse.csr_array], ids=["dense", "csr"])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_blocks_sorted_by_class_end_near_the_optimum(form, penalty):
    tall, labels = make_data(n=8000)
    tall, labels, weight = tall[labels.argsort()], np.sort(labels), np.tile(WEIGHT, 20)
    model = SGDClassifier(penalty=penalty, alpha=0.01, random_state=0)
    model.fit(cut(tall, 2000, form=form), cut(labels, 2000), sample_weight=cut(weight, 2000))
    exact = LogisticRegression(C=1 / 80, l1_ratio=float(penalty == "l1")).fit(tall, labels, weight)
    assert_allclose(model.coef_, exact.coef_, atol=1e-3)


def test_a_wide_lasso_is_checked_too():
    wide, labels = make_data(n=300, p=6100)
    model = SGDClassifier(penalty="l1", alpha=0.05, random_state=0).fit(cut(wide, 150), labels)
    exact = LogisticRegression(C=1 / 15, l1_ratio=1).fit(wide, labels)
    found, least = (fit.log_loss(wide, labels) + 0.05 * abs(fit.coef_).sum() for fit in (model, exact))
    assert found < 1.01 * least


def test_sgd_says_what_is_wrong():
    with pytest.raises(ValueError, match="row 123, column 2"):
        SGDClassifier().fit(cut(np.where(X[123, 2] == X, np.nan, X)), y)
    with pytest.raises(ValueError, match="early_stopping is not supported on Dask"):
        SGDClassifier(early_stopping=True).fit(cut(X), y)
