# The loss of rows in this process's memory.

FAR = 1e3


cdef class RowLoss(Loss):
    """`chosen` lists the rows of X to use; y, weight, offset and temper hold only those rows.

    `center` is an array, True for typical values or False for zeros. Only dense X with an intercept is centered:
    sparse X must have had its center subtracted already.
    """
    cdef Rows rows
    cdef readonly object X, y, weight, offset, temper, chosen
    cdef readonly int n_threads
    cdef Sweep sweep, other_sweep
    cdef Gram pairs
    cdef double* leverage
    cdef double* precision

    def __init__(self, X, y, Py_ssize_t n_outputs, weight, offset, chosen, bint intercept, center, int n_threads,
                 heartbeat=None, temper=None):
        cdef Rows* rows = &self.rows
        cdef const Py_ssize_t[::1] listed
        cdef Py_ssize_t i, length
        cdef double* typical
        describe(X, &rows.X)
        self.X, self.y, self.weight, self.offset, self.chosen = X, y, weight, offset, chosen
        self.set_shape(rows.X.n_columns, n_outputs, intercept, Pulse(heartbeat))
        self.n_threads, rows.count, rows.n_outputs, rows.intercept = n_threads, rows.X.n_rows, n_outputs, intercept
        if chosen is not None:
            listed = chosen
            rows.chosen, rows.count = &listed[0] if len(chosen) else NULL, len(chosen)
        rows.width, rows.pitch = self.width, round_up(self.width, max(LANES, 4))
        if rows.pitch % 128 == 0:  # rows that far apart would compete for the same few cache sets
            rows.pitch += 8
        rows.y, rows.weight = self.borrow(y, rows.count), self.borrow(weight, rows.count)
        rows.offset, rows.curvature = self.borrow(offset, rows.count * n_outputs), self.zeros(rows.count * n_outputs)
        self.temper, rows.temper = temper, self.borrow(temper, rows.count)
        rows.longest, rows.n_values = rows.X.n_columns, <double> rows.count * rows.pitch
        if rows.X.sparse:
            rows.longest, rows.n_values = 0, 0
            for i in range(rows.count):
                length = row_start(&rows.X, row_of(rows, i) + 1) - row_start(&rows.X, row_of(rows, i))
                rows.longest = max(rows.longest, length)
                rows.n_values += length + 1
        self.center = np.zeros(rows.X.n_columns) if center is True or center is False else center
        rows.center = self.borrow(self.center, rows.X.n_columns)
        if center is not False and rows.count and not rows.X.sparse:
            typical = self.zeros(TYPICAL_ROWS * rows.pitch)
            if center is True and intercept:
                find_center(rows, typical)
            rows.far_from_zero = is_far_from_zero(rows, typical)
        self.class_totals = np.empty(max(n_outputs, 2))
        total_classes(rows, self.borrow(self.class_totals, max(n_outputs, 2)))
        if offset is not None and rows.count and n_outputs == 1:
            self.mean_offset = np.median(offset[::1 + rows.count // 256])
        self.sweep = Sweep.plan(rows, n_outputs, n_threads, self.pulse)
        self.pass_work = pass_work(rows, n_outputs)
        self.hessian_work = gram_work_per_row(rows) * rows.count * pair_count(n_outputs)

    @property
    def n_rows(self):
        return self.rows.count

    cdef int value_and_gradient(self, const double* theta, double* value, double* gradient) except -1 nogil:
        cdef Tally tally
        self.sweep.run(RESIDUALS, False, theta, NULL, gradient, &tally)
        value[0], self.swing = tally.loss, log1p(tally.swing)
        return 0

    cdef double intercept_curvature(self, Py_ssize_t k, double enough) noexcept nogil:
        cdef Py_ssize_t i
        cdef double curvature = 0
        for i in range(self.rows.count):
            curvature += own_curvature(&self.rows, i, k)
            if curvature > enough:
                break
        return curvature

    cdef double sampling_work(self, double draws) noexcept nogil:
        return (2 * self.pass_work + 1.5 * self.rows.count * pair_count(self.n_outputs)
                + 1.5 * self.generous(draws) * self.size * gram_work_per_row(&self.rows))

    cdef double generous(self, double draws) noexcept nogil:
        """Draws that cost under half a pass are as good as free."""
        return max(draws, 0.3 * self.pass_work / (self.size * gram_work_per_row(&self.rows)))

    cpdef double work_of_hessian(self, double draws) noexcept:
        return min(self.hessian_work, self.sampling_work(draws))

    cdef int fill_hessian(self, const double* theta, double* out, double draws, double caution) except -1 nogil:
        cdef bint exact = self.hessian_work < 1.3 * self.sampling_work(draws)
        if self.pairs is None:
            with gil:
                self.pairs = Gram.plan(&self.rows, self.n_outputs, self.n_threads, self.pulse)
        self.rows.caution = caution
        if not exact:
            self.find_leverage(self.generous(draws))
            self.level_leverage(0.3 * self.generous(draws) * self.size)
        self.pairs.run(NULL, NULL if exact else self.leverage, out)
        self.rows.caution = 0
        return exact

    cdef int find_leverage(self, double scale) except -1 nogil:
        """For each unit of a row's curvature, as if the Hessian were diagonal: scale * sum_j x_ij^2 / H_jj."""
        cdef Py_ssize_t j
        if not self.leverage:
            with gil:
                self.leverage, self.precision = self.zeros(self.rows.count * self.n_outputs), self.zeros(self.size)
        self.sweep.run(CURVATURES, True, NULL, NULL, self.precision, NULL)
        for j in range(self.size):
            self.precision[j] = scale / self.precision[j] if self.precision[j] > 1e-290 else 0.0
        return self.sweep.run(KEEP, True, self.precision, self.leverage, NULL, NULL)

    def largest_leverage(self):
        """At the last evaluation. Near 1 or above, one row holds up some parameter alone."""
        cdef Py_ssize_t i, k, K = self.n_outputs
        cdef double largest = 0
        with nogil:
            self.find_leverage(1)
            for i in range(self.rows.count):
                for k in range(K):
                    largest = max(largest, self.leverage[i * K + k] * own_curvature(&self.rows, i, k))
        return largest

    cdef void level_leverage(self, double n_rows) noexcept nogil:
        """Draw this many rows by curvature alone: outliers can own the diagonal, and leave the others no leverage."""
        cdef Py_ssize_t i, k, K = self.n_outputs, stride = 1 + self.rows.count // 4096
        cdef double total = 1e-300
        for i in range(self.rows.count // stride):
            for k in range(K):
                total += stride * own_curvature(&self.rows, i * stride, k)
        for i in range(self.rows.count * K):
            self.leverage[i] = max(self.leverage[i], n_rows / total)

    def evaluate(self, const double[:, ::1] theta):
        """The loss and its gradient."""
        cdef double[:, ::1] gradient = self.shaped_like(theta)
        cdef double value = 0
        with nogil:
            self.value_and_gradient(&theta[0, 0], &value, &gradient[0, 0])
        return value, gradient.base

    def hessian(self, const double[:, ::1] theta):
        """The exact Hessian at theta or, for None, at the last evaluation."""
        cdef double[:, ::1] out = np.empty((self.size, self.size))
        if theta is not None:
            self.evaluate(theta)
        with nogil:
            self.fill_hessian(NULL, &out[0, 0], INFINITY, 0)
        return out.base

    def gram(self, row_weights):
        """A' diag(row_weights) A, for non-negative weights, one for each row of X."""
        cdef const double[::1] weights = np.ascontiguousarray(
            row_weights if self.chosen is None else row_weights[self.chosen], dtype=np.float64)
        cdef double[:, ::1] out = np.empty((self.width, self.width))
        cdef Gram single = Gram.plan(&self.rows, 1, self.n_threads, self.pulse)
        if weights.shape[0] != self.rows.count:
            raise ValueError("Expected one weight for each row.")
        if self.rows.count == 0:
            return np.zeros_like(out.base)
        with nogil:
            single.run(&weights[0], NULL, &out[0, 0])
        return out.base

    def product(self, const double[:, ::1] vectors, bint squared=False):
        """A @ vectors, or the same with the squares of A's entries."""
        cdef double[:, ::1] out = np.empty((self.rows.count, vectors.shape[1]))
        cdef Sweep sweep = self.sweep_for(vectors, self.width)
        with nogil:
            sweep.run(KEEP, squared, &vectors[0, 0], &out[0, 0], NULL, NULL)
        return out.base

    def correlate(self, const double[:, ::1] vectors, bint squared=False):
        """A' @ vectors, or the same with the squares of A's entries."""
        cdef double[:, ::1] out = np.empty((self.width, vectors.shape[1]))
        cdef Sweep sweep = self.sweep_for(vectors, self.rows.count)
        with nogil:
            sweep.run(GIVEN, squared, NULL, <double*> &vectors[0, 0], &out[0, 0], NULL)
        return out.base

    def moments(self, bint squared):
        """The sums of A's entries or of their squares, weighted by each output's curvature at the last evaluation.

        They serve as a preconditioner, so they are taken with some caution.
        """
        cdef double[:, ::1] out = np.empty((self.width, self.n_outputs))
        self.rows.caution = 0.005
        with nogil:
            self.sweep.run(CURVATURES, squared, NULL, NULL, &out[0, 0], NULL)
        self.rows.caution = 0
        return out.base

    def diagonal(self):
        """The weighted sum of squares of each column of X - center."""
        weight = np.ones(self.rows.count) if self.weight is None else self.weight
        return self.correlate(weight[:, None], True)[:self.width - self.intercept, 0]

    def row_curvatures(self):
        """Each row's curvature at the last evaluation, summed over the outputs."""
        cdef double[::1] out = np.zeros(self.rows.count)
        cdef Py_ssize_t i, k
        for i in range(self.rows.count):
            for k in range(self.n_outputs):
                out[i] += own_curvature(&self.rows, i, k)
        return out.base

    def subset(self, positions, scales):
        """The loss of some of these rows, with their weights multiplied by `scales`."""
        return RowLoss(self.X, self.y[positions], self.n_outputs,
                       scales if self.weight is None else scales * self.weight[positions],
                       None if self.offset is None else self.offset[positions],
                       positions if self.chosen is None else self.chosen[positions],
                       self.intercept, self.center, self.n_threads, self.pulse.heartbeat,
                       None if self.temper is None else self.temper[positions])

    def on_matrix(self, X, center, bint same_rows=False):
        """The loss of the same labels on another matrix, which holds only the chosen rows unless `same_rows`."""
        return RowLoss(X, self.y, self.n_outputs, self.weight, self.offset, self.chosen if same_rows else None,
                       self.intercept, center, self.n_threads, self.pulse.heartbeat, self.temper)

    def tempered(self, temper, offset):
        """The loss whose rows count logloss(temper * margins) / temper, with these offsets in place of the old."""
        return RowLoss(self.X, self.y, self.n_outputs, temper if self.weight is None else temper * self.weight, offset,
                       self.chosen, self.intercept, self.center, self.n_threads, self.pulse.heartbeat, temper)

    def far_columns(self):
        """For sparse X: each column whose values in a few rows nearly all lie within 1 / FAR of their median, with that
        median and whether any of them differs from it."""
        cdef double* spare = self.zeros(2 * self.rows.longest)
        cdef dict seen = {}
        cdef Py_ssize_t i, k
        cdef SparseRow row
        for i in range(TYPICAL_ROWS):
            row = read_sparse(&self.rows, row_of(&self.rows, typical_row(i, self.rows.count)), spare)
            for k in range(row.count):
                if i < 3 or row.columns[k] in seen:
                    seen.setdefault(row.columns[k], []).append(value_at(row, k))
        found = []
        for column, values in seen.items():
            if len(values) >= TYPICAL_ROWS - 2:
                middle = sorted(values)[len(values) // 2]
                close = [value for value in values if FAR * abs(value - middle) < abs(middle)]
                if len(close) >= TYPICAL_ROWS - 2:
                    found.append((column, middle, min(close) < max(close)))
        return found

    def thinned(self, const double[::1] rates):
        """An unbiased stand-in for this loss, which keeps a row of class k with the chance rates[k].

        Rows are drawn in runs of 16, which memory delivers much faster than single ones.
        """
        cdef Py_ssize_t[::1] positions = np.empty(self.rows.count + 1, dtype=np.intp)
        cdef Py_ssize_t i, first, count = 0
        cdef double draw, highest = max(rates)
        cdef const double* y = self.rows.y
        with nogil:
            for first in range(0, self.rows.count, 16):
                draw = uniform(~(first // 16))
                for i in range(first, min(first + 16, self.rows.count) if draw < highest else first):
                    positions[count] = i
                    count += draw < rates[<Py_ssize_t> y[i]]
        kept = positions.base[:count].copy()
        return self.subset(kept, 1 / rates.base[self.y[kept].astype(np.intp)])

    cdef shaped_like(self, const double[:, ::1] theta):
        if theta.shape[0] != self.width or theta.shape[1] != self.n_outputs:
            raise ValueError(f"Expected parameters of shape {(self.width, self.n_outputs)}.")
        return np.empty((self.width, self.n_outputs))

    cdef Sweep sweep_for(self, const double[:, ::1] vectors, Py_ssize_t length):
        if vectors.shape[0] != length:
            raise ValueError(f"Expected vectors of length {length}.")
        if vectors.shape[1] == self.n_outputs:
            return self.sweep
        if self.other_sweep is None or self.other_sweep.n_vectors != vectors.shape[1]:
            self.other_sweep = Sweep.plan(&self.rows, vectors.shape[1], self.n_threads, self.pulse)
        return self.other_sweep
