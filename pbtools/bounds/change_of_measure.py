"""The two ingredients of a PAC-Bayes proof: the change of measure, and the moment that it needs."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pbtools import _arguments as arg
from pbtools._arguments import Result

_SERIES_FROM = 100_000  # from here on, Ramanujan's expansion is as accurate as the sum


def donsker_varadhan(q: ArrayLike, p: ArrayLike, f: ArrayLike) -> Result:
    """E_q f - ln E_p exp(f), with outcomes on the last axis.

    At most KL(q || p) for every finite f, and equal to it at f = ln(q/p) + constant.

    Args:
        q, p: Distributions over the same outcomes.
        f: A finite value for each outcome.

    Returns:
        The value in nats, for each entry of the other axes.

    >>> round(donsker_varadhan([0.9, 0.1], [0.5, 0.5], [1, 0]), 3)
    0.28
    """
    q, p, f = arg.distribution("q", q), arg.distribution("p", p), arg.finite("f", f)
    for name, array in (("p", p), ("f", f)):
        if array.shape[-1:] != q.shape[-1:]:
            raise ValueError(f"q has {q.shape[-1]} outcomes but {name} has shape {array.shape}")
    q, p, f = arg.broadcast(q=q, p=p, f=f)
    with np.errstate(divide="ignore"):
        log_moment = special.logsumexp(f + np.log(p), axis=-1)
    return arg.result((q * f).sum(axis=-1) - log_moment)


def seeger_constant(n: ArrayLike) -> Result:
    """The sum over k = 0..n of C(n, k) (k/n)^k (1 - k/n)^(n-k), to a relative error of 1e-12.

    This is E exp(n kl(mean, p)) for the mean of n Bernoulli(p) variables with 0 < p < 1, and an
    upper bound on it for any i.i.d. variables in [0, 1] with expectation p. It is at most
    2 sqrt(n), which stands for it in Seeger's bound (Maurer 2004).

    Args:
        n: The number of examples.

    Returns:
        The sum, with the shape of n.

    >>> round(seeger_constant(100), 2)
    13.21
    """
    return arg.result(np.vectorize(_constant, otypes=[float])(arg.count("n", n)))


def _constant(n: float) -> float:
    """The sum equals 1 + Q(n), with Ramanujan's Q(n) = 1 + (1 - 1/n) + (1 - 1/n)(1 - 2/n) + ..."""
    if n >= _SERIES_FROM:
        root = math.sqrt(math.pi / 2) * math.sqrt(n)
        return root + 2 / 3 + (root / 12 - 4 / 135 + root / 288 / n) / n
    return 1 + float(np.cumprod(1 - np.arange(n) / n).sum())
