"""Keep BLAS and OpenMP to one thread while the engine runs."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

#: Imports that bring a thread pool of their own.
_POOL_MODULES = ("scipy.linalg", "sksparse.cholmod")
_lock = threading.Lock()
_limits = ExitStack()
_users = 0


@lru_cache(maxsize=1)
def _controller(loaded: tuple[bool, ...]) -> ThreadpoolController:
    return ThreadpoolController()  # scanning the libraries takes milliseconds


def limit_new_pools() -> None:
    """Bring a library that was imported inside `one_blas_thread` under its limit."""
    with _lock:
        if _users:
            loaded = tuple(name in sys.modules for name in _POOL_MODULES)
            _limits.enter_context(_controller(loaded).limit(limits=1))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy, SciPy and CHOLMOD each have a pool, and their idle threads spin against each other.

    The limit is process-wide, so it is lifted when the last of any overlapping users leaves.
    """
    global _users
    with _lock:
        _users += 1
        first = _users == 1
    try:
        if first:
            limit_new_pools()
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limits.close()
