"""Prediction: scores and their link in one pass over X. The coefficients are read afresh on every call."""

from cython cimport floating
from libc.string cimport memset

from cylogit._kernels.runtime cimport run_parts

include "vector.pxi"
include "products.pxi"
include "design.pxi"
include "links.pxi"
include "linear_model.pxi"
include "one_row.pxi"

cdef enum:
    BLOCK_SCORES = 2048  # scores in a block, which stays in the first cache until its link is done
    TILE_VALUES = 2048
    COLUMNS_A_TILE = 8
    COLUMNS_A_PRODUCT = 24  # with several outputs, fewer leave the time to loading and storing the scores
    FEW_ROWS = 8
    SHORT_ROW = 10  # stored entries, on average
    ENTRIES_A_RUN = 2048
    AHEAD = 512  # how many values ahead to prefetch
    FEATURES_A_PART = 16384
    WORK_A_PART = 32768  # in multiplications: some microseconds

cdef enum Route:
    ROW_BY_ROW
    STREAMED
    SPARSE_SHORT
    ROW_TILES  # from here on, the coefficients are packed first
    COLUMN_TILES
    SPARSE_PACKED

cdef struct Job:
    Design X
    Model model
    const double* offset
    int output
    double threshold
    char* out
    Py_ssize_t out_row_bytes
    Route route
    Py_ssize_t work
    Py_ssize_t block_rows, part_rows, tile_rows
    double* packed  # the coefficients feature by feature, unpadded: what a vector reads past them is dropped
    Py_ssize_t score_pitch  # between the rows of a block of scores
    double* zeros
    Py_ssize_t* counting  # 0, 1, 2, ...
    double* scratch  # for each worker: a block of scores, then a tile
    Py_ssize_t scratch_size, tile_size
    bint finite


