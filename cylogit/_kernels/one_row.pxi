# Prediction for one row, straight from Python objects. Anything unusual or wrong is declined, and left to the caller.


cdef inline bint add_number(const Model* model, Py_ssize_t feature, object value, double* z) except -1:
    if not (0 <= feature < model.n_features
            and (isinstance(value, (float, int)) or isinstance(value, (cnp.floating, cnp.integer)))):
        return False
    add_feature(model, feature, value, z)
    return True


cdef bint add_array(const Model* model, cnp.ndarray row, double* z) noexcept:
    cdef Py_ssize_t j
    cdef const char* data = <const char*> cnp.PyArray_DATA(row)
    if not (cnp.PyArray_NDIM(row) == 1 and cnp.PyArray_DIM(row, 0) == model.n_features
            and cnp.PyArray_ISBEHAVED_RO(row)):
        return False
    cdef Py_ssize_t stride = cnp.PyArray_STRIDE(row, 0)
    if cnp.PyArray_TYPE(row) == cnp.NPY_DOUBLE and stride == 8:
        dense_row_scores(model, <const double*> data, z)
    elif cnp.PyArray_TYPE(row) == cnp.NPY_DOUBLE:
        for j in range(model.n_features):
            add_feature(model, j, (<const double*> (data + j * stride))[0], z)
    elif cnp.PyArray_TYPE(row) == cnp.NPY_FLOAT:
        for j in range(model.n_features):
            add_feature(model, j, (<const float*> (data + j * stride))[0], z)
    else:
        return False
    return True


cdef bint add_numbers(const Model* model, object row, double* z) except -1:
    cdef Py_ssize_t j = 0
    for value in row:
        if not add_number(model, j, value, z):
            return False
        j += 1
    return j == model.n_features


cdef bint add_by_position(const Model* model, dict row, double* z) except -1:
    for key, value in row.items():
        if not (isinstance(key, (int, cnp.integer)) and add_number(model, key, value, z)):
            return False
    return True


cdef bint add_by_schema(const Model* model, object schema, object row, double* z) except -1:
    """A dict by column label, or a sequence with categories in it."""
    cdef tuple labels = schema.columns
    cdef dict places = schema.places
    cdef list starts = schema.starts
    cdef Py_ssize_t j, place
    if len(row) != len(labels) or len(starts) != len(labels):
        return False
    for j in range(len(labels)):
        value = (<dict> row).get(labels[j]) if type(row) is dict else row[<object> j]
        place_of = places.get(j) if places else None
        if place_of is None:
            if not add_number(model, starts[j], value, z):
                return False
        else:
            place = (<dict?> place_of).get(value, model.n_features)
            if place >= model.n_features:
                return False
            if place >= 0:
                add_feature(model, place, 1, z)
    return True


cdef bint add_row(const Model* model, object schema, object row, double* z) except -1:
    if schema is not None and schema.n_encoded != model.n_features:
        return False
    cdef bint has_categories = schema is not None and schema.levels
    if cnp.PyArray_CheckExact(row):
        if not has_categories and add_array(model, <cnp.ndarray> row, z):
            return True
        if cnp.PyArray_NDIM(<cnp.ndarray> row) != 1:
            return False
        row = row.tolist()
    if type(row) is list or type(row) is tuple:
        return add_by_schema(model, schema, row, z) if has_categories else add_numbers(model, row, z)
    if type(row) is not dict or schema is None:
        return False
    return add_by_position(model, row, z) if schema.columns is None else add_by_schema(model, schema, row, z)


def predict_row(estimator, row, offset):
    """The event's probability as a float, or an array with each class's; None if declined."""
    cdef Model model
    cdef double score = 0
    cdef double* z = &score
    cdef cnp.npy_intp k, n_outputs
    try:
        coef, intercept, classes = estimator.coef_, estimator.intercept_, estimator.classes_
    except AttributeError:
        return None
    if not bind_classifier(coef, intercept, classes, &model):
        return None
    n_outputs = model.n_outputs
    if estimator._uses_offset if offset is None else n_outputs > 1 or not isinstance(offset, (float, int)):
        return None
    probabilities = None
    if n_outputs > 1:
        probabilities = cnp.PyArray_ZEROS(1, &n_outputs, cnp.NPY_DOUBLE, False)
        z = <double*> cnp.PyArray_DATA(<cnp.ndarray> probabilities)
    if not add_row(&model, estimator._schema, row, z):
        return None
    for k in range(n_outputs):
        z[k] += model.intercept[k * model.intercept_stride]
    if offset is not None:
        score += <double> offset
    if not all_finite(z, n_outputs):
        return None
    if n_outputs == 1:
        return sigmoid(score)
    softmax_link(PROBABILITIES, z, 1, n_outputs, z)
    return probabilities
