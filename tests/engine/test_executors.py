"""Points and model tables spread over threads, processes and a Dask cluster."""

import multiprocessing
import os
import pickle
import threading
from collections import OrderedDict
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal
from worker_probes import ProbedPoisson

import nestlap as nl
from nestlap.inla import costs
from nestlap.posterior import group_scores
from nestlap.runtime import executors
from nestlap.runtime.executors import in_threads
from nestlap.runtime.threads import one_blas_thread


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def one_point_a_task(monkeypatch):
    monkeypatch.setattr(costs, "_DEAR", 0)
    monkeypatch.setattr(costs, "_INTERPRETED", 0)
    monkeypatch.setattr(costs, "_BATCHED", 0)
    monkeypatch.setattr(executors, "_ROUND_TRIP", 0)
    monkeypatch.setattr(executors, "_SENDING", 0)


class Rota(Executor):
    """Imitates so many processes, which take the tasks in turn, and notes who got a payload."""

    def __init__(self, size):
        self.held, self.carried = [OrderedDict() for _ in range(size)], []

    def submit(self, function, *arguments):
        worker, future = len(self.carried) % len(self.held), Future()
        self.carried.append(arguments[0].pickled is not None)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(executors, "_held", self.held[worker])
            patch.setattr(os, "getpid", lambda: worker)
            future.set_result(function(*pickle.loads(pickle.dumps(arguments))))
        return future


def model(family="poisson"):
    return nl.Model("y ~ lbase + (1 | subject)", nl.datasets.epil(), family=family)


def assert_same(fit, wanted):
    assert fit.log_evidence.value == pytest.approx(wanted.log_evidence.value, abs=1e-9)
    assert_frame_equal(fit.summary(), wanted.summary(), rtol=1e-8)
    assert_frame_equal(fit.latent("subject"), wanted.latent("subject"), rtol=1e-8)


def test_threads_and_processes():
    wanted = model().fit()
    with ThreadPoolExecutor(3) as threads:
        assert_same(model().fit(executor=threads), wanted)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        assert_same(model().fit(executor=processes), wanted)
    with pytest.raises(nl.ModelError, match="Executor"):
        model().fit(executor=4)


def test_dask_spreads_a_model_table(client):
    formula, data = "RT ~ shape * color + (1 | ID)", nl.datasets.puzzles()[3:]
    table = nl.jzs.anova(formula, data, executor=client.get_executor()).models
    assert_frame_equal(table, nl.jzs.anova(formula, data).models, rtol=1e-9)


def test_dask_gets_the_model_once_a_worker_and_survives_a_death(client, tmp_path):
    log, marker = tmp_path / "arrivals", tmp_path / "died"
    probed = model(ProbedPoisson(os.getpid(), str(log), str(marker)))
    wanted = probed.fit()
    assert_same(probed.fit(executor=client.get_executor()), wanted)
    assert marker.exists()
    arrivals = log.read_text().split()
    assert 2 <= len(arrivals) == len(set(arrivals)) <= 3


def test_all_workers_are_sent_the_payload_at_once_and_keep_it():
    rota = Rota(8)
    workers = executors.Workers(rota, 2)
    assert workers.map(pow, range(8)) == [2**k for k in range(8)]
    assert workers.map(pow, range(40)) == [2**k for k in range(40)]
    assert rota.carried == [False] * 8 + [True] * 8 + [False] * 40


@pytest.mark.parametrize(("size", "count"), [(1, 9), (3, 20), (7, 3), (5, 64)])
def test_workers_never_use_an_outdated_payload(size, count):
    workers = executors.Workers(Rota(size), payload := [0])
    for payload[0] in 1, 2:
        workers.outdate()
        assert workers.map(list.__mul__, range(count)) == [payload * k for k in range(count)]


def test_work_stays_here_until_it_repays_the_sending(monkeypatch):
    monkeypatch.undo()
    rota = Rota(2)
    assert_same(model().fit(executor=rota), model().fit())
    workers = executors.Workers(rota, 2)
    assert workers.map(pow, [3], seconds=100) == [8]
    for seconds in *[0.05] * 20, 0.3:
        assert workers.map(pow, [1, 2], seconds=seconds) == [2, 4]
    assert not rota.carried
    assert workers.map(pow, [1, 2], seconds=0.3) == [2, 4]
    assert rota.carried
    rota.carried.clear()
    ended = []
    assert workers.map(pow, range(103), ended.append, 0.5) == [2**k for k in range(103)]
    assert sorted(ended) == list(range(103)) and len(rota.carried) == 11


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_folds_go_to_the_workers(family, monkeypatch):
    fit, rota, folds = model(family).fit(), Rota(3), np.arange(236) % 4
    wanted = fit.criteria(folds)  # from covariances, with no factorisation
    monkeypatch.setattr(group_scores, "_FEW_CELLS", 0)
    found = fit.criteria(folds, executor=rota)
    assert_frame_equal(found.pointwise, wanted.pointwise, rtol=1e-6)
    assert np.allclose(found.groups["elpd"], wanted.groups["elpd"], rtol=1e-6)
    assert len(rota.carried) > 4


def test_threads_are_shared_within_a_call_and_end_with_it(monkeypatch):
    monkeypatch.setenv("NESTLAP_THREADS", "2")

    def names(_):
        return set(in_threads(lambda _: threading.current_thread(), range(8)))

    with one_blas_thread():
        used = set.union(*map(names, range(5)))
        assert len(used) <= 2 and all(thread.is_alive() for thread in used)
        started, ended = [], []

        def fail_first(k):
            started.append(k)
            threading.Event().wait(0.02 * bool(k))
            ended.append(k)
            return 1 / k

        with pytest.raises(ZeroDivisionError):
            in_threads(fail_first, range(20))
        assert sorted(started) == sorted(ended) and len(ended) < 20
        assert in_threads(abs, range(-3, 0)) == [3, 2, 1]
    assert not any(thread.is_alive() for thread in used | names(0))
