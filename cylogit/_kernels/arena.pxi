# Working memory, and the heartbeat of long computations.

cdef extern from *:
    bint CYLOGIT_CHECKED  # a constant from setup.py

cdef double WORK_BETWEEN_BEATS = 1e8  # work is counted in rough CPU cycles throughout

BEAT = WORK_BETWEEN_BEATS


cdef class Arena:
    """Owns the memory that a kernel object points into, so that running out of it is a MemoryError."""
    cdef list kept

    cdef void* keep(self, cnp.ndarray array) except NULL:
        if self.kept is None:
            self.kept = []
        self.kept.append(array)
        return cnp.PyArray_DATA(array)

    cdef double* zeros(self, Py_ssize_t count) except NULL:
        """Room for `count` 8-byte items, starting on a cache line."""
        cdef cnp.npy_intp padded = count if CYLOGIT_CHECKED else count + 8  # slack would hide overruns from a sanitizer
        cdef size_t address = <size_t> self.keep(cnp.PyArray_ZEROS(1, &padded, cnp.NPY_DOUBLE, 0))
        return <double*> (address if CYLOGIT_CHECKED else (address + 63) // 64 * 64)

    cdef double* borrow(self, object array, Py_ssize_t count) except? NULL:
        """The values of an array, which is kept alive, or NULL for None."""
        if array is None:
            return NULL
        self.keep(array)
        return float_values(array, count)


cdef double* float_values(cnp.ndarray array, Py_ssize_t count) except NULL:
    """What a memoryview would give, at a tenth of its cost, which counts in a fit of microseconds."""
    if not (array is not None and cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE and cnp.PyArray_ISCARRAY_RO(array)
            and cnp.PyArray_SIZE(array) == count):
        raise ValueError(f"Expected a contiguous float64 array of {count} values.")
    return <double*> cnp.PyArray_DATA(array)


cdef class Pulse:
    """Checks for Ctrl-C and calls the caller's heartbeat, once enough work has been done to hide their cost."""
    cdef public object heartbeat
    cdef double work

    def __init__(self, heartbeat=None):
        self.heartbeat = heartbeat

    cdef int beat(self, double work) except -1 nogil:
        self.work += work
        if self.work > WORK_BETWEEN_BEATS:
            self.work = 0
            with gil:
                PyErr_CheckSignals()
                if self.heartbeat is not None:
                    self.heartbeat()
        return 0


cdef inline void clear(double* values, Py_ssize_t count) noexcept nogil:
    memset(values, 0, count * sizeof(double))


cdef inline void copy(double* target, const double* source, Py_ssize_t count) noexcept nogil:
    memcpy(target, source, count * sizeof(double))


cdef object as_array(const double* values, shape):
    cdef cnp.ndarray array = np.empty(shape)
    copy(<double*> cnp.PyArray_DATA(array), values, cnp.PyArray_SIZE(array))
    return array


cdef inline Py_ssize_t power_of_two_below(double limit) noexcept nogil:
    cdef Py_ssize_t power = 1
    while 2 * power <= limit:
        power *= 2
    return power
