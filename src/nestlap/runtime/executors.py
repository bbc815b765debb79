"""Spread tasks that share one large payload over a `concurrent.futures.Executor`."""

import math
import os
import pickle
import socket
import threading
import uuid
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, TypeVar

from nestlap.errors import ModelError
from nestlap.runtime.pools import thread_pool
from nestlap.runtime.threads import one_blas_thread, usable_cores

#: In each worker process, the payloads that it has been sent, oldest first.
_held: OrderedDict[str, Any] = OrderedDict()
_lock = threading.Lock()
_MOST_HELD = 4
#: Modelled seconds of work that repay a round trip to other processes, and sending a payload.
_ROUND_TRIP, _SENDING = 0.1, 0.5
#: And that repay new threads, whose memory is cold.
_NEW_THREADS = 0.01
#: More threads than this gain little, as they share the interpreter and the memory bus.
MOST_THREADS = 4
#: Marks a thread that is one of several workers already.
_worker = threading.local()
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def has_free_cores() -> bool:
    """Whether there are several, and the caller is not itself one of several workers."""
    return not getattr(_worker, "busy", False) and usable_cores() > 1


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    return list(each_in_threads(function, items))


def each_in_threads(
    function: Callable[[_Item], _Result], items: Iterable[_Item]
) -> Iterator[_Result]:
    """The results in order, from several threads unless the caller is itself one of several.

    Items are read, and results made, only a little ahead of their use, so few are held at once.
    """
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2 or not has_free_cores():
        yield from map(function, chain(first, items))
        return
    futures, threads = deque[Future[_Result]](), min(usable_cores(), MOST_THREADS)
    with thread_pool(threads) as pool:
        try:
            for item in chain(first, items):
                # NumPy keeps its error state in the context.
                futures.append(pool.submit(copy_context().run, _as_worker, function, item))
                if len(futures) > 2 * threads:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        finally:  # no task outlives an error
            wait([future for future in futures if not future.cancel()])


def _as_worker(function: Callable[..., _Result], *arguments: Any) -> _Result:
    _worker.busy = True
    try:
        return function(*arguments)
    finally:
        _worker.busy = False


class Workers:
    """Runs `function(payload, task)`, on up to `threads` threads if there is no executor.

    An Executor cannot address one worker, so tasks travel without the payload. A worker that
    lacks it (a new one, or one that replaces a dead one) gives its name instead, and the task is
    sent again with the payload, which the worker then keeps. Each name has one copy in flight.
    """

    def __init__(self, executor: Executor | None, payload: Any, threads: int = 1) -> None:
        self._threads = min(threads, usable_cores())
        if executor is not None and not hasattr(executor, "submit"):
            raise ModelError(
                f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}."
            )
        # A Dask client has `submit`, but its futures are of another kind.
        self._executor = executor.get_executor() if hasattr(executor, "get_executor") else executor  # type: ignore[union-attr]
        self._payload = payload
        self.outdate()

    def outdate(self) -> None:
        """The payload has changed, so the workers' copies are of no use."""
        self._key, self._repaid = uuid.uuid4().hex, 0.0
        vars(self).pop("_pickled", None)

    def _repays(self, count: int, seconds: float) -> bool:
        """Rounds stay here until, together, they would have repaid sending the payload."""
        if count < 2 or seconds < _ROUND_TRIP:
            return False
        self._repaid += seconds
        return self._repaid >= _SENDING

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self._payload, pickle.HIGHEST_PROTOCOL)

    def map(
        self,
        function: Callable[[Any, Any], Any],
        tasks: Iterable[Any],
        finished: Callable[[int], None] = lambda _: None,
        seconds: float = math.inf,
    ) -> list[Any]:
        """The results, in the order of the tasks. `function` must be importable.

        `finished` is called with the position of each task that ends. `seconds` is a model of the
        time that all of them take, by which little work is kept from other processes.
        """
        executor, tasks = self._executor, list(tasks)
        results: list[Any] = [None] * len(tasks)
        if executor and not isinstance(executor, ThreadPoolExecutor):
            executor = executor if self._repays(len(tasks), seconds) else None
        shared = min(self._threads, len(tasks)) > 1 and seconds > _NEW_THREADS
        if executor is None and shared and has_free_cores():
            with thread_pool(self._threads) as pool:
                return Workers(pool, self._payload).map(function, tasks, finished)
        if executor is None or isinstance(executor, ThreadPoolExecutor):
            call = partial(function, self._payload)
            each = executor.map(partial(_as_worker, call), tasks) if executor else map(call, tasks)
            for index, result in enumerate(each):
                results[index] = result
                finished(index)
            return results
        #: The positions of each pack's tasks, and the worker for which it carries the payload.
        running: dict[Future[Any], tuple[slice, str | None]] = {}

        def submit(pack: slice, lacking: str | None = None) -> None:
            payload = _Parcel(self._key, self._pickled if lacking else None)
            running[executor.submit(_run, payload, function, tasks[pack])] = pack, lacking

        waiting: list[slice] = []
        try:
            for pack in packs(len(tasks), seconds):
                submit(pack)
            while running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    (pack, carried), (lacking, found) = running.pop(future), future.result()
                    if lacking is None:
                        results[pack] = found
                        for index in range(len(tasks))[pack]:
                            finished(index)
                    elif any(lacking == name for _, name in running.values()):
                        waiting.append(pack)
                    else:
                        submit(pack, lacking)
                    while carried and waiting:
                        submit(waiting.pop())
        finally:
            for future in running:
                future.cancel()
        return results


def packs(count: int, seconds: float) -> list[slice]:
    """Runs of tasks that travel together, so that a short one is not mostly overhead."""
    size = max(1, int(_ROUND_TRIP / 2 * count // seconds))
    return [slice(start, start + size) for start in range(0, count, size)]


class _Parcel:
    """The key of a payload, and perhaps the payload."""

    def __init__(self, key: str, pickled: bytes | None) -> None:
        self.key, self.pickled, self._token = key, pickled, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        """Dask would hash all the bytes, and answer a retry with the first try's result."""
        return self._token


def _run(
    parcel: _Parcel, function: Callable[[Any, Any], Any], tasks: list[Any]
) -> tuple[str | None, Any]:
    """None and the results, or else the name of this process, which lacks the payload."""
    with _lock:
        if parcel.key not in _held:
            if parcel.pickled is None:
                return f"{socket.gethostname()} {os.getpid()}", None
            _held[parcel.key] = pickle.loads(parcel.pickled)
            if len(_held) > _MOST_HELD:
                _held.popitem(last=False)
        payload = _held[parcel.key]
    with one_blas_thread():
        return None, [_as_worker(function, payload, task) for task in tasks]
