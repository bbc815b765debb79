"""A fit leaves the process as it found it, and does without what will not load."""

import importlib
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
import threadpoolctl

from nestlap.errors import MissingExtraError
from nestlap.linalg import backends
from nestlap.runtime.threads import one_blas_thread


def sizes():
    return {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}


@pytest.mark.parametrize("leaving", list(permutations(range(3))))
def test_threads_come_back_whoever_leaves_last(leaving):
    threads, limits = [ThreadPoolExecutor(1) for _ in leaving], [one_blas_thread() for _ in leaving]

    def on(k, call, *arguments):
        return threads[k].submit(call, *arguments).result()

    original = threadpoolctl.threadpool_info()
    try:
        on(0, threadpoolctl.threadpool_limits, 2)
        before = [on(k, sizes) for k in range(3)]
        for k in range(3):
            on(k, limits[k].__enter__)
        for k in leaving:
            assert set(on(k, sizes).values()) == {1}
            on(k, limits[k].__exit__, None, None, None)
        assert [on(k, sizes) for k in range(3)] == before
    finally:
        on(0, threadpoolctl.threadpool_limits, original)
        for thread in threads:
            thread.shutdown()


@pytest.mark.parametrize("failure", [ImportError, OSError, ValueError])
def test_superlu_stands_in_for_a_cholmod_that_does_not_load(monkeypatch, failure):
    def load(name, package=None, real=importlib.import_module):
        if name.startswith("sksparse"):
            raise failure("built for another library")
        return real(name, package)

    monkeypatch.setattr(importlib, "import_module", load)
    monkeypatch.delenv("NESTLAP_SPARSE", raising=False)
    assert backends.library() is backends.SuperLU
    monkeypatch.setenv("NESTLAP_SPARSE", "cholmod")
    with pytest.raises(MissingExtraError, match="built for another library"):
        backends.library()
