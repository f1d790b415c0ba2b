"""Small data sets with R's answers. Each file's `source` credits the data and gives the R call."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np


def load(name):
    stored = json.loads((Path(__file__).parent / "inference" / "data" / f"{name}.json").read_text())
    return SimpleNamespace(**{key: np.array(v) if isinstance(v, list) else v for key, v in stored.items()})


def simulated():
    """400 rows of three normal columns, with two classes and with three."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = (rng.random(400) < 1 / (1 + np.exp(1 - X @ [1, -0.5, 0.25]))).astype(int)
    return X, y, (X + rng.gumbel(size=(400, 3))).argmax(1)
