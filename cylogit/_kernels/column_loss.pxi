# The loss on a working set.

cdef void score_step(void* loss, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part) noexcept nogil:
    (<ColumnLoss> loss).score(first, count, part)


cdef void correlate_task(void* loss, Py_ssize_t share, int worker) noexcept nogil:
    (<ColumnLoss> loss).correlate_share(share)


cdef class ColumnLoss(Loss):
    """The loss of `whole` with every coefficient outside a growing set of features held at zero."""
    cdef RowLoss whole
    cdef Rows rows
    cdef ColumnSet set
    cdef ColumnSweep sweep
    cdef Listing every, nonzero
    cdef double* by_output  # (n_outputs, pitch): margins, then residuals
    cdef double* by_row  # (n, padded): the same
    cdef Py_ssize_t padded
    cdef readonly object residuals  # (n, n_outputs), at the last evaluation
    cdef double* spare
    cdef double* gradient
    cdef Tally tallies[MOST_PARTS]

    def __init__(self, RowLoss whole):
        cdef Py_ssize_t n = whole.rows.count, K = whole.n_outputs
        self.whole, self.rows, self.class_totals, self.set = whole, whole.rows, whole.class_totals, ColumnSet(whole)
        self.set_shape(0, K, whole.intercept, whole.pulse)
        self.mean_offset, self.rows.curvature = whole.mean_offset, self.zeros(n * K)
        self.padded = whole.sweep.padded if self.rows.X.sparse else K
        residuals = np.zeros((n, self.padded))
        self.by_row, self.residuals = self.borrow(residuals, n * self.padded), residuals[:, :K]
        self.by_output, self.spare = self.zeros(K * self.set.pitch), self.zeros(MOST_PARTS * BATCH * K)
        self.extend(np.empty(0, dtype=np.intp))

    def extend(self, features, allocate=None):
        """Append these features, before the intercept. `allocate(count)` may give the zeros to hold their values."""
        cdef Py_ssize_t feature, k
        self.set.extend(features, allocate)
        self.set_shape(self.set.width - self.intercept, self.n_outputs, self.intercept, self.pulse)
        self.sweep, self.every, self.nonzero = ColumnSweep(self.set), Listing(self.set), Listing(self.set)
        for k in range(self.n_outputs):
            for feature in range(self.width):
                self.every.append(feature, k)
        self.pass_work = self.every.work + 20 * self.rows.count * self.n_outputs

    cdef int value_and_gradient(self, const double* theta, double* value, double* gradient) except -1 nogil:
        cdef Py_ssize_t feature, k, part, K = self.n_outputs
        cdef bint by_feature = self.rows.X.sparse and K > 1  # one vector operation then serves many classes
        self.nonzero.empty()
        for k in range(K):
            for feature in range(self.width):
                if theta[feature * K + k] != 0:
                    self.nonzero.values[self.nonzero.count] = theta[feature * K + k]
                    self.nonzero.append(feature, k)
        clear(<double*> self.tallies, 2 * MOST_PARTS)
        self.sweep.forward(self.nonzero, self.nonzero.values, score_step, <void*> self)
        if by_feature:
            self.gradient = gradient
            self.sweep.run(self.by_output)
            run_parts(correlate_task, <void*> self, MOST_PARTS, self.sweep.threads_for(self.every.work))
        else:
            self.sweep.backward(self.every, self.every.values)
            self.sweep.run(self.by_output)
            for k in range(K):
                for feature in range(self.width):
                    gradient[feature * K + k] = self.every.values[k * self.width + feature]
        value[0] = self.swing = 0
        for part in range(MOST_PARTS):
            value[0] += self.tallies[part].loss
            self.swing = max(self.swing, self.tallies[part].swing)
        self.swing = log1p(self.swing)
        return self.pulse.beat(self.pass_work)

    cdef void score(self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part) noexcept nogil:
        """Turn these rows' margins into residuals."""
        cdef Py_ssize_t i, k, end = first + count, K = self.n_outputs, padded = self.padded, pitch = self.set.pitch
        cdef Tally tally = self.tallies[part]
        cdef double* margins
        while first < end:
            count, margins = min(BATCH, end - first), self.by_row + first * padded
            for k in range(K):
                for i in range(count):
                    margins[i * padded + k] = self.by_output[k * pitch + first + i]
            score_batch(&self.rows, first, count, margins, padded, self.spare + part * BATCH * K, &tally)
            for k in range(K):
                for i in range(count):
                    self.by_output[k * pitch + first + i] = margins[i * padded + k]
            first += count
        self.tallies[part] = tally

    cdef void correlate_share(self, Py_ssize_t share) noexcept nogil:
        cdef Py_ssize_t feature, k, K = self.n_outputs
        cdef double* sums = self.spare + share * BATCH * K
        cdef Column column
        for feature in range(self.width * share // MOST_PARTS, self.width * (share + 1) // MOST_PARTS):
            column = self.set.columns[feature]
            if column.columns:
                sparse_dots(column, self.by_row, self.padded, sums)
            for k in range(0 if column.columns else K):
                sums[k] = column_dot(column, self.by_output + k * self.set.pitch)
            copy(self.gradient + feature * K, sums, K)


def strongest_pulls(const double[:, ::1] gradients, const double[::1] up, const double[::1] down, Py_ssize_t n_outputs):
    """From gradients laid side by side, (points, features) of the largest -gradient * up or gradient * down."""
    cdef Py_ssize_t j, k, point, n_points = gradients.shape[1] // n_outputs
    cdef double[:, ::1] pulls = np.empty((n_points, gradients.shape[0]))
    cdef double slope
    with nogil:
        for point in range(n_points):
            for k in range(n_outputs):
                for j in range(gradients.shape[0]):
                    slope = gradients[j, point * n_outputs + k]
                    slope = max(-slope * up[j], slope * down[j])
                    pulls[point, j] = max(slope, pulls[point, j]) if k else slope
    return pulls.base
