# Firth's penalised loss, for two classes and dense rows.

cdef const double LEAST_FIRTH_PIVOT = 1e-7  # below it, rounding in the Hessian shows in its determinant


cdef void firth_task(void* loss, Py_ssize_t part, int worker) noexcept nogil:
    (<FirthLoss> loss).add_pull(part, worker)


cdef class FirthLoss(Loss):
    """The loss less log det(H) / 2, for its Hessian H. It is infinite where H is nearly singular."""
    cdef RowLoss plain
    cdef Cholesky cholesky
    cdef Py_ssize_t n_parts
    cdef int n_threads
    cdef double* hessian
    cdef double* root  # upper triangular, with root root' = inverse(H); it and `theta` are padded as a tile is
    cdef double* theta
    cdef double* pulls  # of each part
    cdef double* scratch  # for each worker, a tile and its product with the root

    def __init__(self, RowLoss plain):
        if plain.n_outputs != 1 or plain.rows.X.sparse:
            raise ValueError("Expected a dense two-class loss.")
        cdef Py_ssize_t pitch = plain.rows.pitch
        self.set_shape(plain.rows.X.n_columns, 1, plain.intercept, plain.pulse)
        self.plain, self.cholesky = plain, Cholesky(self.size)
        self.n_parts = power_of_two_below(min(64, (plain.hessian_work + plain.pass_work) / WORK_OF_A_PART))
        self.n_threads = min(plain.n_threads, self.n_parts)
        self.hessian, self.root, self.theta = self.zeros(self.size ** 2), self.zeros(pitch * pitch), self.zeros(pitch)
        self.pulls, self.scratch = self.zeros(self.n_parts * pitch), self.zeros(self.n_threads * 2 * BATCH * pitch)

    cdef int value_and_gradient(self, const double* theta, double* value, double* gradient) except -1 nogil:
        cdef Py_ssize_t i, j, size = self.size, pitch = self.plain.rows.pitch
        self.plain.value_and_gradient(theta, value, gradient)
        self.swing = self.plain.swing
        self.plain.fill_hessian(theta, self.hessian, INFINITY, 0)
        if not (self.cholesky.factor(self.hessian, size, NULL, size, NULL)
                and self.cholesky.least_pivot > LEAST_FIRTH_PIVOT):
            value[0] = INFINITY
            return 0
        for j in range(size):
            clear(self.theta, size)
            self.theta[j] = 1
            self.cholesky.substitute_back(self.theta)
            value[0] += log(self.theta[j])
            for i in range(j + 1):
                self.root[i * pitch + j] = self.theta[i]
        copy(self.theta, theta, size)
        run_parts(firth_task, <void*> self, self.n_parts, self.n_threads)
        for i in range(self.n_parts):
            add_scaled(gradient, -1, self.pulls + i * pitch, size)
        return 0

    cdef void add_pull(self, Py_ssize_t part, int worker) noexcept nogil:
        """A part of the penalty's gradient: the sum of row * leverage * (1/2 - p)."""
        cdef const Rows* rows = &self.plain.rows
        cdef Py_ssize_t first = rows.count * part // self.n_parts, end = rows.count * (part + 1) // self.n_parts
        cdef Py_ssize_t i, j, count, padded, pitch = rows.pitch, panel = 3 * LANES
        cdef double* tile = self.scratch + worker * 2 * BATCH * pitch
        cdef double* moves = tile + BATCH * pitch
        cdef Py_ssize_t which[BATCH]
        cdef double margins[BATCH]
        cdef double scales[BATCH]
        cdef vec squares
        clear(self.pulls + part * pitch, pitch)
        while first < end:
            count = list_rows(rows, first, min(BATCH, end - first), which)
            padded = round_up(count, 4)
            read_tile(rows, which, count, tile)
            row_dots(tile, pitch, padded, self.theta, margins)
            if rows.offset:
                add_scaled(margins, 1, rows.offset + first, count)
            clear(moves, padded * pitch)
            j = 0
            while j < pitch:
                add_product(moves + j, pitch, padded, min(panel, pitch - j), tile, pitch, 1, self.root + j, pitch,
                            min(j + panel, rows.width))
                j += panel
            for i in range(count):
                squares = splat(0)
                for j in range(pitch // LANES):
                    squares += load(moves + i * pitch + j * LANES) * load(moves + i * pitch + j * LANES)
                scales[i] = lane_sum(squares) * own_curvature(rows, first + i, 0)
            for i in range(count):
                scales[i] *= 0.5 - sigmoid(margins[i])
            clear(scales + count, padded - count)
            add_rows(tile, pitch, padded, scales, self.pulls + part * pitch)
            first += count
