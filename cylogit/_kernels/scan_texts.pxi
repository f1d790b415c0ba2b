# The distinct strings of a column, read in place through the Arrow C stream interface.

from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.unicode cimport PyUnicode_DecodeUTF8

cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags, n_children
    void* children
    void* dictionary
    void (*release)(ArrowSchema*) noexcept
    void* private_data

cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const void** buffers
    void* children
    void* dictionary
    void (*release)(ArrowArray*) noexcept
    void* private_data

cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream*, ArrowSchema*) noexcept
    int (*get_next)(ArrowArrayStream*, ArrowArray*) noexcept
    void* get_last_error
    void* release
    void* private_data

cdef struct Text:
    uint64_t head[2]  # the first 16 bytes, padded with zeros
    const char* start  # NULL in a free slot
    uint32_t size
    int32_t number

cdef enum:
    VIEWS = 16  # bytes a row; a string of up to 12 lies inside its view
    MAX_TEXT_BITS = 16

cdef unsigned char KEEP[32]  # the 16 bytes from KEEP + 16 - k keep the first k of a string
KEEP[:] = [255] * 16 + [0] * 16


cdef inline Text text_at(const ArrowArray* chunk, int layout, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t last = chunk.offset + chunk.length
    cdef const int32_t* narrow = <const int32_t*> chunk.buffers[1]
    cdef const int64_t* wide = <const int64_t*> chunk.buffers[1]
    cdef const char* data
    cdef const char* end  # of the memory that may be read
    cdef uint64_t keep[2]
    cdef Text text
    if layout == VIEWS:
        text.size, text.start = narrow[4 * row], <const char*> &narrow[4 * row + 1]
        end = <const char*> &narrow[4 * last]
        if text.size > 12:
            text.start = <const char*> chunk.buffers[2 + narrow[4 * row + 2]] + narrow[4 * row + 3]
            end = text.start + text.size
    else:
        data = <const char*> chunk.buffers[2]
        if layout == 8:
            text.size, text.start, end = wide[row + 1] - wide[row], data + wide[row], data + wide[last]
        else:
            text.size, text.start, end = narrow[row + 1] - narrow[row], data + narrow[row], data + narrow[last]
    if end - text.start >= 16:  # masking spares a branch on the size, which would mostly be mispredicted
        memcpy(text.head, text.start, 16)
        memcpy(keep, KEEP + 16 - min(text.size, 16u), 16)
    else:
        keep[0] = keep[1] = 0
        if text.size:
            memcpy(keep, text.start, text.size)
        text.head[0], text.head[1] = keep[0], keep[1]
    text.head[0] &= keep[0]
    text.head[1] &= keep[1]
    return text


cdef inline bint same_text(const Text* a, const Text* b) noexcept nogil:
    if (a.head[0] ^ b.head[0]) | (a.head[1] ^ b.head[1]) | (a.size ^ b.size):
        return False
    return a.size <= 16 or memcmp(a.start, b.start, a.size) == 0


cdef int number_chunk(const ArrowArray* chunk, int layout, dict seen, int32_t* number) except -1:
    """`seen` numbers the strings. A table in front of it, filled no more than half, spares decoding the common ones."""
    cdef const unsigned char* valid = <unsigned char*> chunk.buffers[0] if chunk.null_count else NULL
    cdef int bits = 4
    while bits < MAX_TEXT_BITS and 4 << bits < chunk.length:
        bits += 1
    cdef cnp.npy_intp row, n_slots = 1 << bits, room = n_slots // 2, n_bytes = n_slots * sizeof(Text)
    cdef cnp.ndarray memory = cnp.PyArray_ZEROS(1, &n_bytes, cnp.NPY_UINT8, 0)
    cdef Text* table = <Text*> cnp.PyArray_DATA(memory)
    cdef Text text
    cdef uint64_t slot
    for row in range(chunk.offset, chunk.offset + chunk.length):
        if valid != NULL and not valid[row >> 3] >> (row & 7) & 1:
            number[row - chunk.offset] = seen.setdefault(None, len(seen))
            continue
        text = text_at(chunk, layout, row)
        slot = text.head[0] * GOLDEN
        slot = hash_bytes(text.start, text.size) if text.size > 16 else (slot ^ slot >> 32 ^ text.head[1]) * GOLDEN
        slot >>= 64 - bits
        while table[slot].start != NULL and not same_text(&table[slot], &text):
            slot = (slot + 1) & (n_slots - 1)
        if table[slot].start != NULL:
            text.number = table[slot].number
        else:
            text.number = seen.setdefault(PyUnicode_DecodeUTF8(<char*> text.start, text.size, NULL), len(seen))
            if room:
                table[slot], room = text, room - 1
        number[row - chunk.offset] = text.number
    return 0


def number_texts(column):
    """Number the strings of a column that has `__arrow_c_stream__`, in order of appearance; a null counts as None.

    Returns the numbers and the distinct strings, or None if the column holds anything else.
    """
    capsule = column.__arrow_c_stream__()
    cdef ArrowArrayStream* stream = <ArrowArrayStream*> PyCapsule_GetPointer(capsule, "arrow_array_stream")
    cdef ArrowSchema schema
    cdef ArrowArray chunk
    if stream.get_schema(stream, &schema):
        return None
    cdef int layout = {b"u": 4, b"U": 8, b"vu": VIEWS}.get(<bytes> schema.format, 0)
    schema.release(&schema)
    if not layout:
        return None
    cdef cnp.npy_intp done = 0, n = len(column)
    cdef cnp.ndarray numbers = cnp.PyArray_EMPTY(1, &n, cnp.NPY_INT32, 0)
    cdef dict seen = {}
    while done < n:
        if stream.get_next(stream, &chunk) or chunk.release == NULL:
            return None
        try:
            if done + chunk.length > n:
                return None
            number_chunk(&chunk, layout, seen, <int32_t*> cnp.PyArray_DATA(numbers) + done)
            done += chunk.length
        finally:
            chunk.release(&chunk)
    return numbers, list(seen)
