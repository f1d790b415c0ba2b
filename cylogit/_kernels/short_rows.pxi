# Products with a run of short sparse rows, taken as one list of entries. A loop for each row would spend more time on
# guessing wrongly where it ends than on its entries. Needs design.pxi.

cdef enum:
    SHORT_ROW = 16  # entries that are handled at once
    LONGEST_RUN = 2048

cdef double FIRST_LANES[2 * SHORT_ROW]
FIRST_LANES[:] = [1] * SHORT_ROW + [0] * SHORT_ROW


cdef void run_dots(const Design* X, Py_ssize_t first, Py_ssize_t count, SparseRow run, const double* weights,
                   double* terms, double* out) noexcept nogil:
    """out = X[first:first + count] @ weights. `terms` has room for the run and a short row."""
    cdef Py_ssize_t i, k, at = 0, left
    cdef vec total
    if run.values:
        for k in range(run.count):
            terms[k] = run.values[k] * weights[run.columns[k]]
    else:
        for k in range(run.count):
            terms[k] = weights[run.columns[k]]
    clear(terms + run.count, SHORT_ROW)
    for i in range(count):
        total, left = splat(0), row_start(X, first + i + 1) - row_start(X, first + i)
        prefetch(run.columns + at + ENTRIES_AHEAD)
        prefetch(run.values + at + ENTRIES_AHEAD if run.values else NULL)
        while left > SHORT_ROW:
            for k in range(SHORT_ROW // LANES):
                total += load(terms + at + k * LANES)
            at, left = at + SHORT_ROW, left - SHORT_ROW
        for k in range(SHORT_ROW // LANES):
            total += load(terms + at + k * LANES) * load(FIRST_LANES + SHORT_ROW - left + k * LANES)
        out[i], at = lane_sum(total), at + left


cdef void run_adds(const Design* X, Py_ssize_t first, Py_ssize_t count, SparseRow run, const double* scales,
                   double* terms, double* total) noexcept nogil:
    """total += scales @ X[first:first + count]."""
    cdef Py_ssize_t i, k, at, end = 0
    for i in range(count):  # each row writes past its end, where the next one writes again
        at, end = end, end + row_start(X, first + i + 1) - row_start(X, first + i)
        while True:
            for k in range(SHORT_ROW // LANES):
                store(terms + at + k * LANES, splat(scales[i]))
            at += SHORT_ROW
            if at >= end:
                break
    for k in range(run.count if run.values else 0):
        terms[k] *= run.values[k]
    for k in range(run.count):
        total[run.columns[k]] += terms[k]
