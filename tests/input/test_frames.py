import datetime
import decimal
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from cylogit._input import Schema, non_finite_error, read_features, read_training
from cylogit._input.features import learn_features
from cylogit._matrix.forms import Csr

TABLE = {"age": [30, 0, 50, 60], "city": ["Rome", "Oslo", "Rome", "Lima"], "member": [True, False, False, True]}
ENCODED = [[30, 0, 0, 1, 1], [0, 0, 1, 0, 0], [50, 0, 0, 1, 0], [60, 1, 0, 0, 1]]


def in_two_chunks(table):
    return pa.concat_tables([table.slice(0, 1), table.slice(1)])


MAKERS = {
    "pandas": pd.DataFrame,
    "pandas-object": lambda table: pd.DataFrame(table, dtype=object),
    "pandas-nullable": lambda table: pd.DataFrame(table).convert_dtypes(),
    "pandas-arrow": lambda table: pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars-categorical": lambda table: pl.DataFrame(table).cast({pl.String: pl.Categorical}),
    "arrow": lambda table: in_two_chunks(pa.table(table)),
    "arrow-views": lambda table: pl.DataFrame(table).to_arrow(compat_level=pl.CompatLevel.newest()),
    "arrow-batch": pa.record_batch,
}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def dense(X):
    return sparse.csr_array(X[:3], shape=X.shape).toarray() if isinstance(X, Csr) else X


def test_strings_become_named_indicators(make):
    X, schema = learn_features(make(TABLE))
    assert dense(X).tolist() == ENCODED
    assert schema.names == ["age", "city[Lima]", "city[Oslo]", "city[Rome]", "member"]
    assert schema.feature_names_in.tolist() == list(TABLE)
    assert (schema.n_features_in, schema.n_encoded, list(schema.levels)) == (3, 5, [1])


def test_any_library_reads_against_a_schema_from_another(make):
    schema = learn_features(pd.DataFrame(TABLE))[1]
    later = {name: values[:0:-1] for name, values in TABLE.items()}
    assert dense(read_features(make(later), schema, "model")).tolist() == ENCODED[:0:-1]
    assert read_features(make(TABLE)[:0], schema, "model").shape == (0, 5)


ORDER = ["none", "low", "mid", "high"]
DOSES = ["high", "low", "mid", "low"]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"dose": pd.Categorical(DOSES, ORDER)}),
        pl.DataFrame({"dose": pl.Series(DOSES, dtype=pl.Enum(ORDER))}),
        in_two_chunks(pa.table({"dose": pa.DictionaryArray.from_arrays([3, 1, 2, 1], ORDER)})),
    ],
)
def test_own_level_order_sets_the_reference_and_empty_levels_are_dropped(frame):
    X, schema = learn_features(frame, drop_first=True)
    assert schema.names == ["dose[mid]", "dose[high]"]
    assert dense(X).tolist() == [[0, 1], [0, 0], [1, 0], [0, 0]]


def test_arrow_chunks_may_have_different_dictionaries():
    chunks = [pa.array(words).dictionary_encode() for words in (["a", "b"], ["c", "a"])]
    X, _ = learn_features(pa.table({"word": pa.chunked_array(chunks)}))
    assert dense(X).argmax(1).tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("drop_first", [False, True])
def test_many_levels_stay_sparse(make, drop_first):
    rng = np.random.default_rng(0)
    level, x = rng.permutation(20_000) % 10_000, rng.integers(3, size=20_000) / 2
    X, _ = learn_features(make({"id": [f"{k:05}" for k in level], "x": x}), drop_first)
    indicators = sparse.csr_array((np.ones(20_000), level, np.arange(20_001)))[:, int(drop_first) :]
    assert isinstance(X, Csr)
    assert not X.all_ones
    assert (sparse.csr_array(X[:3], shape=X.shape) != sparse.hstack([indicators, x[:, None]])).nnz == 0


def test_levels_of_other_types_survive_json():
    frame = pd.DataFrame(
        {
            "grade": pd.Categorical([3, 1, 2**60, 1]),
            "band": pd.cut([1, 5, 9, 9], [0, 4, 10]),
            "share": pd.Categorical([0.1, np.inf, 0.1, 1 / 3]),
            "flag": pd.Categorical([True, False, True, True]),
            "day": pd.Categorical(pd.to_datetime(["2020-01-01", "2020-01-02"] * 2)),
            7: ["é\n", "nan", "", "é\n"],
        }
    )
    X, schema = learn_features(frame)
    restored = Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))
    assert restored == schema
    assert restored.names[:5] == ["grade[1]", "grade[3]", f"grade[{2**60}]", "band[(0, 4]]", "band[(4, 10]]"]
    for later in (frame, frame.astype({"grade": int, "share": float, "flag": bool}), frame.astype(object)):
        np.testing.assert_array_equal(dense(read_features(later, restored, "model")), dense(X))
    np.testing.assert_array_equal(dense(read_features(frame.to_numpy(), restored, "model")), dense(X))


@pytest.mark.parametrize(
    "damage",
    [
        {"n_features_in": 4},
        {"n_features_in": "3"},
        {"columns": None},
        {"columns": ["a", "a", "b"]},
        {"columns": [[], [], []]},
        {"levels": {"3": ["a"]}},
        {"levels": {"1": []}},
        {"levels": {"1": "abc"}},
        {"levels": {"1": [None]}},
        {"drop_first": 2},
    ],
)
def test_a_damaged_schema_is_refused(damage):
    with pytest.raises(ValueError, match="damaged"):
        Schema.from_json(learn_features(pd.DataFrame(TABLE))[1].to_json() | damage)


