# One threaded pass over the rows: Z = A W, then something row by row, then A'R, where A = [X - center, 1].
#
# The rows are cut into parts by the data's shape alone, and the parts' sums are added in order, so the number of
# threads changes no bit.

cdef enum Between:
    RESIDUALS  # R is the residuals of the margins Z: loss and gradient in one pass
    KEEP  # Z is the result
    GIVEN  # R is given
    CURVATURES  # R is each row's own curvature

cdef double WORK_OF_A_PART = 4e4  # enough to hide the cost of handing it to a thread
cdef double WORK_OF_A_WAVE = 1e9  # between two checks for Ctrl-C


cdef double pass_work(const Rows* rows, Py_ssize_t n_vectors) noexcept nogil:
    cdef double per_value = 2.0 if rows.X.sparse else 0.6
    if n_vectors > 1:
        per_value *= 1 + round_up(n_vectors, 8) / 8.0
    return per_value * rows.n_values + rows.count * (10.0 + 8 * n_vectors)


cdef void sweep_task(void* sweep, Py_ssize_t part, int worker) noexcept nogil:
    (<Sweep> sweep).run_part(part, worker)


cdef void sweep_sum_task(void* sweep, Py_ssize_t part, int worker) noexcept nogil:
    (<Sweep> sweep).add_parts(part)


