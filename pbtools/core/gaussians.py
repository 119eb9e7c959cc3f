"""A diagonal Gaussian posterior with its prior: their KL, and their layout in a saved run."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from pbtools.core.saved import take
from pbtools.errors import PBToolsError

PARTS = ("mean", "log_std", "prior_mean", "prior_log_std")

# For each random layer, the shape of its "weight" and, if it has one, of its "bias".
Layout = list[dict[str, tuple[int, ...]]]


def layer_sizes(layout: Layout) -> list[int]:
    return [sum(map(math.prod, shapes.values())) for shapes in layout]


def by_layer(layout: Layout, vector: Tensor) -> list[dict[str, Tensor]]:
    """Views of a flat vector as each layer's weight and bias."""
    parts = iter(vector.split([math.prod(shape) for layer in layout for shape in layer.values()]))
    return [{kind: next(parts).view(shape) for kind, shape in layer.items()} for layer in layout]


@dataclass(frozen=True, eq=False)
class Gaussians:
    """Q = N(mean, exp(log_std)²) and P = N(prior_mean, exp(prior_log_std)²), weight by weight.

    Each tensor is a flat vector with one entry a random weight; `prior_log_std` may be a scalar.
    """

    mean: Tensor
    log_std: Tensor
    prior_mean: Tensor
    prior_log_std: Tensor

    def parts(self) -> dict[str, Tensor]:
        """The four tensors, by name."""
        return {name: getattr(self, name) for name in PARTS}

    def to(self, device: torch.device | str) -> Self:
        """Return the same distributions on another `device`."""
        return replace(self, **{name: part.to(device) for name, part in self.parts().items()})

    def kl(self) -> float:
        """Return KL(Q || P) in nats, computed in float64."""
        for name, part in self.parts().items():
            if not bool(part.isfinite().all()):
                raise ValueError(f"{name} must be finite")
        mean, log_std, centre, prior_log_std = (p.detach().double() for p in self.parts().values())
        log_ratio = 2 * (log_std - prior_log_std)
        shift = (mean - centre) * torch.exp(-prior_log_std)
        return float((torch.expm1(log_ratio) - log_ratio + shift**2).sum()) / 2

    def draw(self, noise: Tensor) -> tuple[Tensor, float]:
        """Return the float32 weights that this standard normal noise gives, and ln(dQ/dP) there.

        The theorem is about the real-valued draw, of which the network is a function. Rounding
        the draw moves the ratio a little, and the larger of the two values is returned.
        """
        mean, log_std, centre, prior_log_std = (p.detach().double() for p in self.parts().values())
        std, weights = log_std.exp(), torch.addcmul(mean, log_std.exp(), noise).float()

        def log_ratio(z: Tensor) -> float:
            under_prior = (mean - centre + std * z) * torch.exp(-prior_log_std)
            return float((prior_log_std - log_std + (under_prior**2 - z**2) / 2).sum())

        return weights, max(log_ratio(noise), log_ratio((weights - mean) / std))


def to_tensors(gaussians: Gaussians, layout: Layout) -> dict[str, Tensor]:
    """The tensors of posterior.safetensors. A constant `prior_log_std` is stored as a scalar."""
    tensors = {}
    for part, vector in gaussians.parts().items():
        for depth, layer in enumerate(by_layer(layout, vector.expand_as(gaussians.mean))):
            for kind, view in layer.items():
                scalar = part == "prior_log_std" and bool((view == view.max()).all())
                tensors[f"layers.{depth}.{kind}.{part}"] = view.max() if scalar else view
    return tensors


def from_tensors(tensors: dict[str, Tensor], layout: Layout, path: Path) -> Gaussians:
    """The inverse of `to_tensors`. It removes what it reads from `tensors`."""
    mean, log_std, centre, prior_log_std = (
        torch.cat(
            [
                take(tensors, f"layers.{depth}.{kind}.{part}", shape, path).flatten()
                for depth, layer in enumerate(layout)
                for kind, shape in layer.items()
            ]
        )
        for part in PARTS
    )
    if unknown := [name for name in tensors if name.startswith("layers.")]:
        raise PBToolsError(f"{path} has the tensor {min(unknown)}, unknown to its network")
    if bool((prior_log_std == prior_log_std[0]).all()):
        prior_log_std = prior_log_std[0].clone()
    return Gaussians(mean.float(), log_std.float(), centre.float(), prior_log_std)
