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
    cdef double top, own, others, scale
    cdef double* row
    cdef double* shares
    cdef Py_ssize_t i, k, label
    for i in range(count):
        row = margins + i * pitch
        top = row[0]
        for k in range(1, n_classes):
            top = row[k] if row[k] > top else top
        for k in range(n_classes):
            spare[i * n_classes + k] = row[k] - top
        losses[i] = top - row[<Py_ssize_t> y[i]]
    for k in range(count * n_classes):
        spare[k] = exp_nonpositive(spare[k])
    for i in range(count):
        row, shares, label = margins + i * pitch, spare + i * n_classes, <Py_ssize_t> y[i]
        own, others = shares[label], 0
        for k in range(n_classes):
            others += shares[k] if k != label else 0.0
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
