# The loop over the rows. Needs online_rows.pxi and online_losses.pxi.

from libc.math cimport pow, sqrt

cdef enum Schedule:
    AUTO, CONSTANT, OPTIMAL, INVSCALING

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

cdef struct State:
    Bank coef, intercept
    Progress progress

cdef struct Pass:
    Source source
    Rule rule
    State state
    Tally tally
    Row rows[RING + 2]  # the ring, a row read for the second time, and the intercept's row
    Verdict* verdicts
    double* residuals  # for each row of a batch, n_lanes of probability minus target


cdef inline double step_size(const Rule* rule, double n_updates) noexcept nogil:
    if rule.schedule == OPTIMAL:  # 1 / (alpha (t0 + t)), which starts at alpha^(-1/4); eta0 holds alpha
        return 1 / (sqrt(sqrt(rule.eta0)) + rule.eta0 * n_updates)
    if rule.schedule == INVSCALING:
        return rule.eta0 / (sqrt(n_updates + 1) if rule.power_t == 0.5 else pow(n_updates + 1, rule.power_t))
    return rule.eta0


cdef inline double shrink(Bank* coef, const Rule* rule, double eta) noexcept nogil:
    """Apply a schedule's penalties to every weight. Return the factor by which the ridge shrank them."""
    cdef double decay = max(1 - eta * rule.l2, 0.0)
    if coef.clock.ridge < decay * MOST_RIDGE:
        coef.clock.ridge /= decay
    else:
        coef.clock = folded(coef[0], decay)
    coef.clock.threshold += eta * rule.l1 * coef.clock.ridge
    return decay


cdef inline void end_batch(State* state, const Rule* rule, Py_ssize_t size, bint adaptive) noexcept nogil:
    cdef double mass = size
    state.progress.n_rows += size
    state.progress.n_updates += 1
    if adaptive:
        state.coef.clock.ridge += size * rule.l2
        state.coef.clock.threshold += size * rule.l1
        if rule.average_from == 0:
            mass *= state.progress.n_rows * state.progress.n_rows
    if (adaptive or state.coef.z_lag != NULL) and state.progress.n_rows >= rule.average_from:
        record(&state.coef.clock, mass if adaptive else mass / state.coef.clock.ridge)
        record(&state.intercept.clock, mass)


cdef inline void look_ahead(Pass* job, Py_ssize_t position, Bank* coef, Layout layout) noexcept nogil:
    """Get the rows after this one on their way."""
    fetch_row(&job.source, position + job.source.fetch_ahead, layout, True)
    if position + READ_AHEAD < job.source.n_rows:
        read_row(&job.source, position + READ_AHEAD, &job.rows[(position + READ_AHEAD) & (RING - 1)], coef, layout)


cdef inline double judge(State* state, Row* row, Row* one, double* residuals, Verdict* verdict, Layout layout,
                         bint softmax, bint adaptive) noexcept nogil:
    """Fill in a row's residuals and verdict. Return its loss, or with two classes its margin for the wrong one."""
    cdef vec leverage = splat(0), n_nonzero = splat(0), margins
    cdef Py_ssize_t k
    cdef double sign = 1 - 2 * row.label, wrong_margin
    if adaptive:
        one.weight = row.weight
        weigh(&state.coef, row, &leverage, &n_nonzero, layout)
        weigh(&state.intercept, one, &leverage, &n_nonzero, CLASSES if softmax else DENSE)
        verdict.leverage, verdict.n_nonzero = lane_sum(leverage), lane_sum(n_nonzero)
    if not softmax:
        margins = score(&state.coef, row, 0, layout, adaptive) + score(&state.intercept, one, 0, DENSE, adaptive)
        wrong_margin = sign * lane_sum(margins)
        verdict.error = quick_sigmoid(wrong_margin)
        residuals[0] = sign * verdict.error
        return wrong_margin
    for k in range(n_vectors(state.coef.n_outputs)):
        margins = score(&state.intercept, one, k * LANES, CLASSES, adaptive)
        if layout == CLASSES:
            margins += score(&state.coef, row, k * LANES, layout, adaptive)
        store(residuals + k * LANES, margins)
    for k in range(state.coef.n_outputs if layout == DENSE else 0):
        residuals[k] += lane_sum(score(&state.coef, row, k, layout, adaptive))
    return softmax_loss(residuals, state.coef.n_outputs, <Py_ssize_t> row.label, &verdict.error)


