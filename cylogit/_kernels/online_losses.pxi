# One row's residuals, which the next row waits for, and its loss, which can wait. Needs online_weights.pxi.

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport isfinite

cdef enum:
    PENDING = 64  # losses computed at a time
    WORK_BETWEEN_CHECKS = 1 << 24  # weights touched between two looks for Ctrl-C

cdef double SURE = 200  # log odds beyond which a residual is held, so that its products are not subnormal

cdef struct Tally:
    double loss, weight
    Py_ssize_t count, work
    double outcomes[PENDING]  # losses, or with two classes the margins for the wrong one
    double weights[PENDING]


cdef inline double quick_sigmoid(double z) noexcept nogil:
    """1 / (1 + 2^k exp(r)) with exp(r) = (even + odd) / (even - odd), by Padé: half the wait of `sigmoid`."""
    cdef double rounder = 6755399441055744.0  # as in exp_nonpositive
    if not fabs(z) < SURE:
        return 1 if z > 0 else exp_nonpositive(-SURE)
    cdef double shifted = rounder - z * 1.4426950408889634
    cdef double r = -z - (shifted - rounder) * 0.6931471805599453
    cdef double r2 = r * r, r4 = r2 * r2
    cdef double even = (1 + r2 * (5 / 44.0)) + r4 * (1 / 792.0 + r2 * (1 / 665280.0))
    cdef double odd = (r * 0.5 + r2 * (r * (1 / 66.0))) + r4 * (r * (1 / 15840.0))
    return (even - odd) / ((even - odd) + from_bits((bits_of(shifted) + 1023) << 52) * (even + odd))


cdef inline double softmax_loss(double* margins, Py_ssize_t n_classes, Py_ssize_t label, double* error) noexcept nogil:
    """Return the log loss, and turn the margins, which zeros pad to whole vectors, into residuals."""
    cdef double top = margins[0], own = margins[label], zero = 0, own_odds, others, floor = -SURE
    cdef vec sums = splat(0)
    cdef Py_ssize_t k, lane
    for k in range(n_classes):
        top = max(top, margins[k])
        zero += margins[k] * 0  # NaN unless they are all finite
    for k in range(n_vectors(n_classes)):
        for lane in range(k * LANES, (k + 1) * LANES):
            margins[lane] = exp_nonpositive(min(max(margins[lane] - top, floor), 0.0)) * (
                1.0 if (lane < n_classes) & (lane != label) else 0.0)
        sums += load(margins + k * LANES)
    own_odds, others = exp_nonpositive(own - top), lane_sum(sums)
    for k in range(n_vectors(n_classes)):
        store(margins + k * LANES, load(margins + k * LANES) * (1 / (others + own_odds)))
    error[0] = others * (1 / (others + own_odds))
    margins[label] = -error[0]
    return (top - own) + log1p_nonnegative(others + (own_odds - 1)) + zero


cdef int settle(Tally* tally, bint softmax, Py_ssize_t work) except -1 nogil:
    """Add up the pending losses."""
    cdef Py_ssize_t i
    for i in range(0 if softmax else tally.count):
        tally.outcomes[i] = softplus(tally.outcomes[i]) + tally.outcomes[i] * 0  # NaN unless finite
    tally.loss += dot(tally.outcomes, tally.weights, tally.count)
    for i in range(tally.count):
        tally.outcomes[i] = 1
    tally.weight += dot(tally.outcomes, tally.weights, tally.count)
    tally.work += work
    tally.count = 0
    if tally.work > WORK_BETWEEN_CHECKS:
        tally.work = 0
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline int count_row(Tally* tally, double outcome, double weight, Py_ssize_t work, bint softmax) except -1 nogil:
    """Return 1 once a loss is not finite."""
    tally.outcomes[tally.count], tally.weights[tally.count] = outcome, weight
    tally.count += 1
    if tally.count < PENDING and work < WORK_BETWEEN_CHECKS // PENDING:
        return 0
    settle(tally, softmax, tally.count * (work + 16))
    return not isfinite(tally.loss)
