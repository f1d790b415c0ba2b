# From a block of scores to what a prediction returns. Needs vector.pxi.

cpdef enum:
    SCORES, PROBABILITIES, LOG_PROBABILITIES, CLASS_INDICES


cdef inline Py_ssize_t largest_at(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t k, best = 0
    cdef double largest = values[0]
    for k in range(1, count):
        best = k if values[k] > largest else best
        largest = values[k] if values[k] > largest else largest
    return best


cdef void logistic_link(int output, const double* z, Py_ssize_t n_rows, double threshold, void* out) noexcept nogil:
    """Each column comes from the score, not from 1 minus the other, so both keep their digits in the tails."""
    cdef double* pairs = <double*> out
    cdef double tail, shared
    cdef Py_ssize_t i
    if output == PROBABILITIES:
        for i in range(n_rows):
            pairs[2 * i], pairs[2 * i + 1] = sigmoid(-z[i]), sigmoid(z[i])
    elif output == LOG_PROBABILITIES:
        for i in range(n_rows):
            tail = exp_nonpositive(-fabs(z[i]))
            shared = log1p_nonnegative(tail)
            pairs[2 * i] = (-z[i] if z[i] > 0 else 0.0) - shared
            pairs[2 * i + 1] = (z[i] if z[i] < 0 else 0.0) - shared
    else:
        for i in range(n_rows):
            (<Py_ssize_t*> out)[i] = sigmoid(z[i]) >= threshold


cdef void softmax_link(int output, double* z, Py_ssize_t n_rows, Py_ssize_t n_classes, void* out) noexcept nogil:
    """Overwrites z. For probabilities, `out` may be z itself."""
    cdef double* values = <double*> out
    cdef double* row
    cdef double largest, total
    cdef Py_ssize_t i, k, best
    if output == CLASS_INDICES:
        for i in range(n_rows):
            (<Py_ssize_t*> out)[i] = largest_at(z + i * n_classes, n_classes)
        return
    for i in range(n_rows):
        row = z + i * n_classes
        best = largest_at(row, n_classes)
        largest = row[best]
        for k in range(n_classes):
            row[k] -= largest
        if output == LOG_PROBABILITIES:  # leave the largest term, 1, out of the sum, and take log1p of the others
            memcpy(values + i * n_classes, row, n_classes * sizeof(double))
            row[best] = -1000
    for i in range(n_rows * n_classes):
        z[i] = exp_nonpositive(z[i])
    for i in range(n_rows):
        row, total = z + i * n_classes, 0
        for k in range(n_classes):
            total += row[k]
        if output == PROBABILITIES:
            for k in range(n_classes):
                values[i * n_classes + k] = row[k] / total
        else:
            z[i] = total
    if output == LOG_PROBABILITIES:
        for i in range(n_rows):
            z[i] = log1p_nonnegative(z[i])
        for i in range(n_rows):
            for k in range(n_classes):
                values[i * n_classes + k] -= z[i]
