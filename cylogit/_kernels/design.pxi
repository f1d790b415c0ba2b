# Reading X in place: dense with any strides, or CSR; any native real, integer or boolean type. Needs vector.pxi.

cimport numpy as cnp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t

cnp.import_array()

ctypedef fused element:
    double
    float
    int64_t
    int32_t
    int16_t
    int8_t
    uint64_t
    uint32_t
    uint16_t
    uint8_t

cdef enum Element:
    FLOAT64, FLOAT32, INT64, INT32, INT16, INT8, UINT64, UINT32, UINT16, UINT8

cdef dict ELEMENTS = {
    ("f", 8): FLOAT64, ("f", 4): FLOAT32, ("i", 8): INT64, ("i", 4): INT32, ("i", 2): INT16, ("i", 1): INT8,
    ("u", 8): UINT64, ("u", 4): UINT32, ("u", 2): UINT16, ("u", 1): UINT8, ("b", 1): UINT8,
}

cdef struct Design:
    Py_ssize_t n_rows, n_columns
    Element element
    const char* data
    Py_ssize_t item_size
    Py_ssize_t row_stride, column_stride  # dense: in items
    bint sparse, all_ones
    const void* indices
    const void* indptr
    bint wide_indices, wide_indptr  # int64 rather than int32

cdef enum:
    ENTRIES_AHEAD = 256  # of a sparse stream, to prefetch

cdef struct SparseRow:
    Py_ssize_t count
    const int32_t* columns
    const double* values  # NULL when they are all 1


cdef int describe(object X, Design* design) except -1:
    """Point `design` at an aligned array or a checked Csr, which the caller keeps alive."""
    cdef cnp.ndarray values
    design.sparse = not cnp.PyArray_Check(X)
    if design.sparse:
        values = X.data
        design.n_rows, design.n_columns = X.shape
        design.all_ones = X.all_ones
        design.indices, design.wide_indices = cnp.PyArray_DATA(X.indices), cnp.PyArray_ITEMSIZE(X.indices) == 8
        design.indptr, design.wide_indptr = cnp.PyArray_DATA(X.indptr), cnp.PyArray_ITEMSIZE(X.indptr) == 8
    else:
        values = X
        design.n_rows, design.n_columns = cnp.PyArray_DIM(values, 0), cnp.PyArray_DIM(values, 1)
        design.all_ones = False
        design.row_stride = cnp.PyArray_STRIDE(values, 0) // cnp.PyArray_ITEMSIZE(values)
        design.column_stride = cnp.PyArray_STRIDE(values, 1) // cnp.PyArray_ITEMSIZE(values)
    design.data = <const char*> cnp.PyArray_DATA(values)
    design.item_size = cnp.PyArray_ITEMSIZE(values)
    design.element = FLOAT64 if cnp.PyArray_TYPE(values) == cnp.NPY_DOUBLE else ELEMENTS[values.dtype.kind,
                                                                                         design.item_size]
    return 0


cdef void read_typed(const element* data, const Design* X, const Py_ssize_t* rows, Py_ssize_t n_rows,
                     const double* center, double* tile, Py_ssize_t pitch) noexcept nogil:
    cdef Py_ssize_t i, j, k, n_columns = X.n_columns, row_stride = X.row_stride, column_stride = X.column_stride
    cdef const element* source
    cdef double* target
    cdef double lanes[8]
    cdef double shift
    if rows == NULL:
        for j in range(n_columns):
            source, target, shift = data + j * column_stride, tile + j * pitch, center[j]
            if row_stride == 1:
                k = (j + 2) % n_columns * column_stride + (j + 2) // n_columns * n_rows  # two columns on
                for i in range(0, n_rows, 8):
                    prefetch(data + k + i)
                for i in range(n_rows):
                    target[i] = source[i] - shift
            else:
                for i in range(n_rows):
                    target[i] = source[i * row_stride] - shift
    elif column_stride == 1 and n_columns >= LANES:
        for i in range(n_rows):
            source, target = data + rows[i] * row_stride, tile + i * pitch
            j = 0
            while j < n_columns:
                j = min(j, n_columns - LANES)  # the last vector overlaps the one before it
                for k in range(LANES):
                    lanes[k] = source[j + k]
                store(target + j, load(lanes) - load(center + j))
                j += LANES
    else:
        for j in range(n_columns):
            source, shift = data + j * column_stride, center[j]
            if row_stride == 1:  # too many columns for the hardware to follow each
                for i in range(0, n_rows, 8):
                    prefetch(source + rows[i] + n_rows)
            for i in range(n_rows):
                tile[i * pitch + j] = source[rows[i] * row_stride] - shift


