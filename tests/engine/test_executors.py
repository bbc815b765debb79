"""Points and model tables spread over threads, processes and a Dask cluster."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal
from worker_probes import ProbedPoisson

import nestlap as nl
from nestlap.inla import costs


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def one_point_a_task(monkeypatch):
    monkeypatch.setattr(costs, "_DEAR", 0)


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
