# The log loss of a batch of rows, from their margins.
#
# Each row's curvature is kept: for two classes p (1 - p), negated if the row is on the wrong side, and for more the
# probabilities. How far it moves between two evaluations, the swing, tells the solver whether a quadratic model holds.

cdef enum:
    BATCH = 64  # the most rows in a batch

cdef const double LEAST_CURVATURE = 1e-12  # of a row on the wrong side, which would otherwise invite an infinite step

cdef struct Tally:
    double loss
    double swing  # the largest ratio of new to old curvature, or of old to new, less 1


cdef inline double sum_of(const double* values, Py_ssize_t count) noexcept nogil:
    cdef vec sums = splat(0)
    cdef double rest = 0
    cdef Py_ssize_t i
    for i in range(count // LANES):
        sums += load(values + i * LANES)
    for i in range(count % LANES):
        rest += values[count - 1 - i]
    return lane_sum(sums) + rest


cdef inline double largest_of(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double a = values[0], b = a, c = a, d = values[count - 1]
    cdef Py_ssize_t i
    for i in range(0, count - 3, 4):
        a, b, c, d = max(values[i], a), max(values[i + 1], b), max(values[i + 2], c), max(values[i + 3], d)
    if count > 2:
        a, b = max(values[count - 2], a), max(values[count - 3], b)
    return max(max(a, b), max(c, d))


cdef inline void remember(double* kept, const double* fresh, Py_ssize_t count, Tally* tally) noexcept nogil:
    cdef int64_t largest = bits_of(tally.swing), change  # non-negative doubles order as their bits do
    cdef Py_ssize_t i
    cdef double old, new
    for i in range(count):
        old, new = fabs(kept[i]), fabs(fresh[i])
        change = bits_of(fabs(new - old) / ((new if new < old else old) + 1e-100))
        largest = change if change > largest else largest
        kept[i] = fresh[i]
    tally.swing = from_bits(largest)


cdef void binary_batch(double* margins, Py_ssize_t count, const double* y, const double* weight, double* curvature,
                       Tally* tally) noexcept nogil:
    """Replace each margin by its weighted residual, weight * (p - y)."""
    cdef double losses[BATCH]
    cdef double fresh[BATCH]
    cdef double z, tail, major, minor, against, floor
    cdef Py_ssize_t i
    for i in range(count):
        z = margins[i]
        tail = exp_nonpositive(-fabs(z))
        major = 1 / (1 + tail)
        minor = tail * major
        against = 1 - y[i] if z >= 0 else y[i]  # the share of the row that the margin speaks against
        losses[i] = log1p_nonnegative(tail) + against * fabs(z)
        margins[i] = weight[i] * (against - minor if z >= 0 else minor - against)
        floor = LEAST_CURVATURE * against
        fresh[i] = (major * minor if major * minor > floor else floor) * (-1.0 if against > 0.5 else 1.0)
    tally.loss += dot(losses, weight, count)
    remember(curvature, fresh, count, tally)


cdef void softmax_batch(double* margins, Py_ssize_t pitch, Py_ssize_t count, Py_ssize_t n_classes, const double* y,
                        const double* weight, double* curvature, double* spare, Tally* tally) noexcept nogil:
    """Replace each row of margins by its weighted residuals. `spare` holds count * n_classes values."""
    cdef double losses[BATCH]
    cdef double excess[BATCH]
    cdef double owns[BATCH]
    cdef double top, own, others, scale
    cdef double* row
    cdef double* shares
    cdef Py_ssize_t i, k, label
    for i in range(count):
        row = margins + i * pitch
        top = largest_of(row, n_classes)
        for k in range(n_classes):
            spare[i * n_classes + k] = row[k] - top
        losses[i] = top - row[<Py_ssize_t> y[i]]
    for k in range(count * n_classes):
        spare[k] = exp_nonpositive(spare[k])
    for i in range(count):  # the others are summed alone, since 1 - own would cancel
        k = i * n_classes + <Py_ssize_t> y[i]
        owns[i], spare[k] = spare[k], 0
    for i in range(count):
        row, shares, label = margins + i * pitch, spare + i * n_classes, <Py_ssize_t> y[i]
        own, others = owns[i], sum_of(shares, n_classes)
        excess[i] = fabs(others + (own - 1))
        scale = 1 / (own + others)
        for k in range(n_classes):
            shares[k] *= scale
            row[k] = weight[i] * shares[k]
        row[label] = -weight[i] * others * scale
        shares[label] = max(own * scale, LEAST_CURVATURE)
    for i in range(count):
        losses[i] += log1p_nonnegative(excess[i])
    tally.loss += dot(losses, weight, count)
    remember(curvature, spare, count * n_classes, tally)
