"""Files that earlier releases wrote must load for ever. Add files for a new format version; never rewrite these."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cylogit

FOLDER = Path(__file__).parent / "version1"
# For each estimator, some rows and what the model predicted for them before it was saved.
EXPECTED = json.loads((FOLDER / "predictions.json").read_text(encoding="utf-8"))


def saved(name):
    rows = EXPECTED[name]["rows"]
    return cylogit.load(FOLDER / f"{name}.cylogit"), pd.DataFrame(rows) if isinstance(rows[0], dict) else rows


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV", "GDClassifier", "SGDClassifier"])
def test_a_saved_file_predicts_as_its_model_did(name):
    model, rows = saved(name)
    assert type(model) is getattr(cylogit, name)
    assert_allclose(model.predict_proba(rows), EXPECTED[name]["probabilities"], rtol=1e-13)
    assert model.predict(rows).tolist() == EXPECTED[name]["labels"]


def test_a_saved_sgd_model_goes_on_learning():
    model, rows = saved("SGDClassifier")
    labels, seen = [True] * len(rows), model.t_
    before = model.log_loss(rows, labels)
    assert 0.5 * before < model.partial_fit(rows, labels).log_loss(rows, labels) < before
    assert model.t_ == seen + len(rows)
