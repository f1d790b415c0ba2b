# L-BFGS steps under a lasso or bounds, for fits in which most coefficients are free.

cdef enum:
    MOST_SPLITS = 30
    MOST_SHIFTS = 60


cdef class ProximalQuasiNewton(LowRankQuasiNewton):
    """With H the inverse Hessian of L-BFGS, the model's minimum is theta - H (gradient + forces), where the forces are
    the slopes of the lasso and the bounds there. They are found by projected gradient steps on the model's dual.

    That needs no form of the Hessian but H, and few steps: only the parameters on a wall have a force in doubt.
    """
    cdef const double* theta
    cdef double* forces
    cdef double* unheld  # where the forces so far would put the parameters
    cdef double* point  # the same, held at the walls
    cdef double* change  # in the forces
    cdef double* response  # H change
    cdef double give  # H is taken for this times the preconditioner's diagonal

    def __init__(self, Loss loss, ridge, sketch, double doubt, lasso, lower, upper):
        LowRankQuasiNewton.__init__(self, loss, ridge, sketch, doubt)
        self.hold_walls(lasso, lower, upper)
        self.forces = self.zeros(5 * self.size)
        self.unheld, self.point = self.forces + self.size, self.forces + 2 * self.size
        self.change, self.response = self.forces + 3 * self.size, self.forces + 4 * self.size

    cdef void respond(self, const double* pulls) noexcept nogil:
        copy(self.response, pulls, self.size)
        self.remove_shifts(self.response)
        self.apply_inverse(self.response)

    cdef void learn(self, const double* move, const double* gradient_change) noexcept nogil:
        copy(self.change, move, self.size)
        copy(self.response, gradient_change, self.size)
        self.remove_shifts(self.change)
        self.remove_shifts(self.response)
        LowRankQuasiNewton.learn(self, self.change, self.response)

    cdef int find_step(self, const double* theta, const double* gradient, double accuracy,
                       double* step) except -1 nogil:
        cdef Py_ssize_t j, size = self.size
        cdef double gain, mismatch, curvature
        self.theta, self.give = theta, self.scale
        for j in range(size):
            self.forces[j], self.unheld[j] = -gradient[j] if j < self.n_penalised else 0.0, theta[j]
        self.split()
        add_scaled(self.forces, 1, self.change, size)
        for j in range(size):
            self.change[j] = gradient[j] + self.forces[j]
        self.respond(self.change)
        add_scaled(self.unheld, -1, self.response, size)
        for _split in range(MOST_SPLITS):
            mismatch, gain = self.split(), 0
            for j in range(size):
                gain += (gradient[j] + self.forces[j]) * (theta[j] - self.unheld[j])
            if not mismatch > 1e-3 * gain:
                break
            self.respond(self.change)
            curvature = dot(self.change, self.response, size) / mismatch
            add_scaled(self.forces, min(1, 1 / curvature), self.change, size)
            add_scaled(self.unheld, -min(1, 1 / curvature), self.response, size)
            self.give *= max(curvature, 0.1)
        for j in range(size):
            step[j] = self.point[j] - theta[j]
        return 0

    cdef double split(self) noexcept nogil:
        """Set `point` and `change`, which takes up what the walls hold back. Returns the square of its size."""
        cdef Py_ssize_t j, feature, K = self.loss.n_outputs
        cdef double mismatch = 0
        cdef const double* scales = &self.scales[0, 0]
        for feature in range(self.n_penalised // K):
            if K == 1:
                self.hold(feature, 0)
            else:
                self.hold_classes(feature * K)
        for j in range(self.n_penalised, self.size):
            self.point[j], self.change[j] = self.unheld[j], 0
        for j in range(self.n_penalised):
            mismatch += (self.change[j] * scales[j]) ** 2
        return self.give * mismatch

    cdef inline double hold(self, Py_ssize_t j, double shift) noexcept nogil:
        """Set entry j of `point` and `change`. Returns the rate at which that force grows with the shift."""
        cdef double give = self.give * (&self.scales[0, 0])[j] ** 2, lasso = self.terms.lasso[j]
        cdef double loose = self.unheld[j] + shift + give * self.forces[j]
        cdef double force = min(max(loose / give, -lasso), lasso)
        cdef double point = loose - give * force if fabs(force) == lasso else 0.0
        if self.terms.lower and not self.terms.lower[j] <= point <= self.terms.upper[j]:
            point = min(max(point, self.terms.lower[j]), self.terms.upper[j])
            force = (loose - point) / give
        self.point[j], self.change[j] = point, force - self.forces[j]
        return 0.0 if fabs(force) == lasso else 1 / give

    cdef void hold_classes(self, Py_ssize_t first) noexcept nogil:
        """The loss does not resist a shift of all classes, so take the one at which the penalty's slopes cancel."""
        cdef Py_ssize_t j, K = self.loss.n_outputs
        cdef double shift = 0, low = -INFINITY, high = INFINITY, leap = 0, slope, size, rate
        cdef double ridge = K * self.terms.ridge[first], mean = sum_of(self.theta + first, K) / K
        for _shift in range(MOST_SHIFTS):
            slope, size, rate = ridge * (mean + shift), fabs(ridge * (mean + shift)), ridge
            for j in range(first, first + K):
                rate += self.hold(j, shift)
                slope += self.forces[j] + self.change[j]
                size += fabs(self.forces[j] + self.change[j])
            if not fabs(slope) > 1e-12 * size:
                break
            low, high = (low, shift) if slope > 0 else (shift, high)
            leap = max(4 * leap, fabs(slope) * self.give * (&self.scales[0, 0])[first] ** 2)
            shift -= slope / rate if rate else copysign(leap, slope)
            if not low < shift < high:
                shift = 0.5 * (low + high)
                if not low < shift < high:
                    break

    cdef double duality_gap(self, const double* theta, const double* gradient, double loss) noexcept nogil:
        """At the residuals of the base class, shrunk until no pull exceeds a lasso that alone holds its parameter.
        By convexity, shrinking them by some share costs at most that share of the loss."""
        cdef Terms terms = self.terms
        cdef Py_ssize_t j
        cdef double largest = 1, pull, best, gap
        if not self.built:
            return INFINITY
        self.balance(gradient, 0, self.n_penalised, self.change)
        for j in range(self.n_penalised):
            pull = self.change[j] = terms.ridge[j] * theta[j] - self.change[j]
            if terms.ridge[j] == 0 and not (terms.lower and isfinite(terms.upper[j] if pull > 0 else terms.lower[j])):
                if terms.lasso[j] == 0:
                    return INFINITY
                largest = max(largest, fabs(pull) / terms.lasso[j])
        gap = 0.5 * self.cost_of_balance(gradient) + (1 - 1 / largest) * loss
        for j in range(self.n_penalised):
            pull = self.change[j] / largest
            best = copysign(max(fabs(pull) - terms.lasso[j] * (1 + 1e-15), 0), pull) / (terms.ridge[j] + 1e-300)
            if terms.lower:
                best = min(max(best, terms.lower[j]), terms.upper[j])
            gap += (theta[j] - best) * (0.5 * terms.ridge[j] * (theta[j] + best) - pull)
            gap += terms.lasso[j] * (fabs(theta[j]) - fabs(best))
        return gap
