# A working set: some columns of [X - center, 1], copied column by column.

ctypedef SparseRow Column  # `columns` lists its rows, or is NULL for a dense one


cdef inline double column_dot(Column column, const double* vector) noexcept nogil:
    return sparse_dot(column, vector) if column.columns else dot(column.values, vector, column.count)


cdef inline void column_add(Column column, double amount, double* total) noexcept nogil:
    if column.columns:
        sparse_add(column, amount, total)
    else:
        add_scaled(total, amount, column.values, column.count)


cdef inline const double* scaled_values(Column column, const double* scales, double* out) noexcept nogil:
    """The column's values times the scales of their rows."""
    cdef Py_ssize_t i
    if column.columns:
        for i in range(column.count):
            out[i] = value_at(column, i) * scales[column.columns[i]]
    else:
        for i in range(column.count):
            out[i] = column.values[i] * scales[i]
    return out


cdef inline void column_add_scaled(Column column, double amount, const double* scales, double* total) noexcept nogil:
    cdef Py_ssize_t i
    if column.columns:
        for i in range(column.count):
            total[column.columns[i]] += amount * value_at(column, i) * scales[column.columns[i]]
    else:
        for i in range(column.count):
            total[i] += amount * column.values[i] * scales[i]


cdef inline double column_dot_less(Column column, const double* vector, const double* scales,
                                   const double* less) noexcept nogil:
    """column' (vector - scales * less)."""
    cdef Py_ssize_t i = 0, row
    cdef vec sums = splat(0)
    cdef double rest = 0
    while column.columns == NULL and i + LANES <= column.count:
        sums += load(column.values + i) * (load(vector + i) - load(scales + i) * load(less + i))
        i += LANES
    while i < column.count:
        row = column.columns[i] if column.columns else i
        rest += value_at(column, i) * (vector[row] - scales[row] * less[row])
        i += 1
    return lane_sum(sums) + rest


cdef void count_task(void* loss, Py_ssize_t part, int worker) noexcept nogil:
    (<ColumnLoss> loss).count_part(part, worker)


cdef void gather_task(void* loss, Py_ssize_t part, int worker) noexcept nogil:
    (<ColumnLoss> loss).gather_part(part, worker)


cdef void margins_task(void* loss, Py_ssize_t part, int worker) noexcept nogil:
    (<ColumnLoss> loss).margins_part(part)


cdef void gradient_task(void* loss, Py_ssize_t part, int worker) noexcept nogil:
    (<ColumnLoss> loss).gradient_part(part)


