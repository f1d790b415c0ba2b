"""Stochastic gradient descent: one pass over some rows, and reading the weights that it leaves."""

include "vector.pxi"
include "design.pxi"
include "online_weights.pxi"
include "online_rows.pxi"

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN, isfinite, pow, sqrt
from libc.stdlib cimport calloc, free

cdef enum:
    PENDING = 64  # losses computed at a time
    WORK_BETWEEN_CHECKS = 1 << 24  # weights touched between two looks for Ctrl-C

cdef enum Schedule:
    AUTO, CONSTANT, OPTIMAL, INVSCALING

SCHEDULES = {"auto": AUTO, "constant": CONSTANT, "adaptive": CONSTANT, "optimal": OPTIMAL, "invscaling": INVSCALING}
VECTOR = LANES
cdef double MOST_CHANGE = 6  # of a row's margin, in one adaptive step
cdef double MOST_RIDGE = 1e6  # an average loses this many times the rounding error

cdef struct Rule:
    Schedule schedule
    double eta0, power_t, l1, l2, average_from
    Py_ssize_t batch_size
    bint fit_intercept

cdef struct Progress:
    double n_rows, n_updates
    double error_sum  # of 1 - P(true class)

cdef struct Verdict:  # on one row, before its batch moves the weights
    double error, leverage, n_nonzero

cdef struct Pass:
    Source source
    Rule rule
    Bank coef, intercept
    Progress progress
    Py_ssize_t n_outputs
    Row rows[RING + 2]  # the ring, a row read for the second time, and the intercept's row
    Verdict* verdicts
    double* residuals  # for each row of a batch, n_lanes of probability minus target
    double loss, weight_sum


cdef inline double step_size(const Rule* rule, double n_updates) noexcept nogil:
    if rule.schedule == OPTIMAL:  # 1 / (alpha (t0 + t)), which starts at alpha^(-1/4); eta0 holds alpha
        return 1 / (sqrt(sqrt(rule.eta0)) + rule.eta0 * n_updates)
    if rule.schedule == INVSCALING:
        return rule.eta0 / (sqrt(n_updates + 1) if rule.power_t == 0.5 else pow(n_updates + 1, rule.power_t))
    return rule.eta0


cdef inline double softmax_loss(double* margins, Py_ssize_t n_classes, Py_ssize_t n_lanes, Py_ssize_t label,
                                double* error) noexcept nogil:
    """Return the log loss, and turn the margins into residuals."""
    cdef double top = margins[0], own = margins[label], zero = 0, others = 0, own_odds
    cdef Py_ssize_t k
    for k in range(n_classes):
        top = max(top, margins[k])
        zero += margins[k] * 0  # NaN unless they are all finite
    for k in range(n_lanes):
        margins[k] = exp_nonpositive(max(margins[k] - top, -200.0)) if k < n_classes else 0.0
    own_odds = margins[label]
    for k in range(n_classes):
        others += margins[k] if k != label else 0.0
    error[0] = others / (others + own_odds)
    for k in range(n_lanes):
        margins[k] = (margins[k] if k != label else -others) * (1 / (others + own_odds))
    return (top - own) + log1p_nonnegative(others + (own_odds - 1)) + zero


