"""Fitting the 99,710-parameter network to true labels and to coin flips."""

from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pbtools import datasets
from pbtools.course.lab01.experiments import LAYERS
from pbtools.course.workspace import require_torch

if TYPE_CHECKING:
    from torch import Tensor


class Fit(NamedTuple):
    """The training error before each epoch and after the last, and the final held-out error."""

    errors: np.ndarray
    test_error: float


def fit_both(n: int, epochs: int = 80) -> dict[str, Fit]:
    """Train on n distinct pictures. The sign of the first of the ten outputs is the prediction."""
    require_torch()
    import torch  # the rest of lab 01 runs without it

    x, y = map(torch.from_numpy, datasets.binary("mnist", "train", n))
    test_x, test_y = map(torch.from_numpy, datasets.binary("mnist", "test"))
    flips = torch.from_numpy(np.random.default_rng(0).choice([-1, 1], n + len(test_y))).float()
    with torch.random.fork_rng(devices=[]):
        return {
            "true labels": _fit(x, y, test_x, test_y, epochs),
            "random labels": _fit(x, flips[:n], test_x, flips[n:], epochs),
        }


def _fit(x: "Tensor", y: "Tensor", test_x: "Tensor", test_y: "Tensor", epochs: int) -> Fit:
    import torch

    torch.default_generator.manual_seed(0)
    parts = [
        part for pair in pairwise(LAYERS) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())
    ]
    network = torch.nn.Sequential(*parts[:-1])
    optimiser = torch.optim.Adam(network.parameters(), lr=2e-3)

    @torch.no_grad()
    def error(inputs: torch.Tensor, labels: torch.Tensor) -> float:
        return float((labels * network(inputs)[:, 0] <= 0).float().mean())

    errors = [error(x, y)]
    while len(errors) <= epochs and errors[-1] > 0:
        for batch in torch.randperm(len(y)).split(100):
            optimiser.zero_grad()
            torch.nn.functional.softplus(-y[batch] * network(x[batch])[:, 0]).mean().backward()
            optimiser.step()
        errors.append(error(x, y))
    return Fit(np.array(errors), error(test_x, test_y))
