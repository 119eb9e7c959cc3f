"""The dense network as the pipeline sees it, and its posterior as users see it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from pbtools.bounds import parameter_count
from pbtools.core.dense import mlp
from pbtools.core.dense.sampling import GaussianLayers, Moments
from pbtools.core.gaussians import Gaussians
from pbtools.core.network import Losses, Network


@dataclass(frozen=True, eq=False)
class _Widths:
    layers: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Posterior(Gaussians, _Widths):
    """A diagonal Gaussian Q over the weights of a dense network, together with its prior P.

    Args:
        layers: The network's widths, input first.
        mean, log_std: Flat vectors with one entry a parameter: Q = N(mean, exp(log_std)²).
        prior_mean, prior_log_std: The same for P. `prior_log_std` may be a scalar.

    >>> zeros = torch.zeros(3)
    >>> Posterior((2, 1), zeros + 1, zeros, zeros, torch.tensor(0.0)).kl()
    1.5
    """

    def __post_init__(self) -> None:
        size = parameter_count(self.layers)
        for name, part in self.parts().items():
            if part.shape != (size,) and (name, part.ndim) != ("prior_log_std", 0):
                raise ValueError(f"{name} must have shape ({size},), got {tuple(part.shape)}")

    def sample_weights(self, generator: torch.Generator | None = None) -> Tensor:
        """Return one network, drawn from Q with `generator`, as a flat vector for `forward`."""
        mean = self.mean
        noise = torch.randn(mean.shape, generator=generator, device=mean.device, dtype=mean.dtype)
        return mean + self.log_std.exp() * noise

    def sample_scores(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Return a score for each row of `x`, from a network that `generator` draws for it alone.

        The sign of these scores is the predictor that is certified.
        """
        return _gaussian_layers(self.layers, self).scores(x, generator).to(x.dtype)


class DenseNetwork(Network):
    """Takes rows of float32 and labels +1 and -1. The last layer is integrated, not sampled."""

    thread_safe = True

    def __init__(self, layers: Sequence[int], device: torch.device) -> None:
        self.layers, self.device = tuple(layers), device
        self.layout = [{"weight": (b, a), "bias": (b,)} for a, b in pairwise(layers)]

    def chunk_size(self, passes: int) -> int:
        return mlp.CHUNK

    def losses(self, posterior: Gaussians) -> Losses:
        with torch.no_grad():
            network = _gaussian_layers(self.layers, posterior.to(self.device))

        def chances(x: Tensor, y: Tensor, passes: int, generator: torch.Generator) -> Tensor:
            first = network.first(x)
            scores = (network.last(first, generator) for _ in range(passes))
            return torch.stack([_error_probability(score, y) for score in scores])

        return chances


def _gaussian_layers(layers: Sequence[int], posterior: Gaussians) -> GaussianLayers:
    """In float32, unless that could lose noise which the KL has paid for.

    With every log_std from -15 to 5, a bias alone outweighs whatever underflows in a variance. And
    noise of at least 1e-4 times its weight is far above the rounding error of a product.
    """
    mean, log_std = posterior.mean, posterior.log_std
    visible = (log_std >= -15) & (log_std <= 5) & (log_std.exp() >= 1e-4 * mean.abs())
    if not mean.is_meta and not bool(visible.all()):
        mean, log_std = mean.double(), log_std.double()
    return GaussianLayers(layers, mean, torch.exp(2 * log_std))


def _error_probability(score: Moments, y: Tensor) -> Tensor:
    """Phi(-y mean / std). A tie with no noise, an overflow or a NaN counts as an error."""
    mean, std = score.mean.squeeze(-1).double(), score.std.squeeze(-1).double()
    chance = torch.erfc(y * mean / (std * math.sqrt(2))) / 2
    return torch.where(mean.isfinite() & std.isfinite(), chance, 1.0).nan_to_num(nan=1.0)
