"""Kullback-Leibler divergences KL(Q || P), in nats. The posterior Q always comes first."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from pbtools import _arguments as arg
from pbtools._arguments import Array, Result


def kl_bernoulli(q: ArrayLike, p: ArrayLike) -> Result:
    """kl(q, p) = q ln(q/p) + (1-q) ln((1-q)/(1-p)), with 0 ln 0 = 0.

    Infinite where p is 0 or 1 and q differs from it.

    Args:
        q, p: The means of two Bernoulli distributions, in [0, 1].

    Returns:
        The divergence in nats.

    >>> round(kl_bernoulli(0.1, 0.5), 3)
    0.368
    """
    q, p = arg.broadcast(q=arg.probability("q", q), p=arg.probability("p", p))
    # 1 - q and 1 - p forget small values, so the second logarithm is taken from the difference.
    with np.errstate(divide="ignore", invalid="ignore"):
        tails = np.where(q == 1, 0.0, (1 - q) * np.log1p((p - q) / (1 - p)))
    tails = np.where(q < 0.5, tails, special.rel_entr(1 - q, 1 - p))
    return arg.result(np.maximum(special.rel_entr(q, p) + tails, 0.0))


def kl_discrete(q: ArrayLike, p: ArrayLike) -> Result:
    """Sum of q ln(q/p) over the last axis. Infinite if q has mass where p has none.

    Args:
        q, p: The posterior and the prior, each summing to 1 over the same outcomes.

    Returns:
        KL(q || p) in nats, for each entry of the other axes.

    >>> round(kl_discrete([1, 0], [0.5, 0.5]), 3)
    0.693
    """
    q, p = arg.distribution("q", q), arg.distribution("p", p)
    if q.shape[-1] != p.shape[-1]:
        raise ValueError(f"q has {q.shape[-1]} outcomes but p has {p.shape[-1]}")
    q, p = arg.broadcast(q=q, p=p)
    return arg.result(np.maximum(special.rel_entr(q, p).sum(axis=-1), 0.0))


def kl_diagonal_gaussian(
    mean: ArrayLike, std: ArrayLike, prior_mean: ArrayLike, prior_std: ArrayLike
) -> Result:
    """KL(N(mean, std²) || N(prior_mean, prior_std²)), summed over the last axis.

    The spreads are standard deviations; a scalar one makes that Gaussian isotropic. With
    r = std / prior_std and z = (mean - prior_mean) / prior_std, each coordinate contributes
    (r² - 1 + z²)/2 - ln r.

    Args:
        mean, std: The posterior, with std > 0.
        prior_mean, prior_std: The prior, with prior_std > 0.

    Returns:
        The divergence in nats, for each entry of the other axes.

    >>> kl_diagonal_gaussian([1, 2], 1, 0, 1)
    2.5
    """
    mean, std, prior_mean, prior_std = arg.broadcast(
        mean=arg.finite("mean", mean),
        std=arg.positive("std", std),
        prior_mean=arg.finite("prior_mean", prior_mean),
        prior_std=arg.positive("prior_std", prior_std),
    )
    log_ratio = 2 * (np.log(std) - np.log(prior_std))
    terms = np.expm1(log_ratio) - log_ratio + ((mean - prior_mean) / prior_std) ** 2
    return arg.result(np.atleast_1d(terms).sum(axis=-1) / 2)


def kl_gaussian(
    mean: ArrayLike, cov: ArrayLike, prior_mean: ArrayLike, prior_cov: ArrayLike
) -> float:
    """KL(N(mean, cov) || N(prior_mean, prior_cov)) for means (d,) and covariances (d, d).

    Args:
        mean, cov: The posterior. Both covariances must be symmetric and positive definite.
        prior_mean, prior_cov: The prior.

    Returns:
        The divergence in nats.

    >>> round(kl_gaussian([1, 0], [[1, 0.5], [0.5, 1]], [0, 0], np.eye(2)), 3)
    0.644
    """
    mean, prior_mean = arg.finite("mean", mean), arg.finite("prior_mean", prior_mean)
    if mean.ndim != 1 or prior_mean.shape != mean.shape:
        raise ValueError(
            f"mean and prior_mean must be vectors of one length, "
            f"got shapes {mean.shape} and {prior_mean.shape}"
        )
    root = _cholesky("cov", cov, len(mean))
    prior_root = _cholesky("prior_cov", prior_cov, len(mean))
    ratio = linalg.solve_triangular(prior_root, root, lower=True)
    shift = linalg.solve_triangular(prior_root, mean - prior_mean, lower=True)
    value = ((ratio**2).sum() - len(mean) + shift @ shift) / 2 - np.log(np.diag(ratio)).sum()
    return max(float(value), 0.0)


def _cholesky(name: str, value: ArrayLike, size: int) -> Array:
    matrix = arg.finite(name, value)
    if matrix.shape != (size, size):
        raise ValueError(f"{name} must have shape {(size, size)}, got {matrix.shape}")
    if np.abs(matrix - matrix.T).max() > 1e-8 * np.abs(matrix).max():
        raise ValueError(f"{name} must be symmetric")
    try:
        return np.asarray(np.linalg.cholesky(matrix), dtype=np.float64)
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} must be positive definite") from None
