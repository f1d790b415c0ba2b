# Eigenvectors of small matrices. NumPy's would wake the BLAS threads, which then spin on the cores of our passes.

def eigen(matrix):
    """The eigenvalues of a positive semidefinite matrix and, as rows, the eigenvectors of those that are not zero.

    One-sided Jacobi: rotate the rows until they are orthogonal. Each is then an eigenvector times its eigenvalue.
    """
    cdef double[:, ::1] rows = np.array(matrix, order="C")
    cdef Py_ssize_t i, j, k, size = rows.shape[0]
    cdef double first, second, cross, ratio, tangent, cosine, old
    cdef bint turned = True
    for _sweep in range(30):
        if not turned:
            break
        turned = False
        for i in range(size):
            for j in range(i):
                first, second = dot(&rows[i, 0], &rows[i, 0], size), dot(&rows[j, 0], &rows[j, 0], size)
                cross = dot(&rows[i, 0], &rows[j, 0], size)
                if cross * cross > 1e-16 * first * second:
                    ratio, turned = (second - first) / (2 * cross), True
                    tangent = (1 if ratio >= 0 else -1) / (fabs(ratio) + sqrt(1 + ratio * ratio))
                    cosine = 1 / sqrt(1 + tangent * tangent)
                    for k in range(size):
                        old = rows[i, k]
                        rows[i, k] = cosine * (old - tangent * rows[j, k])
                        rows[j, k] = cosine * (rows[j, k] + tangent * old)
    values = np.sqrt(np.square(rows).sum(axis=1))
    kept = values > 1e-10 * values.max(initial=0)
    return values[kept], rows.base[kept] / values[kept, None]
