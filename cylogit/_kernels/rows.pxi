# The rows of a problem, as the matrix [X - center, 1], and what is known of each.

cdef enum:
    TYPICAL_ROWS = 9

cdef double ONES[BATCH]
np.asarray(<double[:BATCH]> &ONES[0]).fill(1)

cdef struct Rows:
    Design X
    const Py_ssize_t* chosen  # the rows of X that count, or NULL for all; the vectors below hold only those
    Py_ssize_t count, n_outputs
    Py_ssize_t width, pitch  # the columns with the intercept's, and that padded to whole vectors
    Py_ssize_t longest  # the most values in a row
    double n_values
    bint intercept
    bint far_from_zero  # some column may be, so that products must subtract the center first or lose digits
    double* center  # unused for sparse X
    const double* y
    const double* weight  # or NULL
    const double* offset  # or NULL
    const double* temper  # or NULL: see `score_batch`
    double* curvature
    double caution


cdef inline Py_ssize_t row_of(const Rows* rows, Py_ssize_t i) noexcept nogil:
    return rows.chosen[i] if rows.chosen else i


cdef inline double weight_of(const Rows* rows, Py_ssize_t i) noexcept nogil:
    return rows.weight[i] if rows.weight else 1.0


cdef inline Py_ssize_t list_rows(const Rows* rows, Py_ssize_t first, Py_ssize_t count,
                                 Py_ssize_t* which) noexcept nogil:
    cdef Py_ssize_t i
    which[0] = 0
    for i in range(count):
        which[i] = row_of(rows, first + i)
    return count


