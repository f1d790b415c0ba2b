import tracemalloc

import numpy as np
import pandas as pd
import pytest

from cylogit._input import Schema, non_finite_error, parameters, read_features, read_training
from cylogit._input.features import learn_features

X = np.arange(12.0).reshape(4, 3)
Y = [0, 1, 1, 0]


def read(X, **arguments):
    return read_training(X, Y, **arguments).problem.X


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "longlong", "?"])
def test_native_arrays_are_passed_through(dtype):
    array = X.astype(dtype)
    for form in (array, np.asfortranarray(array), array[::-1, ::2], np.broadcast_to(array[0], (4, 3))):
        assert read(form) is form


def test_a_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert np.shares_memory(read(mapped), mapped)


@pytest.mark.parametrize("dtype", ["f2", ">f8"])
def test_a_memory_map_of_another_type_is_never_loaded_whole(tmp_path, dtype):
    wide = np.resize(np.arange(7, dtype=np.int8), (4, 1 << 18)).repeat(4, axis=0)
    np.save(tmp_path / "X.npy", wide.astype(dtype))
    tracemalloc.start()
    converted = read_features(np.load(tmp_path / "X.npy", mmap_mode="r"), Schema(1 << 18), "Model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < converted.nbytes / 4
    assert converted.dtype in (np.float32, np.float64)
    assert (converted == wide).all()


def unaligned(array):
    packed = np.zeros(array.shape, [("pad", "u1"), ("value", "f8")])
    packed["value"] = array
    return packed["value"]


@pytest.mark.parametrize(
    "form",
    [
        *(X.astype(dtype) for dtype in (">f8", ">f4", ">i2", ">u8", "f2", "longdouble", object, str)),
        X.tolist(),
        tuple(X),
        X.view(np.matrix),
        np.ma.array(X, mask=False),
        unaligned(X),
    ],
)
def test_other_forms_become_arrays_that_the_kernels_read(form):
    array = read(form)
    assert type(array) is np.ndarray
    assert array.dtype.isnative and array.flags.aligned
    assert array.dtype.kind in "iu" or array.dtype in (np.float32, np.float64)
    np.testing.assert_array_equal(array, X)


@pytest.mark.parametrize(
    "form",
    [
        np.ma.masked_equal(X, 7),
        np.ma.masked_equal(X.astype(int), 7),
        list(np.ma.masked_equal(X, 7)),
        np.where(X == 7, None, X),
        np.where(X == 7, pd.NA, X).tolist(),
        np.asfortranarray(np.where((X == 7) | (X == 9), np.nan, X)),
    ],
)
def test_the_first_missing_value_is_named(form):
    assert str(non_finite_error(read(form), Schema(3))).endswith("(NaN or null) at row 2, column 1.")


def test_infinity_is_found_in_any_block():
    tall = np.zeros((300_000, 2), np.float32)
    assert non_finite_error(tall, Schema(2)) is None
    tall[299_998, 1] = -np.inf
    assert "(-inf) at row 299998, column 1" in str(non_finite_error(tall, Schema(2)))


def test_nan_is_refused_in_a_row_that_solvers_skip():
    with pytest.raises(ValueError, match="row 2, column 1"):
        read(np.where(X == 7, np.nan, X), sample_weight=[1, 1, 0, 1])


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (X[:, 0], "Reshape your data"),
        (X[None], "2D array"),
        (None, "2D array"),
        (X[:0], r"0 sample\(s\)"),
        (X[:, :0], r"0 feature\(s\) \(shape=\(4, 0\)\) while a minimum of 1 is required."),
        (X[:3], "X has 3 rows, and y has 4"),
        (X + 1j, "Complex data not supported"),
        (X.astype("M8[D]"), "datetime64"),
        ([[1, 2], [3], [4], [5]], "not a rectangular array"),
        ([[1, 2], [3, "Oslo"], [4, 5], [6, 7]], "row 1, column 1.*'Oslo'.*data frame"),
        ([[1], [2], [10**400], [4]], "row 2, column 0"),
    ],
)
def test_unusable_arrays_are_refused(form, message):
    with pytest.raises(ValueError, match=message):
        read(form)


def test_prediction_checks_the_width():
    with pytest.raises(ValueError, match="X has 3 features, but Model is expecting 2 features as input"):
        read_features(X, Schema(2), "Model")


def test_extra_memory_is_a_few_vectors():
    n = 200_000
    tall, y, weight = np.zeros((n, 30)), np.array(["no", "yes"])[np.arange(n) % 2], np.arange(n) % 3.0
    tracemalloc.start()
    read_training(tall, y, sample_weight=weight)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3.5 * 8 * n


def test_parameter_checks():
    assert parameters.number("C", np.inf, 0, np.inf, "(]") == np.inf
    assert parameters.integer("max_iter", np.int8(3), 1) == 3
    assert parameters.choice("rule", None, ("best", None)) is None
    assert parameters.flag("shuffle", np.True_) is True
    for bad in (0, np.nan, np.inf, "1", None, [1]):
        with pytest.raises(ValueError, match=r"C must be a number in \(0, inf\)"):
            parameters.number("C", bad, 0, np.inf, "()")
    with pytest.raises(ValueError, match="max_iter must be an integer of at least 1"):
        parameters.integer("max_iter", 1.5, 1)
    with pytest.raises(ValueError, match="rule must be one of 'best'; got"):
        parameters.choice("rule", [], {"best"})
    with pytest.raises(ValueError, match="shuffle must be True or False"):
        parameters.flag("shuffle", "no")


@pytest.mark.parametrize("rows", [[[1.5, 2], [-3, 2**60]], [[1.5, 2], (3, True)], [[np.float32(2), 1.0]], [[], []]])
def test_nested_lists_are_read_as_numpy_reads_them(rows):
    np.testing.assert_array_equal(learn_features(rows)[0], np.array(rows, float), strict=True)
