# All that the Newton loop knows of the data.

cdef class Loss(Arena):
    """The weighted sum of log losses as a function of theta, which acts on [X - center, 1].

    A Python subclass, for rows that live elsewhere, sets the public attributes and defines `evaluate` and `hessian`.
    """
    cdef readonly Py_ssize_t width, n_outputs, size
    cdef readonly bint intercept
    cdef public object center, class_totals
    cdef public double[::1] curvatures  # of the intercepts at the last evaluation, if a Python subclass knows them
    cdef public double mean_offset
    cdef public double swing  # the largest change in a row's log curvature between the last two evaluations
    cdef public double pass_work, hessian_work
    cdef public Pulse pulse

    def __init__(self, Py_ssize_t n_features, Py_ssize_t n_outputs, bint intercept, heartbeat=None):
        self.set_shape(n_features, n_outputs, intercept, Pulse(heartbeat))

    cdef set_shape(self, Py_ssize_t n_features, Py_ssize_t n_outputs, bint intercept, Pulse pulse):
        self.width, self.n_outputs, self.intercept, self.pulse = n_features + intercept, n_outputs, intercept, pulse
        self.size, self.curvatures = self.width * n_outputs, None

    cdef int value_and_gradient(self, const double* theta, double* value, double* gradient) except -1 nogil:
        with gil:
            value[0], found = self.evaluate(as_array(theta, (self.width, self.n_outputs)))
            np.asarray(<double[:self.size]> gradient)[:] = found.ravel()
        return self.pulse.beat(self.pass_work)

    cdef int fill_hessian(self, const double* theta, double* out, double draws, double caution) except -1 nogil:
        """The Hessian at theta, where the loss was last evaluated. It may be an estimate from `draws` rows for each
        parameter; returns 1 if it is exact. See `curvature_of` for `caution`, which may be ignored."""
        with gil:
            found = self.hessian(as_array(theta, (self.width, self.n_outputs)))
            np.asarray(<double[:self.size * self.size]> out)[:] = found.ravel()
        return 1

    cdef double intercept_excess(self, const double* gradient, double negligible) noexcept nogil:
        """A bound on what the intercepts alone could gain from the point last evaluated.

        A move of d leaves at least exp(-d) of the curvature, so Newton's estimate holds only for a short one. A model's
        duality gap prices that gain by its own curvature, which rows that an offset makes certain may not have.
        """
        cdef Py_ssize_t k, K = self.n_outputs
        cdef double excess = 0, slope, curvature
        for k in range(K if self.intercept else 0):
            slope = fabs(gradient[self.size - K + k])
            curvature = 1e-300 + self.intercept_curvature(k, slope * max(2, K * slope / negligible))
            excess += slope * slope / curvature if slope < 0.5 * curvature else 1e200
        return excess

    cdef double intercept_curvature(self, Py_ssize_t k, double enough) noexcept nogil:
        """At the last evaluation, or any part of it that is enough."""
        return INFINITY if self.curvatures is None else self.curvatures[k]

    def intercept_curvatures(self):
        return np.array([self.intercept_curvature(k, INFINITY) for k in range(self.n_outputs)])

    cpdef double work_of_hessian(self, double draws) noexcept:
        return self.hessian_work

    def null_model(self):
        """Parameters that use no feature, and their loss in the absence of offsets."""
        cdef cnp.ndarray theta = np.zeros((self.width, self.n_outputs))
        cdef const double* totals = float_values(self.class_totals, max(self.n_outputs, 2))
        return theta, null_parameters(totals, self.n_outputs, self.intercept, self.mean_offset,
                                      <double*> cnp.PyArray_DATA(theta) + self.size - self.n_outputs)

    def coefficients(self, theta):
        """(coef, intercept), which act on X itself."""
        cdef Py_ssize_t j, k, K = self.n_outputs, p = self.width - self.intercept
        cdef cnp.ndarray coef = np.empty((K, p)), intercept = np.zeros(K)
        cdef const double* values = float_values(theta, self.size)
        cdef const double* center = float_values(self.center, p)
        cdef double* rows = <double*> cnp.PyArray_DATA(coef)
        for j in range(p):
            for k in range(K):
                rows[k * p + j] = values[j * K + k]
        for k in range(K if self.intercept else 0):
            (<double*> cnp.PyArray_DATA(intercept))[k] = values[p * K + k] - dot(rows + k * p, center, p)
        return coef, intercept


cdef double null_parameters(const double* totals, Py_ssize_t n_outputs, bint intercept, double mean_offset,
                            double* intercepts) noexcept nogil:
    cdef Py_ssize_t k, n_classes = max(n_outputs, 2)
    cdef double total = 0, loss = 0
    for k in range(n_classes):
        total += totals[k]
    if not intercept:
        return total * log(n_classes)
    for k in range(n_classes):
        loss -= totals[k] * log(totals[k] / total)
    if n_outputs == 1:
        intercepts[0] = log(totals[1] / totals[0]) - mean_offset
    else:
        for k in range(n_outputs):
            intercepts[k] = log(totals[k] / total)
    return loss
