# The sparse form of dense rows that mostly equal their center, as one-hot columns do even after standardising.

cdef void compress_task(void* compressor, Py_ssize_t part, int worker) noexcept nogil:
    (<Compressor> compressor).run_part(part, worker)


cdef class Compressor(Arena):
    cdef RowLoss loss
    cdef const Rows* rows
    cdef Py_ssize_t n_parts, room, batch
    cdef double* tiles
    cdef double* values
    cdef int32_t* columns
    cdef int64_t* ends  # of each row, counted from the start of its part
    cdef bint overflowed

    def __init__(self, RowLoss loss):
        self.loss, self.rows, self.n_parts = loss, &loss.rows, min(loss.sweep.n_parts, 8)
        self.batch = loss.sweep.batch
        self.tiles = self.zeros(self.n_parts * self.batch * loss.rows.pitch)

    def density(self):
        """The share of entries that differ from their center, in a few rows."""
        cdef Py_ssize_t i, j, row, count = 0, n_rows = min(self.rows.count, 4 + 4096 // self.rows.width)
        for i in range(n_rows):
            row = row_of(self.rows, <Py_ssize_t> (self.rows.count * (i + uniform(i)) / n_rows))
            read_rows(&self.rows.X, &row, 1, self.rows.center, self.tiles, self.rows.pitch)
            for j in range(self.rows.X.n_columns):
                count += self.tiles[j] != 0
        return count / <double> (n_rows * self.rows.X.n_columns)

    def arrays(self, Py_ssize_t most_values):
        """CSR arrays of X - center, or None if some part of the rows needs more than its share of `most_values`."""
        cdef Py_ssize_t part, i, first, end, count, total = 0, n = self.rows.count
        self.room = most_values // self.n_parts + self.rows.width
        cdef double[::1] values = np.empty(self.room * self.n_parts)
        cdef int32_t[::1] columns = np.empty(self.room * self.n_parts, dtype=np.int32)
        cdef int64_t[::1] indptr = np.zeros(n + 1, dtype=np.int64)
        self.values, self.columns, self.ends = &values[0], &columns[0], &indptr[1]
        with nogil:
            run_parts(compress_task, <void*> self, self.n_parts, self.loss.n_threads)
            for part in range(0 if self.overflowed else self.n_parts):
                first, end = n * part // self.n_parts, n * (part + 1) // self.n_parts
                count = self.ends[end - 1] if end > first else 0
                memmove(self.values + total, self.values + part * self.room, count * sizeof(double))
                memmove(self.columns + total, self.columns + part * self.room, count * sizeof(int32_t))
                for i in range(first, end):
                    self.ends[i] += total
                total += count
        return None if self.overflowed else (values.base[:total], columns.base[:total], indptr.base)

    cdef void run_part(self, Py_ssize_t part, int worker) noexcept nogil:
        cdef Py_ssize_t n = self.rows.count, first = n * part // self.n_parts, end = n * (part + 1) // self.n_parts
        cdef Py_ssize_t i, j, count, filled, total = 0, pitch = self.rows.pitch, p = self.rows.X.n_columns
        cdef Py_ssize_t which[BATCH]
        cdef double* tile = self.tiles + worker * self.batch * pitch
        cdef double* values = self.values + part * self.room
        cdef int32_t* columns = self.columns + part * self.room
        cdef const double* row
        while first < end:
            count = list_rows(self.rows, first, min(self.batch, end - first), which)
            read_rows(&self.rows.X, which, count, self.rows.center, tile, pitch)
            for i in range(count):
                if total + p > self.room:
                    self.overflowed = True
                    return
                prefetch_row(self.rows, min(first + count + i, end - 1))
                row, filled = tile + i * pitch, total
                for j in range(p):
                    columns[filled] = j
                    filled += bits_of(row[j]) << 1 != 0
                for j in range(total, filled):
                    values[j] = row[columns[j]]
                self.ends[first + i] = total = filled
            first += count