cdef inline void prefetch_bytes(const char* start, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t done
    for done in range(0, min(count + 63, 4096), 64):  # the hardware follows longer runs by itself
        prefetch(start + done)


cdef inline void prefetch_row(const Rows* rows, Py_ssize_t i) noexcept nogil:
    cdef const Design* X = &rows.X
    cdef Py_ssize_t row = row_of(rows, i), start, count, index_size = 8 if X.wide_indices else 4
    if X.sparse:
        start = row_start(X, row)
        count = row_start(X, row + 1) - start
        prefetch_bytes(<const char*> X.indices + start * index_size, count * index_size)
        if not X.all_ones:
            prefetch_bytes(X.data + start * X.item_size, count * X.item_size)
    elif X.column_stride == 1:
        prefetch_bytes(X.data + row * X.row_stride * X.item_size, X.n_columns * X.item_size)


cdef inline void read_tile(const Rows* rows, const Py_ssize_t* which, Py_ssize_t count, double* tile) noexcept nogil:
    """Dense rows, with their 1 for the intercept. The padding to the right is never written."""
    cdef Py_ssize_t i
    read_rows(&rows.X, which, count, rows.center, tile, rows.pitch)
    if rows.intercept:
        for i in range(count):
            tile[i * rows.pitch + rows.width - 1] = 1


cdef inline SparseRow read_sparse(const Rows* rows, Py_ssize_t row, double* spare) noexcept nogil:
    """`spare` holds 2 * rows.longest values."""
    return sparse_row(&rows.X, row, <int32_t*> (spare + rows.longest), spare)


cdef void score_batch(const Rows* rows, Py_ssize_t first, Py_ssize_t count, double* margins, Py_ssize_t pitch,
                      double* spare, Tally* tally) noexcept nogil:
    """Add the offsets to a batch of margins, tally their loss and leave their weighted residuals.

    With a temper t, a row's loss is weight / t^2 * logloss(t * margins). Its curvature is then still weight p (1 - p).
    """
    cdef Py_ssize_t i, k, n_outputs = rows.n_outputs
    cdef const double* weight = rows.weight + first if rows.weight else &ONES[0]
    cdef double tempered_weight[BATCH]
    if rows.offset:
        for i in range(count):
            for k in range(n_outputs):
                margins[i * pitch + k] += rows.offset[(first + i) * n_outputs + k]
    if rows.temper:
        scale_rows(margins, pitch, count, n_outputs, rows.temper + first)
        for i in range(count):
            tempered_weight[i] = weight[i] / (rows.temper[first + i] * rows.temper[first + i])
        weight = tempered_weight
    if n_outputs == 1:
        binary_batch(margins, count, rows.y + first, weight, rows.curvature + first, tally)
    else:
        softmax_batch(margins, pitch, count, n_outputs, rows.y + first, weight, rows.curvature + first * n_outputs,
                      spare, tally)
    if rows.temper:
        scale_rows(margins, pitch, count, n_outputs, rows.temper + first)


cdef void scale_rows(double* values, Py_ssize_t pitch, Py_ssize_t n_rows, Py_ssize_t n_columns,
                     const double* scales) noexcept nogil:
    cdef Py_ssize_t i, k
    for i in range(n_rows):
        for k in range(n_columns):
            values[i * pitch + k] *= scales[i]


cdef inline double binary_curvature(double kept, double caution) noexcept nogil:
    return kept if kept > 0 else -kept if -kept > caution else caution if kept < 0 else 0.0


cdef inline double curvature_of(const Rows* rows, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
    """What the last evaluation kept, but as if each row gave its own class a probability of at least `caution`.

    A badly misjudged row has a slope but next to no curvature, so a parameter that rests on a few such rows takes a
    huge step. With caution it takes one of about 1 / caution, and the other parameters are not held back with it.
    """
    cdef const double* kept = rows.curvature + i * rows.n_outputs
    cdef Py_ssize_t label = <Py_ssize_t> rows.y[i]
    if rows.n_outputs == 1:
        return binary_curvature(kept[0], rows.caution)
    if kept[label] >= rows.caution:
        return kept[k]
    return rows.caution if k == label else kept[k] * (1 - rows.caution) / (1 - kept[label])


cdef inline double own_curvature(const Rows* rows, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
    """The second derivative of row i's weighted loss in its margin k."""
    cdef double kept = curvature_of(rows, i, k)
    return weight_of(rows, i) * (kept if rows.n_outputs == 1 else kept * max(1 - kept, 1e-16))


cdef inline double median_of_three(double a, double b, double c) noexcept nogil:
    return max(min(a, b), min(max(a, b), c))


cdef inline double median_of_nine(const double* x, Py_ssize_t step) noexcept nogil:
    """The median of three medians, or 0 if that is as common: such a column needs no centering, and may be sparse."""
    cdef double middle = median_of_three(median_of_three(x[0], x[3 * step], x[6 * step]),
                                         median_of_three(x[step], x[4 * step], x[7 * step]),
                                         median_of_three(x[2 * step], x[5 * step], x[8 * step]))
    cdef Py_ssize_t i, lead = 0
    for i in range(TYPICAL_ROWS):
        lead += (x[i * step] == middle) - (x[i * step] == 0)
    return middle if lead > 0 else 0.0


cdef inline Py_ssize_t typical_row(Py_ssize_t i, Py_ssize_t count) noexcept nogil:
    return (2 * i + 1) * count // (2 * TYPICAL_ROWS)


cdef void read_typical_rows(const Rows* rows, double* tile) noexcept nogil:
    cdef Py_ssize_t which[TYPICAL_ROWS]
    cdef Py_ssize_t i
    for i in range(TYPICAL_ROWS):
        which[i] = row_of(rows, typical_row(i, rows.count))
    read_rows(&rows.X, which, TYPICAL_ROWS, rows.center, tile, rows.pitch)


cdef void find_center(Rows* rows, double* tile) noexcept nogil:
    """Center each dense column on a typical value, the median of medians of nine rows.

    Unlike a mean it costs no pass, ignores outliers, and turns a constant column into exact zeros.
    """
    cdef Py_ssize_t j, pitch = rows.pitch
    clear(rows.center, rows.X.n_columns)
    read_typical_rows(rows, tile)
    for j in range(rows.X.n_columns):
        rows.center[j] = median_of_nine(tile + j, pitch)


cdef bint is_far_from_zero(const Rows* rows, double* tile) noexcept nogil:
    """Whether some column's center is over 100 times its distance from every one of a few rows."""
    cdef Py_ssize_t i, j
    cdef double spread
    read_typical_rows(rows, tile)
    for j in range(rows.X.n_columns):
        spread = 0
        for i in range(TYPICAL_ROWS):
            spread = max(spread, fabs(tile[i * rows.pitch + j]))
        if 100 * spread < fabs(rows.center[j]):
            return True
    return False


cdef void total_classes(const Rows* rows, double* totals) noexcept nogil:
    """The weight in each class."""
    cdef Py_ssize_t i, first = 0, count
    cdef const double* weight
    cdef double rest[BATCH]
    clear(totals, max(rows.n_outputs, 2))
    if rows.n_outputs > 1:
        for i in range(rows.count):
            totals[<Py_ssize_t> rows.y[i]] += weight_of(rows, i)
        return
    while first < rows.count:
        count = min(BATCH, rows.count - first)
        weight = rows.weight + first if rows.weight else &ONES[0]
        for i in range(count):
            rest[i] = 1 - rows.y[first + i]
        totals[0] += dot(rest, weight, count)
        totals[1] += dot(rows.y + first, weight, count)
        first += count


cdef inline double uniform(uint64_t key) noexcept nogil:
    """A fixed pseudo-random number in [0, 1) for each key."""
    key = (key + 1) * <uint64_t> 0x9E3779B97F4A7C15ULL
    key = (key ^ (key >> 32)) * <uint64_t> 0xD6E8FEB86659FD93ULL
    return from_bits((key ^ (key >> 32)) >> 12 | (<uint64_t> 1023 << 52)) - 1
