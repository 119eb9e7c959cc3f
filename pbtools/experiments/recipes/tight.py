"""The tight recipe: a small live network inside each of the paper's architectures.

The first layer is written in the cosine basis, which is a rotation of the pixels. A few units of
each hidden layer are live, and see only the low frequencies. Every other weight is quiet: it has
mean 0 and next to no variance under prior and posterior alike, so it costs no KL.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pbtools.bounds import parameter_count
from pbtools.core.dense.mlp import split_layers
from pbtools.core.dense.network import DenseNetwork
from pbtools.core.driver import Driver
from pbtools.core.gaussians import Gaussians, layer_sizes
from pbtools.core.modules.layers import RandomModule
from pbtools.core.modules.options import Options
from pbtools.core.modules.scales import GRID
from pbtools.core.modules.tasks import Task
from pbtools.core.modules.training import BoundTrainer
from pbtools.core.priors import Prior
from pbtools.core.recipe import Examples, Trained
from pbtools.experiments import features
from pbtools.experiments.column_recipe import ColumnRecipe
from pbtools.experiments.perceptrons import perceptron, signs

PRICE = math.log(1e6)  # assumed to cover every prior that the search for this one might have met
_QUIET_LOG_STD = -14.0
_PICTURES = (-1, features.SIDE, features.SIDE)


@dataclass(frozen=True, kw_only=True)
class Tight(ColumnRecipe):
    """Trains the live network alone, and certifies the whole one."""

    recipe = "tight"

    batch_size: int = 500
    learning_rate: float = 0.07
    live_units: int = field(default=16, init=False)
    frequencies: int = field(default=14, init=False)
    knee: int = field(default=7, init=False)

    @classmethod
    def schedule(cls, column: str, quick: bool) -> dict[str, Any]:
        length = {"epochs": 15, "learning_rate": 0.1, "passes": 3} if quick else {"epochs": 150}
        return {"draw": 1, **length}

    @property
    def live_layers(self) -> tuple[int, ...]:
        return (self.frequencies**2, *(min(self.live_units, width) for width in self.layers[1:]))

    def examples(self, split: str) -> Examples:
        x, y = super().examples(split)
        return features.cosine(x.view(_PICTURES)).flatten(1), y

    def prior(self, network: DenseNetwork) -> Prior:
        live = self.live_layers
        sizes = layer_sizes(DenseNetwork(live, network.device).layout)
        stds = [3.0, *[0.02] * (len(live) - 3), 0.1]
        return Prior(signs(live), sizes, stds, GRID, family=PRICE, embed=self._embed)

    def work(self) -> dict[str, float]:
        # A step of the small live network costs mostly overhead: as much as 150,000 products.
        epoch = self.products(150_000 / parameter_count(self.layers[:2]), 0)
        return {"checkpoint": self.epochs * epoch, "certify": 2 * self.products(1, self.passes)}

    def train(self, driver: Driver, x: Tensor, y: Tensor) -> Trained:
        network = DenseNetwork(self.layers, driver.device)
        trainer = self.trainer(self.prior(network), x.to(driver.device), y.to(driver.device))
        driver.finish("checkpoint", trainer)
        return Trained(network, *trainer.result(), {"features": "cosine"})

    def trainer(self, prior: Prior, x: Tensor, y: Tensor) -> BoundTrainer:
        low = x.view(_PICTURES)[:, : self.frequencies, : self.frequencies]
        x = (low * features.decay(self.frequencies, self.knee).to(x)).flatten(1)
        names = [str(2 * depth) for depth in range(len(self.layers) - 1)]
        live = RandomModule(perceptron(self.live_layers, prior.centre), names, x.device, names[-1])
        shared = ("epochs", "batch_size", "learning_rate", "delta", "seed")
        options = Options(**{name: getattr(self, name) for name in shared})
        return BoundTrainer(live, Task(1, [0, 1]), prior, x, (y > 0).long(), options, capture=True)

    def _embed(self, live: Gaussians) -> Gaussians:
        """The whole network's posterior and prior, from those of the live one."""
        scale = features.decay(self.frequencies, self.knee).flatten()
        low = torch.arange(self.layers[0]).view(_PICTURES)[
            0, : self.frequencies, : self.frequencies
        ]
        parts = {}
        for name, small in live.parts().items():
            is_std = name.endswith("log_std")
            quiet = _QUIET_LOG_STD if is_std else 0.0
            parts[name] = torch.full((parameter_count(self.layers),), quiet, dtype=small.dtype)
            views = split_layers(self.layers, parts[name]), split_layers(self.live_layers, small)
            for depth, ((weight, bias), (live_weight, live_bias)) in enumerate(
                zip(*views, strict=True)
            ):
                units, columns = len(live_bias), torch.arange(live_weight.shape[1])
                if depth == 0:
                    columns = low.flatten()
                    live_weight = live_weight + scale.log() if is_std else live_weight * scale
                weight[:units, columns], bias[:units] = live_weight.to(small.dtype), live_bias
        return Gaussians(**parts)
