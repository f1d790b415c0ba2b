# The automatic step. Needs online_weights.pxi.
#
# sigma sums error * x^2 / sqrt(all errors so far), so steps fall as 1 / sqrt(t) and follow each feature's scale.
# A value's leverage, weight * x^2 / (sigma + ridge), is how far a unit residual moves the margin through it.

cdef extern from * nogil:
    """
    #define CELLS(i) (cells + 4 * (Py_ssize_t) columns[i])  /* with two classes: z, sigma and their two lags */
    #if LANES == 8  /* left to itself, the compiler moves the values one by one */
    #  include <immintrin.h>
    #  define WITH(v, i) _mm512_insertf64x2(v, _mm_loadu_pd(CELLS(i)), (i) / 2)
    #  define PAIRS(i) WITH(WITH(WITH(_mm512_castpd128_pd512(_mm_loadu_pd(CELLS(i))), i + 2), i + 4), i + 6)
    #  define FETCH_PAIRS *z = _mm512_unpacklo_pd(PAIRS(0), PAIRS(1)), *sigma = _mm512_unpackhi_pd(PAIRS(0), PAIRS(1))
    #  define ADD_PAIR(i) _mm256_storeu_pd(CELLS(i), _mm256_loadu_pd(CELLS(i)) + (__m256d) {1, 1, mass, mass} * \\
           _mm512_castpd512_pd256(_mm512_permutex2var_pd(z, (__m512i) {i, i + 8, i, i + 8}, sigma)))
    #elif LANES > 1
    #  define FETCH_PAIRS for (int i = 0; i < LANES; i++) (*z)[i] = CELLS(i)[0], (*sigma)[i] = CELLS(i)[1]
    #  define ADD_PAIR(i) *(pair *) CELLS(i) += (pair) {z[i], sigma[i]}, \\
           *(pair *) (CELLS(i) + 2) += (pair) {z[i], sigma[i]} * mass
    #else
    #  define FETCH_PAIRS *z = CELLS(0)[0], *sigma = CELLS(0)[1]
    #  define ADD_PAIR(i) CELLS(0)[0] += z, CELLS(0)[1] += sigma, CELLS(0)[2] += z * mass, CELLS(0)[3] += sigma * mass
    #endif
    static CYTHON_INLINE void fetch_pairs(const double *cells, const int32_t *columns, vec *z, vec *sigma) {
        FETCH_PAIRS;
    }
    static CYTHON_INLINE void add_pairs(double *cells, const int32_t *columns, vec z, vec sigma, double mass) {
        for (int i = 0; i < LANES; i++) ADD_PAIR(i);
    }
    """
    void fetch_pairs(const double* cells, const int32_t* columns, vec* z, vec* sigma)
    void add_pairs(double* cells, const int32_t* columns, vec z, vec sigma, double mass)

cdef double MOST_LEVERAGE = 3  # of a value in an ordinary step; sigma grows until it is so
cdef double MOST_GROWTH = 0.1  # sigma growing faster than this is a change of scale, which the weight must follow
cdef double FAR = 100  # a row is an outlier if most of its values have more leverage than this
cdef double FAR_GROWTH = 1  # the most that an outlier adds to sigma, as a share of sigma + ridge
cdef double STALE = 0.003  # sigma_lag / (mass * sigma), which is 1 / 7 while sigma keeps growing as it should
cdef double FROZEN = 10  # times the sigma that a column of such values would have by now
cdef double MOST_THAW = 1e-3  # the least share of sigma that one value leaves

cdef struct Reading:  # sums over a row's values
    vec margin  # two classes only
    vec leverage  # each at most MOST_LEVERAGE
    vec n_far  # among features that have a scale
    vec n_nonzero

cdef struct Step:
    double error  # 1 - P(true class), times the row's weight
    double rate  # of sigma's growth
    double size  # z -= size * outer(x, residuals)
    bint far  # whether the row is an outlier


