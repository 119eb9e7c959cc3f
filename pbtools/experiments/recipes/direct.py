"""The paper's architectures, data, deltas and prior, with the kl bound itself as the objective."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pbtools.core.dense.network import DenseNetwork
from pbtools.core.driver import Driver
from pbtools.core.recipe import Trained
from pbtools.experiments.recipes.paper import PaperPrior

_SHARED = {
    "batch_size": 500,
    "learning_rate": 0.013,
    "variance_learning_rate": 0.1,
    "fixed_prior_index": 250,
    "beta1": 0.97,
    "beta2": 0.99,
    "precision": "auto",
    "draw": 2,
}
_EPOCHS = {
    "T-600": 50,
    "T-1200": 45,
    "T-300x2": 45,
    "T-600x2": 50,
    "T-1200x2": 48,
    "T-600x3": 55,
    "R-600": 10,
}


@dataclass(frozen=True, kw_only=True)
class Direct(PaperPrior):
    """There is no SGD stage: the posterior starts at the prior."""

    recipe = "direct"

    @classmethod
    def schedule(cls, column: str, quick: bool) -> dict[str, Any]:
        return _SHARED | ({"epochs": 10, "passes": 3} if quick else {"epochs": _EPOCHS[column]})

    def train(self, driver: Driver, x: Tensor, y: Tensor) -> Trained:
        init = self.prior(DenseNetwork(self.layers, driver.device)).centre
        return self.minimise("direct", init, driver, x.to(driver.device), y.to(driver.device))
