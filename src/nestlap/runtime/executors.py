"""Spread tasks that share one large payload over a `concurrent.futures.Executor`."""

import pickle
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, TypeVar

from nestlap.errors import ModelError
from nestlap.runtime.threads import one_blas_thread, usable_cores

#: In each worker process, the payloads that it has been sent, oldest first.
_held: OrderedDict[str, Any] = OrderedDict()
_lock = threading.Lock()
_MOST_HELD = 4
#: More threads than this gain little, as they share the interpreter and the memory bus.
MOST_THREADS = 4
#: Marks a thread that is one of several workers already.
_worker = threading.local()
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """The results in order, from several threads unless the caller is itself one of several.

    Items are read only a little ahead of the work, so a generator of large ones stays small.
    """
    items, threads = iter(items), min(usable_cores(), MOST_THREADS)
    first = list(islice(items, 2))
    if len(first) < 2 or threads < 2 or getattr(_worker, "busy", False):
        return list(map(function, chain(first, items)))
    futures: list[Future[_Result]] = []
    with ThreadPoolExecutor(threads) as pool:
        for item in chain(first, items):
            # NumPy keeps its error state in the context.
            futures.append(pool.submit(copy_context().run, _as_worker, function, item))
            if len(futures) > 2 * threads:
                futures[-2 * threads - 1].result()
    return [future.result() for future in futures]


def _as_worker(function: Callable[..., _Result], *arguments: Any) -> _Result:
    _worker.busy = True
    try:
        return function(*arguments)
    finally:
        _worker.busy = False


class Workers:
    """Runs `function(payload, task)`, on up to `threads` threads if there is no executor.

    An Executor cannot address one worker, so tasks travel without the payload. A worker that
    lacks it (a new one, or one that replaces a dead one) says so, and the task is sent again
    with the payload, which the worker then keeps. Only one copy is in flight at a time.
    """

    def __init__(self, executor: Executor | None, payload: Any, threads: int = 1) -> None:
        self._threads = min(threads, usable_cores())
        if executor is not None and not hasattr(executor, "submit"):
            raise ModelError(
                f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}."
            )
        # A Dask client has `submit`, but its futures are of another kind.
        self._executor = executor.get_executor() if hasattr(executor, "get_executor") else executor  # type: ignore[union-attr]
        self._payload, self._key = payload, uuid.uuid4().hex

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(self._payload, pickle.HIGHEST_PROTOCOL)

    def map(
        self,
        function: Callable[[Any, Any], Any],
        tasks: Iterable[Any],
        finished: Callable[[int], None] = lambda _: None,
    ) -> list[Any]:
        """The results, in the order of the tasks. `function` must be importable.

        `finished` is called with the position of each task that ends.
        """
        executor, tasks = self._executor, list(tasks)
        results: list[Any] = [None] * len(tasks)
        if executor is None and min(self._threads, len(tasks)) > 1:
            with ThreadPoolExecutor(self._threads) as pool:
                return Workers(pool, self._payload).map(function, tasks, finished)
        if executor is None or isinstance(executor, ThreadPoolExecutor):
            call = partial(function, self._payload)
            each = executor.map(partial(_as_worker, call), tasks) if executor else map(call, tasks)
            for index, result in enumerate(each):
                results[index] = result
                finished(index)
            return results
        running: dict[Future[Any], tuple[int, bool]] = {}

        def submit(index: int, carries: bool) -> None:
            pickled = self._pickled if carries else None
            # The last argument keeps Dask from answering a retry with the first try's result.
            call = (self._key, pickled, function, tasks[index], uuid.uuid4().hex)
            running[executor.submit(_run, *call)] = index, carries

        refused: list[int] = []
        try:
            for index in range(len(tasks)):
                submit(index, False)
            while running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    index, _ = running.pop(future)
                    ran, results[index] = future.result()
                    if ran:
                        finished(index)
                    else:
                        refused.append(index)
                if refused and not any(carries for _, carries in running.values()):
                    for position, index in enumerate(refused):
                        submit(index, position == 0)
                    refused.clear()
        finally:
            for future in running:
                future.cancel()
        return results


def _run(
    key: str, pickled: bytes | None, function: Callable[[Any, Any], Any], task: Any, _: str
) -> tuple[bool, Any]:
    with _lock:
        if key not in _held:
            if pickled is None:
                return False, None
            _held[key] = pickle.loads(pickled)
            if len(_held) > _MOST_HELD:
                _held.popitem(last=False)
        payload = _held[key]
    with one_blas_thread():
        return True, _as_worker(function, payload, task)
