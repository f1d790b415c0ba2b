# What the Newton loop asks of a model of the curvature.

cpdef enum Status:
    CONVERGED
    OUT_OF_STEPS
    STALLED  # no step lowers the objective, although the model promises that one would
    NOT_FINITE  # NaN or infinity in X, or overflow
    UNDERFLOW  # a column's squares round to zero
    BAD_START  # the start is above the ceiling

FIRST_DRAWS = 100.0  # rows for each parameter, in a Hessian from a sample

cdef struct Terms:
    # One value a parameter. All but `ridge` are NULL for a smooth problem.
    const double* ridge
    const double* lasso
    const double* lower
    const double* upper


cdef class Model(Arena):
    """A quadratic model of the loss, which knows the penalty too. The caller may edit the terms between solves."""
    cdef readonly Loss loss
    cdef Terms terms
    cdef Py_ssize_t size
    cdef bint built
    cdef bint exact  # the last refresh took the true Hessian of this loss
    cdef double drift  # the sum of the swings since the last refresh
    cdef double age  # steps since the last refresh
    cdef readonly double price  # of a refresh, in passes
    cdef double caution  # of the last refresh; see `curvature_of`
    cdef bint rough  # the solve is only a step towards another
    cdef bint iterative  # steps only approach the model's minimum
    cdef double stumble  # a step cut to less than this calls for a refresh
    cdef double noise  # a gain too small to follow a flat direction for
    cdef double overweight  # the log of how many times over the model may count a row that matters
    cdef bint damped  # the last step's length along some flat direction was set by the damping, and not by the data
    cdef double stiffest  # the largest curvature of one parameter, at the last refresh
    cdef double doubt  # how many times the true excess may exceed the model's estimate

    cdef set_up(self, Loss loss, ridge):
        self.loss, self.size, self.doubt, self.stumble = loss, loss.size, 2, 0.4
        self.terms.ridge = self.borrow(ridge, self.size)

    cdef hold_walls(self, lasso, lower, upper):
        self.terms.lasso = self.borrow(lasso, self.size)
        self.terms.lower, self.terms.upper = self.borrow(lower, self.size), self.borrow(upper, self.size)

    def move_to(self, Loss loss, bint keep, double overweight=0):
        """Go on with a loss of the same shape, and perhaps keep the curvature as an estimate of its own."""
        self.loss, self.exact, self.age, self.built = loss, False, INFINITY, self.built and keep
        self.overweight = overweight
        self.set_price()

    cdef set_price(self):
        pass

    cdef int refresh(self, const double* theta, const double* gradient) except -1 nogil:
        """Rebuild the model at the point last evaluated. Returns a Status."""
        return CONVERGED

    cdef int resume(self) except -1 nogil:
        """Prepare for a solve whose penalty may differ from the last one's."""
        return CONVERGED

    cdef int find_step(self, const double* theta, const double* gradient, double accuracy,
                       double* step) except -1 nogil:
        """Minimise the model; a gain below `accuracy` is not worth more work. `gradient` includes the ridge term."""
        return 0

    cdef void learn(self, const double* move, const double* gradient_change) noexcept nogil:
        pass

    cdef bint sharpen(self) noexcept nogil:
        """A fresh estimate of the Hessian has served badly: spend more on the next, if that is possible."""
        return False

    cdef bint is_near_singular(self) noexcept nogil:
        """Whether it may be, for all that the model knows."""
        return True

    cdef double duality_gap(self, const double* theta, const double* gradient, double loss) noexcept nogil:
        """A true bound on the excess, where the model offers one."""
        return INFINITY

    cdef bint worth_refreshing(self, double behind, double steps_to_go) noexcept nogil:
        """`behind` is the log of how far the decrement has yet to fall."""
        # Pay for a refresh once the steps since the last have cost a fair share of it.
        return self.age >= 0.4 * self.price and steps_to_go > self.price + 2 and (self.drift > 0.2 or not self.exact)


cdef class HessianModel(Model):
    """A model that stores the Hessian, or an estimate of it from a sample of rows."""
    cdef double* hessian
    cdef double draws
    cdef Cholesky cholesky

    cdef set_price(self):
        self.price = (self.loss.work_of_hessian(self.draws) + factor_work(self.size)) / self.loss.pass_work

    @property
    def least_pivot(self):
        """The least share of a feature's curvature that those before it leave, the last of many classes aside."""
        cdef Py_ssize_t j, K = self.loss.n_outputs
        cdef double least = 1
        for j in range(self.cholesky.size - self.loss.intercept * K):
            if K == 1 or j % K < K - 1:
                least = min(least, self.cholesky.pivot_share(j))
        return least

    cdef hold_hessian(self):
        self.hessian, self.cholesky, self.draws = self.zeros(self.size * self.size), Cholesky(self.size), FIRST_DRAWS
        self.set_price()

    cdef int take_hessian(self, const double* theta) except -1 nogil:
        cdef Py_ssize_t j
        cdef double draws = self.draws * (0.25 if self.rough else 1)
        self.exact = self.loss.fill_hessian(theta, self.hessian, draws, self.caution)
        self.stiffest = 0
        for j in range(self.size):
            if not isfinite(self.hessian[j * (self.size + 1)]):
                return NOT_FINITE
            self.stiffest = max(self.stiffest, self.hessian[j * (self.size + 1)])
        return CONVERGED

    cdef bint is_near_singular(self) noexcept nogil:
        return self.iterative or self.cholesky.least_pivot < 1e-12

    cdef bint sharpen(self) noexcept nogil:
        self.draws *= 6
        return self.hessian != NULL


cpdef double factor_work(double size) noexcept nogil:
    return size * size * (size / 60 + 3)
