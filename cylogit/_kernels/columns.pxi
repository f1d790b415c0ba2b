# A working set: some columns of [X - center, 1], copied column by column.

ctypedef SparseRow Column  # `columns` lists its rows, or is NULL for a dense one

cdef struct Moments:  # sums over a column's values x, each times its row's scale
    double total, magnitude, square  # of x, |x| and x^2


cdef inline double column_dot(Column column, const double* vector) noexcept nogil:
    if column.columns:
        return streamed_dot(column, vector, ENTRIES_AHEAD)
    return dot(column.values, vector, column.count)


cdef inline void column_add(Column column, double amount, double* total) noexcept nogil:
    if column.columns:
        streamed_add(column, amount, total)
    else:
        add_scaled(total, amount, column.values, column.count)


cdef inline void column_add_scaled(Column column, double amount, const double* scales, double* total) noexcept nogil:
    cdef Py_ssize_t i
    if column.columns:
        for i in range(column.count):
            total[column.columns[i]] += amount * value_at(column, i) * scales[column.columns[i]]
    else:
        for i in range(column.count):
            total[i] += amount * column.values[i] * scales[i]


cdef Moments column_moments(Column column, const double* scales) noexcept nogil:
    cdef Py_ssize_t i = 0, k
    cdef vec totals = splat(0), magnitudes = splat(0), squares = splat(0), scaled
    cdef double lanes[8]
    cdef double value
    while column.columns == NULL and i + LANES <= column.count:
        for k in range(LANES):
            lanes[k] = fabs(column.values[i + k])
        scaled = load(column.values + i) * load(scales + i)
        totals, magnitudes = totals + scaled, magnitudes + load(lanes) * load(scales + i)
        squares += scaled * load(column.values + i)
        i += LANES
    cdef Moments found = Moments(lane_sum(totals), lane_sum(magnitudes), lane_sum(squares))
    if not column.values:
        value = column_dot(column, scales)
        return Moments(value, value, value)
    for k in range(i, column.count):
        prefetch(column.values + k + ENTRIES_AHEAD)
        value = column.values[k] * scales[column.columns[k] if column.columns else k]
        found.total += value
        found.magnitude += fabs(value)
        found.square += value * column.values[k]
    return found


cdef void count_task(void* columns, Py_ssize_t part, int worker) noexcept nogil:
    (<ColumnSet> columns).count_part(part, worker)


cdef void gather_task(void* columns, Py_ssize_t part, int worker) noexcept nogil:
    (<ColumnSet> columns).gather_part(part, worker)


cdef class ColumnSet(Arena):
    """The intercept's column, if there is one, is always the last. Dense columns are padded with zeros to `pitch`."""
    cdef const Rows* rows
    cdef Column* columns
    cdef Py_ssize_t width, pitch
    cdef int n_threads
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
        cdef Py_ssize_t i, n = whole.rows.count
        self.rows, self.n_threads, self.n_parts = &whole.rows, whole.n_threads, min(whole.sweep.n_parts, 8)
        self.pitch = round_up(n, 8) | 8  # an odd number of cache lines spreads the columns over the cache's sets
        cdef double* ones = self.zeros(self.pitch)
        for i in range(n):
            ones[i] = 1
        self.width, self.columns = whole.intercept, <Column*> self.zeros(3)
        self.columns[0] = Column(n, NULL, ones)
        if self.rows.X.sparse:
            if n >= 2 ** 31:
                raise MemoryError("A working set of sparse columns holds fewer than 2^31 rows.")
            self.spare = self.zeros(2 * self.rows.longest * self.n_parts)
            self.counts = np.zeros((self.n_parts, self.rows.X.n_columns), dtype=np.int32)
            self.slots = np.full(self.rows.X.n_columns, -1, dtype=np.int32)
            with nogil:
                run_parts(count_task, <void*> self, self.n_parts, self.n_threads)

    cdef extend(self, features, allocate):
        cdef Py_ssize_t i, part, start, n_old = self.width - self.rows.intercept, total = 0
        cdef Column* columns = <Column*> self.zeros(3 * (self.width + len(features)))
        cdef bint sparse = self.rows.X.sparse
        self.new_features, self.n_new = features, len(features)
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
                total += self.pitch
            columns[n_old + i].count = total - start if sparse else self.rows.count
        self.new_rows = <int32_t*> self.zeros(total // 2 + 1) if sparse else NULL
        if allocate is None or not total or self.rows.X.all_ones:
            self.new_values = NULL if self.rows.X.all_ones else self.zeros(total)
        else:
            self.new_values = self.borrow(allocate(total), total)
        start = 0
        for i in range(n_old, n_old + self.n_new):
            columns[i].columns = self.new_rows + start if sparse else NULL
            columns[i].values = self.new_values + start if self.new_values else NULL
            start += columns[i].count if sparse else self.pitch
        if self.n_new:
            with nogil:
                run_parts(gather_task, <void*> self, self.n_parts, self.n_threads)
        for i in range(self.n_new if sparse else 0):
            self.slots[self.new_features[i]] = -1
        if self.rows.intercept:
            columns[n_old + self.n_new] = self.columns[n_old]
        self.columns, self.width = columns, self.width + self.n_new

    cdef void count_part(self, Py_ssize_t part, int worker) noexcept nogil:
        cdef Py_ssize_t i, k, n = self.rows.count
        cdef int32_t* counts = &self.counts[part, 0]
        cdef SparseRow row
        for i in range(n * part // self.n_parts, n * (part + 1) // self.n_parts):
            row = read_sparse(self.rows, row_of(self.rows, i), self.spare + 2 * self.rows.longest * worker)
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
        cdef SparseRow row = read_sparse(self.rows, row_of(self.rows, i), spare)
        cdef const int32_t* slots = &self.slots[0]
        cdef int32_t hits[64]
        cdef Py_ssize_t first, k, n_hits, place
        for first in range(0, row.count, 64):
            n_hits = 0
            for k in range(0, 64, 8):
                prefetch(row.columns + first + k + ENTRIES_AHEAD)
                prefetch(row.values + first + k + ENTRIES_AHEAD if row.values else NULL)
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
            which[i] = row_of(self.rows, first + min(i, count - 1))
        for i in range(self.n_new):
            feature = self.new_features[i]
            one.data = self.rows.X.data + feature * one.column_stride * one.item_size
            read_rows(&one, which, count, self.rows.center + feature,
                      self.new_values + i * self.pitch + first, 1)
