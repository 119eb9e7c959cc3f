"""Bounds on the true risk of single hypotheses, for n i.i.d. examples and a loss in [0, 1].

Each holds with probability at least 1 - delta over the sample.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from pbtools import _arguments as arg
from pbtools._arguments import Array, Result
from pbtools.bounds import _binomial


def hoeffding_bound(empirical_risk: ArrayLike, n: ArrayLike, delta: ArrayLike) -> Result:
    """risk + sqrt(ln(1/delta) / 2n), for one hypothesis fixed before the data.

    Args:
        empirical_risk: The mean loss on the sample, for a loss in [0, 1].
        n, delta: The number of i.i.d. examples, and the probability that they are misleading.

    Returns:
        A bound on the true risk, which holds with probability 1 - delta. It may exceed 1.

    >>> round(hoeffding_bound(0.1, 1000, 0.05), 3)
    0.139
    """
    return _hoeffding(empirical_risk, n, delta, nats=np.zeros(()))


def finite_class_bound(
    empirical_risk: ArrayLike, class_size: ArrayLike, n: ArrayLike, delta: ArrayLike
) -> Result:
    """risk + sqrt(ln(class_size/delta) / 2n), for every member of a class fixed before the data.

    Args:
        empirical_risk: One member's mean loss on the sample, for a loss in [0, 1].
        class_size: The number of members. A Python integer may be of any size.
        n, delta: The number of i.i.d. examples, and the probability that they are misleading.

    Returns:
        A bound on the true risk, which holds with probability 1 - delta. It may exceed 1.

    >>> round(finite_class_bound(0.1, 2**20, 1000, 0.05), 3)
    0.192
    """
    if isinstance(class_size, int) and class_size > 2**1000:  # a count of bit patterns, say
        nats = np.asarray(math.log(class_size))
    else:
        nats = np.log(arg.count("class_size", class_size))
    return _hoeffding(empirical_risk, n, delta, class_size=nats)


def occam_bound(
    empirical_risk: ArrayLike, prior_mass: ArrayLike, n: ArrayLike, delta: ArrayLike
) -> Result:
    """risk + sqrt(ln(1/(prior_mass delta)) / 2n), for every member of a countable class.

    The masses must be fixed before the data and sum to at most 1. Mass 0 gives infinity.

    Args:
        empirical_risk, prior_mass: One member's mean loss, for a loss in [0, 1], and its mass.
        n, delta: The number of i.i.d. examples, and the probability that they are misleading.

    Returns:
        A bound on the true risk, which holds with probability 1 - delta. It may exceed 1.

    >>> round(occam_bound(0.1, 0.01, 1000, 0.05), 3)
    0.162
    """
    with np.errstate(divide="ignore"):
        nats = -np.log(arg.probability("prior_mass", prior_mass))
    return _hoeffding(empirical_risk, n, delta, prior_mass=nats)


def test_set_bound(errors: ArrayLike, n: ArrayLike, delta: ArrayLike) -> Result:
    """The largest p with Pr[Binomial(n, p) <= errors] >= delta (Clopper-Pearson).

    For the 0-1 loss of one classifier that has not seen the n examples. The result is checked
    against the forward tail, and is never below the exact value nor more than 1e-8 above it. If
    delta < 1e-290 or n >= 2^53, it is Chernoff's looser kl_inverse(errors/n, ln(1/delta) / n).

    Args:
        errors: The number of mistakes, from 0 to n.
        n, delta: The number of i.i.d. examples, and the probability that they are misleading.

    Returns:
        A bound on the true error rate, which holds with probability 1 - delta.

    >>> round(test_set_bound(100, 1000, 0.05), 3)
    0.117
    """
    errors, n, delta = arg.broadcast(
        errors=arg.count("errors", errors, least=0),
        n=arg.count("n", n),
        delta=arg.confidence("delta", delta),
    )
    if np.any(errors > n):
        raise ValueError("errors must be at most n")
    return arg.result(_binomial.upper_limit(errors, n, delta))


test_set_bound.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it by name


def _hoeffding(risk: ArrayLike, n: ArrayLike, delta: ArrayLike, **price: Array) -> Result:
    """`price` is the cost in nats of the choice, under the name of the argument it came from."""
    risk, n, delta, nats = arg.broadcast(
        empirical_risk=arg.probability("empirical_risk", risk),
        n=arg.count("n", n),
        delta=arg.confidence("delta", delta),
        **price,
    )
    return arg.rounded_up(risk + np.sqrt((nats - np.log(delta)) / (2 * n)))
