# One threaded pass over a working set: Z = A W, then something row by row, then A'Z, for some of the parameters.
#
# Z has a row of `pitch` values for each output. Dense columns go through all three stages a block of rows at a time,
# so that they are fetched once. As in a sweep over X, the number of threads changes no bit.

cdef enum:
    MOST_PARTS = 16
    BLOCK_VALUES = 65536  # of the columns, to stay in the second cache

ctypedef void (*RowStep)(void* context, Py_ssize_t first, Py_ssize_t count, Py_ssize_t part) noexcept nogil


cdef class Listing(Arena):
    """Some parameters of a working set, output by output, with room for a value each."""
    cdef ColumnSet set
    cdef Py_ssize_t count
    cdef Column* columns
    cdef double* values
    cdef Py_ssize_t* lengths  # the number listed for each output
    cdef double work  # of reading the columns once
    cdef double* work_before  # each entry

    def __init__(self, ColumnSet columns):
        cdef Py_ssize_t size = columns.width * columns.rows.n_outputs
        self.set, self.values = columns, self.zeros(5 * size + columns.rows.n_outputs)
        self.columns, self.lengths = <Column*> (self.values + size), <Py_ssize_t*> (self.values + 5 * size)
        self.work_before = self.values + 4 * size

    cdef inline void empty(self) noexcept nogil:
        self.count, self.work = 0, 0
        memset(self.lengths, 0, self.set.rows.n_outputs * sizeof(Py_ssize_t))

    cdef inline void append(self, Py_ssize_t feature, Py_ssize_t output) noexcept nogil:
        cdef Column column = self.set.columns[feature]
        self.columns[self.count], self.work_before[self.count] = column, self.work
        self.count += 1
        self.lengths[output] += 1
        self.work += 20 + column.count * (1.5 if column.columns else 0.25)

    cdef Py_ssize_t boundary(self, Py_ssize_t part, Py_ssize_t n_parts) noexcept nogil:
        """The first entry of one of several parts of equal work."""
        cdef Py_ssize_t low = 0, high = self.count, middle
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.work_before[middle] * n_parts < self.work * part else (low, middle)
        return low


