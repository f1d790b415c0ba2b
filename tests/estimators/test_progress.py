import _thread
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from optimality import make_data

from cylogit import LogisticRegression, LogisticRegressionCV, logistic_path

X, y = make_data()


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        (lambda verbose: LogisticRegression(verbose=verbose).fit(X, y), "converged=1"),
        (lambda verbose: logistic_path(X, y, 7, verbose=verbose), "7/7"),
        (lambda verbose: LogisticRegressionCV(8, verbose=verbose).fit(X, y), "40/40"),
    ],
)
def test_bar_only_when_asked(call, shown, capsys):
    call(0)
    assert capsys.readouterr() == ("", "")
    call(1)
    assert shown in capsys.readouterr().err


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_interrupted_cv_leaves_the_earlier_model_and_no_threads(n_jobs):
    model = LogisticRegressionCV(n_jobs=n_jobs).fit(X, y)
    earlier, threads = model.coef_.copy(), set(threading.enumerate())
    model.set_params(Cs=np.geomspace(1e-3, 1, 300), cv=20, l1_ratios=np.linspace(0, 1, 5))
    data = make_data(3, 20_000, 20)
    timer = threading.Timer(0.2, _thread.interrupt_main)
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.fit(*data)
    timer.join()
    assert time.monotonic() - started < 10  # the whole fit takes minutes
    assert set(threading.enumerate()) <= threads
    assert_array_equal(model.coef_, earlier)
    assert model.scores_.shape[:2] == (5, 1)
