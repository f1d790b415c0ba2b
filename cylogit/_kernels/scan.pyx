"""Single passes that check and encode input."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport INT32_MAX, UINT16_MAX, int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset

from cylogit._kernels.runtime cimport run_parts

cnp.import_array()

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio: a product with it has well-mixed top bits

include "scan_values.pxi"
include "scan_texts.pxi"
include "scan_sparse.pxi"
include "scan_encode.pxi"