cdef void add_dense_columns(const Column* columns, const double* amounts, Py_ssize_t n_columns, Py_ssize_t first,
                            Py_ssize_t count, double* total) noexcept nogil:
    """total += the sum of amount * column, on `count` rows from `first`: a multiple of 8."""
    cdef Py_ssize_t e = 0, i, k
    cdef const double* four[4]
    cdef const double* ahead[4]
    cdef vec factors[4]
    cdef vec partial
    while e < n_columns:
        for k in range(4):
            four[k] = columns[min(e + k, n_columns - 1)].values + first
            ahead[k] = columns[min(e + k + 4, n_columns - 1)].values + first
            factors[k] = splat(amounts[e + k] if e + k < n_columns else 0.0)
        for i in range(count // LANES):
            partial = load(total + i * LANES)
            for k in range(4):
                if i % (8 // LANES) == 0:
                    prefetch(ahead[k] + i * LANES)
                partial += factors[k] * load(four[k] + i * LANES)
            store(total + i * LANES, partial)
        e += 4


cdef void add_dense_dots(const Column* columns, Py_ssize_t n_columns, Py_ssize_t first, Py_ssize_t count,
                         const double* vector, double* out) noexcept nogil:
    """out += each column's product with the vector, on the same rows."""
    cdef Py_ssize_t e = 0, i, k
    cdef const double* four[4]
    cdef vec sums[4]
    while e < n_columns:
        for k in range(4):
            four[k], sums[k] = columns[min(e + k, n_columns - 1)].values + first, splat(0)
        for i in range(count // LANES):
            for k in range(4):
                sums[k] += load(vector + i * LANES) * load(four[k] + i * LANES)
        for k in range(4):
            if e + k < n_columns:
                out[e + k] += lane_sum(sums[k])
        e += 4


cdef void dense_task(void* sweep, Py_ssize_t part, int worker) noexcept nogil:
    (<ColumnSweep> sweep).run_dense(part)


cdef void forward_task(void* sweep, Py_ssize_t task, int worker) noexcept nogil:
    (<ColumnSweep> sweep).sparse_forward(task)


cdef void between_task(void* sweep, Py_ssize_t part, int worker) noexcept nogil:
    (<ColumnSweep> sweep).sparse_between(part)


cdef void backward_task(void* sweep, Py_ssize_t part, int worker) noexcept nogil:
    (<ColumnSweep> sweep).sparse_backward(part)


cdef class ColumnSweep(Arena):
    """Call `forward`, `backward` or both, and then `run`."""
    cdef Py_ssize_t n_rows, n_outputs, width, pitch
    cdef int n_threads
    cdef bint sparse
    cdef double* sums  # for dense columns, of each part
    cdef double* other_half  # for sparse columns and one output, of Z
    # The pass in progress.
    cdef void* inward  # a Listing or NULL, as is `outward`
    cdef void* outward
    cdef const double* amounts
    cdef RowStep step
    cdef void* context
    cdef double* by_output
    cdef double* out
    cdef Py_ssize_t n_parts, block

    def __init__(self, ColumnSet columns):
        self.n_rows, self.n_outputs, self.width = columns.rows.count, columns.rows.n_outputs, columns.width
        self.pitch, self.n_threads, self.sparse = columns.pitch, columns.n_threads, columns.rows.X.sparse
        if not self.sparse:
            self.sums = self.zeros(self.parts_for(INFINITY) * self.width * self.n_outputs)
        elif self.n_outputs == 1:
            self.other_half = self.zeros(self.pitch)

    cdef inline Py_ssize_t parts_for(self, double work) noexcept nogil:
        return power_of_two_below(min(MOST_PARTS, work / WORK_OF_A_PART, work if self.sparse else self.n_rows / 64.0))

    cdef inline int threads_for(self, double work) noexcept nogil:
        return <int> min(self.n_threads, 1 + work / (2 * WORK_OF_A_PART))

    cdef void forward(self, Listing inward, const double* amounts, RowStep step, void* context) noexcept nogil:
        self.inward, self.amounts, self.step, self.context = <void*> inward, amounts, step, context

    cdef void backward(self, Listing outward, double* out) noexcept nogil:
        self.outward, self.out = <void*> outward, out

    cdef void run(self, double* by_output) noexcept nogil:
        cdef Py_ssize_t part, n_in = (<Listing> self.inward).count if self.inward else 0
        cdef Py_ssize_t n_out = (<Listing> self.outward).count if self.outward else 0
        cdef double work = (<Listing> self.outward).work if self.outward else 0.0
        if self.inward:
            work += (<Listing> self.inward).work + 4 * self.n_rows * self.n_outputs
        self.by_output, self.n_parts = by_output, self.parts_for(work)
        cdef int n_threads = min(self.n_threads, self.n_parts)
        if self.sparse:
            if self.inward:
                run_parts(forward_task, <void*> self, max(self.n_outputs, 2), n_threads)
                run_parts(between_task, <void*> self, self.n_parts, n_threads)
            if self.outward:
                run_parts(backward_task, <void*> self, self.n_parts, n_threads)
        else:
            self.block = max(128, min(1024, BLOCK_VALUES // max(1, min(max(n_in, n_out), self.width)) // 64 * 64))
            run_parts(dense_task, <void*> self, self.n_parts, n_threads)
            for part in range(1, self.n_parts):
                add_scaled(self.sums, 1, self.sums + part * n_out, n_out)
            if n_out:
                copy(self.out, self.sums, n_out)
        self.inward = self.outward = NULL

    cdef inline Py_ssize_t first_row(self, Py_ssize_t part) noexcept nogil:
        return round_up(self.n_rows * part // self.n_parts, 8)

    cdef void run_dense(self, Py_ssize_t part) noexcept nogil:
        cdef Py_ssize_t k, start, count, first = self.first_row(part), end = self.first_row(part + 1)
        cdef Py_ssize_t n_out = (<Listing> self.outward).count if self.outward else 0
        cdef Py_ssize_t block = self.block if self.inward and self.outward else 2048
        cdef double* sums = self.sums + part * n_out
        clear(sums, n_out)
        while first < end:
            count, start = end - first if 2 * (end - first) < 3 * block else block, 0
            if self.inward:
                for k in range(self.n_outputs):
                    clear(self.by_output + k * self.pitch + first, count)
                    add_dense_columns((<Listing> self.inward).columns + start, self.amounts + start,
                                      (<Listing> self.inward).lengths[k], first, count,
                                      self.by_output + k * self.pitch + first)
                    start += (<Listing> self.inward).lengths[k]
                self.step(self.context, first, min(count, self.n_rows - first), part)
            start = 0
            for k in range(self.n_outputs if self.outward else 0):
                add_dense_dots((<Listing> self.outward).columns + start, (<Listing> self.outward).lengths[k], first,
                               count, self.by_output + k * self.pitch + first, sums + start)
                start += (<Listing> self.outward).lengths[k]
            first += count

    cdef void sparse_forward(self, Py_ssize_t task) noexcept nogil:
        """One output, or if there is only one, half of the work."""
        cdef Py_ssize_t e, k, first = 0, end = (<Listing> self.inward).count
        cdef double* total = self.other_half if task and self.other_half else self.by_output + task * self.pitch
        if self.n_outputs == 1:
            first, end = (<Listing> self.inward).boundary(task, 2), (<Listing> self.inward).boundary(task + 1, 2)
        else:
            for k in range(task):
                first += (<Listing> self.inward).lengths[k]
            end = first + (<Listing> self.inward).lengths[task]
        clear(total, self.n_rows)
        for e in range(first, end):
            if self.amounts[e] != 0:
                column_add((<Listing> self.inward).columns[e], self.amounts[e], total)

    cdef void sparse_between(self, Py_ssize_t part) noexcept nogil:
        cdef Py_ssize_t first = self.first_row(part), count = min(self.first_row(part + 1), self.n_rows) - first
        if self.other_half:
            add_scaled(self.by_output + first, 1, self.other_half + first, count)
        self.step(self.context, first, count, part)

    cdef void sparse_backward(self, Py_ssize_t part) noexcept nogil:
        cdef Py_ssize_t e, k = 0, end = (<Listing> self.outward).lengths[0]
        for e in range((<Listing> self.outward).boundary(part, self.n_parts),
                       (<Listing> self.outward).boundary(part + 1, self.n_parts)):
            while e >= end:
                k += 1
                end += (<Listing> self.outward).lengths[k]
            self.out[e] = column_dot((<Listing> self.outward).columns[e], self.by_output + k * self.pitch)
