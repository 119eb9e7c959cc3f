"""The prior of a run. It builds its own tensors, and knows what choosing it costs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from pbtools._arguments import whole
from pbtools.bounds import PriorGrid
from pbtools.core.gaussians import Gaussians
from pbtools.errors import PBToolsError


@dataclass(frozen=True, eq=False)
class Prior:
    """N(centre, a standard deviation for each layer), and the choices that led to it.

    Attributes:
        centre: The flat vector of means, on the CPU. It must not depend on a certified example.
        sizes: The number of weights in each layer, or None if all share one variance.
        stds: Each layer's standard deviation. With a grid, they only say where tuning starts.
        grid: The variances among which training may choose, if it may.
        indices: The points of the grid that it chose.
        log_scale: Added to the log of those standard deviations, weight by weight, so that layers
            of different scales can share one point of the grid.
        family: The nats for choosing the centre, features and architecture from a family.
        choices: The number of runs among which this one may be chosen.
        embed: Places the trained weights in a larger network, whose other weights cost no KL.
    """

    centre: Tensor
    sizes: Sequence[int] | None = None
    stds: Sequence[float] = ()
    grid: PriorGrid | None = None
    indices: Sequence[int] = ()
    log_scale: Tensor | None = None
    family: float = 0.0
    choices: int = 1
    embed: Callable[[Gaussians], Gaussians] | None = None

    @property
    def fixed_price(self) -> float:
        """The part of the price that is known before training."""
        return self.family + math.log(self.choices)

    @property
    def price(self) -> float:
        """The `union_penalty` of a certificate under this prior, in nats."""
        return self.fixed_price + (float(self.grid.penalty(self.indices).sum()) if self.grid else 0)

    @property
    def layer_log_stds(self) -> Tensor:
        if self.grid is None:
            return torch.tensor(self.stds, dtype=torch.float64).log()
        return torch.from_numpy(self.grid.variance(self.indices)).log() / 2

    @property
    def log_std(self) -> Tensor:
        log_std = self.by_weight(self.layer_log_stds)
        return log_std if self.log_scale is None else log_std + self.log_scale

    def by_weight(self, values: Tensor) -> Tensor:
        """One value for each layer, repeated for each of its weights."""
        if self.sizes is None:
            return values[0]
        return torch.cat([value.expand(n) for value, n in zip(values, self.sizes, strict=True)])

    def nearest(self, log_variances: Tensor) -> Self:
        """This prior at the points of its grid that are nearest to these learnt variances."""
        if self.grid is None:
            return self
        variances = log_variances.detach().cpu().double().exp().reshape(-1)
        return replace(self, indices=self.grid.nearest(variances).tolist())

    def with_posterior(self, mean: Tensor, log_std: Tensor) -> Gaussians:
        """The pair that is certified. Its prior is this one, whatever a trainer believed."""
        pair = Gaussians(mean.cpu(), log_std.cpu(), self.centre, self.log_std)
        return self.embed(pair) if self.embed else pair

    def fields(self) -> dict[str, Any]:
        """What certificate.json says of the points of the grid."""
        if self.grid and self.sizes is None:
            return {"prior_index": self.indices[0]}
        return {"prior_indices": list(self.indices) or None}

    def as_recorded(self, record: dict[str, Any]) -> Self:
        """This prior at the points of its grid that a certificate.json names."""
        if self.grid is None:
            return self
        name, count = ("prior_indices", len(self.sizes)) if self.sizes else ("prior_index", 1)
        indices = record.get(name) if self.sizes else [record.get(name)]
        if not isinstance(indices, list) or len(indices) != count:
            raise PBToolsError(f"{name} must list {count} points of the grid, got {indices!r:.40}")
        largest = int(500 * self.grid.b)  # a smaller variance would underflow
        return replace(self, indices=[whole(name, index, 1, largest) for index in indices])
