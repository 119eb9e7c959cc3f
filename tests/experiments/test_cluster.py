"""Sweeps on a Dask cluster of this machine's own processes."""

import csv
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import psutil
import pytest
import torch
from distributed import LocalCluster

from pbtools import PBToolsError
from pbtools.cli import main
from pbtools.core import devices, driver
from pbtools.experiments import cluster, read_results, run_table, verify
from pbtools.networks import PacBayesTrainer

LOCAL = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
TINY = {"columns": ["T-600"], "device": "cpu", "progress": False}


@pytest.fixture
def address():
    """One worker in this process, so that it sees the tests' patches."""
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOCAL) as local:
        yield local.scheduler_address


@pytest.mark.slow
def test_a_sweep_survives_a_worker_killed_mid_run(tmp_path):
    scratch, out = tmp_path / "workers", tmp_path / "out"
    scratch.mkdir()
    flags = ["--recipe", "tight", "--quick", "--seeds", "0", "1", "--device", "cpu"]
    with (
        LocalCluster(n_workers=2, env={"TMPDIR": str(scratch)}, **LOCAL) as local,
        ThreadPoolExecutor() as pool,
    ):
        command = ["table", *flags, "--out", str(out), "--scheduler", local.scheduler_address]
        sweep = pool.submit(main, command)
        while len(begun := list(scratch.glob("*/settings.json"))) < 2 and not sweep.done():
            time.sleep(0.05)
        psutil.Process(local.workers[0].pid).kill()
        assert sweep.result(timeout=600) == 0
    assert sum(path.exists() for path in begun) == 1, "one run was cut off, and left its scratch"
    bounds = [record["bound"] for record in read_results(out)]
    assert len(set(bounds)) == 2 and max(bounds) < 0.161
    assert verify(out / "seed-1/T-600").ok
    rows = csv.DictReader((out / "table.csv").read_text("ascii").splitlines())
    spread = {r["source"]: float(r["T-600"]) for r in rows if r["row"] == "PAC-Bayes bound"}
    assert spread["mean"] == pytest.approx(statistics.mean(bounds))
    assert spread["sd"] == pytest.approx(statistics.stdev(bounds))


@pytest.mark.slow
def test_a_run_begun_here_goes_on_there(tiny, tmp_path, monkeypatch, address):
    steps, step = [], PacBayesTrainer.step

    def interrupted_once(self):
        steps.append(self.steps_done)
        if len(steps) == 21:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(PacBayesTrainer, "step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run_table(tmp_path, **TINY)
    run_table(tmp_path, scheduler=address, **TINY)
    assert steps[21:] == list(range(20, 36))
    assert {p.name for p in (tmp_path / "T-600").iterdir()} == {
        "certificate.json",
        "posterior.safetensors",
    }


@pytest.mark.slow
def test_one_failure_loses_no_other_run(tiny, tmp_path, monkeypatch, address):
    def fail_for_seed_one(recipe, *rest):
        if recipe.seed == 1:
            raise MemoryError("no room")
        driver.run_recipe(recipe, *rest)

    monkeypatch.setattr(cluster, "run_recipe", fail_for_seed_one)
    with pytest.raises(PBToolsError, match=r"1 of 2 runs failed.*seed-1.*MemoryError: no room"):
        run_table(tmp_path, seeds=[1, 0], scheduler=address, **TINY)
    assert [record["seed"] for record in read_results(tmp_path)] == [0]


def test_set_up_faults_are_named(tmp_path, monkeypatch):
    with pytest.raises(PBToolsError, match=r"you have 0\.0\.1"):
        cluster.run_one(None, {}, "cpu", "0.0.1")
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", **LOCAL) as local:
        closed = local.scheduler_address
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    for wrong in (closed, "nonsense://", ""):
        with pytest.raises(PBToolsError, match="no Dask scheduler"):
            run_table(tmp_path, scheduler=wrong, **TINY)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(PBToolsError, match=r"\[cluster\]"):
        run_table(tmp_path, scheduler=closed, **TINY)


def test_no_two_runs_hold_one_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_cuda_fault", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda i: SimpleNamespace(uuid=i))
    third = []

    def claim():
        with cluster.own_device("auto") as device:
            third.append(device.index)

    waiting = threading.Thread(target=claim, daemon=True)
    with cluster.own_device("auto") as first:
        with cluster.own_device("cuda") as second:
            waiting.start()
            waiting.join(0.2)
            assert (first.index, second.index, third) == (0, 1, [])
        waiting.join(60)
    assert third == [1]
