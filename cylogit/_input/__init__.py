"""User input is checked once, here, and becomes a Problem."""

from cylogit._input.features import non_finite_error, read_features
from cylogit._input.labels import read_labels
from cylogit._input.schema import Schema
from cylogit._input.sharded import read_any_training
from cylogit._input.training import Training, read_training
from cylogit._input.vectors import read_offset, read_weights

__all__ = [
    "Schema",
    "Training",
    "non_finite_error",
    "read_any_training",
    "read_features",
    "read_labels",
    "read_offset",
    "read_training",
    "read_weights",
]
