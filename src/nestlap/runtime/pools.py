"""Our own threads, which last for as long as the call that they serve holds them.

A new thread takes a fraction of a millisecond to start, and longer to warm its memory.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class _Held:
    depth: int = 0
    #: By size and by process, since a forked one has none of its parent's threads.
    pools: dict[tuple[int, int], ThreadPoolExecutor] = field(default_factory=dict)


class _Own(threading.local):
    """Each calling thread has pools of its own, so that no fit waits for another's tasks."""

    def __init__(self) -> None:
        self.held = _Held()


_own = _Own()


@contextmanager
def holding_pools() -> Iterator[dict[tuple[int, int], ThreadPoolExecutor]]:
    """The threads end with the outermost holder."""
    held = _own.held
    held.depth += 1
    try:
        yield held.pools
    finally:
        held.depth -= 1
        while held.pools and not held.depth:
            held.pools.popitem()[1].shutdown(cancel_futures=True)


@contextmanager
def thread_pool(size: int) -> Iterator[ThreadPoolExecutor]:
    """Its tasks must not wait for each other."""
    with holding_pools() as pools:
        if (key := (size, os.getpid())) not in pools:
            pools[key] = ThreadPoolExecutor(size, "nestlap")
        yield pools[key]
