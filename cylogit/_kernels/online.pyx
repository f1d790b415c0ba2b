"""Stochastic gradient descent: one pass over some rows, and reading the weights that it leaves."""

include "vector.pxi"
include "design.pxi"
include "online_weights.pxi"
include "online_adaptive.pxi"
include "online_rows.pxi"
include "online_losses.pxi"
include "online_pass.pxi"
include "online_linear.pxi"

from libc.math cimport NAN
from libc.stdlib cimport calloc, free

SCHEDULES = {"auto": AUTO, "constant": CONSTANT, "adaptive": CONSTANT, "optimal": OPTIMAL, "invscaling": INVSCALING}
VECTOR = LANES


cdef inline void* data_of(cnp.ndarray array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef int open_bank(object state, Bank* bank) except -1:
    cdef cnp.ndarray cells = state.cells
    cdef bint averaged = state.averaged, adaptive = state.adaptive
    bank.n_features, bank.n_outputs, bank.n_lanes = state.n_features, state.n_outputs, state.n_lanes
    bank.step, bank.class_step = cnp.PyArray_STRIDE(cells, 0) // 8, cnp.PyArray_STRIDE(cells, 1) // 8
    bank.z = <double*> data_of(cells)
    cdef Py_ssize_t lag = (bank.n_lanes + (adaptive and bank.n_lanes == 1)) * bank.class_step
    bank.z_lag = bank.z + lag if averaged else NULL
    bank.sigma = bank.sigma_lag = NULL
    if adaptive and bank.n_lanes == 1:
        bank.sigma, bank.sigma_lag = bank.z + bank.class_step, bank.z_lag + bank.class_step
    elif adaptive:
        bank.sigma, bank.sigma_lag = bank.z_lag + lag, bank.z_lag + lag + bank.class_step
    bank.clock = (<Clock*> data_of(state.clock))[0]
    return 0


cdef Py_ssize_t n_values(const Design* X) noexcept:
    return row_start(X, X.n_rows) if X.sparse else X.n_rows * X.n_columns


cdef Rule rule_of(object rule) except *:
    return Rule(SCHEDULES[rule.learning_rate], rule.eta0, rule.power_t, rule.l1, rule.l2, rule.average_from,
                rule.batch_size, rule.fit_intercept)


cdef void* allocate_scratch(Pass* job) except NULL:
    """Carve the job's buffers out of one zeroed block, which the caller frees."""
    cdef Py_ssize_t i, length = round_up(longest_row(&job.source), 8) + 16
    cdef Py_ssize_t n_residuals = job.rule.batch_size * job.state.coef.n_lanes
    cdef void* block = calloc(length * (2 * RING + 8) + n_residuals + 4 * job.rule.batch_size + 48, sizeof(double))
    if block == NULL:
        raise MemoryError()
    cdef double* cursor = <double*> round_up(<Py_ssize_t> block, LINE)
    job.one = Row(1, <int32_t*> cursor, cursor + 8, cursor + 16, cursor + 24, cursor + 32, 0, 0)
    job.one.values[0] = 1
    for i in range(1, 8):
        job.one.columns[i] = 1
    cdef double* shared = cursor + 40
    cursor = shared + 3 * length
    for i in range(RING + 1):
        job.rows[i] = Row(0, <int32_t*> cursor, cursor + length, shared, shared + length, shared + 2 * length, 0, 0)
        cursor += 2 * length
    job.source.spare_values, job.source.spare_columns = cursor, <int32_t*> (cursor + length)
    job.source.shifts, job.residuals = cursor + 2 * length, cursor + 3 * length
    for i in range(job.source.n_centered if job.source.X.sparse else 0):
        job.source.shifts[i + 1] = -job.source.center[i]
    job.verdicts = <Verdict*> (job.residuals + n_residuals)
    return block


def learn(learner, rule, problem, cnp.ndarray order):
    """Update a learner from these rows of a problem. Return their summed loss and weight; NaN if a score overflowed.

    The learner's cells must be in Fortran order for dense X, and in C order for sparse.
    """
    cdef Pass job
    centers = learner.centers
    describe(problem.X, &job.source.X)
    job.source.y, job.source.weight = <double*> data_of(problem.y), <double*> data_of(problem.weight)
    job.source.order, job.source.n_rows = <Py_ssize_t*> data_of(order), len(order)
    job.source.centered, job.source.n_centered = <Py_ssize_t*> data_of(centers.columns), len(centers.columns)
    job.source.center = <double*> data_of(centers.values if job.source.X.sparse else centers.row)
    job.source.places = <int32_t*> data_of(centers.places if job.source.X.sparse and job.source.n_centered else None)
    job.source.fetch_ahead = READ_AHEAD + min(1 + 1024 * job.source.X.n_rows // (1 + n_values(&job.source.X)), 16)
    job.rule = rule_of(rule)
    job.rule.batch_size = min(job.rule.batch_size, job.source.n_rows)
    open_bank(learner.coef, &job.state.coef)
    open_bank(learner.intercept, &job.state.intercept)
    job.state.progress = (<Progress*> data_of(learner.progress))[0]
    job.tally.loss = job.tally.weight = job.tally.count = job.tally.work = 0
    cdef void* scratch = allocate_scratch(&job)
    try:
        with nogil:
            run_pass(&job)
    finally:
        free(scratch)
    (<Clock*> data_of(learner.coef.clock))[0] = job.state.coef.clock
    (<Clock*> data_of(learner.intercept.clock))[0] = job.state.intercept.clock
    (<Progress*> data_of(learner.progress))[0] = job.state.progress
    return job.tally.loss if isfinite(job.tally.loss) else NAN, job.tally.weight


def may_fold(learner, rule, Py_ssize_t n_rows):
    """Whether a pass over so many rows may rewrite every feature's cells, and not only those of the rows."""
    cdef Rule step_rule = rule_of(rule)
    cdef double eta = step_size(&step_rule, (<Progress*> data_of(learner.progress)).n_updates)  # later ones are smaller
    cdef double decay = pow(max(1 - eta * step_rule.l2, 0.0), n_rows)
    return step_rule.schedule != AUTO and 2 * (<Clock*> data_of(learner.coef.clock)).ridge >= decay * MOST_RIDGE


def read(state, cnp.ndarray features, bint averaged):
    """The weights of these features (intp), or of all for None, one row a feature; or their averages, if any."""
    cdef Bank bank
    _kept_alive = state.cells
    open_bank(state, &bank)
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = bank.n_features if features is None else len(features), bank.n_outputs
    cdef cnp.ndarray weights = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    cdef double* out = <double*> data_of(weights)
    cdef const Py_ssize_t* listed = <Py_ssize_t*> data_of(features)
    cdef Py_ssize_t i
    averaged = averaged and bank.z_lag != NULL and bank.clock.ridge_sum > 0
    with nogil:
        if listed == NULL and bank.n_outputs == 1 and bank.step == 4 and averaged:  # adaptive, after sparse rows
            bank.n_outputs, bank.step = 1, 4  # as they are already, but now the compiler makes vectors of the loop
            bank.sigma, bank.z_lag, bank.sigma_lag = bank.z + 1, bank.z + 2, bank.z + 3
            for i in range(shape[0]):
                read_feature(&bank, i, True, out + i)
        else:
            for i in range(shape[0]):
                read_feature(&bank, i if listed == NULL else listed[i], averaged, out + i * shape[1])
    return weights


def shuffle(cnp.ndarray rows, uint64_t seed, uint64_t stream):
    """Shuffle a contiguous intp array in place, as a function of the two numbers alone."""
    cdef Py_ssize_t* data = <Py_ssize_t*> data_of(rows)
    cdef Py_ssize_t count = len(rows)
    with nogil:
        permute(data, count, mixed(mixed(seed) + stream))