def test_an_unseen_level_is_named(make):
    schema = learn_features(make(TABLE))[1]
    with pytest.raises(ValueError, match="Column 'city' has the level 'Bern' at row 2"):
        read_features(make(TABLE | {"city": ["Rome", "Oslo", "Bern", "Kyiv"]}), schema, "model")


def test_a_column_that_changes_kind_is_named(make):
    schema = learn_features(make(TABLE))[1]
    with pytest.raises(ValueError, match="Column 'age' held numbers in training"):
        read_features(make(TABLE | {"age": list("abcd")}), schema, "model")
    with pytest.raises(ValueError, match="Column 'city' has the level 1 at row 0"):
        read_features(make(TABLE | {"city": [1, 2, 3, 4]}), schema, "model")


@pytest.mark.parametrize("table", [TABLE, {"age": [1.0, 2.0], "city": [3.0, 4.0], "member": [5.0, 6.0]}])
def test_reordered_and_renamed_columns_are_named(make, table):
    schema = learn_features(make(table))[1]
    with pytest.raises(ValueError, match=r"same order as they were in fit.\n- member stands where age stood"):
        read_features(make(dict(reversed(table.items()))), schema, "model")
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- town\n.*now missing:\n- city"):
        read_features(make({name.replace("city", "town"): table[name] for name in table}), schema, "model")


def test_columns_labelled_by_integers_are_checked_too():
    frame = pd.DataFrame(np.eye(3))
    schema = learn_features(frame)[1]
    assert schema.feature_names_in is None
    assert schema.names == ["x0", "x1", "x2"]
    with pytest.raises(ValueError, match="same order"):
        read_features(frame[[2, 1, 0]], schema, "model")


@pytest.mark.parametrize("column", TABLE)
def test_a_missing_value_is_named(make, column):
    values = TABLE[column].copy()
    values[2] = None
    with pytest.raises(ValueError, match=f"missing value .* at row 2, column '{column}'"):
        raise non_finite_error(*learn_features(make(TABLE | {column: values})))


@pytest.mark.parametrize("value", [datetime.date(2020, 1, 1), datetime.timedelta(1), [1, 2], {"a": 1}, b"bytes"])
def test_an_unusable_column_is_named(make, value):
    with pytest.raises(ValueError, match="Column 'when' holds"):
        learn_features(make(TABLE | {"when": [value] * 4}))


def test_the_first_missing_value_is_named_whatever_its_column(make):
    with pytest.raises(ValueError, match="at row 1, column 'member'"):
        learn_features(make(TABLE | {"city": ["Rome", "Oslo", None, "Lima"], "member": [True, None, True, True]}))


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"x": pl.Series([1, None, 3], dtype=pl.Int128)}),
        pl.DataFrame({"x": [1, None, 3], "z": [0.5, 1, 2]}),
        pa.table({"x": pa.array([1, None, 3], pa.float16())}),
        pd.DataFrame({"x": pd.arrays.SparseArray([1, np.nan, 3])}),
        pd.DataFrame({"x": pd.array([1, None, 3], "UInt8")}),
    ],
)
def test_rarer_numeric_types(frame):
    np.testing.assert_array_equal(learn_features(frame)[0][:, 0], [1, np.nan, 3])


def test_numbers_mixed_with_strings_are_refused():
    with pytest.raises(ValueError, match=r"Column 'age' holds both numbers \(30\) and strings \('\?'\)"):
        learn_features(pd.DataFrame({"age": [30, "?", 50]}))


def test_decimals_are_numbers(make):
    X, _ = learn_features(make({"price": [decimal.Decimal("1.25"), decimal.Decimal("2.50")]}))
    assert X.tolist() == [[1.25], [2.5]]


def test_mixed_numeric_types_lose_no_digits(make):
    table = {"small": np.float32([0.5, 2]), "large": np.int32([2**31 - 1, 1]), "flag": [True, False]}
    assert learn_features(make(table))[0].tolist() == [[0.5, 2**31 - 1, 1], [2, 1, 0]]
    del table["flag"]
    assert learn_features(make(table))[0].tolist() == [[0.5, 2**31 - 1], [2, 1]]


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
def test_a_pandas_frame_of_one_block_is_not_copied(dtype):
    values = np.arange(12).reshape(4, 3).astype(dtype)
    assert np.shares_memory(learn_features(pd.DataFrame(values, copy=False))[0], values)


def test_pandas_sparse_columns_stay_sparse():
    X, _ = learn_features(pd.get_dummies(pd.Series(list("abca")), sparse=True))
    assert isinstance(X, Csr)
    assert dense(X).argmax(1).tolist() == [0, 1, 2, 0]


def test_repeated_names_lazy_frames_and_empty_frames_are_refused():
    with pytest.raises(ValueError, match="repeated: 'a'"):
        learn_features(pd.DataFrame(np.eye(2), columns=["a", "a"]))
    with pytest.raises(TypeError, match="collect"):
        learn_features(pl.LazyFrame(TABLE))
    with pytest.raises(ValueError, match="0 sample"):
        read_training(pd.DataFrame(TABLE)[:0], [])
    with pytest.raises(ValueError, match="0 feature"):
        read_training(pd.DataFrame(TABLE)[[]], [0, 1, 0, 1])
