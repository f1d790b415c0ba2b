# Weights that are never stored, and one row's work on them. Needs vector.pxi.
#
# A weight is soft(z, threshold) / (sigma + ridge). z belongs to the weight, sigma to its feature, and the other two
# to a clock that all share, so a penalty moves every weight without touching any. Schedules have no sigma.
# The average is the same quotient of the four quantities' sums over time. The sum of z is mass * z - z_lag, where each
# change of z adds itself, times the mass so far, to z_lag. The same goes for sigma.

cdef enum Layout:
    DENSE  # a vector holds neighbouring features of one class
    SPARSE  # a vector holds features that a row lists; two classes only
    CLASSES  # a vector holds classes of one feature that a row lists

cdef struct Clock:
    double ridge, threshold
    double mass, ridge_sum, threshold_sum

cdef struct Bank:
    double* z
    double* z_lag  # NULL without averaging
    double* sigma  # NULL under a schedule
    double* sigma_lag
    Py_ssize_t n_features, n_outputs
    Py_ssize_t n_lanes  # the outputs, rounded up to whole vectors; 1 for two classes
    Py_ssize_t step, class_step  # from one feature to the next, and from one class
    Clock clock

cdef struct Row:
    Py_ssize_t count  # zeros follow, in the spare feature, up to a whole vector
    int32_t* columns
    double* values
    double* factors  # scratch for adaptive steps, one an entry, as are the next two
    double* sigmas
    double* inverses  # 1 / (sigma + ridge)
    double label, weight

cdef extern from * nogil:
    """
    #if LANES > 1  /* a loop that is not unrolled first becomes one instruction */
    #  define EACH_LANE(op) _Pragma("GCC unroll 1") for (int i = 0; i < LANES; i++) a[i] = a[i] op b[i] ? a[i] : b[i]
    #else
    #  define EACH_LANE(op) a = a op b ? a : b
    #endif
    static CYTHON_INLINE vec least(vec a, vec b) { EACH_LANE(<); return a; }
    static CYTHON_INLINE vec most(vec a, vec b) { EACH_LANE(>); return a; }
    #if LANES > 1
    typedef double pair __attribute__((vector_size(16), aligned(8)));
    #  define add_pair(cell, change, mass) (*(pair *) (cell) += (change) * (pair) {1, mass})
    #else
    #  define add_pair(cell, change, mass) ((cell)[0] += (change), (cell)[1] += (change) * (mass))
    #endif
    """
    vec least(vec a, vec b)
    vec most(vec a, vec b)
    void add_pair(double* cell, double change, double mass)


cdef inline Py_ssize_t n_vectors(Py_ssize_t count) noexcept nogil:
    return <size_t> (count + LANES - 1) // LANES


cdef inline vec soft(vec z, double threshold) noexcept nogil:
    if threshold == 0:
        return z
    return z - most(least(z, splat(threshold)), splat(-threshold))


cdef inline vec fetch(const double* field, Bank* bank, Row* row, Py_ssize_t k, Layout layout) noexcept nogil:
    """A field's values at the row's entries from k on."""
    cdef double lanes[8]
    cdef int lane
    if layout == DENSE:
        return load(field + k)
    for lane in range(LANES):
        lanes[lane] = field[row.columns[k + lane] * bank.step]
    return load(lanes)


cdef inline void increase(double* field, double* lag, vec change, Bank* bank, Row* row, Py_ssize_t k,
                          Layout layout) noexcept nogil:
    """Add to a field at the row's entries from k on, and to its lag unless that is NULL."""
    cdef double lanes[8]
    cdef double* cell
    cdef int lane
    if layout == DENSE:
        store(field + k, load(field + k) + change)
        if lag != NULL:
            store(lag + k, load(lag + k) + change * bank.clock.mass)
        return
    store(lanes, change)
    for lane in range(LANES):
        cell = field + row.columns[k + lane] * bank.step
        if lag == NULL:
            cell[0] += lanes[lane]
        else:  # it is the next cell
            add_pair(cell, lanes[lane], bank.clock.mass)


