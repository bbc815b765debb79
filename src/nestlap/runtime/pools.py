"""Our own threads, which last for as long as some call holds them.

A new thread takes a fraction of a millisecond to start, and longer to warm its memory.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_lock = threading.Lock()
#: By size and by process, since a forked one has none of its parent's threads.
_pools: dict[tuple[int, int], ThreadPoolExecutor] = {}
_holders = 0


@contextmanager
def holding_pools() -> Iterator[None]:
    """The threads end when the last of any overlapping holders leaves."""
    global _holders
    with _lock:
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            ended = [] if _holders else [_pools.pop(key) for key in list(_pools)]
        for pool in ended:
            pool.shutdown(cancel_futures=True)


@contextmanager
def thread_pool(size: int) -> Iterator[ThreadPoolExecutor]:
    """One that others may be using too. Its tasks must not wait for each other."""
    with holding_pools():
        with _lock:
            if (key := (size, os.getpid())) not in _pools:
                _pools[key] = ThreadPoolExecutor(size, "nestlap")
            pool = _pools[key]
        yield pool
