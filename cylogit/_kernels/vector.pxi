# Vector arithmetic, and an exp and a log1p without branches, which the compiler vectorises inside plain loops.

from libc.math cimport fabs
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

cdef extern from "simd.h" nogil:
    enum: LANES
    ctypedef double vec  # LANES doubles; +, - and * act on each
    vec load(const double* address)
    void store(double* address, vec value)
    vec splat(double scalar)
    void prefetch(const void* address)


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t multiple) noexcept nogil:
    return (count + multiple - 1) // multiple * multiple


cdef inline double lane_sum(vec value) noexcept nogil:
    cdef double lanes[8]
    cdef int lane
    store(lanes, value)
    if LANES == 8:
        for lane in range(4):
            lanes[lane] += lanes[lane + 4]
    if LANES >= 4:
        for lane in range(2):
            lanes[lane] += lanes[lane + 2]
    return lanes[0] + lanes[1] if LANES >= 2 else lanes[0]


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef vec even = splat(0), odd = splat(0)
    cdef double rest = 0
    cdef Py_ssize_t i = 0
    while i + 2 * LANES <= count:
        even += load(a + i) * load(b + i)
        odd += load(a + i + LANES) * load(b + i + LANES)
        i += 2 * LANES
    if i + LANES <= count:
        even += load(a + i) * load(b + i)
        i += LANES
    while i < count:
        rest += a[i] * b[i]
        i += 1
    return lane_sum(even + odd) + rest


cdef inline void add_scaled(double* total, double scale, const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        total[i] += scale * values[i]


cdef inline uint64_t bits_of(double value) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, &value, 8)
    return bits


cdef inline double from_bits(uint64_t bits) noexcept nogil:
    cdef double value = 0
    memcpy(&value, &bits, 8)
    return value


cdef inline bint all_finite(const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint64_t carried = 0
    for i in range(count):  # adding 1 to an exponent of all ones carries into the sign bit
        carried |= bits_of(fabs(values[i])) + (<uint64_t> 1 << 52)
    return carried >> 63 == 0


cdef inline double exp_nonpositive(double x) noexcept nogil:
    """exp(x) for x <= 0, as 2^k exp(r) with |r| <= ln(2) / 2. It is 0 where it would be subnormal."""
    cdef double rounder = 6755399441055744.0  # 1.5 * 2^52: adding it leaves the nearest integer in the low bits
    cdef double shifted = x * 1.4426950408889634 + rounder
    cdef double k = shifted - rounder
    cdef double r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    cdef double r2 = r * r, r4 = r2 * r2
    cdef double low = (1 / 2.0 + r * (1 / 6.0)) + r2 * (1 / 24.0 + r * (1 / 120.0))
    cdef double middle = (1 / 720.0 + r * (1 / 5040.0)) + r2 * (1 / 40320.0 + r * (1 / 362880.0))
    cdef double high = (1 / 3628800.0 + r * (1 / 39916800.0)) + r2 * (1 / 479001600.0)
    cdef double series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)))
    cdef double value = series * from_bits((bits_of(shifted) + 1023) << 52)
    return 0.0 if x < -708.0 else value


cdef inline double log1p_nonnegative(double x) noexcept nogil:
    """log(1 + x) for finite x >= 0, as k ln(2) + 2 atanh(s) with 1 + x = 2^k (1 + s) / (1 - s) and |s| < 0.172."""
    cdef uint64_t exponent = bits_of((1 + x) * 1.4142135623730951) >> 52
    cdef double k = from_bits(exponent | (<uint64_t> 1075 << 52)) - (4503599627370496.0 + 1023)
    cdef double shrink = from_bits((2046 - exponent) << 52)
    cdef double f = x * shrink + (shrink - 1)
    cdef double s = f / (2 + f), s2 = s * s, s4 = s2 * s2, s8 = s4 * s4
    cdef double low = (2 / 3.0 + s2 * (2 / 5.0)) + s4 * (2 / 7.0 + s2 * (2 / 9.0))
    cdef double high = (2 / 11.0 + s2 * (2 / 13.0)) + s4 * (2 / 15.0 + s2 * (2 / 17.0)) + s8 * (2 / 19.0)
    return k * 0.6931471805599453 + s * (2 + s2 * (low + s8 * high))


cdef inline double sigmoid(double z) noexcept nogil:
    cdef double tail = exp_nonpositive(-fabs(z))
    return (1.0 if z >= 0 else tail) / (1 + tail)


cdef inline double softplus(double z) noexcept nogil:
    """log(1 + exp(z)), which is -log(sigmoid(-z))."""
    return (z if z > 0 else 0.0) + log1p_nonnegative(exp_nonpositive(-fabs(z)))
