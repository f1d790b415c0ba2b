# The Hessian, from weighted Gram matrices A' diag(h) A.
#
# Two classes need one. With more, the block for classes k != l is -A' diag(p_k p_l) A, and each diagonal block is minus
# the sum of its row's others, which loses nothing when a probability is near 1.
#
# Given an estimate of each row's leverage, a row is kept with a chance in proportion to it and reweighted. Rows with
# rare values or outliers are then always kept, and rows that are already well classified cost nothing.

cdef enum:
    PANEL = 64  # rows multiplied at a time
    CHUNK = 1024  # rows that stay in cache while every pair of classes chooses among them


cdef double gram_work_per_row(const Rows* rows) noexcept nogil:
    cdef double length = rows.n_values / max(rows.count, 1)
    if rows.X.sparse:
        return 20 + 0.9 * length * length
    return 10 + rows.pitch * (0.5 + rows.pitch / 24.0)


cdef inline Py_ssize_t pair_count(Py_ssize_t n_outputs) noexcept nogil:
    return max(1, n_outputs * (n_outputs - 1) // 2)


cdef void gram_task(void* gram, Py_ssize_t task, int worker) noexcept nogil:
    (<Gram> gram).run_task(task, worker)


cdef class Gram(Arena):
    """Tasks split the rows into parts while the sums are small, and else the sums into stripes."""
    cdef const Rows* rows
    cdef Pulse pulse
    cdef int n_threads
    cdef Py_ssize_t n_outputs, n_pairs, n_parts, n_stripes, n_waves, chunk, panel_size, scratch_size, pair_size
    cdef double work
    cdef double* sums
    cdef double* scratch
    # The sum in progress.
    cdef Py_ssize_t wave
    cdef const double* row_weights  # replace the curvature, if not NULL
    cdef const double* leverage  # per unit of curvature, times the rows to draw for each parameter; NULL keeps all

    @staticmethod
    cdef Gram plan(const Rows* rows, Py_ssize_t n_outputs, int n_threads, Pulse pulse):
        cdef Gram self = Gram.__new__(Gram)
        self.rows, self.n_outputs, self.n_pairs, self.pulse = rows, n_outputs, pair_count(n_outputs), pulse
        self.work = gram_work_per_row(rows) * rows.count * self.n_pairs
        self.pair_size = round_up(rows.width, 4) * rows.pitch
        cdef double size = self.n_pairs * self.pair_size, n_tasks = self.work / WORK_OF_A_PART
        self.n_parts = power_of_two_below(min(32, n_tasks, 6e5 / size, max(2, self.work / size / 40)))
        if rows.X.sparse and n_outputs == 1:
            self.n_parts, self.n_stripes = max(self.n_parts, 2 if self.work > 8 * size + 1e6 else 1), 1
        else:
            self.n_stripes = 1 if self.n_parts > 1 else power_of_two_below(min(n_tasks, max(2, sqrt(size) / 200)))
        self.n_waves = 1 + <Py_ssize_t> (self.work / WORK_OF_A_WAVE)
        self.n_threads = min(n_threads, self.n_parts * self.n_stripes)
        self.chunk = min(CHUNK, round_up(rows.count, 8))
        self.panel_size = round_up(2 * rows.longest if rows.X.sparse else PANEL * rows.pitch, 8)
        self.scratch_size = self.panel_size + (2 * n_outputs + 3) * self.chunk
        self.scratch = self.zeros(self.n_threads * self.scratch_size)
        self.sums = self.zeros(self.n_parts * self.n_pairs * self.pair_size)
        return self

    cdef int run(self, const double* row_weights, const double* leverage, double* out) except -1 nogil:
        cdef Py_ssize_t part, wave, size = self.n_pairs * self.pair_size
        self.row_weights, self.leverage = row_weights, leverage
        clear(self.sums, self.n_parts * size)
        for wave in range(self.n_waves):
            self.wave = wave
            run_parts(gram_task, <void*> self, self.n_parts * self.n_stripes, self.n_threads)
            self.pulse.beat(self.work / self.n_waves)
        for part in range(1, self.n_parts):
            add_scaled(self.sums, 1, self.sums + part * size, size)
        self.assemble(out)
        return 0

    cdef void assemble(self, double* out) noexcept nogil:
        cdef Py_ssize_t i, j, k, m, pair, K = self.n_outputs, pitch = self.rows.pitch, size = self.rows.width * K
        cdef double value
        cdef double* block
        for i in range(self.rows.width):
            for j in range(i, self.rows.width):
                block, pair = out + i * K * size + j * K, 0
                if K == 1:
                    block[0] = out[j * size + i] = self.entry(self.sums, i, j, pitch)
                    continue
                for k in range(K):
                    block[k * size + k] = 0
                for k in range(K):
                    for m in range(k + 1, K):
                        value = self.entry(self.sums + pair * self.pair_size, i, j, pitch)
                        block[k * size + m] = block[m * size + k] = -value
                        block[k * size + k] += value
                        block[m * size + m] += value
                        pair += 1
                if j > i:
                    for k in range(K):
                        copy(out + (j * K + k) * size + i * K, block + k * size, K)

    cdef inline double entry(self, const double* sums, Py_ssize_t i, Py_ssize_t j, Py_ssize_t pitch) noexcept nogil:
        # Unsorted sparse rows leave their products on either side of the diagonal.
        return sums[i * pitch + j] + (sums[j * pitch + i] if self.rows.X.sparse and i != j else 0.0)

    cdef void run_task(self, Py_ssize_t task, int worker) noexcept nogil:
        cdef Py_ssize_t part = task // self.n_stripes, stripe = task % self.n_stripes, chunk = self.chunk
        cdef Py_ssize_t pieces = self.n_parts * self.n_waves, piece = self.wave * self.n_parts + part
        cdef Py_ssize_t first = self.rows.count * piece // pieces, end = self.rows.count * (piece + 1) // pieces
        cdef Py_ssize_t i, k, m, pair, count, K = self.n_outputs
        cdef double* panel = self.scratch + worker * self.scratch_size
        cdef double* curvature = panel + self.panel_size  # these two have a row for each output
        cdef double* leverage = curvature + K * chunk
        cdef double* weights = leverage + K * chunk
        cdef double* chances = weights + chunk
        cdef double* draws = chances + chunk
        cdef double* sums = self.sums + part * self.n_pairs * self.pair_size
        while first < end:
            count = min(chunk, end - first)
            for k in range(K):
                if self.row_weights:
                    copy(curvature, self.row_weights + first, count)
                elif K == 1:
                    for i in range(count):
                        curvature[i] = binary_curvature(self.rows.curvature[first + i], self.rows.caution)
                else:
                    for i in range(count):
                        curvature[k * chunk + i] = curvature_of(self.rows, first + i, k)
                if self.leverage:
                    for i in range(count):
                        leverage[k * chunk + i] = self.leverage[(first + i) * K + k]
            if self.leverage:
                for i in range(count):
                    draws[i] = uniform(first + i)
            pair = 0
            for k in range(K):
                for m in range(k + (K > 1), K):
                    if K == 1 or pair % self.n_stripes == stripe:
                        self.weigh_pair(first, count, k * chunk, m * chunk, curvature, leverage, weights, chances)
                        self.add_pair(first, count, weights, chances, draws, uniform(~pair), panel,
                                      sums + pair * self.pair_size, stripe)
                    pair += 1
            first += count

    cdef void weigh_pair(self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t k, Py_ssize_t m, const double* curvature,
                         const double* leverage, double* weights, double* chances) noexcept nogil:
        cdef Py_ssize_t i
        if k == m:
            copy(weights, curvature, count)
        else:
            for i in range(count):
                weights[i] = curvature[k + i] * curvature[m + i]
        if self.rows.weight and not self.row_weights:
            for i in range(count):
                weights[i] *= self.rows.weight[first + i]
        if self.leverage:
            for i in range(count):
                chances[i] = 0.5 * weights[i] * (leverage[k + i] + leverage[m + i])

    cdef void add_pair(self, Py_ssize_t first, Py_ssize_t count, const double* weights, const double* chances,
                       const double* draws, double turn, double* panel, double* sums, Py_ssize_t stripe) noexcept nogil:
        cdef Py_ssize_t which[PANEL]
        cdef double scales[PANEL]
        cdef uint8_t kept[CHUNK + 8]
        cdef uint64_t group = 0
        cdef Py_ssize_t i, start = 0, taken = 0
        cdef double draw
        if self.leverage:
            for i in range(count):
                draw = draws[i] + turn
                kept[i] = chances[i] > (draw - 1 if draw >= 1 else draw)
        else:
            for i in range(count):
                kept[i] = weights[i] > 1e-200  # smaller ones would only make slow subnormal products
        memset(kept + count, 0, 8)
        while start < count:
            memcpy(&group, kept + start, 8)
            if group:
                for i in range(start, min(start + 8, count)):
                    which[taken] = i
                    taken += kept[i]
            start += 8
            if taken > PANEL - 8 or (start >= count and taken):
                for i in range(taken):
                    scales[i] = weights[which[i]] / min(chances[which[i]], 1) if self.leverage else weights[which[i]]
                    if self.leverage:
                        prefetch_row(self.rows, first + which[i])
                    elif self.n_outputs == 1 and not self.rows.X.sparse:
                        prefetch_row(self.rows, min(first + which[i] + PANEL, self.rows.count - 1))
                    which[i] = row_of(self.rows, first + which[i])
                if self.rows.X.sparse:
                    self.add_sparse(which, scales, taken, panel, sums)
                else:
                    self.add_dense(which, scales, taken, panel, sums, stripe)
                taken = 0

    cdef void add_dense(self, const Py_ssize_t* which, double* scales, Py_ssize_t count, double* panel, double* sums,
                        Py_ssize_t stripe) noexcept nogil:
        cdef Py_ssize_t i, j, block = 0, pitch = self.rows.pitch, end = round_up(self.rows.width, LANES)
        cdef Py_ssize_t step = (2 if end <= 8 * LANES else 3) * LANES
        cdef vec scale
        read_tile(self.rows, which, count, panel)
        for i in range(count):
            scales[i] = sqrt(scales[i])
        for i in range(count):
            scale, j = splat(scales[i]), 0
            while j < end:
                store(panel + i * pitch + j, scale * load(panel + i * pitch + j))
                j += LANES
        j = 0
        while j < end:
            if self.n_outputs > 1 or block % self.n_stripes == stripe:
                add_product(sums + j, pitch, round_up(min(j + step, self.rows.width), 4), min(step, end - j), panel, 1,
                            pitch, panel + j, pitch, count)
            j += step
            block += 1

    cdef void add_sparse(self, const Py_ssize_t* which, const double* scales, Py_ssize_t count, double* spare,
                         double* sums) noexcept nogil:
        cdef Py_ssize_t i, pitch = self.rows.pitch, last = self.rows.width - 1
        cdef SparseRow row
        for i in range(count):
            row = read_sparse(self.rows, which[i], spare)
            if self.rows.intercept:
                sparse_add(row, scales[i], sums + last * pitch)
                sums[last * pitch + last] += scales[i]
            while row.count:
                sparse_add(row, scales[i] * value_at(row, 0), sums + row.columns[0] * pitch)
                row.count -= 1
                row.columns += 1
                if row.values:
                    row.values += 1
