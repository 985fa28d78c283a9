"""The same answers on any number of threads, from several callers, after a fork, on a cluster and on torch."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

import infobound as ib
from infobound.runtime.parallel import ordered_map


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    path = tmp_path_factory.mktemp("parallel") / "traces.h5"
    ib.Simulation(bits=3, snr=0.5, noise_samples=5, quantise=12).write(path, 150_000)
    return path


def answers(path):
    data = ib.load(path)
    rng = np.random.default_rng(0)
    points = ib.Dataset(rng.integers(256, size=(5000, 20), dtype=np.uint8), np.arange(5000) % 2, scale=255)
    floor = ib.loss_floor(points, ib.Threat("l2", 0.5))
    models = ["pooled", "gaussian", "lr1", "histogram:3", ib.MLP(8, epochs=1)]
    bounds = ib.information_bounds(data.take(slice(140_000)), models, test=data.take(slice(140_000, None)))
    figures = [number for row in bounds.results for number in (row.ti.value, row.pi.value)]
    return [*ib.snr(data).values[0], *figures, floor.cross_entropy, floor.conflicts]


@pytest.fixture(scope="module")
def expected(traces):
    with ib.computing(threads=2):
        return answers(traces)


@pytest.mark.parametrize("threads", [1, 5])
def test_the_number_of_threads_changes_no_digit(traces, expected, threads):
    with ib.computing(threads=threads):
        assert answers(traces) == expected


def test_calls_from_several_threads_leave_blas_as_it_was(traces, expected):
    before = threadpool_info()
    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(answers, [traces] * 3)) == [expected] * 3
    assert threadpool_info() == before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers(traces, expected):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(answers, [traces]).get(300) == expected


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda",
            marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")],
        ),
    ],
)
def test_products_through_torch(device):
    x = np.random.default_rng(0).normal(size=(400, 20))
    data, threat = ib.Dataset(x, np.arange(400) % 2), ib.Threat("l2", 2.5)
    expected = ib.loss_floor(data, threat).cross_entropy
    with ib.computing(device=device):
        assert ib.loss_floor(data, threat).cross_entropy == expected > 0


def test_a_window_on_a_file_travels_without_its_values(traces):
    window = ib.load(traces).x.take(slice(100, 100_000))
    assert len(pickle.dumps(window)) < 2000
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(window)).read(), window.read())


def test_an_abandoned_map_stops_its_running_tasks():
    steps, started = [], threading.Event()

    def long_task(number):
        if number == 0:
            started.wait(60)
            raise KeyboardInterrupt
        started.set()
        steps.extend(ordered_map(time.sleep, [0.01] * 6000))

    with ib.computing(threads=2):
        with pytest.raises(KeyboardInterrupt):
            list(ordered_map(long_task, range(2)))
        both = threading.Barrier(2)
        list(ordered_map(lambda _: both.wait(120), range(2)))  # Passes once both threads are free again.
    assert len(steps) < 3000


@pytest.fixture
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


def test_a_cluster_gives_the_same_answers_also_when_a_worker_is_killed(
    cli, client, traces, expected, monkeypatch
):
    monkeypatch.setattr("infobound.models.logistic.likelihood.CACHE_BYTES", 0)  # As for a file beyond memory.
    with ib.computing(cluster=client):
        assert answers(traces) == expected
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    victim, executor, submitted = min(client.run(os.getpid).values()), client.get_executor(pure=False), []

    class Killing:
        def submit(self, *task):
            submitted.append(executor.submit(*task))
            if len(submitted) == 12:
                os.kill(victim, signal.SIGKILL)
            return submitted[-1]

    with ib.computing(cluster=Killing()):
        assert answers(traces) == expected
    assert len(submitted) > 12
    assert victim not in client.run(os.getpid).values()
    assert cli("snr", traces, "--scheduler", client.scheduler.address).stdout == cli("snr", traces).stdout
