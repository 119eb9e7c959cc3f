"""The union bound over a countable grid of priors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pbtools import _arguments as arg
from pbtools._arguments import Result


@dataclass(frozen=True)
class PriorGrid:
    """Prior variances c exp(-j/b) for j = 1, 2, ..., with weights 6 / (pi j)² that sum to 1.

    Giving prior j that share of delta makes a bound hold for all of them at once, so j may be
    chosen after the data. The defaults are those of Dziugaite and Roy (2017).

    Args:
        b, c: The grid's points per factor of e, and its ceiling. Fix both before the data.

    >>> grid = PriorGrid()
    >>> index = grid.nearest(0.01)
    >>> index, round(grid.variance(index), 4), round(grid.penalty(index), 2)
    (230, 0.01, 11.37)
    """

    b: float = 100.0
    c: float = 0.1

    def __post_init__(self) -> None:
        arg.positive("b", self.b)
        arg.positive("c", self.c)

    def variance(self, index: ArrayLike) -> Result:
        """The variance of prior number `index`, a whole number from 1."""
        return arg.result(self.c * np.exp(-arg.count("index", index) / self.b))

    def penalty(self, index: ArrayLike) -> Result:
        """ln(pi² index² / 6): the nats to add to the KL for choosing prior number `index`."""
        return arg.rounded_up(np.log(np.pi**2 / 6) + 2 * np.log(arg.count("index", index)))

    def nearest(self, variance: ArrayLike) -> Result:
        """The index whose variance is closest in ratio to `variance`; 1 for any above the grid."""
        position = self.b * (np.log(self.c) - np.log(arg.positive("variance", variance)))
        index = np.maximum(np.rint(position), 1).astype(np.int64)
        return int(index) if index.ndim == 0 else index
