# Many small two-class fits in one call: each worker points one Newton solver at one problem after another.
#
# A verdict is given only with a proof. The rare fit without one is UNDECIDED, and left to the caller's slower methods.

cpdef enum Verdict:
    FITTED, ONE_CLASS, SEPARATED, SINGULAR, UNFINISHED, WILD_DATA, NO_ROWS, UNDECIDED

cdef enum:
    COLLINEAR = 100  # a verdict for a time, until the columns have had a closer look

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
    """One worker's solver, for problems of at most `capacity` rows."""
    cdef SmallLoss loss
    cdef QuasiNewton model
    cdef Newton newton
    cdef Py_ssize_t capacity
    cdef Py_ssize_t* which
    cdef Py_ssize_t* kept
    cdef double* theta
    cdef double* contrast
    cdef double* spare
    cdef double least_weight

    def __init__(self, Py_ssize_t capacity, Py_ssize_t n_features, bint intercept, double ridge):
        self.capacity, self.loss = capacity, SmallLoss(capacity, n_features, intercept)
        self.model = QuasiNewton(self.loss, np.append(np.full(n_features, ridge), np.zeros(<int> intercept)))
        self.newton = Newton(self.model)
        self.which, self.kept = <Py_ssize_t*> self.zeros(capacity), <Py_ssize_t*> self.zeros(n_features + 1)
        self.theta, self.contrast = self.zeros(n_features + 1), self.zeros(n_features + 1)
        self.spare = self.zeros(n_features + 1)

    cdef int gather(self, const Problems* problems, Py_ssize_t b) noexcept nogil:
        """Load the rows of positive weight. Returns FITTED if they are fit to be solved, or else the Verdict."""
        cdef Design X = problems.X
        cdef const double* y = problems.y + b * problems.y_step
        cdef const double* weight = problems.weight + b * problems.weight_step if problems.weight else NULL
        cdef const Py_ssize_t* listed = problems.order + problems.starts[b] if problems.order else NULL
        cdef Py_ssize_t i, row, count = 0
        cdef Py_ssize_t n_rows = problems.starts[b + 1] - problems.starts[b] if listed else X.n_rows
        cdef double own_weight, least = INFINITY
        if n_rows > self.capacity:
            return UNDECIDED
        X.data += b * problems.X_step * X.item_size
        for i in range(n_rows):
            row = listed[i] if listed else i
            own_weight = weight[row] if weight else 1.0
            self.which[count], self.loss.y[count], self.loss.weight[count] = row, y[row], own_weight
            count += own_weight > 0
            prefetch(X.data + row * X.row_stride * X.item_size)
        if count == 0:
            return NO_ROWS
        for i in range(count if weight else 1):
            least = min(least, self.loss.weight[i])
        self.least_weight = least
        self.loss.read(X, self.which, count)
        if not (all_finite(self.loss.columns, self.loss.length * X.n_columns) and all_finite(self.loss.y, count)):
            return WILD_DATA
        return FITTED if 0 < dot(self.loss.y, self.loss.y, count) < count else ONE_CLASS

    cdef int fit(self, const Problems* problems, Py_ssize_t b) except -1 nogil:
        """Returns a Verdict, and writes the results that go with it."""
        cdef Py_ssize_t p = self.loss.n_features
        cdef double* theta = problems.theta + b * (p + 1)
        cdef double* errors = problems.errors + b * (p + 1)
        cdef int verdict = self.gather(problems, b)
        if verdict != FITTED:
            return verdict
        if not problems.penalised and self.one_column_separates():
            return SEPARATED
        if self.loss.intercept:
            self.loss.subtract_center()
        verdict = self.solve(problems, errors)
        if verdict == COLLINEAR and self.flatten_aliased_columns():
            verdict = self.solve(problems, errors)
        if verdict == FITTED or verdict == SINGULAR:
            copy(theta, self.theta, p)
            theta[p] = self.theta[p] - dot(self.theta, self.loss.shift, p)
        return UNDECIDED if verdict == COLLINEAR else verdict

    cdef int solve(self, const Problems* problems, double* errors) except -1 nogil:
        # A row on the wrong side costs at least its weight times log 2, so a smaller loss proves separation.
        cdef double floor = 0 if problems.penalised else 0.69 * self.least_weight
        self.start()
        if self.newton.run(self.theta, problems.tol, problems.max_steps, INFINITY, floor) != CONVERGED:
            return UNDECIDED
        if problems.penalised:
            return UNDECIDED if self.newton.suspect or self.newton.ill_scaled else FITTED
        if self.newton.objective < floor:
            return SEPARATED
        return UNDECIDED if self.newton.suspect else self.find_errors(errors)

    cdef void start(self) noexcept nogil:
        """Nothing of the last problem may remain, or the bits would depend on which worker had it."""
        cdef Py_ssize_t i, p = self.loss.n_features
        cdef double totals[2]
        self.model.built = self.model.exact = False
        self.model.drift = self.model.age = self.model.caution = 0
        clear(self.theta, p + 1)
        clear(self.loss.curvature, self.loss.length)
        for i in range(self.loss.length):
            self.loss.by_row[i] = 1 - self.loss.y[i]
        totals[0] = dot(self.loss.by_row, self.loss.weight, self.loss.length)
        totals[1] = dot(self.loss.y, self.loss.weight, self.loss.length)
        null_parameters(totals, 1, self.loss.intercept, 0, self.theta + p)

    cdef bint factor_kept(self, Py_ssize_t count) noexcept nogil:
        """Factor the Hessian of the first `count` kept columns. False if they are nearly collinear."""
        return (self.model.cholesky.factor(self.model.hessian, self.loss.size, self.kept, count, NULL)
                and self.model.cholesky.least_pivot > TRUSTED_PIVOT)

    cdef bint flatten_aliased_columns(self) noexcept nogil:
        """Zero each column that the intercept and earlier columns explain to 1e-11. False if one is in doubt."""
        cdef Py_ssize_t j, k, place, size = self.loss.size, length = self.loss.length, n_kept = 0
        cdef double* hessian = self.model.hessian
        cdef double* residual = self.loss.by_row
        cdef double* column
        for j in range(size):
            for k in range(j):
                hessian[j * size + k] = hessian[k * size + j]
        for place in range(size):
            j = self.kept[n_kept] = (place + size - self.loss.intercept) % size
            if self.factor_kept(n_kept + 1):
                n_kept += 1
                continue
            self.factor_kept(n_kept)
            for k in range(n_kept):
                self.spare[k] = hessian[j * size + self.kept[k]]
            self.model.cholesky.solve(self.spare, 0)
            column = self.loss.columns + j * length
            copy(residual, column, length)
            for k in range(n_kept):
                add_scaled(residual, -self.spare[k], self.loss.columns + self.kept[k] * length, length)
            if not dot(residual, residual, length) <= 1e-22 * dot(column, column, length) < INFINITY:
                return False
            clear(column, length)
        return True

    cdef bint one_column_separates(self) noexcept nogil:
        """Whether a cut on one column, at 0 if there is no intercept, parts the classes, and some rows strictly."""
        cdef Py_ssize_t i, j, k
        cdef double low[2]
        cdef double high[2]
        cdef double value
        for j in range(self.loss.n_features):
            low[0] = low[1] = INFINITY if self.loss.intercept else 0.0
            high[0] = high[1] = -low[0]
            for i in range(self.loss.count):
                k, value = self.loss.y[i] > 0, self.loss.columns[j * self.loss.length + i]
                low[k], high[k] = min(low[k], value), max(high[k], value)
                if i % 8 == 7 and high[0] > low[1] and high[1] > low[0]:  # most columns overlap within a few rows
                    break
            if (high[0] <= low[1] and low[0] < high[1]) or (high[1] <= low[0] and low[1] < high[0]):
                return True
        return False

    cdef bint is_flat(self, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.loss.count):
            if self.loss.columns[j * self.loss.length + i] != 0:
                return False
        return True

    cdef int find_errors(self, double* errors) except -1 nogil:
        """The standard errors, from the Hessian at the estimate. A flat column's is left NaN."""
        cdef Py_ssize_t j, k, size = self.loss.size, n_kept = 0
        cdef double value = 0
        self.loss.value_and_gradient(self.theta, &value, self.spare)
        self.loss.fill_hessian(self.theta, self.model.hessian, INFINITY, 0)
        for j in range(size):
            if 1e-250 < self.model.hessian[j * (size + 1)] < 1e250:
                self.kept[n_kept] = j
                n_kept += 1
            elif not self.is_flat(j):
                return UNDECIDED
        if not self.factor_kept(n_kept):
            return COLLINEAR
        for j in range(n_kept):
            clear(self.contrast, n_kept)
            if self.kept[j] == self.loss.n_features:  # the intercept of X itself is theta[p] - center . theta[:p]
                for k in range(j):
                    self.contrast[k] = -self.loss.shift[self.kept[k]]
            self.contrast[j] = 1
            copy(self.spare, self.contrast, n_kept)
            self.model.cholesky.solve(self.spare, 0)
            errors[self.kept[j]] = sqrt(dot(self.contrast, self.spare, n_kept))
        return FITTED if n_kept == size else SINGULAR


def rows_by_group(const Py_ssize_t[::1] group_of_row, Py_ssize_t n_groups):
    """A counting sort: group b has the rows order[starts[b]:starts[b + 1]], in their own order."""
    starts = np.append(0, np.bincount(group_of_row, minlength=n_groups).cumsum())
    cdef Py_ssize_t[::1] order = np.empty(group_of_row.shape[0], np.intp), cursors = starts.copy()
    cdef Py_ssize_t i
    for i in range(group_of_row.shape[0]):
        order[cursors[group_of_row[i]]] = i
        cursors[group_of_row[i]] += 1
    return order.base, starts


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
