# The loop over the rows. Needs online_adaptive.pxi, online_rows.pxi and online_losses.pxi.

from libc.math cimport log1p, pow, sqrt

cdef enum Schedule:
    AUTO, CONSTANT, OPTIMAL, INVSCALING

cdef enum:
    THAW_EVERY = 31  # rows; a prime, so that it keeps in step with no pattern of theirs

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
    bint far  # whether it is an outlier

cdef struct State:
    Bank coef, intercept
    Progress progress

cdef struct Pass:
    Source source
    Rule rule
    State state
    Tally tally
    Row rows[RING + 1]  # the ring, and a row read for the second time
    Row one  # the intercept's; its weight is 0 if there is none to fit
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


cdef inline void weigh_both(State* state, Row* row, Row* one, Reading* reading, Layout layout,
                            bint softmax) noexcept nogil:
    weigh(&state.coef, row, reading, layout, softmax)
    weigh(&state.intercept, one, reading, CLASSES if softmax else DENSE, softmax)


cdef inline double judge(State* state, Row* row, Row* one, double* residuals, Verdict* verdict, Layout layout,
                         bint softmax, bint adaptive) noexcept nogil:
    """Fill in a row's residuals and verdict. Return its loss, or with two classes its margin for the wrong one."""
    cdef Reading reading = Reading(splat(0), splat(0), splat(0), splat(0))
    cdef vec margins
    cdef Py_ssize_t k
    cdef double sign = 1 - 2 * row.label, outcome
    if adaptive:
        weigh_both(state, row, one, &reading, layout, softmax)
    elif not softmax:
        reading.margin = score(&state.coef, row, 0, layout, False) + score(&state.intercept, one, 0, DENSE, False)
    if softmax:
        for k in range(n_vectors(state.coef.n_outputs)):
            margins = score(&state.intercept, one, k * LANES, CLASSES, adaptive)
            if layout == CLASSES:
                margins += score(&state.coef, row, k * LANES, layout, adaptive)
            store(residuals + k * LANES, margins)
        for k in range(state.coef.n_outputs if layout == DENSE else 0):
            residuals[k] += lane_sum(score(&state.coef, row, k, layout, adaptive))
        outcome = softmax_loss(residuals, state.coef.n_outputs, <Py_ssize_t> row.label, &verdict.error)
    else:
        outcome = sign * lane_sum(reading.margin)
        verdict.error = quick_sigmoid(outcome)
        residuals[0] = sign * verdict.error
    if adaptive:
        verdict.leverage, verdict.n_nonzero = lane_sum(reading.leverage) * verdict.error, lane_sum(reading.n_nonzero)
        verdict.far = 2 * lane_sum(reading.n_far) > verdict.n_nonzero
    return outcome


cdef inline void advance_both(State* state, Row* row, Row* one, const double* residuals, Step step, Layout layout,
                              bint softmax) noexcept nogil:
    advance(&state.coef, row, residuals, step, layout, softmax)
    if one.weight != 0:
        advance(&state.intercept, one, residuals, step, CLASSES if softmax else DENSE, softmax)


cdef void meet_outlier(State state, Row row, Row one, double* residuals, Step step, Layout layout,
                       bint softmax) noexcept nogil:
    """Grow sigma, then take about the implicit step: to just past the boundary of the row's class, however far."""
    cdef Verdict verdict = Verdict(0, 0, 0, False)
    step.size, step.far = 0, True
    advance_both(&state, &row, &one, residuals, step, layout, softmax)
    cdef double loss = judge(&state, &row, &one, residuals, &verdict, layout, softmax, True)
    cdef double leverage = full_leverage(&row) + (full_leverage(&one) if one.weight != 0 else 0)
    cdef double slope = leverage * dot(residuals, residuals, state.coef.n_outputs)  # of the loss, in the step's size
    loss = (loss if softmax else softplus(loss)) + verdict.error * log1p(row.weight * leverage * verdict.error)
    step.error, step.size = 0, loss / slope if loss < row.weight * slope else row.weight
    advance_both(&state, &row, &one, residuals, step, layout, softmax)


cdef inline void adapt(State* state, Row* row, Row* one, double* residuals, Verdict* verdict, double base_rate,
                       bint thaws, Layout layout, bint softmax) noexcept nogil:
    """The adaptive step of a row that has just been weighed, damped as an implicit one would be."""
    cdef Step step = Step(row.weight * verdict.error,
                          base_rate * sqrt(verdict.n_nonzero / (state.progress.error_sum + 1)),
                          row.weight * MOST_CHANGE / (MOST_CHANGE + verdict.leverage), False)
    state.progress.error_sum += verdict.error
    if verdict.far:
        meet_outlier(state[0], row[0], one[0], residuals, step, layout, softmax)
    else:
        advance_both(state, row, one, residuals, step, layout, softmax)
    cdef double ripe = 1 + 2 * step.rate * (state.progress.error_sum + 1)  # sigma, had every value been 1
    if thaws:
        thaw(state.coef, row[0], ripe, layout != DENSE)
        thaw(state.intercept, one[0], ripe, False)


cdef inline int run_batches(Pass* job, Layout layout, bint softmax, bint adaptive) except -1 nogil:
    """Judge every row of a batch by the same weights, then move them. The last three arguments are constants."""
    cdef State state = job.state  # local copies stay in registers
    cdef Rule rule = job.rule
    cdef Row row = job.rows[0], one = job.one
    cdef Verdict verdict = Verdict(0, 0, 0, False)
    cdef Reading unused = Reading(splat(0), splat(0), splat(0), splat(0))
    cdef double* residuals
    cdef double outcome, crowding, eta = 0, base_rate = 1 / (6 * pow(state.coef.n_outputs, 0.75))
    cdef Py_ssize_t i, size, start = 0
    cdef uint64_t n_earlier = <uint64_t> min(state.progress.n_rows, 1e18)
    if not softmax:
        state.coef.n_outputs = state.coef.n_lanes = state.intercept.n_outputs = 1
    if layout == SPARSE and adaptive:  # as it is already, but now the compiler knows
        state.coef.step, state.coef.sigma = 4, state.coef.z + 1
    while start < job.source.n_rows:
        size, crowding = min(rule.batch_size, job.source.n_rows - start), 0
        for i in range(start, start + size):
            row, residuals = job.rows[i & (RING - 1)], job.residuals + (i - start) * state.coef.n_lanes
            outcome = verdict.error = verdict.leverage = 0
            one.weight = row.weight * rule.fit_intercept
            if row.weight != 0:
                outcome = judge(&state, &row, &one, residuals, &verdict, layout, softmax, adaptive)
            if adaptive:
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
                one.weight = row.weight * rule.fit_intercept
                if adaptive:
                    weigh_both(&state, &row, &one, &unused, layout, softmax)
            residuals = job.residuals + (i - start) * state.coef.n_lanes
            if row.weight == 0:
                continue
            if adaptive:
                if size > 1:  # the rows' steps add up, in part
                    verdict.leverage = max(verdict.leverage, crowding / sqrt(size))
                adapt(&state, &row, &one, residuals, &verdict, base_rate, (n_earlier + i) % THAW_EVERY == 0, layout,
                      softmax)
                continue
            move(&state.coef, &row, residuals, row.weight * eta * state.coef.clock.ridge, layout, False)
            if rule.fit_intercept:
                move(&state.intercept, &one, residuals, row.weight * eta, CLASSES if softmax else DENSE, False)
        end_batch(&state, &rule, size, adaptive)
        start += size
    job.state = state
    return 0
