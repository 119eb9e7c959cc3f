"""A recipe in one new file can be run from the command, resumed, verified and sent to a cluster."""

import importlib
import sys

import pytest
from distributed import LocalCluster

from pbtools.cli import main
from pbtools.core import driver
from pbtools.core.descent import Trainer
from pbtools.core.recipe import Recipe
from pbtools.experiments import read_results, recipes, verify

SOURCE = """
from dataclasses import dataclass

from pbtools.core.dense.network import DenseNetwork
from pbtools.core.priors import Prior
from pbtools.core.recipe import Trained
from pbtools.experiments.column_recipe import ColumnRecipe
from pbtools.networks import SGDTrainer, initial_weights


@dataclass(frozen=True, kw_only=True)
class NoisySGD(ColumnRecipe):
    recipe = "noisy-sgd"

    @classmethod
    def schedule(cls, column, quick):
        return {"epochs": 2}

    def prior(self, network):
        return Prior(initial_weights(self.layers, self.seed), stds=[0.02], family=3.0)

    def work(self):
        return {"descent": 5.0, "certify": 1.0}

    def train(self, driver, x, y):
        network = DenseNetwork(self.layers, driver.device)
        prior = self.prior(network)
        trainer = SGDTrainer(self.layers, prior.centre, x, y, epochs=self.epochs)
        driver.finish("descent", trainer)
        weights = trainer.weights()
        return Trained(network, prior, weights, prior.log_std.float().expand_as(weights))
"""


@pytest.mark.slow
def test_one_file_is_enough(tiny, tmp_path, monkeypatch, request):
    (tmp_path / "noisy_sgd.py").write_text(SOURCE, "utf-8")
    monkeypatch.setattr(Recipe, "KNOWN", dict(Recipe.KNOWN))
    monkeypatch.setattr(
        recipes.pkgutil, "iter_modules", _with(tmp_path, recipes.pkgutil.iter_modules)
    )
    request.addfinalizer(lambda: sys.modules.pop(f"{recipes.__name__}.noisy_sgd"))
    importlib.reload(recipes)

    steps, step = [], Trainer.step

    def interrupted_once(self):
        steps.append(self.steps_done)
        if len(steps) == 41:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(driver, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Trainer, "step", interrupted_once)
    out = tmp_path / "out"
    command = ["table", "--recipe", "noisy-sgd", "--quick", "--device", "cpu", "--out", str(out)]
    assert main(command) == 130
    local = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **local) as cluster:
        assert main([*command, "--scheduler", cluster.scheduler_address]) == 0
    assert steps[41:] == list(range(40, 60))
    assert read_results(out)[0]["union_penalty"] == 3.0
    assert verify(out / "T-600").ok


def _with(folder, iter_modules):
    """Reloading resets the package's path, so the folder joins it when it is searched."""
    return lambda path: iter_modules(path.append(str(folder)) or path)