cdef void read_rows(const Design* X, const Py_ssize_t* rows, Py_ssize_t n_rows, const double* center, double* tile,
                    Py_ssize_t pitch) noexcept nogil:
    """tile[i, :n_columns] = X[rows[i]] - center, for dense X."""
    if X.element == FLOAT64:
        read_typed(<const double*> X.data, X, rows, n_rows, center, tile, pitch)
    elif X.element == FLOAT32:
        read_typed(<const float*> X.data, X, rows, n_rows, center, tile, pitch)
    elif X.element == INT64:
        read_typed(<const int64_t*> X.data, X, rows, n_rows, center, tile, pitch)
    elif X.element == INT32:
        read_typed(<const int32_t*> X.data, X, rows, n_rows, center, tile, pitch)
    elif X.element == INT16:
        read_typed(<const int16_t*> X.data, X, rows, n_rows, center, tile, pitch)
    elif X.element == INT8:
        read_typed(<const int8_t*> X.data, X, rows, n_rows, center, tile, pitch)
    elif X.element == UINT64:
        read_typed(<const uint64_t*> X.data, X, rows, n_rows, center, tile, pitch)
    elif X.element == UINT32:
        read_typed(<const uint32_t*> X.data, X, rows, n_rows, center, tile, pitch)
    elif X.element == UINT16:
        read_typed(<const uint16_t*> X.data, X, rows, n_rows, center, tile, pitch)
    else:
        read_typed(<const uint8_t*> X.data, X, rows, n_rows, center, tile, pitch)


cdef inline void read_columns(Design X, Py_ssize_t first, Py_ssize_t n_rows, const double* center, double* tile,
                              Py_ssize_t pitch) noexcept nogil:
    """tile[j, :n_rows] = X[first:first + n_rows, j] - center[j], for dense X."""
    X.data += first * X.row_stride * X.item_size
    read_rows(&X, NULL, n_rows, center, tile, pitch)


cdef inline Py_ssize_t row_start(const Design* X, Py_ssize_t row) noexcept nogil:
    return (<const int64_t*> X.indptr)[row] if X.wide_indptr else (<const int32_t*> X.indptr)[row]


cdef inline SparseRow sparse_row(const Design* X, Py_ssize_t row, int32_t* spare_columns,
                                 double* spare_values) noexcept nogil:
    return sparse_run(X, row, 1, spare_columns, spare_values)


cdef inline SparseRow sparse_run(const Design* X, Py_ssize_t row, Py_ssize_t n_rows, int32_t* spare_columns,
                                 double* spare_values) noexcept nogil:
    """Some rows of CSR X, end to end. Its values are float32 or float64. Other types than int32 and float64 are
    converted into the spare arrays."""
    cdef Py_ssize_t k, start = row_start(X, row)
    cdef SparseRow found
    found.count = row_start(X, row + n_rows) - start
    if X.wide_indices:
        for k in range(found.count):
            spare_columns[k] = <int32_t> (<const int64_t*> X.indices)[start + k]
        found.columns = spare_columns
    else:
        found.columns = <const int32_t*> X.indices + start
    if X.all_ones:
        found.values = NULL
    elif X.element == FLOAT64:
        found.values = <const double*> X.data + start
    else:
        for k in range(found.count):
            spare_values[k] = (<const float*> X.data)[start + k]
        found.values = spare_values
    return found


cdef inline double sparse_dot(SparseRow row, const double* weights) noexcept nogil:
    return streamed_dot(row, weights, 0)


cdef inline double streamed_dot(SparseRow row, const double* weights, Py_ssize_t ahead) noexcept nogil:
    """With a constant `ahead` above 0, it prefetches the entries that lie that much further on in memory."""
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef Py_ssize_t k = 0
    if row.values == NULL:
        while k + 4 <= row.count:
            if ahead:
                prefetch(row.columns + k + ahead)
            a += weights[row.columns[k]]
            b += weights[row.columns[k + 1]]
            c += weights[row.columns[k + 2]]
            d += weights[row.columns[k + 3]]
            k += 4
    else:
        while k + 4 <= row.count:
            if ahead:
                prefetch(row.columns + k + ahead)
                prefetch(row.values + k + ahead)
            a += row.values[k] * weights[row.columns[k]]
            b += row.values[k + 1] * weights[row.columns[k + 1]]
            c += row.values[k + 2] * weights[row.columns[k + 2]]
            d += row.values[k + 3] * weights[row.columns[k + 3]]
            k += 4
    while k < row.count:
        a += value_at(row, k) * weights[row.columns[k]]
        k += 1
    return (a + b) + (c + d)


cdef inline double value_at(SparseRow row, Py_ssize_t k) noexcept nogil:
    return 1.0 if row.values == NULL else row.values[k]


cdef inline void sparse_add(SparseRow row, double scale, double* total) noexcept nogil:
    cdef Py_ssize_t k
    if row.values == NULL:
        for k in range(row.count):
            total[row.columns[k]] += scale
    else:
        for k in range(row.count):
            total[row.columns[k]] += scale * row.values[k]


cdef inline void streamed_add(SparseRow row, double scale, double* total) noexcept nogil:
    """`sparse_add`, prefetching the entries further on in memory."""
    cdef Py_ssize_t left = row.count
    row.count = 8
    while left >= 8:
        prefetch(row.columns + ENTRIES_AHEAD)
        sparse_add(row, scale, total)
        row.columns, left = row.columns + 8, left - 8
        if row.values:
            prefetch(row.values + ENTRIES_AHEAD)
            row.values += 8
    row.count = left
    sparse_add(row, scale, total)
