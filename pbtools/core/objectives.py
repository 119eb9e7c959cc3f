"""What training minimises. Nothing here reads a tensor's value on the host."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from pbtools.bounds import PriorGrid
from pbtools.core.inversion import kl_inverse

OBJECTIVES = ("direct", "classic", "quadratic", "lambda")


def bound_objective(name: str, risk: Tensor, budget: Tensor, lam: Tensor | float = 1.0) -> Tensor:
    """Seeger's bound, or one of its relaxations from Pérez-Ortiz et al. (2021), to train on.

    Args:
        name: "direct" for kl_inverse(risk, B), "classic" for risk + sqrt(B/2), "quadratic" for
            (sqrt(risk + B/2) + sqrt(B/2))², or "lambda" for (risk + B/lam) / (1 - lam/2).
        risk, budget: The empirical risk, and the right-hand side B of Seeger's bound.
        lam: For "lambda", a number in (0, 2).

    Returns:
        The objective, which can be differentiated.

    >>> bound_objective("classic", torch.tensor(0.03), torch.tensor(0.02))
    tensor(0.1300)
    """
    if name == "direct":
        # The slope of the inverse is infinite at 0 and vanishes at 1, where a batch may land.
        inside = risk + (risk.clamp(1e-4, 0.99) - risk).detach()
        return kl_inverse(inside, budget, validate=False)
    if name == "classic":
        return risk + torch.sqrt(budget / 2)
    if name == "quadratic":
        return (torch.sqrt(risk + budget / 2) + torch.sqrt(budget / 2)) ** 2
    if name == "lambda":
        return (risk + budget / lam) / (1 - lam / 2)
    raise ValueError(f"objective must be one of {', '.join(OBJECTIVES)}, got {name!r}")


def steady_objective(name: str, risk: Tensor, budget: Tensor, lam: Tensor | float = 1.0) -> Tensor:
    """`bound_objective`, with the kl inverse taken at a budget of at most 0.15.

    Towards a bound of 1 the inverse stops minding the KL, and descent would run away with it.
    """
    if name == "direct":
        budget = budget + (budget.clamp(max=0.15) - budget).detach()
    return bound_objective(name, risk, budget, lam)


def logistic_surrogate(scores: Tensor, y: Tensor) -> Tensor:
    """The logistic loss in bits, which is at least the 0-1 loss, convex, and unbounded.

    Args:
        scores, y: A network's scores, and labels +1 or -1.

    Returns:
        The mean of log2(1 + exp(-y score)).

    >>> logistic_surrogate(torch.zeros(1), torch.ones(1))
    tensor(1.)
    """
    return functional.softplus(-y * scores).mean() / math.log(2)


def relaxed_penalty(log_lambda: Tensor, grid: PriorGrid) -> Tensor:
    """`grid.penalty` with the index treated as a real number, at least 1."""
    index = (grid.b * (math.log(grid.c) - log_lambda)).clamp(min=1)
    return math.log(math.pi**2 / 6) + 2 * index.log()
