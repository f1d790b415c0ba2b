# Many small two-class fits in one call: each worker points one Newton solver at one problem after another.
#
# A verdict is given only with a proof. The rare fit without one is UNDECIDED, and left to the caller's slower methods.

cpdef enum Verdict:
    FITTED, ONE_CLASS, SEPARATED, SINGULAR, UNFINISHED, WILD_DATA, NO_ROWS, UNDECIDED

cdef const double TRUSTED_PIVOT = 1e-7  # above it, the inverse Hessian keeps about eight digits

cdef struct Problems:
    Design X  # of the first problem
    Py_ssize_t X_step, y_step, weight_step  # from one problem to the next, in items; 0 for what is shared
    const double* y
    const double* weight  # or NULL
    const Py_ssize_t* order  # problem b has the rows order[starts[b]:starts[b + 1]]; NULL for all rows
    const Py_ssize_t* starts
    bint penalised
    double tol
    Py_ssize_t max_steps
    double* theta  # the results: (n_problems, p + 1), the intercept last
    double* errors
    int8_t* verdicts


cdef class SmallFitter(Arena):
    """One worker's solver, and its copy of the problem at hand, of at most `capacity` rows."""
    cdef RowLoss loss
    cdef QuasiNewton model
    cdef Newton newton
    cdef Py_ssize_t capacity, n_features
    cdef Py_ssize_t* which
    cdef double* x
    cdef double* y
    cdef double* weight
    cdef double* theta
    cdef double* spare
    cdef double* tile
    cdef double* no_shift
    cdef double least_weight

    def __init__(self, Py_ssize_t capacity, Py_ssize_t n_features, bint intercept, double ridge):
        X, y, weight = np.zeros((capacity, n_features)), np.zeros(capacity), np.zeros(capacity)
        self.capacity, self.n_features = capacity, n_features
        self.x, self.y, self.weight = <double*> self.keep(X), <double*> self.keep(y), <double*> self.keep(weight)
        self.loss = RowLoss(X, y, 1, weight, None, None, intercept, False, 1)
        self.loss.pulse.work = -INFINITY  # a worker never takes the GIL
        self.loss.pairs = Gram.plan(&self.loss.rows, 1, 1, self.loss.pulse)
        self.model = QuasiNewton(self.loss, np.append(np.full(n_features, ridge), np.zeros(<int> intercept)))
        self.model.draws = INFINITY  # exact Hessians
        self.model.set_price()
        self.newton = Newton(self.model)
        self.which = <Py_ssize_t*> self.zeros(capacity)
        self.theta, self.spare = self.zeros(n_features + 1), self.zeros(n_features + 1)
        self.tile, self.no_shift = self.zeros(TYPICAL_ROWS * self.loss.rows.pitch), self.zeros(n_features)

    cdef Py_ssize_t gather(self, const Problems* problems, Py_ssize_t b) noexcept nogil:
        """Copy the rows of positive weight, and return their number; or -1 if they do not fit."""
        cdef Design X = problems.X
        cdef const double* y = problems.y + b * problems.y_step
        cdef const double* weight = problems.weight + b * problems.weight_step if problems.weight else NULL
        cdef const Py_ssize_t* listed = problems.order + problems.starts[b] if problems.order else NULL
        cdef Py_ssize_t i, row, count = 0
        cdef Py_ssize_t n_rows = problems.starts[b + 1] - problems.starts[b] if listed else X.n_rows
        if n_rows > self.capacity:
            return -1
        for i in range(n_rows):
            row = listed[i] if listed else i
            self.which[count], self.y[count], self.weight[count] = row, y[row], weight[row] if weight else 1.0
            count += self.weight[count] > 0
        self.least_weight = INFINITY if weight else 1.0
        for i in range(count if weight else 0):
            self.least_weight = min(self.least_weight, self.weight[i])
        X.data += b * problems.X_step * X.item_size
        read_rows(&X, self.which, count, self.no_shift, self.x, self.n_features)
        return count

    cdef int fit(self, const Problems* problems, Py_ssize_t b) except -1 nogil:
        """Returns a Verdict, and writes the results that go with it."""
        cdef Rows* rows = &self.loss.rows
        cdef Py_ssize_t p = self.n_features, count = self.gather(problems, b)
        cdef double* theta = problems.theta + b * (p + 1)
        cdef double totals[2]
        if count <= 0:
            return UNDECIDED if count else NO_ROWS
        rows.count, rows.n_values = count, count * rows.pitch
        total_classes(rows, totals)
        if not (all_finite(self.x, count * p) and all_finite(self.y, count)):
            return WILD_DATA
        if totals[0] == 0 or totals[1] == 0:
            return ONE_CLASS
        if not problems.penalised and self.one_column_separates():
            return SEPARATED
        if rows.intercept:
            find_center(rows, self.tile)
        # Nothing of the last problem may remain, or the bits would depend on which worker had it.
        clear(rows.curvature, count)
        clear(self.theta, p + 1)
        self.model.built = self.model.exact = False
        self.model.drift = self.model.age = 0
        null_parameters(totals, 1, rows.intercept, 0, self.theta + p)
        # A row on the wrong side costs at least its weight times log 2, so a smaller loss proves separation.
        cdef double floor = 0 if problems.penalised else 0.69 * self.least_weight
        cdef int verdict = FITTED, status = self.newton.run(self.theta, problems.tol, problems.max_steps, INFINITY, floor)
        if status == CONVERGED and self.newton.objective < floor:
            return SEPARATED
        if status != CONVERGED or (self.newton.suspect and not problems.penalised):
            return UNDECIDED
        if not problems.penalised:
            verdict = self.find_errors(problems.errors + b * (p + 1))
            if verdict == UNDECIDED:
                return UNDECIDED
        copy(theta, self.theta, p)
        theta[p] = self.theta[p] - dot(self.theta, rows.center, p)
        return verdict

    cdef bint one_column_separates(self) noexcept nogil:
        """Whether a cut on one column has each class on its own side, some rows strictly. It is at 0 if no intercept."""
        cdef Py_ssize_t i, j, k, count = self.loss.rows.count
        cdef double low[2]
        cdef double high[2]
        cdef double value
        for j in range(self.n_features):
            low[0] = low[1] = INFINITY if self.loss.intercept else 0.0
            high[0] = high[1] = -low[0]
            for i in range(count):
                k, value = self.y[i] > 0, self.x[i * self.n_features + j]
                low[k], high[k] = min(low[k], value), max(high[k], value)
                if i % 8 == 7 and high[0] > low[1] and high[1] > low[0]:  # they overlap, as is usual, within a few rows
                    break
            if (high[0] <= low[1] and low[0] < high[1]) or (high[1] <= low[0] and low[1] < high[0]):
                return True
        return False

    cdef bint is_flat(self, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.loss.rows.count):
            if self.x[i * self.n_features + j] != self.loss.rows.center[j]:
                return False
        return True

    cdef int find_errors(self, double* errors) except -1 nogil:
        """The standard errors, from the Hessian at the estimate. A flat column's is left NaN."""
        cdef Py_ssize_t j, k, p = self.n_features, size = self.loss.size, n_kept = 0
        cdef Py_ssize_t* kept = <Py_ssize_t*> self.tile
        cdef double value = 0
        self.loss.value_and_gradient(self.theta, &value, self.spare)
        self.loss.fill_hessian(self.theta, self.model.hessian, INFINITY)
        for j in range(size):
            if 1e-250 < self.model.hessian[j * (size + 1)] < 1e250:
                kept[n_kept] = j
                n_kept += 1
            elif j == p or not self.is_flat(j):
                return UNDECIDED
        if not (self.model.cholesky.factor(self.model.hessian, size, kept, n_kept, NULL)
                and self.model.cholesky.least_pivot > TRUSTED_PIVOT):
            return UNDECIDED
        cdef double* contrast = self.tile + size
        for j in range(n_kept):
            clear(contrast, n_kept)
            if kept[j] == p:  # the intercept of X itself is theta[p] - center . theta[:p]
                for k in range(j):
                    contrast[k] = -self.loss.rows.center[kept[k]]
            contrast[j] = 1
            copy(self.spare, contrast, n_kept)
            self.model.cholesky.solve(self.spare)
            errors[kept[j]] = sqrt(dot(contrast, self.spare, n_kept))
        return FITTED if n_kept == size else SINGULAR


