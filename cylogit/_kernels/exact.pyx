"""The kernels of the exact fit: sums over rows, and the Newton loop with its models of the curvature.

Parameters are stored feature by feature, theta[j * n_outputs + k], with the intercepts last.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, copysign, exp, isfinite, log, log1p, sqrt
from libc.string cimport memmove, memset

from cylogit._kernels.runtime cimport run_parts

include "vector.pxi"
include "products.pxi"
include "streams.pxi"
include "design.pxi"
include "sparse_products.pxi"
include "short_rows.pxi"
include "arena.pxi"
include "pointwise.pxi"
include "cholesky.pxi"
include "eigen.pxi"
include "rows.pxi"
include "sweep.pxi"
include "sweep_in_place.pxi"
include "gram.pxi"
include "loss.pxi"
include "row_loss.pxi"
include "compress.pxi"
include "dual.pxi"
include "model.pxi"
include "newton.pxi"
include "quasi_newton.pxi"
include "proximal_quasi_newton.pxi"
include "proximal.pxi"
include "columns.pxi"
include "column_sweep.pxi"
include "column_loss.pxi"
include "column_descent.pxi"
include "column_proximal.pxi"
include "small_loss.pxi"
include "many.pxi"
include "firth.pxi"
include "level_search.pxi"
