"""Sweeps on a local Dask cluster."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, get_worker
from numpy.testing import assert_allclose
from small import Decay, Draw, diagram

import covey

LOCAL = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": "127.0.0.1:0",
}


@pytest.fixture(scope="module")
def client():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),  # each death costs a new process
        LocalCluster(n_workers=2, **LOCAL) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_cluster_that_loses_a_worker_gives_the_whole_result(client, tmp_path):
    def last(run, marker=tmp_path / "killed"):
        if not marker.exists() and os.getpid() != home:
            marker.touch()
            os._exit(1)
        return run["plant"][-1]

    home, bd = os.getpid(), diagram(0.1, noise=Draw(), plant=(Decay(), {"u": "noise"}))
    call = {"over": {"plant.rate": [1, 2, 3]}, "seeds": range(3, 6), "metrics": {"last": last}}
    runs = covey.sweep(bd, 1, 0.1, **call, client=client)
    assert (tmp_path / "killed").exists()
    xr.testing.assert_identical(runs, covey.sweep(bd, 1, 0.1, **call))


def test_a_run_that_kills_its_worker_is_marked_and_tried_again_on_resuming(client, tmp_path):
    def start(run, cured=tmp_path / "cured"):
        if run["a"][0] == 2 and not cured.exists():
            os._exit(1)
        return run["a"][0]

    call = {"over": {"a.y0": range(6)}, "metrics": {"start": start}, "chunk": 2, "store": tmp_path / "store"}
    runs = covey.sweep(diagram(a=Decay()), 1, 1, **call, client=client)
    assert runs["status"].values.tolist() == ["ok", "ok", "its worker died", "ok", "ok", "ok"]
    assert_allclose(runs["start"], [0, 1, np.nan, 3, 4, 5])
    (tmp_path / "cured").touch()
    assert_allclose(covey.sweep(diagram(a=Decay()), 1, 1, **call)["start"], range(6))


def test_workers_that_join_later_are_used(tmp_path):
    def together(run):
        """Waits until four workers have each begun a run."""
        (tmp_path / str(get_worker().name)).touch()
        for _ in range(600):
            if (count := len(list(tmp_path.iterdir()))) == 4:
                break
            time.sleep(0.05)
        return count

    call = {"seeds": range(16), "metrics": {"workers": together}}
    with (
        LocalCluster(n_workers=0, processes=False, **LOCAL) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as background,
    ):
        runs = background.submit(covey.sweep, diagram(a=Decay()), 1, 1, **call, client=client)
        while not cluster.scheduler.tasks and not runs.done():
            time.sleep(0.01)
        cluster.scale(4)
        assert (runs.result()["workers"] == 4).all()