cdef struct BatchJob:
    Problems problems
    void** fitters
    Py_ssize_t first, end, per_part  # the problems of this wave, and how many make a part


cdef void fit_part(void* context, Py_ssize_t part, int worker) noexcept nogil:
    cdef BatchJob* job = <BatchJob*> context
    cdef Py_ssize_t b, first = job.first + part * job.per_part
    for b in range(first, min(first + job.per_part, job.end)):
        job.problems.verdicts[b] = (<SmallFitter> job.fitters[worker]).fit(&job.problems, b)


def fit_batch(cnp.ndarray X, const double[:, ::1] y, const double[:, ::1] weight, const Py_ssize_t[::1] order,
              const Py_ssize_t[::1] starts, Py_ssize_t capacity, double ridge, bint intercept, double tol,
              Py_ssize_t max_steps, int n_threads, double[:, ::1] theta, double[:, ::1] errors, int8_t[::1] verdicts):
    """Fit each problem of at most `capacity` rows into the last three arrays. See `Batch` for the shapes."""
    cdef BatchJob job
    cdef Problems* problems = &job.problems
    cdef Py_ssize_t i, n_problems = verdicts.shape[0]
    describe(X[0] if X.ndim == 3 else X, &problems.X)
    problems.X_step = cnp.PyArray_STRIDE(X, 0) // problems.X.item_size if X.ndim == 3 else 0
    problems.y, problems.y_step = &y[0, 0], y.shape[1] * (y.shape[0] > 1)
    problems.weight, problems.order, problems.starts = NULL, NULL, NULL
    if weight is not None:
        problems.weight, problems.weight_step = &weight[0, 0], weight.shape[1] * (weight.shape[0] > 1)
    if order is not None:
        problems.order, problems.starts = &order[0], &starts[0]
    problems.penalised, problems.tol, problems.max_steps = ridge > 0, tol, max_steps
    problems.theta, problems.errors, problems.verdicts = &theta[0, 0], &errors[0, 0], &verdicts[0]

    fitters = [SmallFitter(capacity, problems.X.n_columns, intercept, ridge)]
    cdef Loss loss = (<SmallFitter> fitters[0]).loss
    cdef double work = 8 * (loss.pass_work + loss.hessian_work + factor_work(loss.size))  # of a typical fit
    if order is not None:
        work *= min(1, <double> order.shape[0] / n_problems / capacity)
    job.per_part = 1 + <Py_ssize_t> (4 * WORK_OF_A_PART / work)
    n_threads = min(n_threads, 1 + (n_problems - 1) // job.per_part)
    fitters += [SmallFitter(capacity, problems.X.n_columns, intercept, ridge) for _ in range(n_threads - 1)]
    job.fitters = <void**> loss.zeros(n_threads)
    for i in range(n_threads):
        job.fitters[i] = <void*> fitters[i]
    cdef Py_ssize_t per_wave = n_threads * (1 + <Py_ssize_t> (0.3 * WORK_OF_A_WAVE / work))
    cdef Pulse pulse = Pulse()
    job.end = 0
    with nogil:
        while job.end < n_problems:
            job.first, job.end = job.end, min(job.end + per_wave, n_problems)
            run_parts(fit_part, &job, 1 + (job.end - job.first - 1) // job.per_part, n_threads)
            pulse.beat(work * (job.end - job.first))
