# Cholesky factors of matrices that may be singular. It is our own because it must run without the GIL, cost
# microseconds on small matrices, and leave the BLAS threads asleep.

cdef enum:
    FACTOR_BLOCK = 16


cdef class Cholesky(Arena):
    """Solves (A + damping * diag(A)) x = b, with the least damping that rounding allows."""
    cdef double* upper  # U, with U'U the damped matrix and 1 / U[j, j] on the diagonal
    cdef double* panel
    cdef Py_ssize_t size, pitch
    cdef double damping
    cdef double least_pivot  # as a share of its diagonal entry: near `damping` where A is singular

    def __init__(self, Py_ssize_t capacity):
        cdef Py_ssize_t padded = round_up(capacity, FACTOR_BLOCK)
        self.upper = self.zeros(padded * (padded + 8))
        self.panel = self.zeros(padded * FACTOR_BLOCK)

    cdef bint factor(self, const double* matrix, Py_ssize_t matrix_pitch, const Py_ssize_t* chosen, Py_ssize_t size,
                     const double* ridge) noexcept nogil:
        """Factor matrix + diag(ridge), on the chosen rows and columns (NULL for the first `size`). Only the upper
        triangle is read. False if it is not finite."""
        cdef Py_ssize_t i, j, source
        cdef double* row
        self.size, self.pitch, self.damping = size, round_up(size, FACTOR_BLOCK) + 8, 4e-15
        while self.damping < 1:
            clear(self.upper, round_up(size, FACTOR_BLOCK) * self.pitch)
            for i in range(size):
                row, source = self.upper + i * self.pitch, chosen[i] if chosen else i
                for j in range(i, size):
                    row[j] = matrix[source * matrix_pitch + (chosen[j] if chosen else j)]
                if ridge:
                    row[i] += ridge[source]
            if self.eliminate():
                return True
            self.damping *= 30
        return False

    cdef bint eliminate(self) noexcept nogil:
        cdef Py_ssize_t first = 0, i, j, k, count, pitch = self.pitch, end = round_up(self.size, LANES)
        cdef double diagonal[FACTOR_BLOCK]
        cdef double pivot, scale
        cdef double* row
        self.least_pivot = 1
        while first < self.size:
            count = min(FACTOR_BLOCK, self.size - first)
            for i in range(count):
                diagonal[i] = self.upper[(first + i) * (pitch + 1)]
            for k in range(first):
                for i in range(FACTOR_BLOCK):
                    self.panel[k * FACTOR_BLOCK + i] = -self.upper[k * pitch + first + i]
            if first:
                add_product(self.upper + first * (pitch + 1), pitch, round_up(count, 4), end - first, self.panel, 1,
                            FACTOR_BLOCK, self.upper + first, pitch, first)
            for i in range(first, first + count):
                row = self.upper + i * pitch
                for k in range(first, i):
                    add_scaled(row + first, -self.upper[k * pitch + i], self.upper + k * pitch + first, end - first)
                pivot = row[i] + self.damping * diagonal[i - first]
                if diagonal[i - first] == 0:  # an empty column: its unknown stays 0
                    scale = self.least_pivot = 0
                elif pivot > 0.3 * self.damping * diagonal[i - first] and pivot < INFINITY:
                    scale = 1 / sqrt(pivot)
                    self.least_pivot = min(self.least_pivot, pivot / diagonal[i - first])
                else:
                    return False
                for j in range(first, end):
                    row[j] = row[j] * scale if j > i else 0.0
                row[i] = scale
            first += count
        return True

    cdef void solve(self, double* values) noexcept nogil:
        cdef Py_ssize_t i
        cdef const double* row
        for i in range(self.size):
            row = self.upper + i * self.pitch
            values[i] *= row[i]
            add_scaled(values + i + 1, -values[i], row + i + 1, self.size - i - 1)
        for i in range(self.size - 1, -1, -1):
            row = self.upper + i * self.pitch
            values[i] = (values[i] - dot(row + i + 1, values + i + 1, self.size - i - 1)) * row[i]
