"""Share the cores between our own threads and those of BLAS and OpenMP."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from threadpoolctl import LibController, ThreadpoolController

from nestlap.runtime.pools import holding_pools

#: Imports that bring a thread pool of their own.
_POOL_MODULES = ("scipy.linalg", "sksparse.cholmod")
_lock = threading.Lock()
#: The pools of the whole process that are held at one thread, with their sizes before.
_shared: list[tuple[LibController, int]] = []
_users = 0
_T = TypeVar("_T")


@lru_cache(maxsize=1)
def _scan(loaded: tuple[bool, ...]) -> ThreadpoolController:
    return ThreadpoolController()  # scanning the libraries takes milliseconds


def _controller() -> ThreadpoolController:
    return _scan(tuple(name in sys.modules for name in _POOL_MODULES))


def usable_cores() -> int:
    """NESTLAP_THREADS, or else the cores that this process may run on."""
    if (stated := os.environ.get("NESTLAP_THREADS", "")).isdecimal():
        return max(int(stated), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Own(threading.local):
    """How deep a thread is in `one_blas_thread`, and the limits that hold for it alone."""

    def __init__(self) -> None:
        self.depth = 0
        self.pools: list[tuple[LibController, int]] = []


_own = _Own()


def _resize(pool: LibController, size: int) -> None:
    pool.set_num_threads(size)
    # From threadpoolctl 3.8 the thread that sets OpenBLAS's limit keeps all others from changing
    # it, and it may be another thread that has to lift ours.
    if release := getattr(pool, "clear_controlling_thread", None):
        release()


def _is_per_thread(pool: LibController) -> bool:
    layer = getattr(pool, "threading_layer", None)
    return pool.internal_api in ("openmp", "mkl") or (pool.internal_api, layer) == (
        "openblas",
        "openmp",
    )


def _restore(pools: list[tuple[LibController, int]]) -> None:
    while pools:
        _resize(*pools.pop())


def limit_new_pools() -> None:
    """Bring a library that was imported inside `one_blas_thread` under its limit."""
    with _lock:
        for pool in _controller().lib_controllers:
            per_thread, size = _is_per_thread(pool), pool.num_threads or 1
            if size > 1 and (_own.depth if per_thread else _users):
                _resize(pool, 1)
                if pool.num_threads == 1:
                    (_own.pools if per_thread else _shared).append((pool, size))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy, SciPy and CHOLMOD each have a pool, and their idle threads spin against each other.

    A limit that is process-wide is lifted when the last of any overlapping users leaves. Our own
    threads, which take the place of theirs, are kept until then.
    """
    global _users
    with _lock:
        _users += 1
    _own.depth += 1
    try:
        if _own.depth == 1:
            limit_new_pools()
        with holding_pools():
            yield
    finally:
        _own.depth -= 1
        with _lock:
            _users -= 1
            if not _own.depth:
                _restore(_own.pools)
            if not _users:
                _restore(_shared)


@contextmanager
def serial_cholmod() -> Iterator[None]:
    """CHOLMOD asks for four OpenMP threads whatever the limit, which doubles its time on two cores.

    Allowing no active parallel level overrides that request.
    """
    runtimes = [pool.dynlib for pool in _controller().lib_controllers if pool.user_api == "openmp"]
    runtimes = [runtime for runtime in runtimes if hasattr(runtime, "omp_set_max_active_levels")]
    levels = [runtime.omp_get_max_active_levels() for runtime in runtimes]
    for runtime in runtimes:
        runtime.omp_set_max_active_levels(0)
    try:
        with one_blas_thread():
            yield
    finally:
        for runtime, level in zip(runtimes, levels, strict=True):
            runtime.omp_set_max_active_levels(level)


class unlocked_property(cached_property[_T]):
    """Python 3.11's `cached_property` has one lock for all instances, which serialises threads."""

    def __get__(self, instance: Any, owner: Any = None) -> _T:  # type: ignore[override]
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.attrname] = self.func(instance)
        return value
