# The commonest schedules at full speed: two classes, a row at a time, no lasso. Needs online_pass.pxi.
#
# A step then only scales the weights and adds a multiple of the row, so the next margin has three short cuts.

from cython cimport floating

cdef enum Shortcut:
    OVERLAP  # short dense rows wait for each other's sigmoid: score the next before the step, and correct its margin
    ONE_SWEEP  # long dense rows wait for memory: read them where they lie, adding one while scoring the next
    AS_STORED  # sparse rows, read where they lie

cdef enum:
    LONG_ROW = 80


cdef inline double score_ahead(Bank* coef, Row* row, Row* following, double* overlap) noexcept nogil:
    """The following row's margin, and its product with this row."""
    cdef vec x, margins = splat(0), products = splat(0)
    cdef Py_ssize_t k
    for k in range(n_vectors(row.count)):
        x = load(following.values + k * LANES)
        margins += x * load(coef.z + k * LANES)
        products += x * load(row.values + k * LANES)
    overlap[0] = lane_sum(products)
    return lane_sum(margins) * (1 / coef.clock.ridge)


cdef inline vec widened(const floating* values) noexcept nogil:
    cdef double lanes[8]
    cdef int lane
    for lane in range(LANES):
        lanes[lane] = values[lane]
    return load(lanes)


cdef inline double sweep_typed(double* z, Py_ssize_t count, double pull, const floating* row,
                               const floating* following, const floating* wanted) noexcept nogil:
    cdef vec moved, held, total = splat(0), other = splat(0)
    cdef double rest = 0
    cdef Py_ssize_t k = 0
    while k + LANES <= count:
        prefetch(wanted + k)
        moved, held = load(z + k) + widened(row + k) * pull, other
        store(z + k, moved)
        other = total + moved * widened(following + k)
        total = held
        k += LANES
    prefetch(wanted + count - 1)
    while k < count:
        z[k] += row[k] * pull
        rest += z[k] * following[k]
        k += 1
    return lane_sum(total + other) + rest


cdef double sweep(double* z, const Source* source, Py_ssize_t position, double pull) noexcept nogil:
    """Add pull times a row to z, and return the product of z and the following row."""
    cdef Py_ssize_t count = source.X.n_columns, last = source.n_rows - 1
    cdef const char* row = dense_row(source, position)
    cdef const char* following = dense_row(source, min(position + 1, last))
    cdef const char* wanted = dense_row(source, min(position + source.fetch_ahead, last))
    if source.X.element == FLOAT64:
        return sweep_typed(z, count, pull, <const double*> row, <const double*> following, <const double*> wanted)
    return sweep_typed(z, count, pull, <const float*> row, <const float*> following, <const float*> wanted)


cdef inline int run_linear(Pass* job, Shortcut shortcut) except -1 nogil:
    cdef State state = job.state
    cdef Rule rule = job.rule
    cdef Source source = job.source
    cdef Row row = job.rows[0], following = row
    cdef SparseRow stored = SparseRow(0, NULL, NULL)
    cdef Py_ssize_t i
    cdef double eta, decay, sign, step, residual, margin = 0, overlap = 0, ahead = 0, intercept = state.intercept.z[0]
    state.coef.n_outputs, state.coef.clock.threshold = 1, 0
    if shortcut != AS_STORED:
        margin = lane_sum(score(&state.coef, &row, 0, DENSE, False)) + intercept
    for i in range(source.n_rows):
        if shortcut == OVERLAP:
            row, following = following, job.rows[(i + 1) & (RING - 1)]
            ahead = score_ahead(&state.coef, &row, &following, &overlap)
            look_ahead(job, i, &state.coef, DENSE)
        else:
            fetch_row(&source, i + source.fetch_ahead, SPARSE if shortcut == AS_STORED else DENSE, False)
            read_target(&source, i, &row)
            if shortcut == AS_STORED:
                stored = sparse_row(&source.X, source.order[i], source.spare_columns, source.spare_values)
                row.count = stored.count
                margin = sparse_dot(stored, state.coef.z) * (1 / state.coef.clock.ridge) + intercept
            if row.weight == 0:  # its values may be of any size
                margin = 0
        sign = 1 - 2 * row.label
        residual = quick_sigmoid(sign * margin)
        if count_row(&job.tally, sign * margin, row.weight, row.count, False):
            return 0

        eta = step_size(&rule, state.progress.n_updates)
        decay, step = shrink(&state.coef, &rule, eta), sign * row.weight * eta
        state.coef.clock.threshold = 0
        if shortcut == OVERLAP:
            margin = (decay * ahead + intercept) - (step * (overlap + rule.fit_intercept)) * residual
            move(&state.coef, &row, &residual, step * state.coef.clock.ridge, DENSE, False)
        if rule.fit_intercept:
            intercept -= step * residual
            if state.intercept.z_lag != NULL:
                state.intercept.z_lag[0] -= step * residual * state.intercept.clock.mass
        if shortcut == AS_STORED:
            sparse_add(stored, -step * state.coef.clock.ridge * residual, state.coef.z)
        elif shortcut == ONE_SWEEP:
            ahead = sweep(state.coef.z, &source, i, -step * state.coef.clock.ridge * residual)
            margin = ahead * (1 / state.coef.clock.ridge) + intercept
        end_batch(&state, &rule, 1, False)
    state.intercept.z[0], job.state = intercept, state
    return 0


cdef inline int run_layout(Pass* job, Layout layout, bint softmax) except -1 nogil:
    """Choose the loop."""
    cdef const Design* X = &job.source.X
    cdef bint averaged = job.state.coef.z_lag != NULL
    cdef Py_ssize_t i
    for i in range(-READ_AHEAD, 0):
        look_ahead(job, i, &job.state.coef, layout)
    if job.rule.schedule == AUTO:
        run_batches(job, layout, softmax, True)
    elif (softmax or job.rule.batch_size > 1 or job.rule.l1 != 0 or job.state.coef.clock.threshold != 0
          or (layout == SPARSE and averaged)):
        run_batches(job, layout, softmax, False)
    elif layout == SPARSE:
        run_linear(job, AS_STORED)
    elif X.n_columns >= LONG_ROW and X.column_stride == 1 and X.element in (FLOAT64, FLOAT32) and not averaged:
        run_linear(job, ONE_SWEEP)
    else:
        run_linear(job, OVERLAP)
    return settle(&job.tally, softmax, 0)


cdef int run_pass(Pass* job) except -1 nogil:
    if job.state.coef.n_outputs == 1:
        return run_layout(job, SPARSE, False) if job.source.X.sparse else run_layout(job, DENSE, False)
    return run_layout(job, CLASSES, True) if job.source.X.sparse else run_layout(job, DENSE, True)
