# The proximal step on a working set, without a stored Hessian.

cdef enum:
    LARGEST_DIRECT_FACE = 2000


cdef void moments_task(void* model, Py_ssize_t share, int worker) noexcept nogil:
    (<ColumnProximal> model).moments_share(share, worker)


cdef void push_task(void* model, Py_ssize_t half, int worker) noexcept nogil:
    (<ColumnProximal> model).push_half(half)


cdef void pull_task(void* model, Py_ssize_t share, int worker) noexcept nogil:
    (<ColumnProximal> model).pull_share(share)


cdef class ColumnProximal(Proximal):
    """With dz the step's change in the margins and w the weights, the state holds:

    - for two classes, w p (1 - p) dz, then the step's product with `sums`, then its intercept. The columns are taken as
      centered under the curvature, which parts them from the intercept without filling in sparse ones;
    - for more, w p_k dz_k for each class, then m = sum_k p_k dz_k. Then (H step)_k = A' (w p_k dz_k - w p_k m).
    """
    cdef ColumnLoss set
    cdef Py_ssize_t n_rows, n_outputs, n_centered, n_shares, capacity, products_before
    cdef int n_threads
    cdef double* shares  # these three are (n_outputs, n): p_k, w p_k, and each margin's own curvature
    cdef double* weighted
    cdef double* own
    cdef double* sums  # of each column times the curvature
    cdef double total_curvature
    cdef double* centered_gradient
    cdef double* spare
    cdef double* other_state
    cdef double* remainder
    cdef double* search
    cdef double* face_matrix
    cdef const double* vector
    cdef double* out
    cdef double usual_iterations  # of conjugate gradients

    def __init__(self, ColumnLoss loss, ridge, lasso, lower, upper):
        cdef Py_ssize_t n = loss.rows.count, K = loss.n_outputs
        self.set_up(loss, ridge, lasso, lower, upper)
        self.set, self.n_rows, self.n_outputs, self.price, self.doubt, self.usual_iterations = loss, n, K, 1, 3, 12
        self.slow_rate, self.iterative, self.trusts_descent = 0.6, True, True
        self.n_centered = loss.size - 1 if K == 1 and loss.intercept else 0
        self.n_shares, self.n_threads = loss.n_shares, min(loss.n_shares, loss.whole.n_threads)
        self.hold_vectors(n * (K + 1) if K > 1 else n + 2)
        self.weighted = self.own = self.zeros(n * K)
        if K > 1:
            self.shares, self.own = self.zeros(n * K), self.zeros(n * K)
        self.spare, self.other_state = self.zeros(n * self.n_threads), self.zeros(self.state_size)
        self.sums = self.zeros(5 * self.size)
        self.remainder, self.search = self.sums + self.size, self.sums + 2 * self.size
        self.centered_gradient, self.candidates = self.sums + 3 * self.size, <Py_ssize_t*> (self.sums + 4 * self.size)

    cdef int refresh(self, const double* theta, const double* gradient) except -1 nogil:
        """Only parameters that are off zero or pulled off it take part. Others can join at the next step."""
        cdef Py_ssize_t i, j, k, first, n = self.n_rows, K = self.n_outputs
        cdef Rows* rows = &self.set.rows
        rows.caution = self.caution
        for k in range(K):
            for i in range(n):
                self.own[k * n + i] = own_curvature(rows, i, k)
            for i in range(n if K > 1 else 0):
                self.shares[k * n + i] = curvature_of(rows, i, k)
                self.weighted[k * n + i] = weight_of(rows, i) * self.shares[k * n + i]
        self.total_curvature = column_dot(self.set.ones, self.own) + 1e-300
        self.n_candidates = 0
        for i in range(self.set.width):
            first = self.n_candidates
            for j in range(i * K, (i + 1) * K):
                self.candidates[self.n_candidates] = j
                self.n_candidates += theta[j] != 0 or fabs(gradient[j]) >= 0.98 * self.terms.lasso[j]
            if 2 * (self.n_candidates - first) >= K:  # a shift of all its classes may pay
                for k in range(K):
                    self.candidates[first + k] = i * K + k
                self.n_candidates = first + K
        run_parts(moments_task, <void*> self, self.n_shares, self.n_threads)
        self.exact, self.sweep_work = True, self.set.pass_work * self.n_candidates / self.size
        for i in range(self.n_candidates):
            j = self.candidates[i]
            if not isfinite(self.diagonal[j]):
                return NOT_FINITE
        return CONVERGED

    cdef void moments_share(self, Py_ssize_t share, int worker) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef Column column
        cdef const double* scaled
        for i in range(self.n_candidates * share // self.n_shares, self.n_candidates * (share + 1) // self.n_shares):
            j = self.candidates[i]
            column = self.set.columns[j // self.n_outputs]
            scaled = scaled_values(column, self.own + j % self.n_outputs * self.n_rows,
                                   self.spare + worker * self.n_rows)
            self.sums[j] = sum_of(scaled, column.count)
            self.diagonal[j] = dot(scaled, column.values, column.count) if column.values else self.sums[j]
            if j < self.n_centered:
                self.diagonal[j] = max(self.diagonal[j] - self.sums[j] * (self.sums[j] / self.total_curvature),
                                       1e-13 * self.diagonal[j])

    cdef int find_step(self, const double* theta, const double* gradient, double accuracy,
                       double* step) except -1 nogil:
        cdef Py_ssize_t last = self.n_centered
        self.products_before = self.n_products
        copy(self.centered_gradient, gradient, self.size)
        add_scaled(self.centered_gradient, -gradient[last] / self.total_curvature, self.sums, last)
        Proximal.find_step(self, theta, self.centered_gradient, accuracy, step)
        step[last] -= dot(self.sums, step, last) / self.total_curvature
        return 0

    cdef void push(self, double* state, Py_ssize_t j, double amount) noexcept nogil:
        cdef Py_ssize_t K = self.n_outputs, n = self.n_rows
        if K > 1:
            column_add_scaled(self.set.columns[j // K], amount, self.weighted + j % K * n, state + j % K * n)
            column_add_scaled(self.set.columns[j // K], amount, self.shares + j % K * n, state + K * n)
        elif j == self.n_centered and j:
            state[n + 1] += amount
        else:
            column_add_scaled(self.set.columns[j], amount, self.weighted, state)
            state[n] += amount * self.sums[j] / self.total_curvature if self.n_centered else 0.0

    cdef double pull(self, const double* state, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t K = self.n_outputs, n = self.n_rows
        if K > 1:
            return column_dot_less(self.set.columns[j // K], state + j % K * n, self.weighted + j % K * n,
                                   state + K * n)
        if j == self.n_centered and j:
            return self.total_curvature * state[n + 1]
        return column_dot(self.set.columns[j], state) - self.sums[j] * state[n]

    cdef double diagonal_at(self, Py_ssize_t j) noexcept nogil:
        return self.diagonal[j]

    cdef void revisit(self, const Py_ssize_t* which, Py_ssize_t count, double gain) noexcept nogil:
        """Go back to the short columns that gained most for their length. Rare words that share a few rows settle
        slowly, but at almost no cost."""
        cdef Py_ssize_t* listed = <Py_ssize_t*> self.search
        cdef Py_ssize_t i, n_listed = 0
        cdef double length, listed_length = 0, total_length = 1, round_gain, budget
        if not self.set.rows.X.sparse or gain == 0:
            return
        for i in range(count):
            total_length += self.length_of(which[i])
        for i in range(count):
            length = self.length_of(which[i])
            if self.change[i] * total_length > 4 * gain * length:
                listed[n_listed], n_listed, listed_length = which[i], n_listed + 1, listed_length + length
        budget = 0.3 * total_length
        while n_listed and budget > listed_length:
            budget, round_gain = budget - listed_length, 0
            for i in range(n_listed):
                round_gain += self.move_one(listed[i])
            self.gained += round_gain
            if round_gain * total_length < 0.1 * gain * listed_length:
                break

    cdef inline double length_of(self, Py_ssize_t j) noexcept nogil:
        return 20 + self.set.columns[j // self.n_outputs].count

    cdef double negligible(self, double total) noexcept nogil:
        return max((0.03 if self.rough else 0.01) * total, 0.05 * self.accuracy)

    cdef double multiply(self, const double* vector, double* out) noexcept nogil:
        if self.n_shares == 1:
            return Proximal.multiply(self, vector, out)
        self.vector, self.out, self.n_products = vector, out, self.n_products + 1
        run_parts(push_task, <void*> self, 2, self.n_threads)
        add_scaled(self.trial_state, 1, self.other_state, self.state_size)
        run_parts(pull_task, <void*> self, self.n_shares, self.n_threads)
        return dot(vector, out, self.n_face)

    cdef void push_half(self, Py_ssize_t half) noexcept nogil:
        self.push_face(self.other_state if half else self.trial_state, self.vector, half, 2)

    cdef void pull_share(self, Py_ssize_t share) noexcept nogil:
        self.pull_face(self.vector, self.out, self.n_face * share // self.n_shares,
                       self.n_face * (share + 1) // self.n_shares)

    cdef int face_direction(self) except -1 nogil:
        """Conjugate gradients, until they have cost as much as forming and factoring the face's Hessian would."""
        cdef Py_ssize_t i, j, size = self.n_face
        cdef double product_work = self.sweep_work + 20 * size + self.state_size
        cdef double budget = size / 4.0 + factor_work(size) / product_work if size <= LARGEST_DIRECT_FACE else 500
        if self.shrink_factor():
            return self.solve_with_factor()
        self.n_factored = 0
        if size <= LARGEST_DIRECT_FACE and self.n_products - self.products_before > budget:
            self.usual_iterations = 2 * budget  # walls can make short runs follow each other without end
        if (budget > self.usual_iterations and self.trusts_descent) or size > LARGEST_DIRECT_FACE:
            if self.conjugate_gradients(budget, product_work) or size > LARGEST_DIRECT_FACE:
                return 0
        if size >= self.capacity:
            with gil:
                self.capacity = min(2 * size, self.size, LARGEST_DIRECT_FACE) + 1
                self.cholesky, self.face_matrix = Cholesky(self.capacity), self.zeros(self.capacity * self.capacity)
        for i in range(size):
            clear(self.trial_state, self.state_size)
            self.push(self.trial_state, self.face[i], 1)
            self.face_matrix[i * (size + 1)] = self.diagonal[self.face[i]] + self.terms.ridge[self.face[i]]
            for j in range(i + 1, size):
                self.face_matrix[i * size + j] = self.pull(self.trial_state, self.face[j])
            self.loss.pulse.beat(product_work / 4)
        self.factor_face(self.face_matrix, size, NULL, NULL)
        return self.solve_with_factor()

    cdef bint sharpen(self) noexcept nogil:
        self.trusts_descent = False
        return False

    cdef Py_ssize_t count_crossings(self) noexcept nogil:
        cdef Py_ssize_t i, count = 0
        for i in range(self.n_face):
            count += self.reach(i) < 1
        return count

    cdef bint hides_nothing(self) noexcept nogil:
        """Whether no remaining slope could gain much, even along a direction that is flat but for the penalty.

        Iterations are slow to find such directions, which nearly equal columns make.
        """
        cdef Py_ssize_t i, j
        cdef double slope, most
        for i in range(self.n_face):
            j, slope = self.face[i], fabs(self.remainder[i])
            most = 0.5 * slope * slope / (self.terms.ridge[j] + 1e-13 * self.diagonal[j] + 1e-300)
            if slope < self.terms.lasso[j]:  # it can then only trade what it holds
                most = min(most, slope * fabs(self.point[j]))
            if most > 10 * max(self.accuracy, self.noise) and j < self.size - self.set.intercept * self.n_outputs:
                return False
        return True

    cdef int conjugate_gradients(self, double budget, double product_work) except -1 nogil:
        cdef Py_ssize_t i, iteration, size = self.n_face
        cdef double norm = 0, old_norm, length, curvature, gain, total = 0, recent = 0
        clear(self.direction, size)
        copy(self.remainder, self.slopes, size)
        for iteration in range(<Py_ssize_t> budget):
            for i in range(size):
                self.change[i] = self.remainder[i] / (
                    self.diagonal[self.face[i]] + self.terms.ridge[self.face[i]] + 1e-300)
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
            if iteration >= 2 and self.count_crossings() > 2 + size // 50:  # the face is the wrong one
                return 1
            gain = 0.5 * length * norm
            total += gain
            recent = 0.5 * recent + gain
            # The longer it has run, the less another iteration is likely to bring.
            if iteration >= 1 and recent <= (1 + iteration / 4.0) * self.negligible(max(total, self.gained)) and (
                    self.gained + total > LAST_STEP * self.accuracy or self.hides_nothing()):
                self.usual_iterations += 0.3 * (iteration - self.usual_iterations)
                return 1
        self.usual_iterations = 2 * budget
        return 0
