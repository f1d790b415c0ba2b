# Nested lists as an array, and a frame's columns as compressed sparse rows.


def stack_lists(list rows):
    """Lists of Python floats and integers, all of one length, as a float64 matrix; None for anything else."""
    if not rows or type(rows[0]) is not list:
        return None
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = len(rows), len(<list> rows[0])
    for row in rows:
        if type(row) is not list or len(<list> row) != shape[1]:
            return None
    cdef cnp.ndarray matrix = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)
    cdef double* entry = <double*> cnp.PyArray_DATA(matrix)
    try:
        for row in rows:
            for value in <list> row:
                if type(value) is not float and type(value) is not int:
                    return None
                entry[0] = value
                entry += 1
    except OverflowError:
        return None
    return matrix


cdef struct Source:
    const void* vector
    const int32_t* places  # NULL for a column of numbers
    int32_t start


def encode_rows(list vectors, list places, list starts, cnp.npy_intp n_rows):
    """CSR data, indices and indptr without zeros, and whether the data are all 1. All arrays are contiguous.

    Where places[j] is None, vectors[j] holds float64 values for column starts[j]. Otherwise it holds int32 indices into
    the int32 places[j], which give the column that gets a 1, or -1 for none.
    """
    cdef Py_ssize_t i, j, k = 0, n_sources = len(vectors)
    cdef cnp.npy_intp room = n_rows * n_sources, n_pointers = n_rows + 1
    cdef cnp.ndarray data = cnp.PyArray_EMPTY(1, &room, cnp.NPY_FLOAT64, 0)
    cdef cnp.ndarray indices = cnp.PyArray_EMPTY(1, &room, cnp.NPY_INT32, 0)
    cdef cnp.ndarray indptr = cnp.PyArray_ZEROS(1, &n_pointers, cnp.NPY_INT64, 0)
    cdef double* values = <double*> cnp.PyArray_DATA(data)
    cdef int32_t* columns = <int32_t*> cnp.PyArray_DATA(indices)
    cdef int64_t* ends = <int64_t*> cnp.PyArray_DATA(indptr) + 1
    cdef bytearray memory = bytearray(n_sources * sizeof(Source))
    cdef Source* sources = <Source*> <char*> memory
    cdef double value
    cdef int32_t place
    for j in range(n_sources):
        sources[j].vector, sources[j].start = cnp.PyArray_DATA(vectors[j]), starts[j]
        sources[j].places = NULL if places[j] is None else <int32_t*> cnp.PyArray_DATA(places[j])
    with nogil:
        for i in range(n_rows):
            for j in range(n_sources):  # always write; the next entry overwrites a zero
                if sources[j].places == NULL:
                    value = (<const double*> sources[j].vector)[i]
                    values[k], columns[k] = value, sources[j].start
                    k += value != 0
                else:
                    place = sources[j].places[(<const int32_t*> sources[j].vector)[i]]
                    values[k], columns[k] = 1, place
                    k += place >= 0
            ends[i] = k
    return data[:k], indices[:k], indptr, all_ones(<const double*> values, 0, k)
