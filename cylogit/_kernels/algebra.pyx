"""The small matrix steps of inference, on which NumPy's calls would cost more than the fit itself."""

import numpy as np

cimport numpy as cnp
from libc.math cimport sqrt

cnp.import_array()


cdef inline cnp.ndarray new_zeros(int n_dims, cnp.npy_intp first, cnp.npy_intp second):
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = first, second
    return cnp.PyArray_ZEROS(n_dims, shape, cnp.NPY_DOUBLE, 0)


cdef inline cnp.ndarray as_floats(values, Py_ssize_t size, int flags=cnp.NPY_ARRAY_IN_ARRAY):
    cdef cnp.ndarray array = cnp.PyArray_FROM_OTF(values, cnp.NPY_DOUBLE, flags)
    if cnp.PyArray_SIZE(array) != size:
        raise ValueError(f"Expected {size} values; got {cnp.PyArray_SIZE(array)}.")
    return array


cdef inline double* entries(cnp.ndarray array) noexcept:
    return <double*> cnp.PyArray_DATA(array)


def whiten(gram, floor):
    """Gram-Schmidt in order. Returns R with R' gram R = I, and the number of columns that it kept.

    A column whose unexplained sum of squares is not above its `floor` is skipped, and is zero in R.
    """
    cdef Py_ssize_t i, j, k, size = len(gram), rank = 0
    cdef cnp.ndarray floors = as_floats(floor, size), root = new_zeros(2, size, size)
    cdef cnp.ndarray unexplained = as_floats(gram, size * size, cnp.NPY_ARRAY_CARRAY | cnp.NPY_ARRAY_ENSURECOPY)
    cdef double* rest = entries(unexplained)
    cdef double* vectors = entries(root)
    cdef double* overlap
    cdef double scale, share
    for j in range(size):
        vectors[j * (size + 1)] = 1
    for j in range(size):
        overlap, scale = rest + j * size, 0
        if overlap[j] > entries(floors)[j]:
            scale, rank = 1 / sqrt(overlap[j]), rank + 1
        for k in range(j + 1, size):
            overlap[k] *= scale
        for i in range(j + 1):
            share = vectors[i * size + j] = vectors[i * size + j] * scale
            for k in range(j + 1, size):
                vectors[i * size + k] -= share * overlap[k]
        for i in range(j + 1, size):
            share = overlap[i]
            for k in range(i, size):
                rest[i * size + k] -= share * overlap[k]
    return root, rank


def estimates_and_errors(theta, root, center, bint intercept):
    """Uncentre parameters of shape (n_vectors, width) and a root. Returns the first, flat, and the root's row norms."""
    cdef Py_ssize_t n_vectors = theta.shape[0], width = theta.shape[1], rank = root.shape[1], first, i, j, k
    cdef cnp.ndarray parameters = as_floats(theta, n_vectors * width), shifts = as_floats(center, width - intercept)
    cdef cnp.ndarray directions = as_floats(root, n_vectors * width * rank)
    cdef cnp.ndarray coef = new_zeros(1, n_vectors * width, 0), errors = new_zeros(1, n_vectors * width, 0)
    cdef Py_ssize_t n_shifts
    cdef double value, squares
    for i in range(n_vectors * width):
        n_shifts, first = width - 1 if intercept and i % width == 0 else 0, i + 1
        value, squares = entries(parameters)[i], 0
        for j in range(n_shifts):
            value -= entries(shifts)[j] * entries(parameters)[first + j]
        entries(coef)[i] = value
        for k in range(rank):
            value = entries(directions)[i * rank + k]
            for j in range(n_shifts):
                value -= entries(shifts)[j] * entries(directions)[(first + j) * rank + k]
            squares += value * value
        entries(errors)[i] = sqrt(squares)
    return coef, errors


def group_totals(const Py_ssize_t[::1] groups, const double[:, ::1] values, const double[::1] scales,
                 Py_ssize_t n_groups):
    """The groups that occur, in the order met, and each one's sum of scales[i] * values[i]."""
    cdef Py_ssize_t i, j, n_met = 0, n_rows = groups.shape[0], most = min(n_rows, n_groups)
    cdef Py_ssize_t[::1] slots = np.zeros(n_groups, np.intp), met = np.empty(most, np.intp)
    cdef double[:, ::1] totals = np.zeros((most, values.shape[1]))
    cdef double* total
    if not n_rows == values.shape[0] == scales.shape[0]:
        raise ValueError("Expected one group and one scale for each row.")
    for i in range(n_rows):
        if not 0 <= groups[i] < n_groups:
            raise ValueError(f"Group {groups[i]} is out of range.")
        if not slots[groups[i]]:
            met[n_met] = groups[i]
            n_met = slots[groups[i]] = n_met + 1
        total = &totals[slots[groups[i]] - 1, 0]
        for j in range(values.shape[1]):
            total[j] += scales[i] * values[i, j]
    return met.base[:n_met], totals.base[:n_met]
