# `worker` is below n_threads, and no two running tasks share one: use it to pick scratch memory.
ctypedef void (*Task)(void* context, Py_ssize_t part, int worker) noexcept nogil

cdef void run_parts(Task task, void* context, Py_ssize_t n_parts, int n_threads) noexcept nogil
