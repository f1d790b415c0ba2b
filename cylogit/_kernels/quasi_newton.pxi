# Steps for smooth problems: L-BFGS on top of a preconditioner, which is the Hessian itself when that is affordable.

cdef enum:
    MOST_PAIRS = 20


cdef class QuasiNewton(HessianModel):
    """Corrects a Cholesky factor of the Hessian with the steps taken since it was made."""
    cdef double* moves
    cdef double* changes
    cdef double* spare
    cdef double inverse_products[MOST_PAIRS]
    cdef Py_ssize_t capacity, n_pairs
    cdef double scale

    def __init__(self, Loss loss, ridge):
        self.set_up(loss, ridge)
        self.hold_hessian()
        self.hold_pairs(10)

    cdef hold_pairs(self, Py_ssize_t capacity):
        self.capacity = capacity
        self.moves = self.zeros((2 * capacity + 1) * self.size)
        self.changes, self.spare = self.moves + capacity * self.size, self.moves + 2 * capacity * self.size

    cdef int refresh(self, const double* theta, const double* gradient) except -1 nogil:
        cdef int status = self.take_hessian(theta)
        return self.resume() if status == CONVERGED else status

    cdef int resume(self) except -1 nogil:
        self.n_pairs, self.scale = 0, 1
        return CONVERGED if self.cholesky.factor(self.hessian, self.size, NULL, self.size,
                                                 self.terms.ridge) else NOT_FINITE

    cdef double duality_gap(self, const double* theta, const double* gradient, double loss) noexcept nogil:
        """As in the subclass, for two classes. Under a strong ridge it closes well before the steps grow calm."""
        cdef Py_ssize_t j, last = self.size - self.loss.intercept
        cdef double gap = 0, shift = 0, slope
        if not self.built or self.loss.n_outputs > 1:
            return INFINITY
        if self.loss.intercept:
            shift = gradient[last] / self.hessian[last * (self.size + 1)]
            gap = 4 * shift * gradient[last]
        for j in range(last):
            slope = gradient[j] - shift * self.hessian[(self.size - 1) * self.size + j]
            gap += slope * slope / self.terms.ridge[j] if self.terms.ridge[j] > 0 else INFINITY
        return 0.5 * gap

    cdef void precondition(self, double* values) noexcept nogil:
        self.cholesky.solve(values, self.noise)
        self.damped = self.cholesky.ran_flat

    cdef int find_step(self, const double* theta, const double* gradient, double accuracy,
                       double* step) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            step[j] = -gradient[j]
        self.apply_inverse(step)
        return 0

    cdef void apply_inverse(self, double* values) noexcept nogil:
        cdef double shares[MOST_PAIRS]
        cdef Py_ssize_t j, pair, slot, size = self.size, oldest = max(0, self.n_pairs - self.capacity)
        for pair in range(self.n_pairs - 1, oldest - 1, -1):
            slot = pair % self.capacity
            shares[slot] = self.inverse_products[slot] * dot(self.moves + slot * size, values, size)
            add_scaled(values, -shares[slot], self.changes + slot * size, size)
        self.precondition(values)
        for j in range(size):
            values[j] *= self.scale
        for pair in range(oldest, self.n_pairs):
            slot = pair % self.capacity
            shares[slot] -= self.inverse_products[slot] * dot(self.changes + slot * size, values, size)
            add_scaled(values, shares[slot], self.moves + slot * size, size)

    cdef void learn(self, const double* move, const double* gradient_change) noexcept nogil:
        cdef Py_ssize_t slot = self.n_pairs % self.capacity, size = self.size
        cdef double product = dot(move, gradient_change, size)
        if product > 1e-290 and self.rescale(gradient_change, product):
            copy(self.moves + slot * size, move, size)
            copy(self.changes + slot * size, gradient_change, size)
            self.inverse_products[slot] = 1 / product
            self.n_pairs += 1

    cdef bint rescale(self, const double* gradient_change, double product) noexcept nogil:
        """Fit the preconditioner's overall size to a pair."""
        copy(self.spare, gradient_change, self.size)
        self.precondition(self.spare)
        cdef double length = dot(self.spare, gradient_change, self.size)
        if not length > 1e-290:
            return False
        # One badly modelled direction must not shrink the steps, and so the estimated excess, in all the others.
        self.scale = max(product / length, 1.0 if self.hessian else 0.0)
        return True


