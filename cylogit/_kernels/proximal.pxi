# Steps under a lasso or bounds. Coordinate descent finds which parameters are free and their signs; a linear solve on
# that face then removes what coordinate descent is slow at, correlated columns.

cdef enum:
    MOST_ROUNDS = 40


cdef class Proximal(HessianModel):
    """Minimises gradient' step + step' (H + ridge) step / 2 + lasso |theta + step| within bounds, with H stored.

    It reaches H only through a state that is linear in the step, so a subclass need not store it.
    """
    cdef double* state
    cdef double* trial_state
    cdef Py_ssize_t state_size
    cdef double* diagonal
    cdef double* stiffness  # added to H's diagonal: the ridge, and any damping
    cdef double* point  # theta + step
    cdef double* slopes  # these four have one entry for each parameter of the face
    cdef double* direction
    cdef double* change
    cdef double* product
    cdef Py_ssize_t* face
    cdef Py_ssize_t* candidates  # the parameters that may move
    cdef Py_ssize_t* factored  # the face that the Cholesky factor is of
    cdef Py_ssize_t n_face, n_candidates, n_factored
    cdef const double* theta
    cdef const double* gradient
    cdef double accuracy, gained  # asked of the step in progress, and its gain so far
    cdef double sweep_work
    cdef bint is_factor_fresh  # it is of this step's H
    cdef bint is_direct  # the last direction came from the factor alone

    def __init__(self, Loss loss, ridge, lasso, lower, upper):
        cdef Py_ssize_t j
        self.set_up(loss, ridge)
        self.hold_walls(lasso, lower, upper)
        self.hold_hessian()
        self.hold_vectors(self.size)
        self.sweep_work = 0.2 * self.size * self.size
        self.stiffness, self.n_candidates = <double*> self.terms.ridge, self.size
        for j in range(self.size):
            self.candidates[j] = j

    cdef hold_vectors(self, Py_ssize_t state_size):
        cdef Py_ssize_t size = self.size
        self.state_size, self.state, self.trial_state = state_size, self.zeros(state_size), self.zeros(state_size)
        self.diagonal = self.zeros(9 * size)
        self.point, self.slopes = self.diagonal + size, self.diagonal + 2 * size
        self.direction, self.change = self.diagonal + 3 * size, self.diagonal + 4 * size
        self.product, self.face = self.diagonal + 5 * size, <Py_ssize_t*> (self.diagonal + 6 * size)
        self.factored, self.candidates = self.face + size, self.face + 2 * size

    cdef void push(self, Py_ssize_t j, double amount) noexcept nogil:
        """Add `amount` to entry j of the step that the state stands for."""
        add_scaled(self.state, amount, self.hessian + j * self.size, self.size)

    cdef double pull(self, Py_ssize_t j) noexcept nogil:
        """Entry j of H step."""
        return self.state[j]

    cdef void pull_face(self, double* out) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_face):
            out[i] = self.state[self.face[i]]

    cdef double push_face(self, const double* vector, double* out) noexcept nogil:
        """Make trial_state that of a step on the face. Returns vector' H vector; `out` is NULL or takes H vector."""
        cdef Py_ssize_t i
        cdef double energy = 0
        clear(self.trial_state, self.size)
        for i in range(self.n_face):
            add_scaled(self.trial_state, vector[i], self.hessian + self.face[i] * self.size, self.size)
        for i in range(self.n_face):
            energy += vector[i] * self.trial_state[self.face[i]]
            if out:
                out[i] = self.trial_state[self.face[i]]
        return energy

    cdef double diagonal_at(self, Py_ssize_t j) noexcept nogil:
        return self.hessian[j * (self.size + 1)]

    cdef int refresh(self, const double* theta, const double* gradient) except -1 nogil:
        cdef int status = self.take_hessian(theta)
        cdef Py_ssize_t j
        for j in range(self.size):  # rounding can leave H indefinite, and descent would find where
            self.hessian[j * (self.size + 1)] *= 1 + 1e-14
        return status

    cdef void learn(self, const double* move, const double* gradient_change) noexcept nogil:
        """The BFGS update of H."""
        cdef Py_ssize_t j, size = self.size
        cdef double expected, observed
        for j in range(size):
            self.change[j] = gradient_change[j] - self.terms.ridge[j] * move[j]
            self.product[j] = dot(self.hessian + j * size, move, size)
        expected, observed = dot(self.product, move, size), dot(self.change, move, size)
        if expected > 1e-200 and 1e-2 * expected < observed < 1e4 * expected:
            for j in range(size):
                add_scaled(self.hessian + j * size, self.change[j] / observed, self.change, size)
                add_scaled(self.hessian + j * size, -self.product[j] / expected, self.product, size)

    cdef int find_step(self, const double* theta, const double* gradient, double accuracy,
                       double* step) except -1 nogil:
        cdef Py_ssize_t j
        self.theta, self.gradient, self.accuracy, self.gained = theta, gradient, accuracy, 0
        self.is_factor_fresh = False
        copy(self.point, theta, self.size)
        clear(self.state, self.state_size)
        self.minimise_model()
        for j in range(self.size):
            step[j] = self.point[j] - theta[j]
        return 0

    cdef int minimise_model(self) except -1 nogil:
        cdef double gain
        cdef bint solved = False
        cdef int _round
        for _round in range(MOST_ROUNDS):
            gain = self.descend(self.candidates, self.n_candidates) + self.shift_classes()
            # A parameter that has barely entered may gain much more once a near copy of its column gives way.
            if gain == 0 or (solved and gain <= self.negligible(self.gained) and not self.face_has_grown()):
                break
            if gain > 0.3 * self.accuracy:
                self.descend_while_quick(gain, 0.4)
            solved = self.settle_face()
        return 0

    cdef int settle_face(self) except -1 nogil:
        """Solve face after face as parameters stop at their walls, for as long as one factor serves."""
        cdef Py_ssize_t _attempt
        for _attempt in range(self.size):
            self.list_face()
            if self.solve_face():
                return 1
            if not self.is_direct:
                break
        return 0

    cdef bint face_has_grown(self) noexcept nogil:
        cdef Py_ssize_t i, n_before = self.n_face, n_kept = 0
        for i in range(n_before):
            n_kept += self.is_free(self.face[i])
        self.list_face()
        return self.n_face > n_kept

    cdef bint descend_while_quick(self, double gain, double slow_rate) noexcept nogil:
        """True if the gains dwindled to nothing without slowing down."""
        cdef double last
        cdef int _sweep
        for _sweep in range(10):
            self.list_face()
            last, gain = gain, self.descend(self.face, self.n_face)
            if gain > slow_rate * last:
                return False
            if gain <= self.negligible(self.gained):
                return True
        return False

    cdef double shift_classes(self) noexcept nogil:
        """Adding one number to all classes of a feature changes only the penalty. Descent would creep that way."""
        cdef Py_ssize_t feature, K = self.loss.n_outputs
        cdef double gain = 0
        for feature in range(self.loss.width if K > 1 else 0):
            gain += self.shift_feature(feature * K, K, 1) + self.shift_feature(feature * K, K, -1)
        self.gained += gain
        return gain

    cdef double shift_feature(self, Py_ssize_t first, Py_ssize_t K, double way) noexcept nogil:
        """Go from kink to kink while the penalty falls."""
        cdef double* values = self.point + first
        cdef double lasso = self.terms.lasso[first], gain = 0, slope, room, value
        cdef Py_ssize_t k, n_behind
        while lasso > 0 or self.terms.ridge[first] > 0:
            slope, room, n_behind = 0, INFINITY, 0
            for k in range(K):
                value = way * values[k]
                slope += way * (self.terms.ridge[first] * self.theta[first + k] + self.restoring(first + k))
                if value < 0 and lasso > 0:
                    room, n_behind = min(room, -value), n_behind + 1
                if self.terms.lower:
                    room = min(room, (self.terms.upper[first] if way > 0 else -self.terms.lower[first]) - value)
            slope += lasso * (K - 2 * n_behind)
            if (2 * n_behind < K and lasso > 0) or slope >= 0 or room <= 0:
                break
            value = min(room, -slope / (sum_of(self.stiffness + first, K) + 1e-300))
            self.shift(first, way * value)
            gain -= 0.5 * slope * value
            if value < room or self.terms.lower:
                break
        return gain

    cdef void shift(self, Py_ssize_t first, double amount) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.loss.n_outputs):
            self.point[first + k] += amount

    cdef double negligible(self, double total) noexcept nogil:
        return 1e-5 * total

    cdef inline double restoring(self, Py_ssize_t j) noexcept nogil:
        return self.stiffness[j] * (self.point[j] - self.theta[j])

    cdef inline double downhill(self, Py_ssize_t j, double value, double slope) noexcept nogil:
        """The steepest fall of the objective from this value of parameter j, where the smooth part has this slope."""
        cdef double lasso = self.terms.lasso[j]
        cdef double rising = -slope - (lasso if value >= 0 else -lasso)
        cdef double falling = slope - (lasso if value <= 0 else -lasso)
        if self.terms.lower:
            rising, falling = rising * (value < self.terms.upper[j]), falling * (value > self.terms.lower[j])
        return max(rising, falling, 0.0)

    cdef double descend(self, const Py_ssize_t* which, Py_ssize_t count) noexcept nogil:
        """One sweep of coordinate descent. Returns a lower bound on the model's fall; `change` takes its parts."""
        cdef Py_ssize_t i
        cdef double gain = 0
        for i in range(count):
            self.change[i] = self.move_one(which[i])
            gain += self.change[i]
        self.gained += gain
        return gain

    cdef double move_one(self, Py_ssize_t j) noexcept nogil:
        cdef double old = self.point[j], lasso = self.terms.lasso[j], curvature, new
        cdef double slope = self.gradient[j] + self.pull(j) + self.restoring(j)
        if old == 0 and fabs(slope) <= lasso:
            return 0
        curvature = self.diagonal_at(j) + self.stiffness[j] + 1e-300
        new = old - (slope + lasso) / curvature
        if new < 0:
            new = min(old - (slope - lasso) / curvature, 0)
        if self.terms.lower:
            new = min(max(new, self.terms.lower[j]), self.terms.upper[j])
        if new == old or not fabs(new) < 1e250:
            return 0
        self.push(j, new - old)
        self.point[j] = new
        return 0.5 * curvature * (new - old) * (new - old)

    cdef inline bint is_free(self, Py_ssize_t j) noexcept nogil:
        """Neither held at zero nor at a bound."""
        return (self.point[j] != 0 or self.terms.lasso[j] == 0) and (
            not self.terms.lower or self.terms.lower[j] < self.point[j] < self.terms.upper[j])

    cdef void list_face(self) noexcept nogil:
        cdef Py_ssize_t i
        self.n_face = 0
        for i in range(self.n_candidates):
            self.face[self.n_face] = self.candidates[i]
            self.n_face += self.is_free(self.candidates[i])

    cdef double multiply(self, const double* vector, double* out) noexcept nogil:
        """As `push_face`, with the stiffness added to H."""
        cdef Py_ssize_t i
        cdef double energy = self.push_face(vector, out), force
        for i in range(self.n_face):
            force = self.stiffness[self.face[i]] * vector[i]
            energy += force * vector[i]
            if out:
                out[i] += force
        return energy

    cdef int face_direction(self) except -1 nogil:
        """Solve (H + ridge) direction = -slopes on the face. Returns 1 if the direction is known to be flat."""
        if self.is_factor_fresh:
            self.shrink_factor()
        if not (self.is_factor_fresh and self.n_factored == self.n_face):
            self.factor_face(self.hessian, self.size, self.face, self.stiffness)
        self.is_direct = True
        return self.solve_with_factor()

    cdef int factor_face(self, const double* matrix, Py_ssize_t pitch, const Py_ssize_t* chosen,
                         const double* ridge) except -1 nogil:
        self.n_factored = self.n_face if self.cholesky.factor(matrix, pitch, chosen, self.n_face, ridge) else 0
        self.is_factor_fresh = True
        memcpy(self.factored, self.face, self.n_face * sizeof(Py_ssize_t))
        return self.loss.pulse.beat(factor_work(self.n_face))

    cdef void shrink_factor(self) noexcept nogil:
        """Take the parameters that have left the face out of the factor, or drop it if they are many."""
        cdef Py_ssize_t i, kept = 0
        for i in range(self.n_factored):
            kept += self.is_free(self.factored[i])
        if self.n_factored - kept > 1 + kept // 16:
            self.n_factored = 0
        kept = 0
        for i in range(self.n_factored):
            if self.is_free(self.factored[i]):
                self.factored[kept], kept = self.factored[i], kept + 1
            else:
                self.cholesky.remove(kept)
        self.n_factored = kept

    cdef bint solve_with_factor(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_face):
            self.direction[i] = -self.slopes[i] if self.n_factored else 0.0
        if self.n_factored:
            self.cholesky.solve(self.direction, self.noise)
        return self.n_factored and self.cholesky.ran_flat

    cdef double wall(self, Py_ssize_t i) noexcept nogil:
        """Where the face ends for its parameter i, along the direction."""
        cdef Py_ssize_t j = self.face[i]
        cdef bint rising = self.direction[i] > 0
        cdef double end = INFINITY if rising else -INFINITY
        if self.terms.lower:
            end = self.terms.upper[j] if rising else self.terms.lower[j]
        if self.terms.lasso[j] > 0 and (self.point[j] < 0) == rising:
            end = min(end, 0) if rising else max(end, 0)
        return end

    cdef double reach(self, Py_ssize_t i) noexcept nogil:
        return (self.wall(i) - self.point[self.face[i]]) / self.direction[i] if self.direction[i] != 0 else INFINITY

    cdef int solve_face(self) except -1 nogil:
        """Move towards the face's minimum, stopping parameters at its walls. Returns 1 if nothing is left to gain."""
        cdef Py_ssize_t i, j
        cdef double length = 1, first_wall = 1, gain
        self.loss.pulse.beat(4 * self.sweep_work)
        self.pull_face(self.slopes)
        for i in range(self.n_face):
            j = self.face[i]
            self.slopes[i] += self.gradient[j] + self.restoring(j) + copysign(self.terms.lasso[j], self.point[j])
        cdef bint is_flat = self.face_direction()
        for i in range(self.n_face):
            first_wall = min(first_wall, self.reach(i))
        self.damped |= is_flat and first_wall == 1
        if is_flat:  # stopping some parameters and not others would leave the flat direction far behind
            length = first_wall
        while True:
            for i in range(self.n_face):
                self.change[i] = min(length, self.reach(i)) * self.direction[i]
            gain = -dot(self.slopes, self.change, self.n_face) - 0.5 * self.multiply(self.change, NULL)
            if gain > 0 or length <= first_wall:
                break
            length = max(0.3 * length, first_wall) if length > 0.02 else first_wall
        if not gain > 0:
            return 1
        for i in range(self.n_face):
            j = self.face[i]
            self.point[j] = self.wall(i) if self.reach(i) <= length else self.point[j] + self.change[i]
        add_scaled(self.state, 1, self.trial_state, self.state_size)
        self.gained += gain
        return first_wall == 1 or -dot(self.slopes, self.direction, self.n_face) <= 2 * (
            gain + self.negligible(self.gained))
