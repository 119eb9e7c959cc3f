"""The recipe of Dziugaite and Roy (2017). docs/results.md lists where ours differs from theirs."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from pbtools.bounds import PriorGrid
from pbtools.core.dense import mlp
from pbtools.core.dense.network import DenseNetwork
from pbtools.core.dense.training import PacBayesTrainer, SGDTrainer
from pbtools.core.driver import Driver
from pbtools.core.priors import Prior
from pbtools.core.recipe import Trained
from pbtools.experiments.column_recipe import ColumnRecipe

# PAC-Bayes SGD. Most of its work is to quiet all but a few dozen hidden units, which a KL that
# weighs more at first does sooner. The rate of the means is about 0.15 of the prior's deviation.
_SHARED = {
    "batch_size": 500,
    "learning_rate": 0.015,
    "variance_learning_rate": 0.1,
    "fixed_prior_index": 230,
    "kl_weight": 5.0,
    "beta2": 0.95,
    "precision": "auto",
    "draw": 3,
}
_ONE_LAYER = {"fixed_prior_index": 200, "kl_weight": 3.0, "learning_rate": 0.018}
_SCHEDULES: dict[str, dict[str, Any]] = {
    "T-600": {"epochs": 30, **_ONE_LAYER},
    "T-1200": {"epochs": 32, **_ONE_LAYER},
    "T-300x2": {"epochs": 35, "kl_weight": 4.0},
    "T-600x2": {"epochs": 50},
    "T-1200x2": {"epochs": 46, "kl_weight": 6.0, "annealing": 0.7, "passes": 18, "draw": 7},
    "T-600x3": {"epochs": 64},
    "R-600": {"epochs": 10, "sgd_epochs": 120},
}
_QUICK = {"sgd_epochs": 5, "epochs": 8, "passes": 3, "kl_weight": 4.0, "learning_rate": 0.022}


@dataclass(frozen=True, kw_only=True)
class PaperPrior(ColumnRecipe):
    """The paper's prior, N(init, lambda I) with lambda on its grid, and training under it.

    The settings are those of `PacBayesTrainer`. A `fixed_prior_index` of 0 stands for none.
    """

    batch_size: int = 250
    learning_rate: float = 0.005
    variance_learning_rate: float = 0.005
    early_prior_index: int = 1
    fixed_prior_index: int = 0
    kl_weight: float = 1.0
    annealing: float = 0.5
    beta1: float = 0.9
    beta2: float = 0.999
    precision: str = "float32"
    grid_b: float = field(default=100.0, init=False)
    grid_c: float = field(default=0.1, init=False)

    def prior(self, network: DenseNetwork) -> Prior:
        init = mlp.initial_weights(self.layers, self.seed)
        return Prior(init, grid=PriorGrid(self.grid_b, self.grid_c))

    def work(self) -> dict[str, float]:
        # Means and variances each have their products. The inputs need no gradient.
        epoch = 2 * self.products(2, 3)
        return {"checkpoint": self.epochs * epoch, "certify": 4 * self.products(1, self.passes)}

    def minimise(
        self, objective: str, start: Tensor, driver: Driver, x: Tensor, y: Tensor
    ) -> Trained:
        network = DenseNetwork(self.layers, driver.device)
        prior = self.prior(network)
        trainer = PacBayesTrainer(
            self.layers,
            start,
            prior.centre,
            x,
            y,
            objective=objective,
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            variance_learning_rate=self.variance_learning_rate,
            delta=self.delta,
            grid=prior.grid,
            early_prior_index=self.early_prior_index,
            fixed_prior_index=self.fixed_prior_index or None,
            kl_weight=self.kl_weight,
            annealing=self.annealing,
            betas=(self.beta1, self.beta2),
            precision=self.precision,
            seed=self.seed,
        )
        driver.finish("checkpoint", trainer)
        prior, posterior = replace(prior, indices=[trainer.prior_index()]), trainer.posterior()
        return Trained(network, prior, posterior.mean, posterior.log_std)


@dataclass(frozen=True, kw_only=True)
class Paper(PaperPrior):
    """SGD from the init, and from there the paper's objective."""

    recipe = "paper"

    sgd_epochs: int = 20
    sgd_batch_size: int = 100
    sgd_learning_rate: float = 0.01
    sgd_momentum: float = 0.9

    @classmethod
    def schedule(cls, column: str, quick: bool) -> dict[str, Any]:
        return _SHARED | _SCHEDULES[column] | (_QUICK if quick else {})

    def work(self) -> dict[str, float]:
        return {"sgd": self.sgd_epochs * 1.5 * self.products(2, 3), **super().work()}

    def train(self, driver: Driver, x: Tensor, y: Tensor) -> Trained:
        x, y = x.to(driver.device), y.to(driver.device)
        sgd = SGDTrainer(
            self.layers,
            mlp.initial_weights(self.layers, self.seed),
            x,
            y,
            epochs=self.sgd_epochs,
            batch_size=self.sgd_batch_size,
            learning_rate=self.sgd_learning_rate,
            momentum=self.sgd_momentum,
            precision=self.precision,
            seed=self.seed,
        )
        driver.finish("sgd", sgd)
        test = (part.to(driver.device) for part in self.examples("test"))
        errors = {
            "sgd_train_error": mlp.error_rate(self.layers, sgd.weights(), x, y),
            "sgd_test_error": mlp.error_rate(self.layers, sgd.weights(), *test),
        }
        return self.minimise("paper", sgd.weights(), driver, x, y)._replace(fields=errors)
