# A model's coefficients, read in place with any strides. Needs design.pxi.

cdef struct Model:
    Py_ssize_t n_outputs, n_features
    const double* coef
    const double* intercept
    Py_ssize_t output_stride, feature_stride, intercept_stride  # in items


cdef inline bint is_doubles(object array, int n_dimensions) noexcept:
    return (cnp.PyArray_CheckExact(array) and cnp.PyArray_TYPE(<cnp.ndarray> array) == cnp.NPY_DOUBLE
            and cnp.PyArray_NDIM(<cnp.ndarray> array) == n_dimensions and cnp.PyArray_ISBEHAVED_RO(<cnp.ndarray> array))


cdef inline bint bind(object coef, object intercept, Model* model) noexcept:
    """Point `model` at float64 arrays of shapes (n_outputs, n_features) and (n_outputs,), if they are such."""
    if not (is_doubles(coef, 2) and is_doubles(intercept, 1)):
        return False
    model.n_outputs, model.n_features = cnp.PyArray_DIM(<cnp.ndarray> coef, 0), cnp.PyArray_DIM(<cnp.ndarray> coef, 1)
    model.coef = <const double*> cnp.PyArray_DATA(<cnp.ndarray> coef)
    model.intercept = <const double*> cnp.PyArray_DATA(<cnp.ndarray> intercept)
    model.output_stride = cnp.PyArray_STRIDE(<cnp.ndarray> coef, 0) // 8
    model.feature_stride = cnp.PyArray_STRIDE(<cnp.ndarray> coef, 1) // 8
    model.intercept_stride = cnp.PyArray_STRIDE(<cnp.ndarray> intercept, 0) // 8
    return model.n_outputs > 0 and cnp.PyArray_DIM(<cnp.ndarray> intercept, 0) == model.n_outputs


cdef inline bint bind_classifier(object coef, object intercept, object classes, Model* model) noexcept:
    cdef Py_ssize_t n_classes
    if not (bind(coef, intercept, model) and cnp.PyArray_CheckExact(classes)
            and cnp.PyArray_NDIM(<cnp.ndarray> classes) == 1):
        return False
    n_classes = cnp.PyArray_DIM(<cnp.ndarray> classes, 0)
    return n_classes >= 2 and model.n_outputs == (1 if n_classes == 2 else n_classes)


def is_ready(coef, intercept, classes):
    """Whether the three are arrays that agree in shape, and that the kernels can read as they are."""
    cdef Model model
    return bind_classifier(coef, intercept, classes, &model)


cdef inline void dense_row_scores(const Model* model, const double* row, double* z) noexcept nogil:
    cdef Py_ssize_t j, k
    cdef const double* weights
    cdef double total
    for k in range(model.n_outputs):
        weights, total = model.coef + k * model.output_stride, 0
        if model.feature_stride == 1:
            total = dot(row, weights, model.n_features)
        else:
            for j in range(model.n_features):
                total += row[j] * weights[j * model.feature_stride]
        z[k] = total


cdef inline void add_feature(const Model* model, Py_ssize_t feature, double value, double* z) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(model.n_outputs):
        z[k] += value * model.coef[k * model.output_stride + feature * model.feature_stride]
