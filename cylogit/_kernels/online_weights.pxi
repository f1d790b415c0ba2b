# Weights that are never stored, and one row's work on them. Needs vector.pxi.
#
# A weight is soft(z, threshold) / (sigma + ridge). z belongs to the weight, sigma to its feature, and the other two
# to a clock that all share, so a penalty moves every weight without touching any. Schedules have no sigma.
# The average is the same quotient of the four quantities' sums over time. The sum of z is mass * z - z_lag, where each
# change of z adds itself, times the mass so far, to z_lag. The same goes for sigma.

cdef enum Layout:
    DENSE  # two classes: a vector holds neighbouring features
    SPARSE  # two classes: a vector holds the features that a row lists
    CLASSES  # a vector holds classes of one feature that a row lists

cdef struct Clock:
    double ridge, threshold
    double mass, ridge_sum, threshold_sum

cdef struct Bank:
    double* z
    double* z_lag  # NULL without averaging
    double* sigma  # NULL under a schedule
    double* sigma_lag
    Py_ssize_t n_features, step  # step: from one feature to the next
    Py_ssize_t n_lanes  # classes, rounded up to whole vectors; 1 for two classes
    Clock clock

cdef struct Row:
    Py_ssize_t count  # zeros follow, in the spare feature, up to a whole vector
    int32_t* columns
    double* values
    double* factors  # scratch, one an entry
    double label, weight

cdef double MOST_LEVERAGE = 3  # the furthest that one feature may move a margin in one step
cdef double MOST_GROWTH = 0.1  # sigma growing faster than this is a change of scale, which the weight must follow


cdef inline vec least(vec a, vec b) noexcept nogil:
    cdef double left[8]
    cdef double right[8]
    cdef int lane
    store(left, a)
    store(right, b)
    for lane in range(LANES):
        left[lane] = left[lane] if left[lane] < right[lane] else right[lane]
    return load(left)


cdef inline vec most(vec a, vec b) noexcept nogil:
    return -least(-a, -b)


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


cdef inline void increase(double* field, vec change, Bank* bank, Row* row, Py_ssize_t k, Layout layout) noexcept nogil:
    cdef double lanes[8]
    cdef int lane
    if layout == DENSE:
        store(field + k, load(field + k) + change)
        return
    store(lanes, change)
    for lane in range(LANES):
        field[row.columns[k + lane] * bank.step] += lanes[lane]


cdef inline void weigh(Bank* bank, Row* row, vec* leverage, vec* n_nonzero, Layout layout) noexcept nogil:
    """factors = x / (sigma + ridge). Also add up how far a unit residual would move the row's margin."""
    cdef Py_ssize_t k = 0
    cdef vec x, factor
    while k < row.count:
        x = load(row.values + k)
        factor = x / (fetch(bank.sigma, bank, row, k, layout) + bank.clock.ridge)
        store(row.factors + k, factor)
        leverage[0] += least(x * row.weight * factor, splat(MOST_LEVERAGE))
        n_nonzero[0] += least(x * x * 1e300, splat(1))
        k += LANES


cdef inline vec score(Bank* bank, Row* row, Py_ssize_t first_class, Layout layout, bint adaptive) noexcept nogil:
    """One vector of the classes' margins, or with two classes a vector that sums to the margin."""
    cdef const double* factors = row.factors if adaptive else row.values
    cdef vec total = splat(0), other = splat(0), held, z
    cdef Py_ssize_t k = 0
    while k < row.count:
        held = other  # two sums in turn halve the wait for each addition
        if layout == CLASSES:
            z = load(bank.z + row.columns[k] * bank.step + first_class)
            other = total + soft(z, bank.clock.threshold) * factors[k]
            k += 1
        else:
            other = total + soft(fetch(bank.z, bank, row, k, layout), bank.clock.threshold) * load(factors + k)
            k += LANES
        total = held
    if adaptive:
        return total + other
    return (total + other) * (1 / bank.clock.ridge)


cdef inline void stiffen(Bank* bank, Row* row, double error, double rate, Layout layout) noexcept nogil:
    """sigma += rate * error * x^2, or more where the step would be unsafe.

    factors becomes the growth of z, relative to soft(z), that keeps the weights where they are.
    """
    cdef Py_ssize_t k = 0
    cdef vec squares, sigma, total, growth, first
    cdef double safe = 1 / MOST_LEVERAGE
    while k < row.count:
        squares = load(row.values + k) * load(row.values + k)
        sigma = fetch(bank.sigma, bank, row, k, layout)
        total = sigma + bank.clock.ridge
        growth = squares * (rate * error)
        first = most(squares * (row.weight * safe) - sigma * 1e100 - total, splat(0))  # 0 once sigma is not
        store(row.factors + k, least((least(growth, total * MOST_GROWTH) + first) / total, splat(1e300)))
        growth = most(most(growth, first), squares * (error * safe) - total)
        increase(bank.sigma, growth, bank, row, k, layout)
        increase(bank.sigma_lag, growth * bank.clock.mass, bank, row, k, layout)
        k += LANES


cdef inline void move(Bank* bank, Row* row, const double* residuals, double step, Layout layout,
                      bint adaptive) noexcept nogil:
    """z -= step * outer(x, residuals)."""
    cdef Py_ssize_t k = 0, at, first_class
    cdef double pull = -step * residuals[0]
    cdef vec change
    while layout != CLASSES and k < row.count:
        change = load(row.values + k) * pull
        if adaptive:
            change += soft(fetch(bank.z, bank, row, k, layout), bank.clock.threshold) * load(row.factors + k)
        increase(bank.z, change, bank, row, k, layout)
        if adaptive or bank.z_lag != NULL:
            increase(bank.z_lag, change * bank.clock.mass, bank, row, k, layout)
        k += LANES
    while layout == CLASSES and k < row.count:
        first_class, pull = 0, -step * row.values[k]
        while first_class < bank.n_lanes:
            at = row.columns[k] * bank.step + first_class
            change = load(residuals + first_class) * pull
            if adaptive:
                change += soft(load(bank.z + at), bank.clock.threshold) * row.factors[k]
            increase(bank.z, change, bank, row, at, DENSE)
            if adaptive or bank.z_lag != NULL:
                increase(bank.z_lag, change * bank.clock.mass, bank, row, at, DENSE)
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
    cdef Py_ssize_t j, at
    for j in range(bank.n_features):
        for at in range(j * bank.step, j * bank.step + bank.n_lanes):
            if bank.z_lag != NULL:
                bank.z_lag[at] -= bank.clock.mass * bank.z[at]
            bank.z[at] *= scale
    bank.clock.threshold *= scale
    bank.clock.ridge, bank.clock.mass = 1, 0
    return bank.clock


cdef inline void read_feature(Bank* bank, Py_ssize_t feature, bint averaged, double* out,
                              Py_ssize_t n_outputs) noexcept nogil:
    """One feature's weights, or their averages."""
    cdef Py_ssize_t k, at = feature * bank.step
    cdef double threshold = bank.clock.threshold_sum if averaged else bank.clock.threshold
    cdef double z, total = bank.clock.ridge_sum if averaged else bank.clock.ridge
    if bank.sigma != NULL:
        total += max(bank.clock.mass * bank.sigma[at] - bank.sigma_lag[at], 0.0) if averaged else bank.sigma[at]
    for k in range(n_outputs):
        z = bank.clock.mass * bank.z[at + k] - bank.z_lag[at + k] if averaged else bank.z[at + k]
        out[k] = (z - max(min(z, threshold), -threshold)) / total