cdef inline void weigh(Bank* bank, Row* row, Reading* reading, Layout layout, bint softmax) noexcept nogil:
    """Fill in the row's scratch. factors is x / (sigma + ridge), or with two classes soft(z)."""
    cdef Py_ssize_t k = 0
    cdef vec x, z, sigma, inverse, leverage
    while k < row.count:
        x = load(row.values + k)
        if layout == SPARSE:
            fetch_pairs(bank.z, row.columns + k, &z, &sigma)
        else:
            sigma = fetch(bank.sigma, bank, row, k, layout)
        inverse = splat(1) / (sigma + bank.clock.ridge)
        if not softmax:
            z = soft(z if layout == SPARSE else load(bank.z + k), bank.clock.threshold)
            reading.margin += z * (x * inverse)
        store(row.factors + k, x * inverse if softmax else z)
        store(row.sigmas + k, sigma)
        store(row.inverses + k, inverse)
        leverage = x * row.weight * (x * inverse)
        reading.leverage += least(leverage, splat(MOST_LEVERAGE))
        reading.n_far += least(most(least(leverage, sigma * 1e300) - FAR, splat(0)), splat(1))
        reading.n_nonzero += least(x * x * 1e300, splat(1))
        k += LANES


cdef inline void advance(Bank* bank, Row* row, const double* residuals, Step step, Layout layout,
                         bint softmax) noexcept nogil:
    """Move a row that has just been weighed. sigma += rate * error * x^2, or more where the step would be unsafe, and z
    grows along to keep the weights. An outlier grows sigma by a bounded factor, and so sets no scale by itself."""
    cdef Py_ssize_t k = 0
    cdef vec x, sigma, total, growth, first, along, change
    cdef double safe = 1 / MOST_LEVERAGE
    while k < row.count:
        x, sigma = load(row.values + k), load(row.sigmas + k)
        total, growth = sigma + bank.clock.ridge, x * x * (step.rate * step.error)
        first = most(x * x * (row.weight * safe) - sigma * 1e100 - total, splat(0))  # 0 once sigma is not
        along = least(growth, total * MOST_GROWTH) + first
        growth = most(most(growth, first), x * x * (step.error * safe) - total)
        if step.far:
            along = growth = most(least(growth, total * FAR_GROWTH), first)
        along = least(along * load(row.inverses + k), splat(1e300))
        change = along * load(row.factors + k) - x * (step.size * residuals[0])
        if softmax:
            store(row.factors + k, along)
            increase(bank.sigma, bank.sigma_lag, growth, bank, row, k, layout)
        elif layout == DENSE:
            increase(bank.sigma, bank.sigma_lag, growth, bank, row, k, layout)
            increase(bank.z, bank.z_lag, change, bank, row, k, layout)
        else:
            add_pairs(bank.z, row.columns + k, change, growth, bank.clock.mass)
        k += LANES
    if softmax:
        move(bank, row, residuals, step.size, layout, True)


cdef double full_leverage(Row* row) noexcept nogil:
    """Of a row that has just been weighed, at a weight of 1."""
    cdef Py_ssize_t k
    cdef double total = 0
    for k in range(row.count):
        total += row.values[k] * (row.values[k] * row.inverses[k])
    return total


cdef inline double rescaled(double z, double threshold, double factor) noexcept nogil:
    """The z whose soft(z) is that factor of this one's."""
    cdef double within = max(min(z, threshold), -threshold)
    return within + (z - within) * factor


cdef void thaw(Bank bank, Row row, double ripe, bint listed) noexcept nogil:
    """Lower each sigma that an old outlier set: one that has long stood still, far above `ripe` times the square of the
    value at hand. The weights and their averages stay as they are."""
    cdef Clock clock = bank.clock
    cdef Py_ssize_t k, output, at
    cdef double sigma, wanted, share, sigma_sum, z_sum
    for k in range(row.count):
        at = (row.columns[k] if listed else k) * bank.step
        sigma, wanted = bank.sigma[at], FROZEN * ripe * row.weight * row.values[k] * row.values[k]
        if not (bank.sigma_lag[at] < STALE * clock.mass * sigma) & (wanted > 0) & (wanted + clock.ridge < sigma):
            continue
        share, sigma_sum = max(wanted / sigma, MOST_THAW), clock.mass * sigma - bank.sigma_lag[at]
        bank.sigma[at] *= share
        bank.sigma_lag[at] *= share
        for output in range(bank.n_outputs):
            z_sum = rescaled(clock.mass * bank.z[at] - bank.z_lag[at], clock.threshold_sum,
                             (share * sigma_sum + clock.ridge_sum) / (sigma_sum + clock.ridge_sum))
            bank.z[at] = rescaled(bank.z[at], clock.threshold, (share * sigma + clock.ridge) / (sigma + clock.ridge))
            bank.z_lag[at] = clock.mass * bank.z[at] - z_sum
            at += bank.class_step