cdef inline void adapt(State* state, Row* row, Row* one, const double* residuals, Verdict* verdict, double base_rate,
                       Layout layout, bint softmax) noexcept nogil:
    """One row's adaptive step. sigma sums error * x^2 / sqrt(all errors so far), so that steps fall as 1 / sqrt(t) and
    follow each feature's scale; the step is damped as an implicit one would be. `one` is NULL without an intercept."""
    cdef double step = row.weight * MOST_CHANGE / (MOST_CHANGE + verdict.leverage)
    cdef double rate = base_rate * sqrt(verdict.n_nonzero / (state.progress.error_sum + 1))
    state.progress.error_sum += verdict.error
    stiffen(&state.coef, row, row.weight * verdict.error, rate, layout)
    move(&state.coef, row, residuals, step, layout, True)
    if one != NULL:
        one.weight = row.weight
        stiffen(&state.intercept, one, row.weight * verdict.error, rate, CLASSES if softmax else DENSE)
        move(&state.intercept, one, residuals, step, CLASSES if softmax else DENSE, True)


cdef inline int run_batches(Pass* job, Layout layout, bint softmax, bint adaptive) except -1 nogil:
    """Judge every row of a batch by the same weights, then move them. The last three arguments are constants."""
    cdef State state = job.state  # local copies stay in registers
    cdef Rule rule = job.rule
    cdef Row row = job.rows[0], one = job.rows[RING + 1]
    cdef Verdict verdict = Verdict(0, 0, 0)
    cdef double* residuals
    cdef double outcome, crowding, eta = 0, base_rate = 1 / (6 * pow(state.coef.n_outputs, 0.75))
    cdef Py_ssize_t i, size, start = 0
    one.count = 1
    if not softmax:
        state.coef.n_outputs = state.coef.n_lanes = state.intercept.n_outputs = 1
    if layout == SPARSE and adaptive:  # as it is already, but now the compiler knows
        state.coef.step, state.coef.z_lag = 4, state.coef.z + 1
        state.coef.sigma, state.coef.sigma_lag = state.coef.z + 2, state.coef.z + 3
    while start < job.source.n_rows:
        size, crowding = min(rule.batch_size, job.source.n_rows - start), 0
        for i in range(start, start + size):
            row, residuals = job.rows[i & (RING - 1)], job.residuals + (i - start) * state.coef.n_lanes
            outcome = verdict.error = verdict.leverage = 0
            if row.weight != 0:
                outcome = judge(&state, &row, &one, residuals, &verdict, layout, softmax, adaptive)
            if adaptive:
                verdict.leverage *= verdict.error
                crowding += verdict.leverage
                job.verdicts[i - start] = verdict
            look_ahead(job, i, &state.coef, layout)
            if count_row(&job.tally, outcome, row.weight, row.count * state.coef.n_lanes, softmax):
                return 0

        if not adaptive:
            eta = step_size(&rule, state.progress.n_updates)
            shrink(&state.coef, &rule, eta)
            eta /= size
        for i in range(start + size - 1, start - 1, -1):  # the last row is still at hand
            if i < start + size - 1:
                read_row(&job.source, i, &job.rows[RING], &state.coef, layout)
                row, verdict = job.rows[RING], job.verdicts[i - start]
            residuals = job.residuals + (i - start) * state.coef.n_lanes
            if row.weight == 0:
                continue
            if adaptive:
                if size > 1:  # the rows' steps add up, in part
                    verdict.leverage = max(verdict.leverage, crowding / sqrt(size))
                adapt(&state, &row, &one if rule.fit_intercept else NULL, residuals, &verdict, base_rate, layout,
                      softmax)
                continue
            move(&state.coef, &row, residuals, row.weight * eta * state.coef.clock.ridge, layout, False)
            if rule.fit_intercept:
                move(&state.intercept, &one, residuals, row.weight * eta, CLASSES if softmax else DENSE, False)
        end_batch(&state, &rule, size, adaptive)
        start += size
    job.state = state
    return 0
