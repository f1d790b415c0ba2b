# A sweep's part, for one vector and C-ordered floats, with no tile between the data and the products.

cdef Py_ssize_t run_in_place(Sweep sweep, const real* data, Py_ssize_t first, Py_ssize_t end, double* batch,
                             double* sums, Tally* tally) noexcept nogil:
    """Returns the first of the few rows left over. Each branch compiles to a loop of its own."""
    if sweep.squared:
        return run_quarters(sweep, data, first, end, batch, sums, tally, SQUARED)
    if sweep.rows.far_from_zero:
        return run_quarters(sweep, data, first, end, batch, sums, tally, CENTERED)
    return run_quarters(sweep, data, first, end, batch, sums, tally, AS_STORED)


cdef inline Py_ssize_t run_quarters(Sweep sweep, const real* data, Py_ssize_t first, Py_ssize_t end, double* batch,
                                    double* sums, Tally* tally, Reading reading) noexcept nogil:
    """Work through the four quarters of these rows side by side."""
    cdef const Rows* rows = sweep.rows
    cdef const real* four[4]
    cdef double tail[8]
    cdef Py_ssize_t i, k, count, done = 0, quarter = (end - first) // 4, p = rows.X.n_columns
    cdef Py_ssize_t run = power_of_two_below(min(BATCH // 4, 7000.0 / (p * sizeof(real))))  # to fit the first cache
    cdef bint forward = sweep.between == RESIDUALS or sweep.between == KEEP
    cdef double total = 0, intercept = sweep.weights[p] if forward and rows.intercept else 0.0
    if forward and reading == AS_STORED:
        intercept -= dot(sweep.weights, rows.center, p)
    clear(tail, 8)
    while done < quarter:
        count = min(run, quarter - done)
        for i in range(count if forward else 0):
            point_at(rows, data, first + done + i, quarter, four)
            four_dots(four, p, rows.center, reading, sweep.weights, intercept, batch + i, count)
        for k in range(4):
            prefetch(rows.y + first + k * quarter + done + 32)
            prefetch(rows.curvature + first + k * quarter + done + 32)
            sweep.row_by_row(first + k * quarter + done, count, batch + k * count, tally)
        if sweep.out:
            for i in range(count):
                point_at(rows, data, first + done + i, quarter, four)
                add_four(four, p, rows.center, reading, batch + i, count, sums, tail)
            total += sum_of(batch, 4 * count)
        done += count
    store(sums + p - LANES, load(sums + p - LANES) + load(tail) * tail_mask(p))
    if rows.intercept:
        sums[p] += total
    if reading == AS_STORED:
        add_scaled(sums, -total, rows.center, p)
    return first + 4 * quarter


cdef inline void point_at(const Rows* rows, const real* data, Py_ssize_t i, Py_ssize_t step,
                          const real** four) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(4):
        four[k] = data + row_of(rows, i + k * step) * rows.X.row_stride
