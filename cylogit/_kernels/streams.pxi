# Products with four rows of a C-ordered float array at once, read in place. Needs vector.pxi.
#
# The caller takes the rows from four distant places: memory delivers four streams much faster than one.

ctypedef fused real:
    double
    float

cdef enum:
    STREAM_AHEAD = 2048  # bytes

cdef enum Reading:
    AS_STORED, CENTERED, SQUARED  # the last is centered too

cdef double LAST_LANES[16]
LAST_LANES[:] = [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1]


cdef inline vec read_lanes(const real* values, vec center, Reading reading) noexcept nogil:
    cdef double lanes[8]
    cdef int k
    for k in range(LANES):
        lanes[k] = values[k]
    center = load(lanes) if reading == AS_STORED else load(lanes) - center
    return center * center if reading == SQUARED else center


cdef inline vec tail_mask(Py_ssize_t count) noexcept nogil:
    """The last vector of a row overlaps the one before it. This is 1 in its new lanes."""
    return load(LAST_LANES + 8 - LANES + count % LANES)


cdef inline void four_dots(const real** rows, Py_ssize_t count, const double* center, Reading reading,
                           const double* weights, double intercept, double* out, Py_ssize_t out_step) noexcept nogil:
    """out[k * out_step] = (rows[k] - center) @ weights + intercept, for count >= LANES."""
    cdef vec sums[4]
    cdef vec weight = load(weights + count - LANES) * tail_mask(count), shift = load(center + count - LANES)
    cdef Py_ssize_t j, k
    for k in range(4):
        sums[k] = splat(0)
    for j in range(count // LANES):
        for k in range(4):
            prefetch(<const char*> (rows[k] + j * LANES) + STREAM_AHEAD)
            sums[k] += load(weights + j * LANES) * read_lanes(rows[k] + j * LANES, load(center + j * LANES), reading)
    for k in range(4):
        prefetch(<const char*> (rows[k] + count - LANES) + STREAM_AHEAD)
        out[k * out_step] = intercept + lane_sum(sums[k] + weight * read_lanes(rows[k] + count - LANES, shift, reading))


cdef inline void add_four(const real** rows, Py_ssize_t count, const double* center, Reading reading,
                          const double* scales, Py_ssize_t scale_step, double* total, double* tail) noexcept nogil:
    """total += sum_k scales[k * scale_step] * (rows[k] - center), but the last vector's sum goes to `tail`."""
    cdef vec factors[4]
    cdef vec partial
    cdef Py_ssize_t j, k
    for k in range(4):
        factors[k] = splat(scales[k * scale_step])
    for j in range(count // LANES):
        partial = load(total + j * LANES)
        for k in range(4):
            partial += factors[k] * read_lanes(rows[k] + j * LANES, load(center + j * LANES), reading)
        store(total + j * LANES, partial)
    partial = splat(0)
    for k in range(4):
        partial += factors[k] * read_lanes(rows[k] + count - LANES, load(center + count - LANES), reading)
    store(tail, load(tail) + partial)
