import enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import DataConversionWarning

from cylogit import _kernels
from cylogit._input import read_labels, read_training
from cylogit._input.batch import read_batch

PICKS = np.array([1, 0, 2, 2, 0, 1, 1])
WORDS = ["a rather long label, über sixteen bytes", "no", "yes"]
CONTAINERS = [
    list,
    tuple,
    lambda y: np.array(y, object),
    pd.Series,
    pd.Index,
    pd.array,
    pd.Categorical,
    lambda y: pd.Series(pd.Categorical(y, pd.Series(y).dropna().unique()), index=range(len(y), 0, -1)),
    pl.Series,
    pa.array,
    lambda y: pa.chunked_array([pa.array(y)[:2], pa.array(y)[2:]]).dictionary_encode(),
]


def fit_labels(y, **arguments):
    return read_training(np.zeros((len(y), 1)), y, **arguments)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("classes", [WORDS, [-1, 1], [False, True], [1.0, 2.0, 5.0], [0, 2**62, 2**62 + 1]])
def test_any_container_gives_sorted_classes(container, classes):
    expected = PICKS % len(classes)
    codes, found = read_labels(container([classes[k] for k in expected]), len(PICKS))
    assert codes.dtype == np.float64
    assert codes.tolist() == expected.tolist()
    assert found.tolist() == classes
    assert list(map(type, found.tolist())) == list(map(type, classes))


@pytest.mark.parametrize(
    "classes",
    [
        *(np.array([0, 1, 127], dtype) for dtype in ("i1", "u8", ">i4", "f2", "f4", "longdouble", "M8[D]", "S3")),
        np.array([-1024, 0, 1024]),
        np.array([-1e300, -0.0, 1e300]),
        np.array([2**64 - 3, 2**64 - 2, 2**64 - 1], np.uint64),
        np.array(WORDS),
        *([np.array(WORDS, "T")] if hasattr(np.dtypes, "StringDType") else []),
    ],
)
def test_arrays_of_any_type_agree_with_unique(classes):
    y = classes[PICKS].repeat(2)[::2]
    y.flags.writeable = False
    codes, found = read_labels(y, len(y))
    assert codes.tolist() == PICKS.tolist()
    assert found.tolist() == classes.tolist()
    assert found.dtype.kind == classes.dtype.kind


def test_labels_that_are_objects_keep_their_type():
    Answer = enum.StrEnum("Answer", ["NO", "YES"])
    codes, classes = read_labels(np.array([Answer.YES, Answer.NO], object), 2)
    assert codes.tolist() == [1, 0]
    assert classes[1] is Answer.YES


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8", "S3", "S11", "U5"])
def test_numbering_kernel_across_table_sizes(build, dtype):
    items = np.random.default_rng(0).integers(6000, size=20_000).astype(dtype)
    scan = _kernels.load("scan", build)
    numbers, firsts = scan.number_items(items, len(items))
    np.testing.assert_array_equal(firsts, np.sort(np.unique(items, return_index=True)[1]))
    np.testing.assert_array_equal(items[firsts][numbers], items)
    np.testing.assert_array_equal(scan.number_objects(items.astype(object))[0], numbers)
    assert scan.number_items(items, len(firsts) - 1) is None


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "y", [["a", "b", None, "a"], [0, 1, None, 1], [True, False, None, True], [0.0, 1.0, np.nan, 1.0]]
)
def test_a_missing_label_is_named(container, y):
    with pytest.raises(ValueError, match="row 2 is missing"):
        read_labels(container(y), 4)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "b", np.nan], "row 2 is missing"),
        (np.ma.masked_equal([0, 1, 9], 9), "row 2 is missing"),
        (np.array(["2020", "2021", "NaT"], "M8[Y]"), "row 2 is missing"),
        ([0, 1, np.inf], "infinity"),
        ([0, 1, 0.5], "continuous. y is 0.5 at row 2"),
        (np.array([0, 1, 0.5], object), "continuous"),
        (np.r_[np.zeros(5000), 1e-30], "continuous. y is 1e-30 at row 5000"),
        ([1, "1", "a"], "mixes types"),
        ([{}, {}, {}], "Unknown label type"),
        ([0, 1j, 1], "Complex data"),
        (np.eye(3), "1d array"),
        ([3, 3, 3], "only one class: 3"),
        (np.arange(300), "looks like an ID or a continuous value"),
        (np.arange(100_000).astype(str), "looks like an ID"),
        (pd.Series(np.arange(100_000).astype(str)), "looks like an ID"),
    ],
)
def test_unusable_targets_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        fit_labels(y)


@pytest.mark.parametrize(("n_classes", "n_rows"), [(100, 100), (1000, 3000)])
def test_many_real_classes_are_accepted(n_classes, n_rows):
    assert fit_labels(np.arange(n_rows) % n_classes).problem.n_classes == n_classes


@pytest.mark.parametrize("column", [np.array([[1], [0]]), pd.DataFrame({"y": ["b", "a"]}), pl.DataFrame({"y": [2, 1]})])
def test_a_column_vector_is_accepted_with_a_warning(column):
    with pytest.warns(DataConversionWarning, match="A column-vector y"):
        assert read_labels(column, 2)[0].tolist() == [1, 0]


def test_a_batch_is_coded_by_the_given_classes():
    for y, expected in [(["c"], [2]), (["c", "a"], [2, 0]), (["b", "a"], [1, 0])]:
        problem, classes, _ = fit_labels(y, classes=["c", "a", "b"])
        assert (problem.y.tolist(), problem.n_classes, classes.tolist()) == (expected, 3, ["a", "b", "c"])
    with pytest.raises(ValueError, match="not in classes: 5"):
        fit_labels([0, 5], classes=np.arange(2))
    with pytest.raises(ValueError, match="at least 2 classes"):
        fit_labels([0], classes=[0])


@pytest.mark.parametrize("layout", [pa.string(), pa.large_string(), pa.string_view()])
@pytest.mark.parametrize("n_prefixes", [1, 400])
def test_arrow_strings_of_every_length_are_told_apart(build, layout, n_prefixes):
    stems = [f"{k or ''}{'x' * size}" for k in range(n_prefixes) for size in range(20)]
    words = [None, *(stem + ending for stem in stems for ending in ("", "\0", "é"))]
    column = [words[k] for k in np.random.default_rng(0).integers(len(words), size=30_000)]
    whole = pa.array(column, layout)
    numbers, distinct = _kernels.load("scan", build).number_texts(pa.chunked_array([whole[3:9], whole[:0], whole[9:]]))
    assert distinct == list(dict.fromkeys(column[3:]))
    assert [distinct[k] for k in numbers] == column[3:]


@pytest.mark.parametrize("form", [list, lambda y: np.array(y, object), pd.Series])
@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_string_label_spoils_only_its_own_fit(form, missing):
    y = form(["a", "b", "b", "a"] * 2 + [missing])
    batch = read_batch(np.ones((9, 1)), y, np.arange(9) // 5, None, False)
    np.testing.assert_array_equal(batch.y, [[0, 1, 1, 0] * 2 + [np.nan]])
    assert batch.classes.tolist() == ["a", "b"]
