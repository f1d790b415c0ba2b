# The two-class loss of a problem that fits in the cache, on one thread.

cdef class SmallLoss(Loss):
    """Holds a copy of [X - center, 1] column by column, so that vectors run along the rows, however few the columns.

    Columns are padded to `length` with rows of zeros that have no weight. One object serves problem after problem.
    """
    cdef Py_ssize_t count, length, n_features
    cdef double* columns
    cdef double* shift  # the center, and a zero
    cdef double* y
    cdef double* weight
    cdef double* curvature
    cdef double* weighted
    cdef double* by_row
    cdef double* by_column

    def __init__(self, Py_ssize_t capacity, Py_ssize_t n_features, bint intercept):
        self.set_shape(n_features, 1, intercept, None)
        capacity, self.n_features = round_up(capacity, 8), n_features
        self.columns, self.by_row = self.zeros((self.width + 3) * capacity), self.zeros(capacity)
        self.y, self.weight, self.curvature = self.zeros(capacity), self.zeros(capacity), self.zeros(capacity)
        self.weighted = self.zeros(capacity)
        self.shift, self.by_column = self.zeros(n_features + 1), self.zeros(self.width + 3)
        self.pass_work = capacity * (10 + 0.4 * self.width)
        self.hessian_work = capacity * self.width * (0.5 + self.width / 16.0)

    @staticmethod
    def of(RowLoss loss):
        """A copy of a dense two-class loss that has no offsets."""
        cdef const Rows* rows = &loss.rows
        cdef SmallLoss self = SmallLoss(rows.count, rows.X.n_columns, loss.intercept)
        cdef Py_ssize_t* which = <Py_ssize_t*> self.by_row
        cdef Py_ssize_t i
        for i in range(rows.count):
            which[i], self.y[i], self.weight[i] = row_of(rows, i), rows.y[i], weight_of(rows, i)
        self.read(rows.X, which, rows.count)
        if loss.intercept:
            self.subtract_center()
        self.pulse, self.center, self.class_totals = loss.pulse, loss.center, loss.class_totals
        return self

    cdef void read(self, Design X, const Py_ssize_t* which, Py_ssize_t count) noexcept nogil:
        """Copy these rows of X, whose labels and weights are already in place."""
        cdef Py_ssize_t i, j
        self.count, self.length, X.n_columns = count, round_up(count, 8), 1
        for j in range(self.width):
            clear(self.columns + (j + 1) * self.length - 8, 8)
        for j in range(self.n_features):
            read_rows(&X, which, count, self.shift + self.n_features, self.columns + j * self.length, 1)
            X.data += X.column_stride * X.item_size
        for i in range(count if self.intercept else 0):
            self.columns[self.n_features * self.length + i] = 1
        for i in range(count, self.length):
            self.y[i] = self.weight[i] = 0

    cdef void subtract_center(self) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef Py_ssize_t which[TYPICAL_ROWS]
        cdef double typical[TYPICAL_ROWS]
        cdef double center
        cdef double* column
        for i in range(TYPICAL_ROWS):
            which[i] = typical_row(i, self.count)
        for j in range(self.n_features):
            column = self.columns + j * self.length
            for i in range(TYPICAL_ROWS):
                typical[i] = column[which[i]]
            center = self.shift[j] = median_of_nine(typical, 1)
            for i in range(self.count):
                column[i] -= center

    cdef int value_and_gradient(self, const double* theta, double* value, double* gradient) except -1 nogil:
        cdef Py_ssize_t first = 0
        cdef Tally tally = Tally(0, 0)
        clear(self.by_row, self.length)
        add_columns(self.columns, self.length, self.width, theta, self.by_row, self.length)
        while first < self.length:
            binary_batch(self.by_row + first, min(BATCH, self.length - first), self.y + first, self.weight + first,
                         self.curvature + first, &tally)
            first += BATCH
        self.correlate(0, gradient)
        value[0], self.swing = tally.loss, log1p(tally.swing)
        return 0

    cdef int fill_hessian(self, const double* theta, double* out, double draws, double caution) except -1 nogil:
        cdef Py_ssize_t i, j, length = self.length
        cdef const double* column
        cdef double* weighted = self.weighted
        cdef double* by_row = self.by_row
        for i in range(length):
            weighted[i] = self.weight[i] * binary_curvature(self.curvature[i], caution)
        for j in range(self.width):
            column = self.columns + j * length
            for i in range(length // LANES):
                store(by_row + i * LANES, load(column + i * LANES) * load(weighted + i * LANES))
            self.correlate(j, out + j * self.width)
            for i in range(j):
                out[j * self.width + i] = out[i * self.width + j]
        return 1

    cdef inline void correlate(self, Py_ssize_t first, double* out) noexcept nogil:
        """out[first:] = by_row @ columns[first:]"""
        cdef Py_ssize_t count = self.width - first
        row_dots(self.columns + first * self.length, self.length, round_up(count, 4), self.by_row, self.by_column)
        copy(out + first, self.by_column, count)