cdef void sparse_scores(const Job* job, Py_ssize_t first, Py_ssize_t n_rows, double* z, double* spare) noexcept nogil:
    cdef const Model* model = &job.model
    cdef Py_ssize_t i, j, k, pitch = job.score_pitch, n_outputs = model.n_outputs
    cdef SparseRow row
    cdef vec total
    for i in range(n_rows):
        row = sparse_row(&job.X, first + i, <int32_t*> (spare + job.tile_size // 2), spare)
        if job.route == SPARSE_PACKED and pitch == 1:
            z[i] = sparse_dot(row, job.packed)
        elif job.route == SPARSE_PACKED:
            for k in range(pitch // LANES):
                total = splat(0)
                for j in range(row.count):
                    total += splat(value_at(row, j)) * load(job.packed + row.columns[j] * n_outputs + k * LANES)
                store(z + i * pitch + k * LANES, total)
        elif model.feature_stride == 1:
            for k in range(n_outputs):
                z[i * pitch + k] = sparse_dot(row, model.coef + k * model.output_stride)
        else:
            for j in range(row.count):
                add_feature(model, row.columns[j], value_at(row, j), z + i * pitch)


cdef void short_row_scores(const Job* job, Py_ssize_t first, Py_ssize_t n_rows, double* z) noexcept nogil:
    """One loop over all the entries, since a loop for each row would mispredict its end."""
    cdef const double* values = <const double*> job.X.data
    cdef const int32_t* columns = <const int32_t*> job.X.indices
    cdef const double* weights = job.model.coef
    cdef uint16_t rows_begun[ENTRIES_A_RUN]  # at each entry: more than one after empty rows
    cdef Py_ssize_t k, count, row = first + 1, start = row_start(&job.X, first), end = row_start(&job.X, first + n_rows)
    while start < end:
        count = min(end - start, <Py_ssize_t> ENTRIES_A_RUN)
        memset(rows_begun, 0, count * sizeof(uint16_t))
        while row_start(&job.X, row) < start + count:
            rows_begun[row_start(&job.X, row) - start] += 1
            row += 1
        for k in range(count):
            z += rows_begun[k]
            z[0] += values[start + k] * weights[columns[start + k]]
        start += count


cdef inline bint has_plain_rows(const Design* X) noexcept nogil:
    return X.element == FLOAT64 and X.column_stride == 1


cdef void row_by_row_scores(const Job* job, Py_ssize_t first, Py_ssize_t n_rows, double* z,
                            double* tile) noexcept nogil:
    cdef Py_ssize_t i
    cdef const double* row = tile
    for i in range(first, first + n_rows):
        if has_plain_rows(&job.X):
            row = <const double*> job.X.data + i * job.X.row_stride
        else:
            read_rows(&job.X, &i, 1, job.zeros, tile, 0)
        dense_row_scores(&job.model, row, z + (i - first) * job.score_pitch)


cdef inline vec widen(const floating* values) noexcept nogil:
    cdef double lanes[8]
    cdef int lane
    for lane in range(LANES):
        lanes[lane] = values[lane]
    return load(lanes)


cdef void streamed_scores(const floating* rows, const Job* job, Py_ssize_t n_rows, double* z) noexcept nogil:
    """One score a row, from floats in C order. The last vector of a row overlaps the one before it, at zero weight."""
    cdef Py_ssize_t i, j, n_columns = job.X.n_columns, stride = job.X.row_stride
    cdef Py_ssize_t n_whole = (n_columns - 1) // LANES, last_start = n_columns - LANES
    cdef const double* weights = job.model.coef
    cdef double last[8]
    cdef double short_total
    cdef vec total
    if n_columns < LANES:
        for i in range(n_rows):
            short_total = 0
            prefetch(rows + i * stride + AHEAD)
            for j in range(n_columns):
                short_total += rows[i * stride + j] * weights[j]
            z[i] = short_total
        return
    for j in range(LANES):
        last[j] = weights[last_start + j] if last_start + j >= n_whole * LANES else 0.0
    for i in range(n_rows):
        prefetch(rows + last_start + AHEAD)
        total = widen(rows + last_start) * load(last)
        for j in range(n_whole):
            prefetch(rows + j * LANES + AHEAD)
            total += widen(rows + j * LANES) * load(weights + j * LANES)
        z[i] = lane_sum(total)
        rows += stride


cdef void row_tile_scores(const Job* job, Py_ssize_t first, Py_ssize_t n_rows, double* z, double* tile) noexcept nogil:
    cdef Design rest = job.X
    cdef Py_ssize_t count, pitch, done = 0, n_outputs = job.model.n_outputs
    cdef const double* rows
    while done < n_rows:
        count = min(job.tile_rows, n_rows - done)
        rest.data = job.X.data + (first + done) * rest.row_stride * rest.item_size
        if n_outputs > 1 and has_plain_rows(&rest) and count % 4 == 0:
            rows, pitch = <const double*> rest.data, rest.row_stride
        else:
            rows, pitch = tile, round_up(rest.n_columns, LANES)
            read_rows(&rest, job.counting, count, job.zeros, tile, pitch)
        if n_outputs == 1:
            row_dots(rows, pitch, round_up(count, 4), job.packed, z + done)
        else:
            add_product(z + done * job.score_pitch, job.score_pitch, round_up(count, 4), job.score_pitch, rows, pitch,
                        1, job.packed, n_outputs, rest.n_columns)
        done += count


cdef void column_tile_scores(const Job* job, Py_ssize_t first, Py_ssize_t n_rows, double* z,
                             double* tile) noexcept nogil:
    """For Fortran order: the rows of a tile are pieces of the columns of X."""
    cdef Design flipped = job.X
    cdef Py_ssize_t count, pitch, done = 0, n_outputs = job.model.n_outputs
    cdef const double* columns
    flipped.n_columns, flipped.row_stride, flipped.column_stride = n_rows, job.X.column_stride, job.X.row_stride
    while done < job.X.n_columns:
        count = min(job.tile_rows, job.X.n_columns - done)
        flipped.data = job.X.data + (first * job.X.row_stride + done * job.X.column_stride) * job.X.item_size
        if has_plain_rows(&flipped) and n_rows % 8 == 0:
            columns, pitch = <const double*> flipped.data, flipped.row_stride
        else:
            columns, pitch = tile, job.block_rows
            read_rows(&flipped, job.counting, count, job.zeros, tile, pitch)
        if n_outputs == 1:
            add_columns(columns, pitch, count, job.packed + done, z, round_up(n_rows, 8))
        else:
            add_product(z, job.score_pitch, round_up(n_rows, 4), job.score_pitch, columns, 1, pitch,
                        job.packed + done * n_outputs, n_outputs, count)
        done += count


cdef void finish_block(Job* job, Py_ssize_t first, Py_ssize_t n_rows, double* z) noexcept nogil:
    """Close up the padding between the rows of z, add the intercept and the offset, and write the output."""
    cdef Py_ssize_t i, k, n_outputs = job.model.n_outputs
    cdef double intercept = job.model.intercept[0]
    cdef char* out = job.out + first * job.out_row_bytes
    if n_outputs == 1:
        for i in range(n_rows):
            z[i] += intercept
    else:
        for i in range(n_rows):
            for k in range(n_outputs):
                z[i * n_outputs + k] = z[i * job.score_pitch + k] + job.model.intercept[k * job.model.intercept_stride]
    if job.offset != NULL:
        add_scaled(z, 1, job.offset + first * n_outputs, n_rows * n_outputs)
    if not all_finite(z, n_rows * n_outputs):
        job.finite = False
    if job.output == SCORES:
        memcpy(out, z, n_rows * job.out_row_bytes)
    elif n_outputs == 1:
        logistic_link(job.output, z, n_rows, job.threshold, out)
    else:
        softmax_link(job.output, z, n_rows, n_outputs, out)


cdef void predict_part(void* context, Py_ssize_t part, int worker) noexcept nogil:
    cdef Job* job = <Job*> context
    cdef double* z = job.scratch + worker * job.scratch_size
    cdef double* tile = z + job.block_rows * job.score_pitch
    cdef Py_ssize_t n_rows, first = part * job.part_rows, end = min(first + job.part_rows, job.X.n_rows)
    while first < end:
        n_rows = min(job.block_rows, end - first)
        memset(z, 0, round_up(n_rows, 4) * job.score_pitch * sizeof(double))
        if job.route == SPARSE_SHORT:
            short_row_scores(job, first, n_rows, z)
        elif job.X.sparse:
            sparse_scores(job, first, n_rows, z, tile)
        elif job.route == ROW_BY_ROW:
            row_by_row_scores(job, first, n_rows, z, tile)
        elif job.route == STREAMED and job.X.element == FLOAT64:
            streamed_scores(<const double*> job.X.data + first * job.X.row_stride, job, n_rows, z)
        elif job.route == STREAMED:
            streamed_scores(<const float*> job.X.data + first * job.X.row_stride, job, n_rows, z)
        elif job.route == ROW_TILES:
            row_tile_scores(job, first, n_rows, z, tile)
        else:
            column_tile_scores(job, first, n_rows, z, tile)
        finish_block(job, first, n_rows, z)
        first += n_rows


cdef void plan(Job* job) noexcept nogil:
    """Choose the route and the sizes of parts, blocks and tiles, from the shape and layout alone."""
    cdef const Design* X = &job.X
    cdef Py_ssize_t n_outputs = job.model.n_outputs, pitch = round_up(max(X.n_columns, 1), LANES)
    cdef Py_ssize_t n_values = row_start(X, X.n_rows) - row_start(X, 0) if X.sparse else X.n_rows * X.n_columns
    cdef Py_ssize_t row_work = (n_values // X.n_rows + 8) * n_outputs
    cdef bint one_plain_vector = n_outputs == 1 and job.model.feature_stride == 1
    job.work = X.n_rows * row_work
    if (X.sparse and one_plain_vector and n_values < SHORT_ROW * X.n_rows and X.element == FLOAT64
            and not (X.wide_indices or X.all_ones)):  # one-hot rows are all of one length
        job.route = SPARSE_SHORT
    elif X.sparse:
        job.route = ROW_BY_ROW if one_plain_vector or n_values < 2 * X.n_columns else SPARSE_PACKED
    elif one_plain_vector and X.column_stride == 1 and (X.element == FLOAT64 or X.element == FLOAT32):
        job.route = STREAMED
    elif X.n_rows < FEW_ROWS:
        job.route = ROW_BY_ROW
    else:
        job.route = COLUMN_TILES if 0 < X.row_stride < X.column_stride else ROW_TILES
    job.score_pitch = n_outputs if n_outputs == 1 or job.route == ROW_BY_ROW else round_up(n_outputs, LANES)
    if job.route == COLUMN_TILES:  # long pieces of column, for the prefetcher, but at least two blocks
        job.block_rows = round_up(min(X.n_rows // 2, max(4 * BLOCK_SCORES // job.score_pitch, 32), BLOCK_SCORES), 8)
        job.tile_rows = max(COLUMNS_A_TILE if n_outputs == 1 else COLUMNS_A_PRODUCT, TILE_VALUES // job.block_rows)
        job.tile_size = job.tile_rows * job.block_rows
    else:
        job.block_rows = round_up(min(X.n_rows, max(BLOCK_SCORES // job.score_pitch, 1),
                                      WORK_A_PART // row_work + 1), 8)
        job.tile_rows = min(job.block_rows, round_up(TILE_VALUES // pitch + 1, 8)) if job.route == ROW_TILES else 1
        job.tile_size = 2 * min(X.n_columns, n_values) if X.sparse else job.tile_rows * pitch
    job.part_rows = round_up(max(WORK_A_PART // row_work, X.n_rows // 256, 1), job.block_rows)


cdef void pack_part(void* context, Py_ssize_t part, int worker) noexcept nogil:
    cdef const Job* job = <const Job*> context
    cdef Py_ssize_t j
    for j in range(part * FEATURES_A_PART, min((part + 1) * FEATURES_A_PART, job.model.n_features)):
        add_feature(&job.model, j, 1, job.packed + j * job.model.n_outputs)


cdef int run(Job* job, object count_threads) except -1:
    plan(job)
    cdef Py_ssize_t i, n_columns = job.X.n_columns, n_parts = (job.X.n_rows + job.part_rows - 1) // job.part_rows
    cdef int n_threads = min(<Py_ssize_t> count_threads(), n_parts) if job.work > 2 * WORK_A_PART else 1
    cdef Py_ssize_t packed_size = 0 if job.route < ROW_TILES else round_up(n_columns * job.model.n_outputs + 8, 8)
    cdef Py_ssize_t zeros_size = 0 if job.X.sparse else round_up(max(n_columns, job.block_rows), 8)
    job.scratch_size = round_up(job.block_rows * job.score_pitch + job.tile_size, 8)
    cdef cnp.npy_intp size = 8 + packed_size + zeros_size + n_threads * job.scratch_size + job.tile_rows
    cdef cnp.ndarray memory = cnp.PyArray_ZEROS(1, &size, cnp.NPY_DOUBLE, False)
    job.packed = <double*> ((<size_t> cnp.PyArray_DATA(memory) + 63) & ~<size_t> 63)
    job.zeros = job.packed + packed_size
    job.scratch = job.zeros + zeros_size
    job.counting = <Py_ssize_t*> (job.scratch + n_threads * job.scratch_size)
    for i in range(job.tile_rows):
        job.counting[i] = i
    if packed_size == 0 and job.work < WORK_A_PART and n_parts == 1:
        predict_part(job, 0, 0)  # too brief to give up the GIL: getting it back from a busy thread takes milliseconds
    else:
        with nogil:
            if packed_size:
                run_parts(pack_part, job, n_columns // FEATURES_A_PART + 1, n_threads)
            run_parts(predict_part, job, n_parts, n_threads)
    return 0


def predict(X, coef, intercept, offset, int output, double threshold, count_threads):
    """Return the output for each row of X, and whether every score was finite.

    `count_threads()` is asked only when the work is worth sharing.
    """
    cdef Job job
    cdef cnp.npy_intp shape[2]
    describe(X, &job.X)
    if not bind(coef, intercept, &job.model) or job.model.n_features != job.X.n_columns:
        raise ValueError(f"Expected float64 coefficients for {job.X.n_columns} columns and an intercept for each row.")
    job.offset = NULL
    if offset is not None:
        if not ((is_doubles(offset, 1) or is_doubles(offset, 2)) and cnp.PyArray_IS_C_CONTIGUOUS(offset)
                and cnp.PyArray_SIZE(offset) == job.X.n_rows * job.model.n_outputs):
            raise ValueError("Expected a contiguous float64 offset for each score.")
        job.offset = <const double*> cnp.PyArray_DATA(offset)
    shape[0], shape[1] = job.X.n_rows, job.model.n_outputs if output == SCORES else max(job.model.n_outputs, 2)
    cdef cnp.ndarray out
    if output == CLASS_INDICES:
        out, job.out_row_bytes = cnp.PyArray_EMPTY(1, shape, cnp.NPY_INTP, False), sizeof(Py_ssize_t)
    else:
        out, job.out_row_bytes = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, False), shape[1] * sizeof(double)
    job.out, job.output, job.threshold, job.finite = <char*> cnp.PyArray_DATA(out), output, threshold, True
    if job.X.n_rows:
        run(&job, count_threads)
    return out, job.finite