cdef class ColumnLoss(Loss):
    """The loss of `whole` with every coefficient outside a growing set of features held at zero."""
    cdef RowLoss whole
    cdef Rows rows
    cdef Column* columns
    cdef Column ones
    cdef double n_values
    cdef double* by_output  # (n_outputs, n): margins, then residuals
    cdef double* partial_margins
    cdef double* batch
    cdef readonly object residuals  # (n, n_outputs), at the last evaluation
    cdef double* residual_values
    cdef const double* theta
    cdef double* gradient
    cdef Py_ssize_t n_shares
    # For gathering, which splits the rows into parts.
    cdef Py_ssize_t n_parts, n_new
    cdef int32_t[:, ::1] counts  # the values that each part holds in each sparse column
    cdef Py_ssize_t[:, ::1] cursors  # where each part writes each new column next
    cdef int32_t[::1] slots  # each feature's place among the new ones, or -1
    cdef const Py_ssize_t[::1] new_features
    cdef int32_t* new_rows
    cdef double* new_values
    cdef double* spare

    def __init__(self, RowLoss whole):
        cdef Py_ssize_t n = whole.rows.count, K = whole.n_outputs
        self.whole, self.rows, self.class_totals = whole, whole.rows, whole.class_totals
        self.set_shape(0, K, whole.intercept, whole.pulse)
        self.mean_offset, self.rows.curvature, self.by_output = whole.mean_offset, self.zeros(n * K), self.zeros(n * K)
        self.partial_margins, self.batch = self.zeros(n * K), self.zeros(2 * BATCH * K)
        self.residuals = np.zeros((n, K))
        self.residual_values = self.borrow(self.residuals, n * K)
        self.ones = Column(n, NULL, self.borrow(np.ones(n), n))
        self.n_values, self.n_parts = n, min(whole.sweep.n_parts, 8)
        if self.rows.X.sparse:
            if n >= 2 ** 31:
                raise MemoryError("A working set of sparse columns holds fewer than 2^31 rows.")
            self.spare = self.zeros(2 * self.rows.longest * self.n_parts)
            self.counts = np.zeros((self.n_parts, self.rows.X.n_columns), dtype=np.int32)
            self.slots = np.full(self.rows.X.n_columns, -1, dtype=np.int32)
            with nogil:
                run_parts(count_task, <void*> self, self.n_parts, whole.n_threads)
        self.extend(np.empty(0, dtype=np.intp))

    def extend(self, features, allocate=None):
        """Append these features, before the intercept. `allocate(count)` may give the zeros to hold their values."""
        cdef Py_ssize_t i, part, start, n = self.rows.count, n_old = self.width - self.intercept, total = 0
        cdef Column* columns = <Column*> self.zeros(3 * (self.width + len(features)))
        cdef bint sparse = self.rows.X.sparse
        self.new_features, self.n_new = features, len(features)
        if n_old:
            memcpy(columns, self.columns, n_old * sizeof(Column))
        if sparse:
            self.cursors = np.empty((self.n_parts, self.n_new), dtype=np.intp)
        for i in range(self.n_new):
            start = total
            for part in range(self.n_parts if sparse else 0):
                self.cursors[part, i] = total
                total += self.counts[part, self.new_features[i]]
            if sparse:
                self.slots[self.new_features[i]] = i
            else:
                total += round_up(n, 8)
            columns[n_old + i].count = total - start if sparse else n
        self.new_rows = <int32_t*> self.zeros(total // 2 + 1) if sparse else NULL
        if allocate is None or not total:
            self.new_values = NULL if self.rows.X.all_ones else self.zeros(total)
        else:
            self.new_values = self.borrow(allocate(total), total)
        start = 0
        for i in range(n_old, n_old + self.n_new):
            columns[i].columns = self.new_rows + start if sparse else NULL
            columns[i].values = self.new_values + start if self.new_values else NULL
            start += columns[i].count if sparse else round_up(n, 8)
        if self.n_new:
            with nogil:
                run_parts(gather_task, <void*> self, self.n_parts, self.whole.n_threads)
        for i in range(self.n_new if sparse else 0):
            self.slots[self.new_features[i]] = -1
        if self.intercept:
            columns[n_old + self.n_new] = self.ones
        self.columns, self.n_values = columns, self.n_values + total
        self.set_shape(n_old + self.n_new, self.n_outputs, self.intercept, self.pulse)
        self.pass_work = (self.n_values * (2.0 if sparse else 0.4) + 20 * n) * self.n_outputs
        self.n_shares = power_of_two_below(min(16, self.pass_work / WORK_OF_A_PART))

    cdef void count_part(self, Py_ssize_t part, int worker) noexcept nogil:
        cdef Py_ssize_t i, k, n = self.rows.count
        cdef int32_t* counts = &self.counts[part, 0]
        cdef SparseRow row
        for i in range(n * part // self.n_parts, n * (part + 1) // self.n_parts):
            row = read_sparse(&self.rows, row_of(&self.rows, i), self.spare + 2 * self.rows.longest * worker)
            for k in range(row.count):
                counts[row.columns[k]] += 1

    cdef void gather_part(self, Py_ssize_t part, int worker) noexcept nogil:
        cdef Py_ssize_t n = self.rows.count, first = n * part // self.n_parts, end = n * (part + 1) // self.n_parts, i
        if self.rows.X.sparse:
            for i in range(first, end):
                self.gather_sparse_row(i, &self.cursors[part, 0], self.spare + 2 * self.rows.longest * worker)
        else:
            for i in range(first, end, 32):
                self.gather_dense_rows(i, min(32, end - i))

    cdef void gather_sparse_row(self, Py_ssize_t i, Py_ssize_t* cursors, double* spare) noexcept nogil:
        cdef SparseRow row = read_sparse(&self.rows, row_of(&self.rows, i), spare)
        cdef const int32_t* slots = &self.slots[0]
        cdef int32_t hits[64]
        cdef Py_ssize_t first, k, n_hits, place
        for first in range(0, row.count, 64):
            n_hits = 0
            for k in range(first, min(first + 64, row.count)):  # without a branch, which would be unpredictable
                hits[n_hits] = k
                n_hits += slots[row.columns[k]] >= 0
            for k in range(n_hits):
                place = cursors[slots[row.columns[hits[k]]]]
                cursors[slots[row.columns[hits[k]]]] += 1
                self.new_rows[place] = i
                if row.values:
                    self.new_values[place] = row.values[hits[k]]

    cdef void gather_dense_rows(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t which[32]
        cdef Py_ssize_t i, feature
        cdef Design one = self.rows.X
        one.n_columns = 1
        for i in range(32):
            which[i] = row_of(&self.rows, first + min(i, count - 1))
        for i in range(self.n_new):
            feature = self.new_features[i]
            one.data = self.rows.X.data + feature * one.column_stride * one.item_size
            read_rows(&one, which, count, self.rows.center + feature,
                      self.new_values + i * round_up(self.rows.count, 8) + first, 1)

    cdef void margins_part(self, Py_ssize_t half) noexcept nogil:
        cdef Py_ssize_t j, k, n = self.rows.count, K = self.n_outputs
        cdef double* margins = self.partial_margins if half else self.by_output
        clear(margins, n * K)
        for j in range(half, self.width, 2):
            for k in range(K):
                if self.theta[j * K + k] != 0:
                    column_add(self.columns[j], self.theta[j * K + k], margins + k * n)

    cdef void gradient_part(self, Py_ssize_t share) noexcept nogil:
        cdef Py_ssize_t j, k, K = self.n_outputs
        for j in range(self.width * share // self.n_shares, self.width * (share + 1) // self.n_shares):
            for k in range(K):
                self.gradient[j * K + k] = column_dot(self.columns[j], self.by_output + k * self.rows.count)

    cdef int value_and_gradient(self, const double* theta, double* value, double* gradient) except -1 nogil:
        cdef Py_ssize_t first = 0, i, k, count, n = self.rows.count, K = self.n_outputs
        cdef int n_threads = min(self.whole.n_threads, self.n_shares)
        cdef Tally tally = Tally(0, 0)
        cdef double* margins
        self.theta, self.gradient = theta, gradient
        run_parts(margins_task, <void*> self, 2, n_threads)
        while first < n:
            count, margins = min(BATCH, n - first), self.residual_values + first * K
            for k in range(K):
                for i in range(count):
                    margins[i * K + k] = self.by_output[k * n + first + i] + self.partial_margins[k * n + first + i]
            score_batch(&self.rows, first, count, margins, K, self.batch, &tally)
            for k in range(K):
                for i in range(count):
                    self.by_output[k * n + first + i] = margins[i * K + k]
            first += count
        run_parts(gradient_task, <void*> self, self.n_shares, n_threads)
        value[0], self.swing = tally.loss, log1p(tally.swing)
        return self.pulse.beat(self.pass_work)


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
