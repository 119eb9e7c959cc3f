"""The ordinary, deterministic network: its layout in one vector, its init and its forward pass."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

from pbtools.bounds import parameter_count

CHUNK = 1024  # examples evaluated at a time, which keeps working memory flat


def split_layers(layers: Sequence[int], vector: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Views of a flat vector as each layer's weight (out, in) and bias (out,), in that order."""
    shapes = [shape for a, b in pairwise(layers) for shape in ((b, a), (b,))]
    sizes = [math.prod(shape) for shape in shapes]
    if vector.shape != (sum(sizes),):
        raise ValueError(
            f"layers {tuple(layers)} need a vector of {sum(sizes)} weights, "
            f"got shape {tuple(vector.shape)}"
        )
    parts = [part.view(shape) for part, shape in zip(vector.split(sizes), shapes, strict=True)]
    return list(zip(parts[::2], parts[1::2], strict=True))


def initial_weights(layers: Sequence[int], seed: int) -> Tensor:
    """The init of Dziugaite and Roy: N(0, 0.04²) cut at two sigma; first biases 0.1, others 0.

    It is the prior's centre, so an auditor must be able to draw it again anywhere. That is why it
    comes from NumPy's `RandomState`, whose stream is frozen across versions and machines.

    Args:
        layers: The network's widths, input first.
        seed: Fixes the draw.

    Returns:
        One flat vector: layer by layer, the weight matrix by rows and then the bias.

    >>> initial_weights((784, 600, 1), seed=0).shape
    torch.Size([471601])
    """
    uniform = np.random.RandomState(seed).random_sample(parameter_count(layers))
    tail = special.ndtr(-2.0)
    weights = torch.from_numpy(0.04 * special.ndtri(tail + uniform * (1 - 2 * tail))).float()
    for depth, (_, bias) in enumerate(split_layers(layers, weights)):
        bias.fill_(0.1 if depth == 0 else 0.0)
    return weights


def forward(layers: Sequence[int], weights: Tensor, x: Tensor) -> Tensor:
    """Run a dense ReLU network with one output.

    Args:
        layers, weights: The network's widths, and its flat weights.
        x: Inputs of shape (n, layers[0]).

    Returns:
        The scores, of shape (n,). Their signs are the predicted labels.

    >>> forward((2, 1), torch.tensor([1.0, 2.0, 0.5]), torch.ones(1, 2))
    tensor([3.5000])
    """
    *hidden, last = split_layers(layers, weights)
    for weight, bias in hidden:
        x = functional.linear(x, weight, bias).relu()
    return functional.linear(x, *last).squeeze(-1)


@torch.no_grad()
def error_rate(layers: Sequence[int], weights: Tensor, x: Tensor, y: Tensor) -> float:
    """Measure the error of one network. A score of zero or NaN counts as an error.

    Args:
        layers, weights: The network's widths, and its flat weights.
        x, y: Rows of float32, and labels +1 or -1.

    Returns:
        The share of the examples that are misclassified.

    >>> error_rate((1, 1), torch.tensor([1.0, 0.0]), torch.ones(2, 1), torch.tensor([1.0, -1.0]))
    0.5
    """
    check_examples(layers, x, y)
    scores = torch.cat([forward(layers, weights, chunk) for chunk in x.split(CHUNK)])
    return int((~(y * scores > 0)).sum()) / len(y)


def check_examples(layers: Sequence[int], x: Tensor, y: Tensor) -> None:
    """Refuse data that would give a meaningless risk, such as labels 0 and 1."""
    if layers[-1] != 1:
        raise ValueError(f"layers must end in one output, got {layers[-1]}")
    if x.ndim != 2 or x.shape[1] != layers[0] or len(x) == 0:
        raise ValueError(f"x must have shape (n, {layers[0]}) with n >= 1, got {tuple(x.shape)}")
    if y.shape != (len(x),):
        raise ValueError(f"y must have shape ({len(x)},), got {tuple(y.shape)}")
    if x.dtype != torch.float32:
        raise ValueError(f"x must be float32, got {x.dtype}")
    if x.device != y.device:
        raise ValueError(f"x is on {x.device} but y is on {y.device}")
    if y.untyped_storage().device.type == "meta":  # a dry run has shapes but no values
        return
    if not bool((y.abs() == 1).all()):
        raise ValueError("y must hold only the labels +1 and -1")
    if not bool(torch.stack(x.aminmax()).isfinite().all()):
        raise ValueError("x must be finite")
