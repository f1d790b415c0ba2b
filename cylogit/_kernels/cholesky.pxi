# Cholesky factors of matrices that may be singular. It is our own because it must run without the GIL, cost
# microseconds on small matrices, and leave the BLAS threads asleep.

cdef enum:
    FACTOR_BLOCK = 16


cdef class Cholesky(Arena):
    """Solves (A + damping * diag(A)) x = b, with the least damping that rounding allows."""
    cdef double* upper  # U, with U'U the damped matrix and 1 / U[j, j] on the diagonal
    cdef double* panel
    cdef double* diagonal  # of A
    cdef Py_ssize_t size, pitch
    cdef double damping
    cdef bint ran_flat  # the last solution is a long way along a flat direction, as far as the damping let it go
    cdef double least_pivot  # as a share of its diagonal entry: near `damping` where A is singular

    def __init__(self, Py_ssize_t capacity):
        cdef Py_ssize_t padded = round_up(capacity, FACTOR_BLOCK)
        self.upper = self.zeros(padded * (padded + 8))
        self.panel = self.zeros(padded * (FACTOR_BLOCK + 1))
        self.diagonal = self.panel + padded * FACTOR_BLOCK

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
        cdef double* diagonal = self.diagonal
        cdef double pivot, scale
        cdef double* row
        self.least_pivot = 1
        while first < self.size:
            count = min(FACTOR_BLOCK, self.size - first)
            for i in range(count):
                diagonal[first + i] = self.upper[(first + i) * (pitch + 1)]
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
                pivot = row[i] + self.damping * diagonal[i]
                if diagonal[i] == 0:  # an empty column: its unknown stays 0
                    scale = self.least_pivot = 0
                elif pivot > 0.3 * self.damping * diagonal[i] and pivot < INFINITY:
                    scale = 1 / sqrt(pivot)
                    self.least_pivot = min(self.least_pivot, pivot / diagonal[i])
                else:
                    return False
                for j in range(first, end):
                    row[j] = row[j] * scale if j > i else 0.0
                row[i] = scale
            first += count
        return True

    cdef inline double pivot_share(self, Py_ssize_t i) noexcept nogil:
        cdef double scale = self.upper[i * (self.pitch + 1)]
        return 1 / (self.diagonal[i] * scale * scale) if scale else 1.0

    cdef void remove(self, Py_ssize_t gone) noexcept nogil:
        """Take a row and its column out of A. That leaves a row of U over, which rotations fold into those below."""
        cdef Py_ssize_t i, j, pitch = self.pitch
        cdef double* extra = self.panel
        cdef double* row
        cdef const double* below
        cdef double pivot, length, cosine, sine
        self.size -= 1
        copy(extra + gone, self.upper + gone * pitch + gone + 1, self.size - gone)
        for i in range(gone):
            memmove(self.upper + i * pitch + gone, self.upper + i * pitch + gone + 1, (self.size - gone) * 8)
        for i in range(gone, self.size):
            row, below = self.upper + i * pitch, self.upper + (i + 1) * pitch + 1
            pivot = 1 / below[i] if below[i] else 0.0
            length = sqrt(pivot * pivot + extra[i] * extra[i])
            row[i], self.diagonal[i] = 1 / length if length else 0.0, self.diagonal[i + 1]
            cosine, sine = pivot * row[i] if length else 1.0, extra[i] * row[i]
            for j in range(i + 1, self.size):
                row[j], extra[j] = cosine * below[j] + sine * extra[j], cosine * extra[j] - sine * below[j]

    cdef void solve(self, double* values, double noise) noexcept nogil:
        """A flat direction is left alone if it adds less than `noise` to b'x: its slope is then rounding error."""
        cdef Py_ssize_t i
        cdef const double* row
        self.ran_flat = False
        for i in range(self.size):
            row = self.upper + i * self.pitch
            values[i] *= row[i]
            if self.pivot_share(i) < 100 * self.damping:  # it depends on the columns before it
                values[i] = 0 if values[i] * values[i] < noise else values[i]
                self.ran_flat |= values[i] != 0
            add_scaled(values + i + 1, -values[i], row + i + 1, self.size - i - 1)
        cdef double gain = dot(values, values, self.size), damped_gain = 0
        self.substitute_back(values)
        for i in range(self.size):
            damped_gain += self.damping * self.diagonal[i] * values[i] * values[i]
        self.ran_flat |= damped_gain > 0.3 * gain

    cdef void substitute_back(self, double* values) noexcept nogil:
        cdef Py_ssize_t i
        cdef const double* row
        for i in range(self.size - 1, -1, -1):
            row = self.upper + i * self.pitch
            values[i] = (values[i] - dot(row + i + 1, values + i + 1, self.size - i - 1)) * row[i]

    def root(self, const double[:, ::1] matrix):
        """Factor a matrix of the full capacity, and return L with L L' equal to it, or None if it is not finite."""
        if not self.factor(&matrix[0, 0], matrix.shape[1], NULL, matrix.shape[0], NULL):
            return None
        lower = np.triu(np.asarray(<double[:self.size, :self.pitch]> self.upper)[:, :self.size]).T.copy()
        scales = lower.diagonal()
        np.fill_diagonal(lower, 1 / np.where(scales > 0, scales, np.inf))
        return lower

    def divide_by_root(self, values):
        """The x with L' x = values, column by column."""
        cdef double[:, ::1] columns = np.array(values.T, order="C")
        cdef Py_ssize_t k
        for k in range(columns.shape[0]):
            self.substitute_back(&columns[k, 0])
        return np.ascontiguousarray(columns.base.T)
