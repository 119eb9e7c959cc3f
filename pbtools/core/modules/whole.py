"""A module of any architecture whose chosen parameters are drawn whole, as ordinary tensors."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pbtools.core.gaussians import Layout
from pbtools.core.modules.copying import private_copy, scores_of, with_dense_gradients
from pbtools.core.noise import standard_normal


def by_owner(parameters: Sequence[str]) -> dict[str, list[str]]:
    """The last part of each parameter's name, under the name of its layer."""
    layers: dict[str, list[str]] = {}
    for name in parameters:
        layer, _, kind = name.rpartition(".")
        layers.setdefault(layer, []).append(kind)
    return layers


def layout_of(model: nn.Module, parameters: Sequence[str]) -> Layout:
    return [
        {kind: tuple(model.get_submodule(layer).get_parameter(kind).shape) for kind in kinds}
        for layer, kinds in by_owner(parameters).items()
    ]


def flat_weights(model: nn.Module, parameters: Sequence[str]) -> Tensor:
    parts = [model.get_parameter(name).detach().cpu().flatten() for name in parameters]
    return torch.cat([torch.empty(0, dtype=torch.float32), *parts])


def named_weights(model: nn.Module, parameters: Sequence[str], flat: Tensor) -> dict[str, Tensor]:
    """The inverse of `flat_weights`."""
    shapes = [model.get_parameter(name).shape for name in parameters]
    parts = flat.split([shape.numel() for shape in shapes]) if shapes else ()
    return {n: part.reshape(s) for n, part, s in zip(parameters, parts, shapes, strict=True)}


class Subspace:
    """Weights that move from `base` along a few fixed random directions.

    Each weight follows one of the coordinates, with a random sign, in steps of its own `scale`.
    NumPy's `RandomState` gives an auditor the same directions.
    """

    def __init__(self, base: Tensor, scale: Tensor, size: int, seed: int) -> None:
        random = np.random.RandomState([seed, 6])
        self.index = torch.from_numpy(random.permutation(len(base)) % size).to(base.device)
        signs = torch.from_numpy(np.where(random.random_sample(len(base)) < 0.5, 1.0, -1.0))
        self.base, self.step = base, (signs * scale).to(base)

    def __call__(self, coordinates: Tensor) -> Tensor:
        base, step, index = (t.to(coordinates.device) for t in (self.base, self.step, self.index))
        return base + step * coordinates.index_select(-1, index)

    def stds(self, stds: Tensor) -> Tensor:
        """Each weight's standard deviation, from those of the coordinates."""
        return self.step.abs().cpu() * stds[self.index.cpu()]


class WholeModule:
    """A private copy of `model`, called with a flat vector of the named parameters."""

    law_arguments = 0

    def __init__(self, model: nn.Module, parameters: Sequence[str], device: torch.device) -> None:
        self.model, self._parameters = private_copy(model), parameters
        for module in self.model.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN differentiates them in training mode alone
                module.dropout, module.training = 0.0, True
        with_dense_gradients(self.model).requires_grad_(False).to(device)
        # Each place that holds one of the parameters, once: layers may be tied, or have two names.
        names = {self.model.get_parameter(name): name for name in parameters}
        self._places = {
            place: names[parameter]
            for prefix, layer in self.model.named_modules()
            for place, parameter in layer.named_parameters(prefix, False, remove_duplicate=False)
            if parameter in names
        }

    def __call__(self, x: Tensor, weights: Tensor) -> Tensor:
        """Scores for a batch, from the one network in the first row of `weights`."""
        named = named_weights(self.model, self._parameters, weights[0])
        placed = {place: named[name] for place, name in self._places.items()}
        call = partial(torch.func.functional_call, self.model, placed, tie_weights=False)
        return scores_of(call, x)

    def trial(self, probe: Tensor, generator: torch.Generator) -> list[Tensor]:
        """Arguments on which to record the module: a network's weights for each of a few inputs."""
        centre = flat_weights(self.model, self._parameters).to(probe.device)
        rows = len(probe) if len(centre) < 2**20 else 2
        return [centre + 0.01 * standard_normal(centre.expand(rows, 1, -1), generator)]


class DrawnOnceAStep:
    """A `WholeModule` as training uses it: all examples of a step share one network."""

    head_moments = None

    def __init__(self, module: WholeModule, subspace: Subspace | None) -> None:
        self._module, self._subspace = module, subspace

    def sample(self, x: Tensor, mean: Tensor, std: Tensor, generator: torch.Generator) -> Tensor:
        drawn = torch.addcmul(mean, std, standard_normal(mean, generator))[None]
        return self._module(x, self._subspace(drawn) if self._subspace else drawn)
