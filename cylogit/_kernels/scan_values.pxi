# Ranges and distinct values of contiguous vectors.

cdef enum:
    RANK_SPAN = 1024


def least_sign(cnp.ndarray values):
    """The sign of the least of contiguous float64 values, or NaN if any is not finite."""
    cdef const double* x = <const double*> cnp.PyArray_DATA(values)
    cdef int64_t negative = 0, zero = 0, wild = 0
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(values)):
        negative |= x[i] < 0
        zero |= x[i] == 0
        wild |= not fabs(x[i]) < INFINITY
    return NAN if wild else -1.0 if negative else 0.0 if zero else 1.0


def rank_integers(cnp.ndarray values):
    """Replace contiguous float64 values by their ranks, and return the distinct ones in order.

    Returns None, and changes nothing, unless they are whole numbers that lie close together.
    """
    cdef double* x = <double*> cnp.PyArray_DATA(values)
    cdef Py_ssize_t i, n = cnp.PyArray_SIZE(values)
    cdef int64_t zeros = 0, ones = 0
    cdef int32_t slot, count = 0
    cdef int32_t rank[2 * RANK_SPAN]
    cdef double shifted, base
    for i in range(n):
        zeros += x[i] == 0
        ones += x[i] == 1
    if zeros + ones == n and zeros and ones:
        return [0, 1]
    if n == 0 or not fabs(x[0]) < 1e15:
        return None
    base = <int64_t> x[0] - RANK_SPAN
    memset(rank, 0, sizeof(rank))
    for i in range(n):
        shifted = x[i] - base
        if not 0 <= shifted < 2 * RANK_SPAN or <int32_t> shifted + base != x[i]:
            return None
        rank[<int32_t> shifted] = 1
    distinct = []
    for slot in range(2 * RANK_SPAN):
        if rank[slot]:
            distinct.append(<int64_t> base + slot)
            rank[slot] = count
            count += 1
    if distinct[count - 1] != count - 1 or distinct[0] != 0:
        for i in range(n):
            x[i] = rank[<int32_t> (x[i] - base)]
    return distinct


cdef inline uint64_t hash_bytes(const char* item, Py_ssize_t size) noexcept nogil:
    cdef uint64_t word, total = 0
    cdef Py_ssize_t k = 0
    if size < 8:
        if size == 4:
            memcpy(&total, item, 4)
        else:
            for k in range(size):
                total = total << 8 | <unsigned char> item[k]
        return total * GOLDEN
    while k < size:
        k = min(k, size - 8)  # the last word overlaps the one before it
        memcpy(&word, item + k, 8)
        total = (total ^ total >> 32 ^ word) * GOLDEN
        k += 8
    return total


cdef inline Py_ssize_t number_sized(const char* data, Py_ssize_t n, Py_ssize_t size, int bits, int32_t* table,
                                    Py_ssize_t limit, int32_t* number, Py_ssize_t* first) noexcept nogil:
    """Returns the count, or -1 past `limit`. A slot of the table holds a number plus one, or 0 while it is free."""
    cdef uint64_t slot, mask = ((<uint64_t> 1) << bits) - 1
    cdef Py_ssize_t i, count = 0
    for i in range(n):
        slot = hash_bytes(data + i * size, size) >> (64 - bits)
        while table[slot] and memcmp(data + i * size, data + first[table[slot] - 1] * size, size):
            slot = (slot + 1) & mask
        if not table[slot]:
            if count == limit:
                return -1
            first[count] = i
            count += 1
            table[slot] = count
        number[i] = table[slot] - 1
    return count


def number_items(cnp.ndarray items, cnp.npy_intp limit):
    """Number the items of a contiguous vector by their bytes, in order of appearance.

    Returns each item's number and the row at which each number first appears; or None past `limit` distinct items.
    """
    cdef const char* data = <const char*> cnp.PyArray_DATA(items)
    cdef cnp.npy_intp n = cnp.PyArray_SIZE(items), size = cnp.PyArray_ITEMSIZE(items), count, n_slots, room
    cdef cnp.ndarray numbers = cnp.PyArray_EMPTY(1, &n, cnp.NPY_INT32, 0), slots, firsts
    cdef int32_t* number = <int32_t*> cnp.PyArray_DATA(numbers)
    cdef int32_t* table
    cdef Py_ssize_t* first
    cdef int bits
    for bits in range(10, 35, 4):  # start again in a larger table whenever one gets a quarter full
        n_slots = (<cnp.npy_intp> 1) << bits
        room = min(limit, n_slots // 4, INT32_MAX)
        slots, firsts = cnp.PyArray_ZEROS(1, &n_slots, cnp.NPY_INT32, 0), cnp.PyArray_EMPTY(1, &room, cnp.NPY_INTP, 0)
        table, first = <int32_t*> cnp.PyArray_DATA(slots), <Py_ssize_t*> cnp.PyArray_DATA(firsts)
        if size == 1:  # a constant size makes the hash and the comparison single instructions
            count = number_sized(data, n, 1, bits, table, room, number, first)
        elif size == 4:
            count = number_sized(data, n, 4, bits, table, room, number, first)
        else:
            count = number_sized(data, n, size, bits, table, room, number, first)
        if count >= 0:
            return numbers, firsts[:count]
        if room == limit:
            break
    return None


def number_objects(cnp.ndarray items):
    """Number the items of a contiguous object vector by equality. Returns the numbers and the distinct items."""
    cdef void** data = <void**> cnp.PyArray_DATA(items)
    cdef cnp.npy_intp i, n = cnp.PyArray_SIZE(items)
    cdef cnp.ndarray numbers = cnp.PyArray_EMPTY(1, &n, cnp.NPY_INT32, 0)
    cdef int32_t* number = <int32_t*> cnp.PyArray_DATA(numbers)
    cdef void* recent[256]  # columns mostly repeat a few objects, whose address spares hashing them
    cdef int32_t recent_number[256]
    cdef uint64_t slot
    cdef dict seen = {}
    memset(recent, 255, sizeof(recent))
    for i in range(n):
        slot = <uint64_t> <size_t> data[i] * GOLDEN >> 56
        if recent[slot] != data[i]:
            item = <object> data[i] if data[i] != NULL else None
            known = seen.get(item)
            if known is None:
                known = seen[item] = len(seen)
            recent[slot], recent_number[slot] = data[i], known
        number[i] = recent_number[slot]
    return numbers, list(seen)