cdef class LowRankQuasiNewton(QuasiNewton):
    """For problems whose Hessian is too large or too dear.

    `sketch(ridge)` returns (means, scales, features, basis, gains) at the point last evaluated. With T the map that
    centers the columns on their means and S = diag(scales), the preconditioner is
    T S (I + basis' diag(gains) basis) S T', where each row of the basis has one entry for each of the listed features
    and serves all outputs.
    """
    cdef object sketch
    cdef const double[:, ::1] means, scales, basis
    cdef const double[::1] gains
    cdef const Py_ssize_t[::1] features
    cdef double[:, ::1] gathered
    cdef Py_ssize_t n_penalised
    cdef double patience
    cdef bint is_due  # the next refresh is routine

    def __init__(self, Loss loss, ridge, sketch, double doubt):
        self.set_up(loss, ridge)
        self.hold_pairs(max(4, min(MOST_PAIRS, <Py_ssize_t> (loss.pass_work / loss.size / 12))))
        self.sketch, self.price, self.patience, self.doubt, self.stumble = sketch, 4, 4, doubt, 1e-30
        self.iterative = True
        self.n_penalised = loss.size - loss.intercept * loss.n_outputs

    cdef set_price(self):
        pass

    cdef int resume(self) except -1 nogil:
        self.n_pairs, self.scale = 0, 1
        return CONVERGED

    cdef bint worth_refreshing(self, double behind, double steps_to_go) noexcept nogil:
        self.is_due = self.drift > 1 and (self.age >= self.patience and (behind > 6 or self.age > 30)
                                          or self.age > 5 and behind < -12)
        return self.is_due

    cdef int refresh(self, const double* theta, const double* gradient) except -1 nogil:
        cdef Py_ssize_t slot
        with gil:
            self.means, self.scales, self.features, self.basis, self.gains = self.sketch(
                np.asarray(<double[:self.loss.width, :self.loss.n_outputs]> <double*> self.terms.ridge))
            self.gathered = np.empty((2, self.basis.shape[1]))
            least = np.min(self.scales)
            if not (np.isfinite(self.means).all() and least > 0):
                return NOT_FINITE
            self.stiffest = min(1 / least, 1e150) ** 2
        self.patience, self.caution = 2 * self.patience, 0
        if not self.is_due:  # the pairs have led nowhere
            return self.resume()
        self.is_due, slot = False, (self.n_pairs - 1) % self.capacity
        if self.n_pairs:
            self.rescale(self.changes + slot * self.size, 1 / self.inverse_products[slot])
        return CONVERGED

    cdef void precondition(self, double* values) noexcept nogil:
        cdef Py_ssize_t j, k, r, K = self.loss.n_outputs, count = self.basis.shape[1]
        cdef const double* means = &self.means[0, 0]
        cdef const double* scales = &self.scales[0, 0]
        cdef double* intercepts = values + self.n_penalised
        if self.loss.intercept:
            for k in range(K):
                if K == 1:
                    add_scaled(values, -intercepts[0], means, self.n_penalised)
                else:
                    for j in range(self.loss.width - 1):
                        values[j * K + k] -= intercepts[k] * means[j * K + k]
        for j in range(self.size):
            values[j] *= scales[j]
        for k in range(K if self.basis.shape[0] else 0):
            for j in range(count):
                self.gathered[0, j] = self.gathered[1, j] = values[self.features[j] * K + k]
            for r in range(self.basis.shape[0]):
                add_scaled(&self.gathered[1, 0], self.gains[r] * dot(&self.basis[r, 0], &self.gathered[0, 0], count),
                           &self.basis[r, 0], count)
            for j in range(count):
                values[self.features[j] * K + k] = self.gathered[1, j]
        for j in range(self.size):
            values[j] *= scales[j]
        if self.loss.intercept:
            for k in range(K):
                if K == 1:
                    intercepts[0] -= dot(values, means, self.n_penalised)
                else:
                    for j in range(self.loss.width - 1):
                        intercepts[k] -= values[j * K + k] * means[j * K + k]
        self.remove_shifts(values)

    cdef void remove_shifts(self, double* values) noexcept nogil:
        """A shift of all classes has no curvature but the ridge's, so it would be slow to undo: never make one."""
        cdef Py_ssize_t j, k, K = self.loss.n_outputs
        cdef double shift
        for j in range(self.loss.width if K > 1 else 0):
            shift = sum_of(values + j * K, K) / K
            for k in range(K):
                values[j * K + k] -= shift

    cdef double duality_gap(self, const double* theta, const double* gradient, double loss) noexcept nogil:
        """|gradient|^2 / (2 ridge), at residuals shifted along the curvature until the intercepts' gradient is 0.

        The ridge counts as at least the share of a column's curvature that a stored Hessian could not resolve either.
        """
        cdef Py_ssize_t j, first = 0, count
        cdef double terms[BATCH]
        cdef double weight, share = 1e-13 * exp(-min(self.drift, 20))
        if not self.built:
            return INFINITY
        cdef const double* scales = &self.scales[0, 0]
        cdef const double* ridge = self.terms.ridge
        cdef double gap = self.cost_of_balance(gradient)
        while first < self.n_penalised:
            count = min(BATCH, self.n_penalised - first)
            self.balance(gradient, first, count, terms)
            for j in range(first, first + count):
                weight = scales[j] * scales[j]
                weight = weight / (ridge[j] * weight + share)
                terms[j - first] = terms[j - first] * terms[j - first] * weight if ridge[j] > 0 else INFINITY
            gap += sum_of(terms, count)
            first += count
        return 0.5 * gap

    cdef void balance(self, const double* gradient, Py_ssize_t first, Py_ssize_t count, double* out) noexcept nogil:
        """Some entries of the gradient, at the shifted residuals."""
        cdef Py_ssize_t j, K = self.loss.n_outputs
        cdef const double* means = &self.means[0, 0] + first
        for j in range(count):
            out[j] = gradient[self.n_penalised + (0 if K == 1 else (first + j) % K)] if self.loss.intercept else 0
        for j in range(count):
            out[j] = gradient[first + j] - out[j] * means[j]

    cdef double cost_of_balance(self, const double* gradient) noexcept nogil:
        """Twice what that shift adds to the gap, with room for the scales to be stale."""
        cdef Py_ssize_t j
        cdef double cost = 0
        for j in range(self.n_penalised, self.size):
            cost += 4 * (gradient[j] * (&self.scales[0, 0])[j]) ** 2
        return cost
