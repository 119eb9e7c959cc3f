"""Dense ReLU networks as modules, and a prior centre for them."""

import torch
from torch import Tensor, nn

from pbtools.bounds import parameter_count
from pbtools.core.dense.mlp import split_layers


def signs(layers: tuple[int, ...]) -> Tensor:
    """A prior centre that wires the network, and leaves only the first layer to be learnt.

    The first layer is 0, and later hidden layers copy their input. With one output the hidden units
    vote +1, -1, +1, ...; with more, each is dealt to one class.
    """
    centre = torch.zeros(parameter_count(layers))
    for depth, (weight, _) in enumerate(split_layers(layers, centre)):
        outputs, units = len(weight), torch.arange(weight.shape[1])
        if depth:
            weight[units % outputs, units] = 1 - 2.0 * (units % 2) if outputs == 1 else 1.0
    return centre


def perceptron(layers: tuple[int, ...], weights: Tensor) -> nn.Module:
    """The dense ReLU network with these flat weights, as a module."""
    parts: list[nn.Module] = []
    for weight, bias in split_layers(layers, weights):
        layer = nn.Linear(weight.shape[1], len(weight), device="meta")
        layer.weight, layer.bias = nn.Parameter(weight.clone()), nn.Parameter(bias.clone())
        parts += [layer, nn.ReLU()]
    return nn.Sequential(*parts[:-1])
