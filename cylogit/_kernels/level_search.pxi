# A loss's minimum, and the ends of its profile intervals, from a point where its curvature is roughly known.
#
# It is quick and gives up easily: the caller has slower methods for an outlier's wall and the like.

cdef const int MOST_SEARCH_STEPS = 100
cdef const int MOST_HALVINGS = 10
cdef const double LEAST_LENGTH = 1e-18  # of a step, squared, in standard errors


cdef class LevelSearch(Arena):
    """BFGS over origin + place @ axes, for axes along which the Hessian at the origin is near the identity."""
    cdef Loss loss
    cdef Py_ssize_t rank
    cdef double start_value
    cdef readonly double value  # at the last place evaluated
    cdef double* origin
    cdef double* axes
    cdef double* theta
    cdef double* gradient
    cdef double* inverse  # of the model's Hessian; it and the vectors below are in the coordinates of the axes
    cdef double* start_slope
    cdef double* place
    cdef double* slope
    cdef double* step
    cdef double* change
    cdef double* spare

    def __init__(self, Loss loss, origin, axes):
        cdef Py_ssize_t rank = len(axes)
        self.loss, self.rank = loss, rank
        self.origin, self.axes = self.borrow(origin, loss.size), self.borrow(axes, rank * loss.size)
        self.theta, self.gradient, self.inverse = self.zeros(loss.size), self.zeros(loss.size), self.zeros(rank * rank)
        self.start_slope, self.place, self.slope = self.zeros(rank), self.zeros(rank), self.zeros(rank)
        self.step, self.change, self.spare = self.zeros(rank), self.zeros(rank), self.zeros(rank)
        with nogil:
            self.evaluate(self.start_slope)
        self.start_value = self.value

    def descend(self, double most_drift=INFINITY):
        """The place of least loss and True; or, once the curvature has drifted that far, a lower place and False.

        The place is None if the search fails.
        """
        cdef int status
        with nogil:
            status = self.run(NULL, 0, 0, most_drift)
        return None if status == STALLED else as_array(self.place, self.rank), status == CONVERGED

    def reaches(self, const double[:, ::1] pulls, double rise):
        """For each pull, the greatest pull . place at which the loss is `rise` above the origin's, or NaN."""
        cdef double[::1] found = np.full(pulls.shape[0], np.nan)
        cdef Py_ssize_t i
        if pulls.shape[1] != self.rank:
            raise ValueError(f"Expected pulls of length {self.rank}.")
        with nogil:
            for i in range(pulls.shape[0]):
                # An error in the place enters the reach as its square.
                if self.run(&pulls[i, 0], rise, 1e-8, INFINITY) == CONVERGED:
                    found[i] = dot(&pulls[i, 0], self.place, self.rank)
        return found.base

    cdef int run(self, const double* pull, double rise, double tol, double most_drift) except -1 nogil:
        """Each step goes to where the model is `rise` higher and its slope is a multiple of the pull, as in Venzon and
        Moolgavkar (1988); with no pull, to its minimum. Returns a Status."""
        cdef Py_ssize_t i, n_steps, rank = self.rank
        cdef double multiple, room, allowance = 0, length, swing = INFINITY, drift = 0
        clear(self.place, rank)
        clear(self.inverse, rank * rank)
        for i in range(rank):
            self.inverse[i * (rank + 1)] = 1
        copy(self.slope, self.start_slope, rank)
        self.value = self.start_value
        for n_steps in range(MOST_SEARCH_STEPS if isfinite(self.value) else 0):
            self.apply_inverse(self.slope, -1, self.step)
            if pull:
                self.apply_inverse(pull, 1, self.spare)
                room = self.start_value + rise - self.value
                multiple = sqrt((2 * room - dot(self.slope, self.step, rank)) / dot(pull, self.spare, rank))
                add_scaled(self.step, multiple, self.spare, rank)
                allowance = multiple * dot(pull, self.step, rank)
            length = allowance - dot(self.slope, self.step, rank)
            # As in `Newton`, a short step is not enough: the curvature may have fallen by exp(drift), or be about to.
            if length < max(tol * exp(-drift), LEAST_LENGTH) and swing < CALM / 4:
                add_scaled(self.place, 1, self.step, rank)
                return CONVERGED
            if not (isfinite(length) and self.advance(allowance)):
                return STALLED
            swing = self.loss.swing
            drift += swing
            if drift > most_drift and n_steps >= 2:
                return OUT_OF_STEPS
            self.learn()
        return STALLED

    cdef int advance(self, double allowance) except -1 nogil:
        """Take as much of the step as raises the loss by less than that share of the allowance."""
        cdef Py_ssize_t i
        cdef double before = self.value + ROUNDING * fabs(self.value) + 1e-8
        add_scaled(self.place, 1, self.step, self.rank)
        for _ in range(MOST_HALVINGS):
            self.evaluate(self.change)
            if self.value <= before + allowance:
                for i in range(self.rank):
                    self.slope[i], self.change[i] = self.change[i], self.change[i] - self.slope[i]
                return True
            allowance /= 2
            for i in range(self.rank):
                self.step[i] /= 2
                self.place[i] -= self.step[i]
        return False

    cdef void learn(self) noexcept nogil:
        cdef Py_ssize_t i, rank = self.rank
        cdef double bend = dot(self.step, self.change, rank), stretch
        if bend > 0:
            self.apply_inverse(self.change, 1 / bend, self.spare)
            stretch = (1 + dot(self.change, self.spare, rank)) / bend
            for i in range(rank):
                add_scaled(self.inverse + i * rank, stretch * self.step[i] - self.spare[i], self.step, rank)
                add_scaled(self.inverse + i * rank, -self.step[i], self.spare, rank)

    cdef void apply_inverse(self, const double* vector, double scale, double* out) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.rank):
            out[i] = scale * dot(self.inverse + i * self.rank, vector, self.rank)

    cdef int evaluate(self, double* slope) except -1 nogil:
        """The value and the slope at the place."""
        cdef Py_ssize_t i, size = self.loss.size
        copy(self.theta, self.origin, size)
        for i in range(self.rank):
            add_scaled(self.theta, self.place[i], self.axes + i * size, size)
        self.loss.value_and_gradient(self.theta, &self.value, self.gradient)
        for i in range(self.rank):
            slope[i] = dot(self.axes + i * size, self.gradient, size)
        return 0
