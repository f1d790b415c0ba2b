# Products of a sparse row with several vectors, stored feature by feature and padded. Needs design.pxi.

cdef void sparse_dots(SparseRow row, const double* weights, Py_ssize_t padded, double* out) noexcept nogil:
    """out = row @ weights, for weights of `padded` columns."""
    cdef Py_ssize_t k, j = 0
    cdef vec first, second, third, value
    cdef const double* source
    while j < padded:
        first = second = third = splat(0)
        for k in range(row.count):
            source, value = weights + row.columns[k] * padded + j, splat(value_at(row, k))
            first += value * load(source)
            if j + LANES < padded:
                second += value * load(source + LANES)
            if j + 2 * LANES < padded:
                third += value * load(source + 2 * LANES)
        store(out + j, first)
        if j + LANES < padded:
            store(out + j + LANES, second)
        if j + 2 * LANES < padded:
            store(out + j + 2 * LANES, third)
        j += 3 * LANES


cdef void sparse_adds(SparseRow row, const double* scales, Py_ssize_t padded, double* sums) noexcept nogil:
    """sums += outer(row, scales)."""
    cdef Py_ssize_t k, j
    cdef vec value
    cdef double* target
    for k in range(row.count):
        target, value = sums + row.columns[k] * padded, splat(value_at(row, k))
        j = 0
        while j < padded:
            store(target + j, load(target + j) + value * load(scales + j))
            j += LANES