cdef class Sweep(Arena):
    """The plan and the memory for passes with `n_vectors` columns in W, Z and R."""
    cdef const Rows* rows
    cdef Pulse pulse
    cdef int n_threads
    cdef bint in_place  # no tiles: C-ordered floats and one vector
    cdef bint by_column  # tiles hold A' and not A, which suits Fortran order and very few columns
    cdef bint has_short_rows  # sparse ones of uneven length, and one vector
    cdef Py_ssize_t n_vectors, padded, batch, n_parts, n_waves, n_sum_parts
    cdef Py_ssize_t sums_size, tile_size, scratch_size
    cdef double* sums
    cdef double* scratch
    cdef double* padded_weights
    cdef Tally* tallies
    # The pass in progress.
    cdef Between between
    cdef bint squared  # use the squares of A's entries
    cdef Py_ssize_t wave
    cdef const double* weights
    cdef double* by_row
    cdef double* out

    @staticmethod
    cdef Sweep plan(const Rows* rows, Py_ssize_t n_vectors, int n_threads, Pulse pulse):
        cdef Sweep self = Sweep.__new__(Sweep)
        cdef double work = pass_work(rows, n_vectors)
        self.rows, self.n_vectors, self.pulse = rows, n_vectors, pulse
        self.padded = 1 if n_vectors == 1 else round_up(n_vectors, LANES)
        self.sums_size = round_up(rows.pitch * self.padded, 8)
        # Each part clears and hands in sums as wide as the model, which must stay a small share of its work.
        cdef double fewest_rows = 12 if rows.X.sparse else 48 if n_vectors == 1 else 192  # as if they were dense
        self.n_parts = power_of_two_below(min(64, work / WORK_OF_A_PART,
                                              max(2, rows.n_values / rows.width / fewest_rows)))
        self.n_waves = 1 + <Py_ssize_t> (work / WORK_OF_A_WAVE)
        self.n_sum_parts = power_of_two_below(min(16, self.n_parts * self.sums_size / WORK_OF_A_PART))
        self.n_threads = min(n_threads, self.n_parts)
        if rows.X.sparse:
            self.batch = 16 if rows.n_values > 50 * rows.count else BATCH
            self.has_short_rows = n_vectors == 1 and not rows.chosen and (
                rows.n_values < (1 + min(SHORT_ROW, 0.9 * rows.longest)) * rows.count)
            self.tile_size = round_up(max(2 * rows.longest, 3 * LONGEST_RUN * self.has_short_rows), 8)
        else:
            # A tile should stay in the first cache, but products and reads down columns want many rows.
            self.batch = min(BATCH, max(4, 2048 // rows.pitch // 8 * 8))
            if n_vectors > 1 or rows.X.column_stride != 1:
                self.batch = max(self.batch, min(32, max(8, 65536 // rows.pitch // 8 * 8)))
            self.tile_size = round_up(self.batch * rows.pitch, 8)
            self.by_column = n_vectors == 1 and not rows.chosen and (
                abs(rows.X.row_stride) < abs(rows.X.column_stride) or rows.X.n_columns < 8)
            self.in_place = (n_vectors == 1 and rows.X.column_stride == 1 and rows.X.n_columns >= 8
                             and rows.X.element in (FLOAT64, FLOAT32))
            if self.by_column:  # 8 more than a power of two, to spread the columns over the cache's sets
                self.batch = min(520, max(40, 32768 // rows.width // 16 * 16 + 8), round_up(rows.count, 8) + 8)
                self.tile_size = self.batch * rows.pitch
        self.scratch_size = self.tile_size + 2 * max(BATCH, self.batch) * self.padded + rows.pitch + 8
        self.scratch = self.zeros(self.n_threads * self.scratch_size)
        self.sums = self.zeros((self.n_parts + 1) * self.sums_size)
        self.padded_weights = self.sums + self.n_parts * self.sums_size
        self.tallies = <Tally*> self.zeros(2 * self.n_parts)
        return self

    cdef int run(self, Between between, bint squared, const double* weights, double* by_row, double* out,
                 Tally* tally) except -1 nogil:
        """`by_row` takes Z or gives R. `out` takes A'R."""
        cdef Py_ssize_t j, part, wave
        self.between, self.squared, self.by_row, self.out = between, squared, by_row, out
        self.weights = weights if self.padded == self.n_vectors and self.rows.X.sparse else self.padded_weights
        if weights and self.weights != weights:
            if self.padded == self.n_vectors:
                copy(self.padded_weights, weights, self.rows.width * self.n_vectors)
            else:
                for j in range(self.rows.width):
                    copy(self.padded_weights + j * self.padded, weights + j * self.n_vectors, self.n_vectors)
        clear(<double*> self.tallies, 2 * self.n_parts)
        for wave in range(self.n_waves):
            self.wave = wave
            run_parts(sweep_task, <void*> self, self.n_parts, self.n_threads)
            self.pulse.beat(pass_work(self.rows, self.n_vectors) / self.n_waves)
        if out:
            run_parts(sweep_sum_task, <void*> self, self.n_sum_parts, self.n_threads)
        if tally:
            tally[0] = self.tallies[0]
            for part in range(1, self.n_parts):
                tally.loss += self.tallies[part].loss
                tally.swing = max(tally.swing, self.tallies[part].swing)
        return 0

    cdef void add_parts(self, Py_ssize_t share) noexcept nogil:
        cdef Py_ssize_t j, part, width = self.rows.width, padded = self.padded
        cdef Py_ssize_t first = width * share // self.n_sum_parts, end = width * (share + 1) // self.n_sum_parts
        cdef double* total = self.sums + first * padded
        for part in range(1, self.n_parts):
            add_scaled(total, 1, total + part * self.sums_size, (end - first) * padded)
        if padded == self.n_vectors:
            copy(self.out + first * padded, total, (end - first) * padded)
        else:
            for j in range(first, end):
                copy(self.out + j * self.n_vectors, self.sums + j * padded, self.n_vectors)

    cdef void run_part(self, Py_ssize_t part, int worker) noexcept nogil:
        cdef Py_ssize_t pieces = self.n_parts * self.n_waves, piece = self.wave * self.n_parts + part
        cdef Py_ssize_t first = self.rows.count * piece // pieces, end = self.rows.count * (piece + 1) // pieces, count
        cdef double* tile = self.scratch + worker * self.scratch_size
        cdef double* batch = tile + self.tile_size
        cdef double* sums = self.sums + part * self.sums_size
        cdef Tally tally = self.tallies[part]
        if self.wave == 0 and self.out:
            clear(sums, self.sums_size)
        if self.in_place and self.rows.X.element == FLOAT64:
            first = run_in_place(self, <const double*> self.rows.X.data, first, end, batch, sums, &tally)
        elif self.in_place:
            first = run_in_place(self, <const float*> self.rows.X.data, first, end, batch, sums, &tally)
        while first < end:
            count = min(self.batch, end - first)
            if self.by_column:
                self.by_columns(first, count, tile, batch, sums, &tally)
                first += count
                continue
            if not self.rows.X.sparse:
                self.load_tile(first, count, tile)
            if self.between == RESIDUALS or self.between == KEEP:
                if self.rows.X.sparse:
                    self.sparse_forward(first, count, tile, batch)
                else:
                    self.dense_forward(count, tile, batch)
            self.row_by_row(first, count, batch, &tally)
            if self.out:
                if self.rows.X.sparse:
                    self.sparse_backward(first, count, tile, batch, sums)
                else:
                    self.dense_backward(count, tile, batch, sums)
            first += count
        self.tallies[part] = tally

    cdef void by_columns(self, Py_ssize_t first, Py_ssize_t count, double* tile, double* batch, double* sums,
                         Tally* tally) noexcept nogil:
        cdef Py_ssize_t i, done = 0, width = self.rows.width, pitch = self.batch
        cdef double* dots = batch + pitch
        read_columns(self.rows.X, first, count, self.rows.center, tile, pitch)
        for i in range(count if self.rows.intercept else 0):
            tile[(width - 1) * pitch + i] = 1
        for i in range(width if count < pitch else 0):
            clear(tile + i * pitch + count, pitch - count)
        for i in range(width * pitch if self.squared else 0):
            tile[i] *= tile[i]
        clear(batch, pitch)
        if self.between == RESIDUALS or self.between == KEEP:
            add_columns(tile, pitch, width, self.weights, batch, pitch)
        while done < count:
            self.row_by_row(first + done, min(BATCH, count - done), batch + done, tally)
            done += BATCH
        if self.out:
            row_dots(tile, pitch, round_up(width, 4), batch, dots)
            add_scaled(sums, 1, dots, width)

    cdef void row_by_row(self, Py_ssize_t first, Py_ssize_t count, double* batch, Tally* tally) noexcept nogil:
        cdef Py_ssize_t i, k, padded = self.padded, n_vectors = self.n_vectors
        if self.between == RESIDUALS:
            score_batch(self.rows, first, count, batch, padded, batch + BATCH * padded, tally)
            return
        for i in range(count):
            for k in range(n_vectors):
                if self.between == KEEP:
                    self.by_row[(first + i) * n_vectors + k] = batch[i * padded + k]
                elif self.between == GIVEN:
                    batch[i * padded + k] = self.by_row[(first + i) * n_vectors + k]
                else:
                    batch[i * padded + k] = own_curvature(self.rows, first + i, k)

    cdef void load_tile(self, Py_ssize_t first, Py_ssize_t count, double* tile) noexcept nogil:
        cdef Py_ssize_t which[BATCH]
        cdef Py_ssize_t i, pitch = self.rows.pitch
        read_tile(self.rows, which, list_rows(self.rows, first, count, which), tile)
        for i in range(first + count, min(first + 2 * count, self.rows.count)):
            prefetch_row(self.rows, i)
        if count % 4:
            clear(tile + count * pitch, (4 - count % 4) * pitch)
        if self.squared:
            for i in range(count * pitch):
                tile[i] *= tile[i]

    cdef void dense_forward(self, Py_ssize_t count, const double* tile, double* batch) noexcept nogil:
        cdef Py_ssize_t padded = self.padded, pitch = self.rows.pitch
        count = round_up(count, 4)
        if self.n_vectors == 1:
            row_dots(tile, pitch, count, self.weights, batch)
        else:
            clear(batch, count * padded)
            add_product(batch, padded, count, padded, tile, pitch, 1, self.weights, padded, self.rows.width)

    cdef void dense_backward(self, Py_ssize_t count, const double* tile, double* batch, double* sums) noexcept nogil:
        cdef Py_ssize_t padded = self.padded, pitch = self.rows.pitch
        if self.n_vectors == 1:
            add_rows(tile, pitch, round_up(count, 4), batch, sums)
        else:
            add_product(sums, padded, round_up(self.rows.width, 4), padded, tile, 1, pitch, batch, padded, count)

    cdef inline SparseRow sparse_at(self, Py_ssize_t i, double* spare) noexcept nogil:
        cdef SparseRow row = read_sparse(self.rows, row_of(self.rows, i), spare)
        cdef Py_ssize_t k
        if self.squared and row.values:
            for k in range(row.count):
                spare[k] = row.values[k] * row.values[k]
            row.values = spare
        return row

    cdef inline bint is_run(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        return self.has_short_rows and not self.squared and (
            row_start(&self.rows.X, first + count) - row_start(&self.rows.X, first) <= LONGEST_RUN)

    cdef inline SparseRow run_at(self, Py_ssize_t first, Py_ssize_t count, double* spare) noexcept nogil:
        """It leaves the first half of `spare` free."""
        spare += 3 * LONGEST_RUN // 2
        return sparse_run(&self.rows.X, first, count, <int32_t*> spare, spare + LONGEST_RUN // 2)

    cdef void sparse_forward(self, Py_ssize_t first, Py_ssize_t count, double* spare, double* batch) noexcept nogil:
        cdef Py_ssize_t i, k, padded = self.padded
        cdef const double* intercepts = self.weights + (self.rows.width - 1) * padded
        if self.is_run(first, count):
            run_dots(&self.rows.X, first, count, self.run_at(first, count, spare), self.weights, spare, batch)
        elif padded == 1:
            for i in range(count):
                batch[i] = streamed_dot(self.sparse_at(first + i, spare), self.weights, ENTRIES_AHEAD)
        else:
            for i in range(count):
                sparse_dots(self.sparse_at(first + i, spare), self.weights, padded, batch + i * padded)
        if self.rows.intercept:
            for i in range(count):
                for k in range(padded):
                    batch[i * padded + k] += intercepts[k]

    cdef void sparse_backward(self, Py_ssize_t first, Py_ssize_t count, double* spare, const double* batch,
                              double* sums) noexcept nogil:
        cdef Py_ssize_t i, k, padded = self.padded
        cdef double total
        if self.is_run(first, count):
            run_adds(&self.rows.X, first, count, self.run_at(first, count, spare), batch, spare, sums)
        elif padded == 1:
            for i in range(count):
                streamed_add(self.sparse_at(first + i, spare), batch[i], sums)
        else:
            for i in range(count):
                sparse_adds(self.sparse_at(first + i, spare), batch + i * padded, padded, sums)
        if self.rows.intercept:
            for k in range(self.n_vectors):
                total = 0
                for i in range(count):
                    total += batch[i * padded + k]
                sums[(self.rows.width - 1) * padded + k] += total
