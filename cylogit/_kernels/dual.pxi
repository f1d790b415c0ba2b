# Dual coordinate ascent for ridge on sparse rows.
#
# Each row holds a guess q of its probabilities, as logits u, and theta = sum_i weight_i (y_i - q_i) x_i / ridge. A step
# makes one row's guess agree with its own margins z. The intercept acts as a feature of squared value `stiffness`
# whose penalty is recentered on it after every epoch, so that in the end it has none (an augmented Lagrangian).

cdef enum:
    AHEAD = 3  # rows

cdef const double FAR_OFF = 2  # times the mean row's share of the gap


cdef class DualAscent(Arena):
    cdef RowLoss loss
    cdef const Rows* rows
    cdef double ridge, stiffness
    cdef Py_ssize_t n_epochs, padded
    cdef double* weights  # (width, padded)
    cdef double* logits  # (n, n_outputs); for two classes, of the class that the row is not
    cdef double* guesses
    cdef double* norms
    cdef double* gaps  # of each visit, in order
    cdef double* spare
    cdef double* margins  # these three have one entry for each output
    cdef double* change
    cdef double* imbalance  # sum_i weight_i (q_i - y_i), which is 0 at the optimum if there is an intercept
    cdef Py_ssize_t* order
    cdef readonly object theta
    cdef readonly double leverage  # how far a typical row moves its own margin, for each unit of its residual

    def __init__(self, RowLoss loss, double ridge):
        cdef Py_ssize_t i, n = loss.rows.count, K = loss.n_outputs, n_sampled = min(n, 64)
        cdef SparseRow row
        self.loss, self.rows, self.ridge, self.padded = loss, &loss.rows, ridge, loss.sweep.padded
        self.theta = np.zeros((loss.width, self.padded))
        self.weights = self.borrow(self.theta, loss.width * self.padded)
        self.theta = self.theta[:, :K]
        self.logits, self.guesses, self.norms = self.zeros(n * K), self.zeros(n * K), self.zeros(n)
        self.spare, self.order = self.zeros(2 * loss.rows.longest), <Py_ssize_t*> self.zeros(n)
        self.gaps, self.margins = self.zeros(n), self.zeros(5 * self.padded)
        self.change, self.imbalance = self.margins + self.padded, self.margins + 2 * self.padded
        for i in range(n):
            self.order[i] = i
            if K == 1:
                self.guesses[i] = min(self.rows.y[i], 1 - self.rows.y[i])
            else:
                self.guesses[i * K + <Py_ssize_t> self.rows.y[i]] = 1
        for i in range(n_sampled):
            row = read_sparse(self.rows, row_of(self.rows, i * n // n_sampled), self.spare)
            self.leverage += squared_norm(row) / n_sampled
        if loss.intercept:
            self.stiffness = max(0.04 * self.leverage, 200 * ridge / loss.class_totals.sum())
            null_parameters(float_values(loss.class_totals, max(K, 2)), K, True, loss.mean_offset,
                            self.weights + (loss.width - 1) * self.padded)
        self.leverage *= loss.class_totals.sum() / n / ridge

    def epoch(self):
        """Visit every row, then again and again those furthest off. Returns an estimate of the gap that it met."""
        cdef Py_ssize_t i, j, k, n = self.rows.count, count = n, budget = n // 2
        cdef double gap = 0
        with nogil:
            for i in range(n - 1, 0, -1):
                j = <Py_ssize_t> ((i + 1) * uniform(self.n_epochs * n + i))
                self.order[i], self.order[j] = self.order[j], self.order[i]
            for k in range(self.rows.n_outputs if self.rows.intercept else 0):
                self.weights[(self.rows.width - 1) * self.padded + k] -= self.stiffness / self.ridge * self.imbalance[k]
            self.visit_first(n)
            self.n_epochs += 1
            gap = sum_of(self.gaps, n)
            while count and self.n_epochs > 2:
                count = self.bring_forward(count, FAR_OFF * gap / n)
                budget -= count + 1
                if budget < 0:
                    break
                self.visit_first(count)
        return gap

    cdef int visit_first(self, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(count):
            if i + 2 * AHEAD < count:
                self.prefetch_state(self.order[i + 2 * AHEAD])
                prefetch_row(self.rows, self.order[i + AHEAD])
            self.gaps[i] = self.visit(self.order[i])
            if i % 1024 == 1023:
                self.loss.pulse.beat(1024 * self.loss.pass_work / self.rows.count)
        return 0

    cdef Py_ssize_t bring_forward(self, Py_ssize_t count, double least_gap) noexcept nogil:
        cdef Py_ssize_t i, kept = 0
        for i in range(count):
            if self.gaps[i] > least_gap:
                self.order[kept], self.order[i] = self.order[i], self.order[kept]
                kept += 1
        return kept

    def penalty(self):
        return 0.5 * self.ridge * dot(self.weights, self.weights, (self.rows.width - self.rows.intercept) * self.padded)

    def certify(self, double[:, ::1] margins):
        """From the margins of theta, give the loss and the duality gap, sum_i weight_i KL(q_i, p_i)."""
        cdef Py_ssize_t i, k, K = self.rows.n_outputs
        cdef double loss = 0, gap = 0, curvature = 0, weight, total, sign
        cdef double* z
        cdef double* u
        cdef double* q
        for i in range(self.rows.count):
            z, u, q, weight = &margins[i, 0], self.logits + i * K, self.guesses + i * K, weight_of(self.rows, i)
            if self.rows.offset:
                add_scaled(z, 1, self.rows.offset + i * K, K)
            if K == 1:
                sign = -1.0 if self.rows.y[i] >= 0.5 else 1.0
                total = softplus(sign * z[0])
                loss += weight * (total - min(self.rows.y[i], 1 - self.rows.y[i]) * sign * z[0])
                gap += weight * (total - softplus(u[0]) - q[0] * (sign * z[0] - u[0]))
            else:
                total = normalise_logits(z, self.change, K)
                loss += weight * (log(total) - z[<Py_ssize_t> self.rows.y[i]])
                gap += weight * (log(total / normalise_logits(u, self.change, K)) + dot(q, u, K) - dot(q, z, K))
            curvature += weight * (1 - dot(q, q, K) if K > 1 else q[0] * (1 - q[0])) / K
        for k in range(K if self.rows.intercept else 0):  # the imbalance times how far the intercept may yet move
            gap += self.imbalance[k] ** 2 * (3 * self.stiffness / self.ridge + 3 / curvature)
            gap += loss if fabs(self.imbalance[k]) > 0.5 * curvature else 0.0  # so far that the curvature may vanish
        return loss, gap

    cdef inline void prefetch_state(self, Py_ssize_t i) noexcept nogil:
        prefetch(<const char*> self.rows.X.indptr + row_of(self.rows, i) * (8 if self.rows.X.wide_indptr else 4))
        prefetch(self.logits + i * self.rows.n_outputs)
        prefetch(self.guesses + i * self.rows.n_outputs)
        prefetch(self.norms + i)
        prefetch(self.rows.y + i)

    cdef double visit(self, Py_ssize_t i) noexcept nogil:
        cdef SparseRow row = read_sparse(self.rows, row_of(self.rows, i), self.spare)
        cdef Py_ssize_t k, K = self.rows.n_outputs
        cdef double* intercepts = self.weights + (self.rows.width - 1) * self.padded
        cdef double weight = weight_of(self.rows, i), gap
        if self.n_epochs == 0:
            self.norms[i] = weight * (squared_norm(row) + self.stiffness) / self.ridge
        if K == 1:
            self.margins[0] = sparse_dot(row, self.weights)
        else:
            sparse_dots(row, self.weights, self.padded, self.margins)
        for k in range(K):
            self.margins[k] += ((intercepts[k] if self.rows.intercept else 0.0)
                                + (self.rows.offset[i * K + k] if self.rows.offset else 0.0))
        gap = self.revise_binary(i) if K == 1 else self.revise_softmax(i)
        for k in range(K):
            self.imbalance[k] += weight * self.change[k]
            self.change[k] *= -weight / self.ridge
            if self.rows.intercept:
                intercepts[k] += self.stiffness * self.change[k]
        if K == 1:
            sparse_add(row, self.change[0], self.weights)
        else:
            sparse_adds(row, self.change, self.padded, self.weights)
        return weight * gap

    cdef double revise_binary(self, Py_ssize_t i) noexcept nogil:
        """Solve u + a (sigmoid(u) - q) = z. Newton's method converges from anywhere on the root's side of 0."""
        cdef double sign = -1.0 if self.rows.y[i] >= 0.5 else 1.0
        cdef double z = sign * self.margins[0], a = self.norms[i], old = self.guesses[i], u = self.logits[i], q = old
        cdef double side = -1.0 if a * (0.5 - old) > z else 1.0, step
        cdef int _iteration
        if self.n_epochs == 0 or u * side < 0:
            u = z if z * side > 0 else 0.0
            q = sigmoid(u)
        for _iteration in range(60):
            step = (z - u - a * (q - old)) / (1 + a * q * (1 - q))
            u = u + step if (u + step) * side > 0 else 0.0
            q = sigmoid(u)
            if fabs(step) < 0.2:
                break
        step = z - self.logits[i]
        self.logits[i], self.guesses[i], self.change[0] = u, q, sign * (q - old)
        return 0.5 * q * (1 - q) * step * step

    cdef double revise_softmax(self, Py_ssize_t i) noexcept nogil:
        """Solve u + a (softmax(u) - q) = z by Newton's method, with steps cut short where they would raise a share."""
        cdef Py_ssize_t k, K = self.rows.n_outputs
        cdef double* u = self.logits + i * K
        cdef double* old = self.guesses + i * K
        cdef double* q = self.change
        cdef double* steps = self.margins + 3 * self.padded
        cdef double* damped = self.margins + 4 * self.padded
        cdef const double* z = self.margins
        cdef double a = self.norms[i], mean, gap = 0, largest
        cdef int _iteration
        if self.n_epochs == 0:
            copy(u, z, K)
            normalise_logits(u, q, K)
        else:
            copy(q, old, K)
            for k in range(K):
                steps[k] = z[k] - u[k]
            mean = dot(old, steps, K)
            for k in range(K):
                gap += 0.5 * old[k] * (steps[k] - mean) * (steps[k] - mean)
        for _iteration in range(40):
            for k in range(K):
                damped[k] = q[k] / (1 + a * q[k])
                steps[k] = z[k] - u[k] - a * (q[k] - old[k])
            mean = dot(damped, steps, K) / sum_of(damped, K)
            largest = 0
            for k in range(K):
                steps[k] = (steps[k] - mean) / (1 + a * q[k])
                u[k] += min(steps[k], 1 + max(0.0, -u[k] - self.log_norm(a)))
                largest += fabs(steps[k]) > 0.3 and a * q[k] * (1 + steps[k] * steps[k]) > 0.01 or steps[k] > 2
            normalise_logits(u, q, K)
            if largest == 0:
                break
        for k in range(K):
            old[k], q[k] = q[k], q[k] - old[k]
        return gap

    cdef inline double log_norm(self, double a) noexcept nogil:
        """Roughly log(1 + a): shares below 1 / (1 + a) act almost linearly."""
        return 0.7 * (<int64_t> (bits_of(1 + a) >> 52) - 1022)


cdef inline double squared_norm(SparseRow row) noexcept nogil:
    return dot(row.values, row.values, row.count) if row.values else row.count


cdef inline double normalise_logits(double* logits, double* shares, Py_ssize_t count) noexcept nogil:
    """Shift the logits so that the largest is 0, give their softmax, and return the sum of their exps."""
    cdef Py_ssize_t k
    cdef double top = largest_of(logits, count), total
    for k in range(count):
        logits[k] -= top
        shares[k] = exp_nonpositive(logits[k])
    total = sum_of(shares, count)
    for k in range(count):
        shares[k] *= 1 / total
    return total
