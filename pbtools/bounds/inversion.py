"""Inverting the Bernoulli kl in its second argument, rounded toward safety."""

import numpy as np
from numpy.typing import ArrayLike

from pbtools import _arguments as arg
from pbtools._arguments import Array, Result
from pbtools.bounds import _newton

_BLOCK = 8192  # keeps the solver's temporaries in cache


def kl_inverse(q: ArrayLike, budget: ArrayLike) -> Result:
    """The largest p with kl(q, p) <= budget, for q in [0, 1] and budget in [0, inf].

    Never below the exact value, and at most 1e-9 above it.

    Args:
        q, budget: An empirical mean, and the divergence allowed from it, in nats.

    Returns:
        p, in [q, 1]: a float, or an array if either argument is one.

    >>> round(kl_inverse(0.1, 0.05), 3)
    0.22
    """
    return arg.result(_upper(*_arguments(q, budget)))


def kl_inverse_lower(q: ArrayLike, budget: ArrayLike) -> Result:
    """The smallest p with kl(q, p) <= budget, for q in [0, 1] and budget in [0, inf].

    Never above the exact value, and at most 1e-9 below it.

    Args:
        q, budget: An empirical mean, and the divergence allowed from it, in nats.

    Returns:
        p, in [0, q]: a float, or an array if either argument is one.

    >>> round(kl_inverse_lower(0.1, 0.05), 3)
    0.031
    """
    q, budget = _arguments(q, budget)
    # kl(q, p) = kl(1-q, 1-p). The last term covers the rounding of the two subtractions.
    mirrored = 1 - _upper(1 - q, budget) - 1e-15
    return arg.result(np.where(budget == 0, q, np.maximum(mirrored, 0.0)))


def _arguments(q: ArrayLike, budget: ArrayLike) -> tuple[Array, ...]:
    return arg.broadcast(q=arg.probability("q", q), budget=arg.non_negative("budget", budget))


def _upper(q: Array, budget: Array) -> Array:
    flat_q, flat_budget = np.ravel(q), np.ravel(budget)
    p = np.empty(flat_q.size)
    with np.errstate(under="ignore"):
        for start in range(0, p.size, _BLOCK):
            block = slice(start, start + _BLOCK)
            pair = flat_q[block], flat_budget[block]
            p[block] = _newton.rounded_up(_newton.solve(*pair, np), *pair, np)
    return p.reshape(np.shape(q))
