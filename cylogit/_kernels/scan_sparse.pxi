# The check of compressed sparse rows.

ctypedef fused index:
    int32_t
    int64_t

ctypedef fused real:
    float
    double

cdef enum:
    PART_ENTRIES = 1 << 17
    MAX_PARTS = 64
    STAMPS_PER_ENTRY = 8  # beyond this, clearing a stamp for each column costs more than hashing

cdef enum:  # the findings, which _input.sparse reads
    BROKEN_POINTERS = 1
    OUT_OF_RANGE = 2
    DUPLICATES = 4
    NOT_ALL_ONES = 8
    OUT_OF_MEMORY = 16

cdef struct Check:
    const void* data
    const void* indices
    const void* indptr
    int data_size, index_size, pointer_size
    Py_ssize_t n_rows, n_columns, n_entries, n_parts
    int findings[MAX_PARTS]


cdef inline Py_ssize_t pointer(const Check* check, Py_ssize_t row) noexcept nogil:
    return (<const int64_t*> check.indptr)[row] if check.pointer_size == 8 else (<const int32_t*> check.indptr)[row]


cdef bint all_ones(const real* data, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t k, end
    cdef int64_t other = 0
    while start < stop and not other:
        end = min(start + 1024, stop)
        for k in range(start, end):
            other |= data[k] != 1
        start = end
    return not other


cdef int stamp_columns(const index* columns, const Check* check, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    """Find duplicates by marking each column with the last row that had it."""
    cdef Py_ssize_t row, k, start, stop = pointer(check, first)
    cdef uint16_t* stamps = <uint16_t*> calloc(check.n_columns, sizeof(uint16_t))
    cdef uint16_t stamp = 0
    cdef index column
    cdef int finding = 0
    if stamps == NULL:
        return OUT_OF_MEMORY
    for row in range(first, last):
        start, stop = stop, pointer(check, row + 1)
        if stamp == UINT16_MAX:
            memset(stamps, 0, check.n_columns * sizeof(uint16_t))
            stamp = 0
        stamp += 1
        for k in range(start, stop):
            column = columns[k]
            if stamps[column] == stamp:
                finding = DUPLICATES
                break
            stamps[column] = stamp
    free(stamps)
    return finding


cdef int hash_columns(const index* columns, const Check* check, Py_ssize_t first, Py_ssize_t last,
                      Py_ssize_t longest) noexcept nogil:
    """Find duplicates in a hash table of positions, in which those of earlier rows count as free."""
    cdef Py_ssize_t row, k, start, stop = pointer(check, first)
    cdef uint64_t slot, mask
    cdef int bits = 4, finding = 0
    while (<int64_t> 1) << bits < max(2 * longest, min(max(4096, 32 * longest), pointer(check, last) - stop)):
        bits += 1
    mask = ((<uint64_t> 1) << bits) - 1
    cdef Py_ssize_t* table = <Py_ssize_t*> calloc(mask + 1, sizeof(Py_ssize_t))
    if table == NULL:
        return OUT_OF_MEMORY
    for row in range(first, last):
        start, stop = stop, pointer(check, row + 1)
        for k in range(start, stop):
            slot = columns[k] * GOLDEN >> (64 - bits)
            while table[slot] > start:
                if columns[table[slot] - 1] == columns[k]:
                    finding = DUPLICATES
                    break
                slot = (slot + 1) & mask
            table[slot] = k + 1
    free(table)
    return finding


cdef int check_columns(const index* columns, const Check* check, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    """Rows are sorted when the only places where the columns fail to rise are the starts of rows."""
    cdef Py_ssize_t row, k, start = pointer(check, first), stop = pointer(check, last), falls = 0, longest = 0, end
    if start == stop:
        return 0
    cdef index low = columns[start], high = columns[start]
    for k in range(start + 1, stop):
        low, high = min(low, columns[k]), max(high, columns[k])
        falls += columns[k] <= columns[k - 1]
    if low < 0 or high >= check.n_columns:
        return OUT_OF_RANGE
    k = start
    for row in range(first, last):
        end = pointer(check, row + 1)
        if end > k and k > start:
            falls -= columns[k] <= columns[k - 1]
        longest, k = max(longest, end - k), end
    if not falls:
        return 0
    if check.n_columns <= STAMPS_PER_ENTRY * (stop - start):
        return stamp_columns(columns, check, first, last)
    return hash_columns(columns, check, first, last, longest)


cdef void check_part(void* context, Py_ssize_t part, int worker) noexcept nogil:
    cdef Check* check = <Check*> context
    cdef Py_ssize_t row, first = check.n_rows * part // check.n_parts, last = check.n_rows * (part + 1) // check.n_parts
    cdef Py_ssize_t start = pointer(check, first), stop = pointer(check, last)
    cdef int finding = start < 0 or stop > check.n_entries
    for row in range(first, last):
        finding |= pointer(check, row + 1) < pointer(check, row)
    if finding:
        check.findings[part] = BROKEN_POINTERS
        return
    if check.index_size == 8:
        finding = check_columns(<const int64_t*> check.indices, check, first, last)
    else:
        finding = check_columns(<const int32_t*> check.indices, check, first, last)
    if check.data_size == 8 and all_ones(<const double*> check.data, start, stop):
        check.findings[part] = finding
    elif check.data_size == 4 and all_ones(<const float*> check.data, start, stop):
        check.findings[part] = finding
    else:
        check.findings[part] = finding | NOT_ALL_ONES


def check_compressed(cnp.ndarray data, cnp.ndarray indices, cnp.ndarray indptr, Py_ssize_t n_columns, int n_threads):
    """The findings, as flags, of contiguous CSR arrays, with int32 or int64 indices and at least one pointer.

    `data` is float32 or float64 and as long as `indices`, or None to check the structure alone.
    """
    cdef Check check
    cdef int part, findings = 0
    check.data_size = 0
    if data is not None:
        check.data, check.data_size = cnp.PyArray_DATA(data), cnp.PyArray_ITEMSIZE(data)
    check.indices, check.index_size = cnp.PyArray_DATA(indices), cnp.PyArray_ITEMSIZE(indices)
    check.indptr, check.pointer_size = cnp.PyArray_DATA(indptr), cnp.PyArray_ITEMSIZE(indptr)
    check.n_rows, check.n_columns, check.n_entries = cnp.PyArray_SIZE(indptr) - 1, n_columns, cnp.PyArray_SIZE(indices)
    check.n_parts = min(1 + check.n_entries // PART_ENTRIES, MAX_PARTS)
    if pointer(&check, 0) != 0:
        return BROKEN_POINTERS
    with nogil:
        run_parts(check_part, &check, check.n_parts, n_threads)
    for part in range(check.n_parts):
        findings |= check.findings[part]
    if findings & OUT_OF_MEMORY:
        raise MemoryError("Out of memory while checking a sparse matrix.")
    return findings