cdef double summed_losses(double* wrong_margins, const double* weights, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        wrong_margins[i] = softplus(wrong_margins[i]) + wrong_margins[i] * 0  # NaN unless finite
    return dot(wrong_margins, weights, count)


cdef inline double judge(Bank* coef, Bank* intercept, Row* row, Row* one, Py_ssize_t n_outputs, double* residuals,
                         Verdict* verdict, Layout layout, bint adaptive) noexcept nogil:
    """Fill in a row's residuals and verdict. Return its loss, or with two classes its margin for the wrong one."""
    cdef Layout own_layout = CLASSES if layout == CLASSES else DENSE
    cdef vec leverage = splat(0), n_nonzero = splat(0), margins
    cdef Py_ssize_t first_class = 0
    cdef double sign = 1 - 2 * row.label, wrong_margin
    if adaptive:
        one.weight = row.weight
        weigh(coef, row, &leverage, &n_nonzero, layout)
        weigh(intercept, one, &leverage, &n_nonzero, own_layout)
        verdict.leverage, verdict.n_nonzero = lane_sum(leverage), lane_sum(n_nonzero)
    while True:
        margins = score(coef, row, first_class, layout, adaptive)
        margins += score(intercept, one, first_class, own_layout, adaptive)
        if layout != CLASSES:
            wrong_margin = sign * lane_sum(margins)
            verdict.error = 1 / (1 + exp_nonpositive(min(-wrong_margin, 200.0)))  # which holds up to 700
            residuals[0] = sign * verdict.error
            return wrong_margin
        store(residuals + first_class, margins)
        first_class += LANES
        if first_class == coef.n_lanes:
            return softmax_loss(residuals, n_outputs, coef.n_lanes, <Py_ssize_t> row.label, &verdict.error)


cdef inline double shrink(Bank* coef, const Rule* rule, double eta) noexcept nogil:
    """Apply a schedule's penalties to every weight. Return the step in units of z."""
    cdef double decay = max(1 - eta * rule.l2, 0.0)
    if coef.clock.ridge < decay * MOST_RIDGE:
        coef.clock.ridge /= decay
    else:
        coef.clock = folded(coef[0], decay)
    coef.clock.threshold += eta * rule.l1 * coef.clock.ridge
    return eta * coef.clock.ridge


cdef inline int run(Pass* job, Layout layout, bint adaptive, Py_ssize_t batch_size) except -1 nogil:
    """Learn from every row. The last three arguments are constants where that makes a faster loop."""
    cdef const Source* source = &job.source
    cdef Bank coef = job.coef, intercept = job.intercept  # local copies stay in registers
    cdef Rule rule = job.rule
    cdef Progress progress = job.progress
    cdef Layout own_layout = CLASSES if layout == CLASSES else DENSE
    cdef Row row = job.rows[0], one = job.rows[RING + 1]
    cdef Verdict verdict
    cdef double wrong_margins[PENDING]
    cdef double weights[PENDING]
    cdef double* residuals
    cdef double outcome, crowding, eta = 0, step = 0, rate, mass, weight_sum = 0
    cdef double base_rate = 1 / (3 * pow(job.n_outputs, 0.75))
    cdef Py_ssize_t i, size, start = 0, n_rows = source.n_rows, n_pending = 0, work = 0
    one.count = 1
    for i in range(min(n_rows, <Py_ssize_t> READ_AHEAD)):
        read_row(source, i, &job.rows[i], &coef, layout)

    while start < n_rows:
        size = 1 if batch_size == 1 else min(batch_size, n_rows - start)
        crowding = 0
        for i in range(start, start + size):
            row = job.rows[i & (RING - 1)]
            outcome = verdict.error = verdict.leverage = verdict.n_nonzero = 0
            if row.weight != 0:
                residuals = job.residuals + (i - start) * coef.n_lanes
                outcome = judge(&coef, &intercept, &row, &one, job.n_outputs, residuals, &verdict, layout, adaptive)
            if adaptive:
                crowding += verdict.error * verdict.leverage
                if size > 1:
                    job.verdicts[i - start] = verdict
            if i + FETCH_AHEAD < n_rows:
                fetch_row(source, i + FETCH_AHEAD)
            if i + READ_AHEAD < n_rows:
                read_row(source, i + READ_AHEAD, &job.rows[(i + READ_AHEAD) & (RING - 1)], &coef, layout)
            weight_sum += row.weight
            wrong_margins[n_pending], weights[n_pending] = outcome, row.weight
            n_pending += 1
            if n_pending == PENDING or i + 1 == n_rows:
                job.loss += (dot(wrong_margins, weights, n_pending) if layout == CLASSES
                             else summed_losses(wrong_margins, weights, n_pending))
                n_pending = 0
                if not isfinite(job.loss):
                    return 0
            work += (row.count + 16) * coef.n_lanes
            if work > WORK_BETWEEN_CHECKS:
                work = 0
                with gil:
                    PyErr_CheckSignals()

        if not adaptive:
            eta = step_size(&rule, progress.n_updates)
            step = shrink(&coef, &rule, eta) / size
        for i in range(start + size - 1, start - 1, -1):  # the last row is still at hand
            if i < start + size - 1:
                read_row(source, i, &job.rows[RING], &coef, layout)
                row = job.rows[RING]
            if row.weight == 0:
                continue
            residuals = job.residuals + (i - start) * coef.n_lanes
            if adaptive:
                if size > 1:
                    verdict = job.verdicts[i - start]
                    verdict.leverage = max(verdict.error * verdict.leverage, crowding / sqrt(size))
                else:
                    verdict.leverage = crowding
                eta = step = MOST_CHANGE / (MOST_CHANGE + verdict.leverage)
                rate = base_rate * sqrt(sqrt(verdict.n_nonzero) / (progress.error_sum + 1))
                progress.error_sum += verdict.error
                stiffen(&coef, &row, row.weight * verdict.error, rate, layout)
            move(&coef, &row, residuals, row.weight * step, layout, adaptive)
            if rule.fit_intercept:
                if adaptive:
                    one.weight = row.weight
                    stiffen(&intercept, &one, row.weight * verdict.error, rate, own_layout)
                move(&intercept, &one, residuals, row.weight * (eta if adaptive else eta / size), own_layout, adaptive)

        start += size
        progress.n_rows += size
        progress.n_updates += 1
        if adaptive:
            coef.clock.ridge += size * rule.l2
            coef.clock.threshold += size * rule.l1
        if (adaptive or coef.z_lag != NULL) and progress.n_rows >= rule.average_from:
            mass = size if rule.average_from else size * progress.n_rows * progress.n_rows
            record(&coef.clock, mass if adaptive else mass / coef.clock.ridge)
            record(&intercept.clock, mass)
    job.coef.clock, job.intercept.clock, job.progress = coef.clock, intercept.clock, progress
    job.weight_sum = weight_sum
    return 0


cdef inline int run_layout(Pass* job, Layout layout) except -1 nogil:
    cdef Py_ssize_t batch_size = job.rule.batch_size
    if job.rule.schedule == AUTO:
        return run(job, layout, True, batch_size)
    if layout == DENSE and batch_size == 1:
        return run(job, layout, False, 1)
    return run(job, layout, False, batch_size)


cdef inline void* data_of(cnp.ndarray array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef int open_bank(object state, Bank* bank) except -1:
    cdef cnp.ndarray cells = state.cells
    cdef Py_ssize_t field_step = cnp.PyArray_STRIDE(cells, 1) // 8
    cdef bint averaged = state.averaged, adaptive = state.adaptive
    bank.n_features, bank.n_lanes, bank.step = state.n_features, state.n_lanes, cnp.PyArray_STRIDE(cells, 0) // 8
    bank.z = <double*> data_of(cells)
    bank.z_lag = bank.z + bank.n_lanes * field_step if averaged else NULL
    bank.sigma = bank.z + 2 * bank.n_lanes * field_step if adaptive else NULL
    bank.sigma_lag = bank.sigma + field_step if adaptive else NULL
    bank.clock = (<Clock*> data_of(state.clock))[0]
    return 0


cdef Rule rule_of(object rule) except *:
    return Rule(SCHEDULES[rule.learning_rate], rule.eta0, rule.power_t, rule.l1, rule.l2, rule.average_from,
                rule.batch_size, rule.fit_intercept)


cdef void* allocate_scratch(Pass* job) except NULL:
    """Carve the job's buffers out of one zeroed block, which the caller frees."""
    cdef Py_ssize_t i, length = round_up(longest_row(&job.source), 8) + 16
    cdef Py_ssize_t n_residuals = job.rule.batch_size * job.coef.n_lanes
    cdef void* block = calloc(length * (2 * RING + 7) + n_residuals + 3 * job.rule.batch_size + 8, sizeof(double))
    if block == NULL:
        raise MemoryError()
    cdef double* factors = <double*> round_up(<Py_ssize_t> block, LINE)
    cdef double* cursor = factors + length
    for i in range(RING + 2):
        job.rows[i].factors, job.rows[i].values, job.rows[i].columns = factors, cursor, <int32_t*> (cursor + length)
        cursor += 2 * length
    cdef Row* one = &job.rows[RING + 1]
    one.values[0], one.factors = 1, one.values + 8
    for i in range(1, 8):
        one.columns[i] = 1
    job.source.spare_values, job.source.spare_columns = cursor, <int32_t*> (cursor + length)
    job.residuals = cursor + 2 * length
    job.verdicts = <Verdict*> (job.residuals + n_residuals)
    return block


def learn(learner, rule, problem, cnp.ndarray order):
    """Update a learner from these rows of a problem. Return their summed loss and weight; NaN if a score overflowed.

    For dense X and two classes, neighbouring features must be neighbours in the learner's cells.
    """
    cdef Pass job
    centers = learner.centers
    describe(problem.X, &job.source.X)
    job.source.y, job.source.weight = <double*> data_of(problem.y), <double*> data_of(problem.weight)
    job.source.order, job.source.n_rows = <Py_ssize_t*> data_of(order), len(order)
    job.source.center, job.source.places = <double*> data_of(centers.values), <int32_t*> data_of(centers.places)
    job.source.centered, job.source.n_centered = <Py_ssize_t*> data_of(centers.columns), len(centers.columns)
    job.rule = rule_of(rule)
    job.rule.batch_size = min(job.rule.batch_size, job.source.n_rows)
    open_bank(learner.coef, &job.coef)
    open_bank(learner.intercept, &job.intercept)
    job.progress = (<Progress*> data_of(learner.progress))[0]
    job.n_outputs, job.loss, job.weight_sum = learner.coef.n_outputs, 0, 0
    cdef void* scratch = allocate_scratch(&job)
    try:
        with nogil:
            if job.n_outputs > 1:
                run_layout(&job, CLASSES)
            elif job.source.X.sparse:
                run_layout(&job, SPARSE)
            else:
                run_layout(&job, DENSE)
    finally:
        free(scratch)
    (<Clock*> data_of(learner.coef.clock))[0] = job.coef.clock
    (<Clock*> data_of(learner.intercept.clock))[0] = job.intercept.clock
    (<Progress*> data_of(learner.progress))[0] = job.progress
    return job.loss if isfinite(job.loss) else NAN, job.weight_sum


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
    shape[0], shape[1] = bank.n_features if features is None else len(features), state.n_outputs
    cdef cnp.ndarray weights = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
    cdef double* out = <double*> data_of(weights)
    cdef const Py_ssize_t* listed = <Py_ssize_t*> data_of(features)
    cdef Py_ssize_t i
    averaged = averaged and bank.z_lag != NULL and bank.clock.ridge_sum > 0
    with nogil:
        for i in range(shape[0]):
            read_feature(&bank, i if listed == NULL else listed[i], averaged, out + i * shape[1], shape[1])
    return weights


def shuffle(cnp.ndarray rows, uint64_t seed, uint64_t stream):
    """Shuffle a contiguous intp array in place, as a function of the two numbers alone."""
    cdef Py_ssize_t* data = <Py_ssize_t*> data_of(rows)
    cdef Py_ssize_t count = len(rows)
    with nogil:
        permute(data, count, mixed(mixed(seed) + stream))
