# Rows in any order, centred and padded, a few steps before they are needed. Needs design.pxi and online_weights.pxi.

from libc.string cimport memcpy, memset

cdef enum:
    READ_AHEAD = 2  # rows
    RING = 4  # rows held at a time: a power of two above READ_AHEAD
    LINE = 64  # bytes that one prefetch brings
    CACHED_CELLS = 8192  # so few are at hand without a prefetch
    MOST_FETCHED = 16384  # bytes of a row; the CPU finds the rest by itself

cdef struct Source:
    Design X
    const double* y
    const double* weight  # NULL when they are all 1
    const Py_ssize_t* order
    Py_ssize_t n_rows
    Py_ssize_t fetch_ahead  # rows on their way from memory
    const double* center  # one value a column; for sparse X, one for each of `centered`
    const Py_ssize_t* centered  # the columns that have a centre
    Py_ssize_t n_centered
    const int32_t* places  # for each column, 1 + its place in `centered`, or 0
    double* shifts  # for each of those places, minus the centre
    int32_t* spare_columns  # room for two rows
    double* spare_values


cdef inline void fetch_bytes(const void* start, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t at = 0
    count = min(count, <Py_ssize_t> MOST_FETCHED)
    while at < count:
        prefetch(<const char*> start + at)
        at += LINE
    prefetch(<const char*> start + count - 1)


cdef inline const char* dense_row(const Source* source, Py_ssize_t position) noexcept nogil:
    return source.X.data + source.order[position] * source.X.row_stride * source.X.item_size


cdef inline void fetch_row(const Source* source, Py_ssize_t position, Layout layout, bint dense_values) noexcept nogil:
    """Ask memory for a row, and for where a later sparse row starts."""
    cdef const Design* X = &source.X
    if position >= source.n_rows:
        return
    cdef Py_ssize_t start, count, index_size, row = source.order[position]
    prefetch(source.y + row)
    if source.weight != NULL:
        prefetch(source.weight + row)
    if layout == DENSE:
        if dense_values:
            fetch_bytes(dense_row(source, position), X.n_columns * X.item_size)
        return
    if position + source.fetch_ahead < source.n_rows:
        prefetch(<const char*> X.indptr + source.order[position + source.fetch_ahead] * (8 if X.wide_indptr else 4))
    start, index_size = row_start(X, row), 8 if X.wide_indices else 4
    count = row_start(X, row + 1) - start
    fetch_bytes(<const char*> X.indices + start * index_size, count * index_size)
    if not X.all_ones:
        fetch_bytes(X.data + start * X.item_size, count * X.item_size)


cdef Py_ssize_t list_sparse(const Source* source, Py_ssize_t index, int32_t* columns, double* values) noexcept nogil:
    """The centred columns first, stored in the row or not, and then its other entries."""
    cdef SparseRow stored = sparse_row(&source.X, index, source.spare_columns, source.spare_values)
    cdef Py_ssize_t k, place, target, count = source.n_centered
    cdef int32_t* places = source.spare_columns + stored.count
    if count == 0:
        memcpy(columns, stored.columns, stored.count * sizeof(int32_t))
        if stored.values != NULL:
            memcpy(values, stored.values, stored.count * sizeof(double))
        for k in range(n_vectors(stored.count) if stored.values == NULL else 0):
            store(values + k * LANES, splat(1))
        return stored.count
    for k in range(count):
        columns[k], values[k] = <int32_t> source.centered[k], source.shifts[k + 1]
    for k in range(stored.count):  # a loop of its own, so that the cache misses overlap
        places[k] = source.places[stored.columns[k]]
    for k in range(stored.count):
        place = places[k]
        target = place - 1 + ((count + 1) & -<Py_ssize_t> (place == 0))  # no branch to mispredict
        columns[count], values[target] = stored.columns[k], value_at(stored, k) + source.shifts[place]
        count += place == 0
    return count


cdef inline void read_target(const Source* source, Py_ssize_t position, Row* row) noexcept nogil:
    row.label = source.y[source.order[position]]
    row.weight = 1 if source.weight == NULL else source.weight[source.order[position]]


cdef inline void read_row(const Source* source, Py_ssize_t position, Row* row, Bank* bank,
                          Layout layout) noexcept nogil:
    cdef Py_ssize_t k, lane, index = source.order[position]
    read_target(source, position, row)
    if layout == DENSE:
        row.count = source.X.n_columns
        if row.weight != 0:
            read_rows(&source.X, &index, 1, source.center, row.values, 0)
        else:  # its values may be of any size
            memset(row.values, 0, row.count * sizeof(double))
        return
    row.count = list_sparse(source, index, row.columns, row.values)
    store(row.values + row.count, splat(0))
    cdef int32_t* columns = row.columns
    cdef int32_t spare = <int32_t> bank.n_features
    for lane in range(row.count, row.count + LANES):
        columns[lane] = spare
    if bank.n_features * bank.step < CACHED_CELLS:
        return
    for k in range(n_vectors(row.count) if layout == SPARSE else row.count):
        if layout == SPARSE:
            for lane in range(LANES):
                prefetch(bank.z + columns[k * LANES + lane] * bank.step)
        else:
            fetch_bytes(bank.z + columns[k] * bank.step, 8 * bank.step)


cdef Py_ssize_t longest_row(const Source* source) noexcept nogil:
    cdef Py_ssize_t i, longest = 0
    if not source.X.sparse:
        return source.X.n_columns
    for i in range(source.X.n_rows):
        longest = max(longest, row_start(&source.X, i + 1) - row_start(&source.X, i))
    return longest + source.n_centered


cdef inline uint64_t mixed(uint64_t counter) noexcept nogil:
    """The output function of the SplitMix64 generator."""
    counter = (counter ^ (counter >> 30)) * 0xBF58476D1CE4E5B9ULL
    counter = (counter ^ (counter >> 27)) * 0x94D049BB133111EBULL
    return counter ^ (counter >> 31)


cdef void permute(Py_ssize_t* rows, Py_ssize_t count, uint64_t counter) noexcept nogil:
    """Fisher and Yates's shuffle."""
    cdef Py_ssize_t i, j
    for i in range(1, count):
        counter += 0x9E3779B97F4A7C15ULL
        j = <Py_ssize_t> (<int64_t> (mixed(counter) >> 12) * ((i + 1) * 2.0 ** -52))
        rows[i], rows[j] = rows[j], rows[i]
