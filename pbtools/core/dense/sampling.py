"""Running a fresh random network on every example, without ever drawing a weight.

With independent Gaussian weights, the pre-activations of a dense layer for one input x are
independent Gaussians with mean Wx + b and variance s²x² + s_b². Drawing those has exactly the law
of drawing the layer. It is not exact for convolutions or other shared weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pbtools.core.dense.mlp import split_layers
from pbtools.core.noise import standard_normal


class Moments(NamedTuple):
    """Independent Gaussian pre-activations, of shape (examples, units)."""

    mean: Tensor
    std: Tensor

    def sample(self, generator: torch.Generator | None) -> Tensor:
        noise = standard_normal(self.mean, generator)
        spare = None if torch.is_grad_enabled() else noise
        return torch.addcmul(self.mean, self.std, noise, out=spare)


class GaussianLayers:
    """A stochastic network, from the flat means and variances of its weights. Differentiable."""

    def __init__(self, layers: Sequence[int], mean: Tensor, variance: Tensor) -> None:
        self._means = split_layers(layers, mean)
        self._variances = split_layers(layers, variance)

    def first(self, x: Tensor) -> Moments:
        """The first layer's law. It involves no noise, so it serves any number of passes."""
        return self._moments(0, x.to(self._means[0][0].dtype))

    def last(self, first: Moments, generator: torch.Generator | None) -> Moments:
        """The law of the score (examples, 1), given one fresh draw of every hidden unit."""
        moments = first
        for depth in range(1, len(self._means)):
            moments = self._moments(depth, moments.sample(generator).relu_())
        return moments

    def scores(self, x: Tensor, generator: torch.Generator | None) -> Tensor:
        """One score for each row of x, each from its own network."""
        return self.last(self.first(x), generator).sample(generator).squeeze(-1)

    def _moments(self, depth: int, x: Tensor) -> Moments:
        mean = affine(x, *self._means[depth])
        squares = x.square_() if depth and not torch.is_grad_enabled() else x * x
        return Moments(mean, affine(squares, *self._variances[depth]).sqrt_())


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return (x @ weight.T).add_(bias)  # faster on a CPU than `functional.linear`
