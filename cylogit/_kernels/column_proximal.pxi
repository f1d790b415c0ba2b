# The proximal step on a working set, without a stored Hessian.

cdef enum:
    LARGEST_DIRECT_FACE = 2000


cdef class ColumnProximal(Proximal):
    """The state holds w p_k dz_k for each output k, where dz is the step's change in the margins and two classes have
    p (1 - p) for p_k. With more classes it also holds m = sum_k p_k dz_k, and (H step)_k = A' (w p_k (dz_k - m))."""
    cdef ColumnLoss set
    cdef Py_ssize_t n_rows, n_outputs
    cdef double* shares  # these three are (n_outputs, n): p_k, w p_k, and each margin's own curvature
    cdef double* weighted
    cdef double* own
    cdef double* spare
    cdef double* remainder
    cdef double* search
    cdef double* face_matrix
    cdef Py_ssize_t capacity
    cdef double usual_iterations  # of conjugate gradients

    def __init__(self, ColumnLoss loss, ridge, lasso, lower, upper):
        cdef Py_ssize_t n = loss.rows.count, K = loss.n_outputs
        self.set_up(loss, ridge, lasso, lower, upper)
        self.set, self.n_rows, self.n_outputs, self.price, self.doubt, self.usual_iterations = loss, n, K, 1, 3, 12
        self.hold_vectors(n * (K + (K > 1)))
        self.weighted = self.own = self.zeros(n * K)
        if K > 1:
            self.shares, self.own = self.zeros(n * K), self.zeros(n * K)
        self.spare, self.remainder, self.search = self.zeros(n), self.zeros(self.size), self.zeros(self.size)
        self.sweep_work = loss.pass_work

    cdef int refresh(self, const double* theta, const double* gradient) except -1 nogil:
        cdef Py_ssize_t i, k, n = self.n_rows, K = self.n_outputs
        cdef const Rows* rows = &self.set.rows
        for k in range(K):
            for i in range(n):
                self.own[k * n + i] = own_curvature(rows, i, k)
            for i in range(n if K > 1 else 0):
                self.shares[k * n + i] = rows.curvature[i * K + k]
                self.weighted[k * n + i] = weight_of(rows, i) * rows.curvature[i * K + k]
        for i in range(self.size):
            self.diagonal[i] = -1
        self.exact = True
        return CONVERGED

    cdef void push(self, double* state, Py_ssize_t j, double amount) noexcept nogil:
        cdef Py_ssize_t K = self.n_outputs, start = 0 if K == 1 else j % K * self.n_rows
        cdef Column column = self.set.columns[j if K == 1 else j // K]
        column_add_scaled(column, amount, self.weighted + start, state + start)
        if K > 1:
            column_add_scaled(column, amount, self.shares + start, state + K * self.n_rows)

    cdef double pull(self, const double* state, Py_ssize_t j) noexcept nogil:
        if self.n_outputs == 1:
            return column_dot(self.set.columns[j], state)
        cdef Py_ssize_t K = self.n_outputs, start = j % K * self.n_rows
        cdef Column column = self.set.columns[j // K]
        return column_dot(column, state + start) - column_dot(scaled_column(column, self.weighted + start, self.spare),
                                                              state + K * self.n_rows)

    cdef double diagonal_at(self, Py_ssize_t j) noexcept nogil:
        cdef Column column
        cdef const double* own
        if self.diagonal[j] < 0:
            column, own = self.set.columns[j // self.n_outputs], self.own + j % self.n_outputs * self.n_rows
            self.diagonal[j] = column_dot(column, own) if column.values == NULL else dot(
                column.values, scaled_column(column, own, self.spare).values, column.count)
        return self.diagonal[j]

    cdef double negligible(self, double total, double accuracy) noexcept nogil:
        return max(3e-3 * total, 0.02 * accuracy)

    cdef int face_direction(self, double negligible) except -1 nogil:
        """Conjugate gradients, until they have cost as much as forming and factoring the face's Hessian would."""
        cdef Py_ssize_t i, j, size = self.n_face
        cdef double product_work = self.sweep_work * size / self.size + 20 * size + self.state_size
        cdef double budget = size / 4.0 + factor_work(size) / product_work if size <= LARGEST_DIRECT_FACE else 500
        if budget > self.usual_iterations or size > LARGEST_DIRECT_FACE:
            if self.conjugate_gradients(budget, negligible, product_work) or size > LARGEST_DIRECT_FACE:
                return 0
        if size > self.capacity:
            with gil:
                self.capacity = min(2 * size, self.size, LARGEST_DIRECT_FACE)
                self.cholesky, self.face_matrix = Cholesky(self.capacity), self.zeros(self.capacity * self.capacity)
        for i in range(size):
            clear(self.trial_state, self.state_size)
            self.push(self.trial_state, self.face[i], 1)
            self.face_matrix[i * (size + 1)] = self.diagonal_at(self.face[i]) + self.terms.ridge[self.face[i]]
            for j in range(i + 1, size):
                self.face_matrix[i * size + j] = self.pull(self.trial_state, self.face[j])
            self.loss.pulse.beat(product_work / 4)
        return self.solve_directly(self.face_matrix, size, NULL, NULL)

    cdef int conjugate_gradients(self, double budget, double negligible, double product_work) except -1 nogil:
        cdef Py_ssize_t i, iteration, size = self.n_face
        cdef double norm = 0, old_norm, length, curvature, gain, total = 0, recent = 0
        clear(self.direction, size)
        clear(self.search, size)
        copy(self.remainder, self.slopes, size)
        for iteration in range(<Py_ssize_t> budget):
            for i in range(size):
                self.change[i] = self.remainder[i] / (
                    self.diagonal_at(self.face[i]) + self.terms.ridge[self.face[i]] + 1e-300)
            old_norm, norm = norm, dot(self.change, self.remainder, size)
            for i in range(size):
                self.search[i] = (norm / old_norm * self.search[i] if iteration else 0.0) - self.change[i]
            curvature = self.multiply(self.search, self.product)
            if not curvature > 0:
                return 1
            length = norm / curvature
            add_scaled(self.direction, length, self.search, size)
            add_scaled(self.remainder, length, self.product, size)
            self.loss.pulse.beat(product_work)
            gain = 0.5 * length * norm
            total += gain
            recent = 0.5 * recent + gain
            if iteration >= 2 and recent <= max(negligible, self.negligible(total, 0)):
                self.usual_iterations += 0.3 * (iteration - self.usual_iterations)
                return 1
        self.usual_iterations = 2 * budget
        return 0


cdef inline void column_add_scaled(Column column, double amount, const double* scales, double* total) noexcept nogil:
    cdef Py_ssize_t i
    if column.columns == NULL:
        for i in range(column.count):
            total[i] += amount * column.values[i] * scales[i]
    elif column.values == NULL:
        for i in range(column.count):
            total[column.columns[i]] += amount * scales[column.columns[i]]
    else:
        for i in range(column.count):
            total[column.columns[i]] += amount * column.values[i] * scales[column.columns[i]]
