import numpy as np
import pytest
from scipy import sparse

from cylogit import _kernels
from cylogit._input import Schema, non_finite_error, read_training
from cylogit._input.sparse import DUPLICATES, NOT_ALL_ONES, OUT_OF_RANGE, read_sparse

DENSE = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [3, 4, 0, 5], [0, 0, 6, 0]])


def dense(X):
    return sparse.csr_array(X[:3], shape=X.shape).toarray()


def frozen_csr(data, indices, indptr, n_columns):
    """A matrix of exactly these arrays, which SciPy would otherwise check and convert."""
    X = sparse.csr_array((len(indptr) - 1, n_columns))
    X.data, X.indices, X.indptr = map(np.asarray, (data, indices, indptr))
    for array in (X.data, X.indices, X.indptr):
        array.flags.writeable = False
    return X


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i1", "?", "longdouble"])
def test_every_format_is_read(kind, layout, dtype):
    values = DENSE.astype(dtype)
    X = read_sparse(kind(values).asformat(layout))
    assert X.data.dtype in (np.float32, np.float64)
    assert X.all_ones == (dtype == "?") or layout == "bsr"  # blocks may store zeros
    np.testing.assert_array_equal(dense(X), values)


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("pointer", [np.int32, np.int64])
def test_unsorted_and_mixed_indices_are_used_in_place(index, pointer):
    given = frozen_csr([2.0, 1, 5, 3, 4, 6], index([2, 0, 3, 0, 1, 2]), pointer([0, 2, 2, 5, 6]), 4)
    X = read_sparse(given)
    assert X.data is given.data and X.indices is given.indices and X.indptr is given.indptr


def test_strided_narrow_and_oversized_arrays_are_read():
    data = np.array([1.0, 2, 3, 4, 5, 6, np.nan]).repeat(2)[::2]
    X = read_sparse(frozen_csr(data, np.uint8([0, 2, 0, 1, 3, 2, 99]), np.array([0, 2, 2, 5, 6], ">i4"), 4))
    np.testing.assert_array_equal(dense(X), DENSE)
    assert non_finite_error(X, Schema(4)) is None


@pytest.mark.parametrize("dtype", ["f8", "i1", "?"])
def test_duplicates_are_summed_in_a_copy(dtype):
    given = frozen_csr(np.ones(5, dtype), [2, 0, 2, 1, 1], np.int32([0, 3, 5]), 3)
    given.has_canonical_format = True  # a stale flag is not trusted
    X = read_sparse(given)
    twice = 1 if dtype == "?" else 2
    assert dense(X).tolist() == [[1, 0, twice], [0, twice, 0]]
    assert (len(X.data), X.all_ones) == (3, dtype == "?")


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize(("n_rows", "length"), [(1, 2), (5, 7), (9, 16), (9, 33), (70_000, 3), (70, 5000), (1, 90_000)])
@pytest.mark.parametrize("n_columns", [100_000, 2**31 - 1])
def test_the_check_finds_one_fault_anywhere(build, index, n_rows, length, n_columns):
    check = _kernels.load("scan", build).check_compressed
    rng = np.random.default_rng(0)
    indptr = np.arange(n_rows + 1).repeat(2) * length  # every other row is empty
    row = rng.choice(n_columns, length, replace=False).astype(index)
    for columns in (np.tile(np.sort(row), n_rows), np.tile(row, n_rows)):
        data = np.ones(len(columns))
        assert check(data, columns, indptr, n_columns, 2) == 0
        for start in {0, n_rows // 2 * length, len(columns) - length}:
            for source, target in [(0, length - 1), rng.choice(length, 2, replace=False)]:
                faults = [(columns[start + source], DUPLICATES), (-1, OUT_OF_RANGE), (n_columns, OUT_OF_RANGE)]
                for value, finding in faults:
                    faulty = columns.copy()
                    faulty[start + target] = value
                    assert check(data, faulty, indptr, n_columns, 2) == finding
        data[-1] = np.nan
        assert check(data, columns, indptr, n_columns, 2) == NOT_ALL_ONES


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("part", "place", "value", "message"),
    [
        ("indices", 0, 4, "index 4 is out of range"),
        ("indices", -1, -1, "index -1 is out of range"),
        ("indptr", 0, 1, "indptr must"),
        ("indptr", 1, 10**9, "indptr must"),
        ("indptr", 2, -5, "indptr must"),
        ("indptr", -1, 7, "indptr must"),
    ],
)
def test_broken_compressed_matrices_are_refused(layout, part, place, value, message):
    X = sparse.bsr_array(DENSE, blocksize=(1, 1)).asformat(layout)
    getattr(X, part)[place] = value
    with pytest.raises(ValueError, match=message):
        read_sparse(X)


@pytest.mark.parametrize(
    ("layout", "part"),
    [(layout, part) for layout in ("csr", "csc", "bsr") for part in ("data", "indices", "indptr")]
    + [("coo", "data"), ("dia", "data"), ("dia", "offsets"), ("lil", "data"), ("lil", "rows")],
)
def test_parts_of_the_wrong_length_are_refused(layout, part):
    X = sparse.csr_array(DENSE).asformat(layout)
    setattr(X, part, getattr(X, part)[:-1])
    with pytest.raises(ValueError, match=f"sparse {layout.upper()} matrix X is broken"):
        read_sparse(X)


@pytest.mark.parametrize("value", [-1, 4, 10**9])
def test_coordinates_out_of_range_are_refused(value):
    by_row, by_column, listed = sparse.coo_array(DENSE), sparse.coo_array(DENSE), sparse.lil_array(DENSE)
    by_row.row[1] = by_column.col[1] = listed.rows[0][1] = value
    for X in (by_row, by_column, listed):
        with pytest.raises(ValueError, match=f"index {value} is out of range"):
            read_sparse(X)


def test_shapes_beyond_the_limits_are_refused():
    with pytest.raises(ValueError, match="fewer than 2\\^31 columns"):
        read_sparse(sparse.csr_array((1, 2**31)))
    with pytest.raises(ValueError, match="Complex data not supported"):
        read_sparse(sparse.csr_array(DENSE * 1j))


def test_the_first_nan_is_named_even_in_an_unsorted_row_of_weight_zero():
    X = frozen_csr([1, np.inf, np.nan, 1], [0, 3, 1, 0], [0, 1, 1, 3, 4], 4)
    with pytest.raises(ValueError, match=r"NaN or null\) at row 2, column 1"):
        read_training(X, [0, 1, 0, 1], sample_weight=[1, 1, 0, 1])
