# Matrix products on tiles whose rows are padded to whole vectors. Needs vector.pxi.

cdef inline void row_dots(const double* tile, Py_ssize_t pitch, Py_ssize_t n_rows, const double* weights,
                          double* out) noexcept nogil:
    """out = tile @ weights. n_rows is a multiple of 4."""
    cdef Py_ssize_t i = 0, j
    cdef vec a, b, c, d, w
    while i < n_rows:
        a = b = c = d = splat(0)
        j = 0
        while j < pitch:
            w = load(weights + j)
            a += load(tile + j) * w
            b += load(tile + pitch + j) * w
            c += load(tile + 2 * pitch + j) * w
            d += load(tile + 3 * pitch + j) * w
            j += LANES
        out[i], out[i + 1], out[i + 2], out[i + 3] = lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)
        tile += 4 * pitch
        i += 4


cdef inline void add_rows(const double* tile, Py_ssize_t pitch, Py_ssize_t n_rows, const double* scales,
                          double* total) noexcept nogil:
    """total += scales @ tile. n_rows is a multiple of 4."""
    cdef Py_ssize_t i = 0, j
    cdef vec a, b, c, d
    while i < n_rows:
        a, b, c, d = splat(scales[i]), splat(scales[i + 1]), splat(scales[i + 2]), splat(scales[i + 3])
        j = 0
        while j < pitch:
            store(total + j, load(total + j) + (a * load(tile + j) + b * load(tile + pitch + j)
                                                + c * load(tile + 2 * pitch + j) + d * load(tile + 3 * pitch + j)))
            j += LANES
        tile += 4 * pitch
        i += 4


cdef inline void add_columns(const double* columns, Py_ssize_t pitch, Py_ssize_t n_columns, const double* weights,
                             double* z, Py_ssize_t n_rows) noexcept nogil:
    """z += weights @ columns, reading the columns side by side. n_rows is a multiple of LANES."""
    cdef Py_ssize_t i, j, first = n_rows // (4 * LANES) * 4
    cdef vec total
    for i in range(0, first, 4):
        add_block(z + i * LANES, 0, weights, 0, 1, columns + i * LANES, pitch, n_columns, 1, 4)
    for i in range(first, n_rows // LANES):
        total = load(z + i * LANES)
        for j in range(n_columns):
            total += splat(weights[j]) * load(columns + j * pitch + i * LANES)
        store(z + i * LANES, total)


cdef inline void add_block(double* out, Py_ssize_t out_pitch, const double* left, Py_ssize_t row_step,
                           Py_ssize_t inner_step, const double* right, Py_ssize_t right_pitch, Py_ssize_t inner,
                           int n_rows, int n_vectors) noexcept nogil:
    """One block of add_product. The last two arguments are constants, so that the sums stay in registers."""
    cdef vec sums[8][4]
    cdef vec factor
    cdef Py_ssize_t k
    cdef int i, j
    for i in range(n_rows):
        for j in range(n_vectors):
            sums[i][j] = splat(0)
    for k in range(inner):
        for i in range(n_rows):
            factor = splat(left[i * row_step + k * inner_step])
            for j in range(n_vectors):
                sums[i][j] += factor * load(right + k * right_pitch + j * LANES)
    for i in range(n_rows):
        for j in range(n_vectors):
            store(out + i * out_pitch + j * LANES, load(out + i * out_pitch + j * LANES) + sums[i][j])


cdef void add_product(double* out, Py_ssize_t out_pitch, Py_ssize_t n_rows, Py_ssize_t n_columns, const double* left,
                      Py_ssize_t row_step, Py_ssize_t inner_step, const double* right, Py_ssize_t right_pitch,
                      Py_ssize_t inner) noexcept nogil:
    """out[i, j] += sum_k left[i * row_step + k * inner_step] * right[k, j].

    n_rows is a multiple of 4 and n_columns of LANES.
    """
    cdef Py_ssize_t i, j = 0, left_over
    cdef int n_vectors
    while j < n_columns:
        left_over = (n_columns - j) // LANES
        n_vectors = left_over if left_over <= 3 else 2 if left_over == 4 else 3
        i = 0
        while i < n_rows:
            if n_vectors == 3:
                add_block(out + i * out_pitch + j, out_pitch, left + i * row_step, row_step, inner_step, right + j,
                          right_pitch, inner, 4, 3)
            elif n_vectors == 2:
                add_block(out + i * out_pitch + j, out_pitch, left + i * row_step, row_step, inner_step, right + j,
                          right_pitch, inner, 4, 2)
            elif i + 8 <= n_rows:
                add_block(out + i * out_pitch + j, out_pitch, left + i * row_step, row_step, inner_step, right + j,
                          right_pitch, inner, 8, 1)
                i += 4
            else:
                add_block(out + i * out_pitch + j, out_pitch, left + i * row_step, row_step, inner_step, right + j,
                          right_pitch, inner, 4, 1)
            i += 4
        j += n_vectors * LANES
