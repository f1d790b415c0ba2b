"""`assert_allclose(..., strict=True)`, which NumPy 1 lacks."""

import numpy as np


def assert_strictly_close(found, expected, **tolerances):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, **tolerances)