cdef inline vec score(Bank* bank, Row* row, Py_ssize_t first_class, Layout layout, bint adaptive) noexcept nogil:
    """A vector that sums to one class's margin, or for CLASSES the margins from that class on."""
    cdef const double* factors = row.factors if adaptive else row.values
    cdef const double* own = bank.z + first_class * bank.class_step
    cdef vec total = splat(0), other = splat(0), held, z
    cdef Py_ssize_t k = 0
    while k < row.count:
        held = other  # two sums in turn halve the wait for each addition
        if layout == CLASSES:
            z = load(own + row.columns[k] * bank.step)
            other = total + soft(z, bank.clock.threshold) * factors[k]
            k += 1
        else:
            other = total + soft(fetch(own, bank, row, k, layout), bank.clock.threshold) * load(factors + k)
            k += LANES
        total = held
    if adaptive:
        return total + other
    return (total + other) * (1 / bank.clock.ridge)


cdef inline void move(Bank* bank, Row* row, const double* residuals, double step, Layout layout,
                      bint adaptive) noexcept nogil:
    """z -= step * outer(x, residuals). If adaptive, also z += soft(z) * factors."""
    cdef Py_ssize_t k = 0, at, first_class
    cdef double pull
    cdef vec change
    for first_class in range(0 if layout == CLASSES else bank.n_outputs):
        k, at, pull = 0, first_class * bank.class_step, -step * residuals[first_class]
        while k < row.count:
            change = load(row.values + k) * pull
            if adaptive:
                change += soft(fetch(bank.z + at, bank, row, k, layout), bank.clock.threshold) * load(row.factors + k)
            increase(bank.z + at, bank.z_lag + at if bank.z_lag != NULL else NULL, change, bank, row, k, layout)
            k += LANES
    while layout == CLASSES and k < row.count:
        first_class, pull = 0, -step * row.values[k]
        while first_class < bank.n_lanes:
            at = row.columns[k] * bank.step + first_class
            change = load(residuals + first_class) * pull
            if adaptive:
                change += soft(load(bank.z + at), bank.clock.threshold) * row.factors[k]
            increase(bank.z, bank.z_lag, change, bank, row, at, DENSE)
            first_class += LANES
        k += 1


cdef inline void record(Clock* clock, double mass) noexcept nogil:
    """Count the present weights in the average, each in proportion to mass * (sigma + ridge)."""
    clock.mass += mass
    clock.ridge_sum += mass * clock.ridge
    clock.threshold_sum += mass * clock.threshold


cdef Clock folded(Bank bank, double decay) noexcept nogil:
    """Multiply the weights by `decay` and restart the ridge at 1, before it outgrows the precision. Schedules only."""
    cdef double scale = decay / bank.clock.ridge
    cdef Py_ssize_t j, k, at
    for j in range(bank.n_features):
        for k in range(bank.n_outputs):
            at = j * bank.step + k * bank.class_step
            if bank.z_lag != NULL:
                bank.z_lag[at] -= bank.clock.mass * bank.z[at]
            bank.z[at] *= scale
    bank.clock.threshold *= scale
    bank.clock.ridge, bank.clock.mass = 1, 0
    return bank.clock


cdef inline void read_feature(Bank* bank, Py_ssize_t feature, bint averaged, double* out) noexcept nogil:
    """One feature's weights, or their averages."""
    cdef Py_ssize_t k, at = feature * bank.step
    cdef double threshold = bank.clock.threshold_sum if averaged else bank.clock.threshold
    cdef double z, total = bank.clock.ridge_sum if averaged else bank.clock.ridge
    if bank.sigma != NULL:
        total += max(bank.clock.mass * bank.sigma[at] - bank.sigma_lag[at], 0.0) if averaged else bank.sigma[at]
    for k in range(bank.n_outputs):
        z = bank.clock.mass * bank.z[at] - bank.z_lag[at] if averaged else bank.z[at]
        out[k] = (z - max(min(z, threshold), -threshold)) / total
        at += bank.class_step
