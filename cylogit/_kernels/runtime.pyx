"""CPU detection, and the thread pool that all kernels share.

The workers are native threads that never touch Python. They spin briefly between jobs, so that handing out a pass
costs about a microsecond, and then sleep.
"""

import os

from cpython.pythread cimport (WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock,
                               PyThread_start_new_thread, PyThread_type_lock)

cdef extern from * nogil:
    """
    #ifdef _MSC_VER
    #  include <windows.h>
    #  define fetch_add(cell, amount) InterlockedExchangeAdd(cell, amount)
    #  define swap_if(cell, old, new) (InterlockedCompareExchange(cell, new, old) == (old))
    #  define peek(cell) InterlockedOr(cell, 0)
    #  define give_way() SwitchToThread()
    #  define has_avx2() IsProcessorFeaturePresent(40)
    #  define has_avx512() IsProcessorFeaturePresent(41)
    #else
    #  include <sched.h>
    #  define fetch_add(cell, amount) __sync_fetch_and_add(cell, amount)
    #  define swap_if(cell, old, new) __sync_bool_compare_and_swap(cell, old, new)
    #  define peek(cell) __atomic_load_n(cell, __ATOMIC_ACQUIRE)
    #  define give_way() sched_yield()
    #  ifdef __x86_64__
    #    define has(feature) __builtin_cpu_supports(feature)
    #  else
    #    define has(feature) 0
    #  endif
    #  define has_avx2() (has("avx2") && has("fma"))
    #  define has_avx512() (has("avx512f") && has("avx512dq") && has("avx512vl") && has("avx512bw"))
    #endif
    """
    long fetch_add(long* cell, long amount)
    bint swap_if(long* cell, long old, long new)
    long peek(long* cell)
    void give_way()
    bint has_avx2()
    bint has_avx512()

cdef enum:
    MAX_WORKERS = 255
    POLLS_BEFORE_SLEEP = 1000  # each gives way to any other thread; together they last a few tenths of a millisecond
    POLLS_BEFORE_GIVING_WAY = 500000  # on a busy machine, giving way costs a whole time slice

cdef enum:
    IDLE, ASLEEP, INVITED, WORKING

cdef struct Worker:
    long state
    int number
    PyThread_type_lock alarm
    char own_cache_line[128]

cdef struct Pool:
    long in_use
    int n_workers
    Task task
    void* context
    long n_parts, next_part

cdef Pool pool
cdef Worker workers[MAX_WORKERS]


def supported_builds():
    """The builds that this CPU can run, fastest last."""
    return ["baseline"] + ["avx2"] * bool(has_avx2()) + ["avx512"] * bool(has_avx512())


cdef void take_parts(int worker) noexcept nogil:
    cdef long part = fetch_add(&pool.next_part, 1)
    while part < pool.n_parts:
        pool.task(pool.context, part, worker)
        part = fetch_add(&pool.next_part, 1)


cdef void serve(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*> argument
    cdef int polls = 0
    while True:
        if peek(&worker.state) == INVITED and swap_if(&worker.state, INVITED, WORKING):
            take_parts(worker.number)
            swap_if(&worker.state, WORKING, IDLE)
            polls = 0
        elif polls < POLLS_BEFORE_SLEEP:
            polls += 1
            give_way()
        elif swap_if(&worker.state, IDLE, ASLEEP):
            PyThread_acquire_lock(worker.alarm, WAIT_LOCK)
            polls = 0


cdef void hire(int n_workers) noexcept with gil:
    """Start workers. Where the system refuses one, the job runs on fewer."""
    cdef Worker* worker
    while pool.n_workers < n_workers:
        worker = &workers[pool.n_workers]
        worker.state, worker.number, worker.alarm = IDLE, pool.n_workers + 1, PyThread_allocate_lock()
        if worker.alarm == NULL:
            return
        PyThread_acquire_lock(worker.alarm, WAIT_LOCK)
        if <long> PyThread_start_new_thread(serve, worker) == -1:
            return
        pool.n_workers += 1


cdef void invite(Worker* worker) noexcept nogil:
    while not swap_if(&worker.state, IDLE, INVITED):
        if swap_if(&worker.state, ASLEEP, INVITED):
            PyThread_release_lock(worker.alarm)
            return


cdef void run_parts(Task task, void* context, Py_ssize_t n_parts, int n_threads) noexcept nogil:
    """Run task(context, part, worker) for every part, on this thread and up to n_threads - 1 others.

    While the pool serves another call, the parts run here, in order. Results must not depend on who runs a part.
    """
    cdef int i, n_helpers = min(n_threads - 1, n_parts - 1, MAX_WORKERS)
    cdef Py_ssize_t part, polls
    if n_helpers < 1 or not swap_if(&pool.in_use, 0, 1):
        for part in range(n_parts):
            task(context, part, 0)
        return
    if pool.n_workers < n_helpers:
        hire(n_helpers)
        n_helpers = min(n_helpers, pool.n_workers)
    pool.task, pool.context, pool.n_parts, pool.next_part = task, context, n_parts, 0
    for i in range(n_helpers):
        invite(&workers[i])
    take_parts(0)
    for i in range(n_helpers):
        if not swap_if(&workers[i].state, INVITED, IDLE):  # never wait for a worker that has not started
            polls = 0
            while peek(&workers[i].state) == WORKING:
                polls += 1
                if polls > POLLS_BEFORE_GIVING_WAY:
                    give_way()
    swap_if(&pool.in_use, 1, 0)


def forget_workers():
    """A forked child has none of its parent's threads."""
    pool.n_workers = pool.in_use = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_workers)
