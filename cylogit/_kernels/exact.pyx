"""The kernels of the exact fit."""

include "vector.pxi"
include "products.pxi"
include "design.pxi"
