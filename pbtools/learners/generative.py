"""A stochastic generator on an interval, certified in Wasserstein distance (Mbacke et al. 2023).

Let D_n and G_n be the empirical measures of n independent points from the data's distribution D
and from a generator's distribution G. What is certified is

    R(Q) = E W₁(D_n, G_n), averaged over both samples and over generators drawn from Q.

By convexity, R(Q) is at least the average over Q of W₁(D, G), so that is certified too.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from pbtools import _arguments as arg
from pbtools import bounds
from pbtools._arguments import Array
from pbtools.certificate import Guarantee
from pbtools.learners import _arguments as given

__all__ = [
    "StochasticGenerator",
    "WassersteinCertificate",
    "generate",
    "wasserstein",
    "wasserstein_certificate",
]

_GRID = 2.0 ** np.arange(1, 9)  # the values of lam, in units of sqrt(8n) / diameter
_LEVELS, _TRAINING_DRAWS, _TRAINING_DELTA = 128, 64, 0.05


class _WassersteinCertificateFields(NamedTuple):
    bound: float
    estimate: float
    empirical_bound: float
    gap: float
    lam: float
    kl: float
    n: int
    mc_terms: int
    delta: float
    delta_mc: float


class WassersteinCertificate(_WassersteinCertificateFields, Guarantee):
    """With probability 1 - delta - delta_mc, the expected distance R(Q) is at most `bound`.

    Attributes:
        bound: `empirical_bound` + `gap`. R(Q) is the mean W₁ between n new real points and n
            points of one generator drawn from the posterior.
        estimate, mc_terms: The mean of the sampled distances to the examples, and their number.
        empirical_bound: An upper bound on the expectation of `estimate`.
        gap, lam: The bound on R(Q) minus that expectation, and the best lam of its grid.
        kl, n: KL(Q || P) in nats, and the number of examples.
        delta, delta_mc: The probabilities that the sample, and the estimate, are misleading.
    """

    __slots__ = ()
    certifies = "the expected Wasserstein distance between n new real and n generated points"


def wasserstein(a: ArrayLike, b: ArrayLike) -> float:
    """The exact W₁ between two samples (n,) on the line: the mean gap between sorted partners.

    Args:
        a, b: Equally many points, in any order.

    Returns:
        The distance, in the units of the points.

    >>> wasserstein([0, 1], [3, 1])
    1.5
    """
    a, b = _points("a", a), _points("b", b)
    if a.shape != b.shape:
        raise ValueError(f"b must have the shape of a, {a.shape}, got {b.shape}")
    return float(np.mean(np.abs(np.sort(a) - np.sort(b))))


def generate(weights: ArrayLike, z: ArrayLike) -> Array:
    """Map noise z in [0, 1] into [0, 1], by a broken line through the weights (d,).

    The weights are clipped to [0, 1] and sorted, and stand at equally spaced z. The line is
    therefore the quantile function of its outputs, for uniform noise.

    Args:
        weights, z: The heights of the knots, and the noise, of any shape.

    Returns:
        The generated points, with the shape of z.

    >>> generate([0, 0.2, 1], [0.25, 0.5, 0.75])
    array([0.1, 0.2, 0.6])
    """
    heights = np.sort(np.clip(_points("weights", weights), 0, 1))
    return np.interp(arg.probability("z", z), np.linspace(0, 1, len(heights)), heights)


def wasserstein_certificate(
    distances: ArrayLike, kl: float, n: int, diameter: float, delta: float, delta_mc: float
) -> WassersteinCertificate:
    """Bound R(Q), in any metric space that holds all real and generated points within `diameter`.

    Each of the m `distances` is the exact W₁ between the n i.i.d. examples and n fresh points of a
    fresh generator. A critic's score will not do. The diameter and the prior must not depend on the
    examples. With Δ the diameter and q the mean distance over Δ, the bound is

        Δ kl_inverse(q, ln(2/delta_mc) / m) + min (kl + ln(8/delta)) / lam + lam Δ² / 8n,

    where the minimum is over the 8 values lam = 2^j sqrt(8n) / Δ, for j = 1 to 8.

    R(Q) is the mean W₁ between n new real points and n points of one generator drawn from Q.

    Args:
        distances, diameter: The m distances, and Δ.
        kl, n: KL(Q || P) in nats, and the number of examples.
        delta, delta_mc: The probabilities that the sample, and the estimate, are misleading.

    Returns:
        The `WassersteinCertificate`.

    >>> round(wasserstein_certificate([0.02] * 2000, 10, 5000, 1, 0.04, 0.01).bound, 3)
    0.071
    """
    diameter, n = float(arg.positive("diameter", diameter)), int(arg.count("n", n))
    kl, distances = float(arg.non_negative("kl", kl)), _points("distances", distances)
    if distances.min() < 0 or distances.max() > diameter * (1 + 1e-12):
        raise ValueError(f"distances must be from 0 to the diameter, {diameter}")
    estimate, m = float(distances.mean()), len(distances)
    empirical = diameter * bounds.monte_carlo_bound(min(estimate / diameter, 1), m, delta_mc)
    lams = _GRID * math.sqrt(8 * n) / diameter
    gaps = bounds.sub_gaussian_gap(kl + math.log(len(lams)), n, delta, lams, diameter / 2)
    gap, lam = float(gaps.min()), float(lams[gaps.argmin()])
    bound = arg.rounded_up(empirical + gap)
    return WassersteinCertificate(bound, estimate, empirical, gap, lam, kl, n, m, delta, delta_mc)


class _Fit(NamedTuple):
    mean: Array
    std: Array
    history: Array
    x: Array


class StochasticGenerator:
    """A Gaussian posterior over the weights of `generate`, stretched to [low, high].

    The prior is centred on the generator of the uniform distribution, and `prior_std` is a share of
    the interval. Choose it, `knots` and the interval without the data: the interval must hold all
    of the distribution, not only the sample.

    Args:
        low, high: The ends of the interval.
        knots, prior_std: The number of weights, and the prior's standard deviation for each.
        seed: The seed of the training and of the certificate.

    >>> rng = np.random.default_rng(0)
    >>> model = StochasticGenerator(0, 1, knots=4).fit(rng.beta(2, 8, 1000))
    >>> model.sample(5, rng).shape, model.certificate(mc_terms=200).bound < 0.3
    ((5,), True)
    """

    def __init__(
        self, low: float, high: float, *, knots: int = 16, prior_std: float = 0.15, seed: int = 0
    ) -> None:
        self.low, self.high = float(arg.finite("low", low)), float(arg.finite("high", high))
        self._diameter = float(arg.positive("high - low", self.high - self.low))
        self.prior_mean = np.linspace(0, 1, int(arg.count("knots", knots, least=2)))
        self.prior_std = float(arg.positive("prior_std", prior_std))
        self.seed = int(arg.count("seed", seed, least=0))
        self._fit: _Fit | None = None

    def fit(self, x: ArrayLike) -> Self:
        """Minimise a smooth stand-in for the bound, from the prior, and return this learner.

        Args:
            x: Points (n,) in [low, high], which must be i.i.d.
        """
        x = np.sort(_points("x", x))
        if x[0] < self.low or x[-1] > self.high:
            raise ValueError(f"x must lie in [{self.low}, {self.high}], got {x[0]} to {x[-1]}")
        d, levels = len(self.prior_mean), (np.arange(_LEVELS) + 0.5) / _LEVELS
        targets = (x[(levels * len(x)).astype(int)] - self.low) / self._diameter
        basis = np.array([np.interp(levels, self.prior_mean, row) for row in np.eye(d)])
        noise = np.random.default_rng([self.seed, 1]).standard_normal((_TRAINING_DRAWS // 2, d))
        problem = (np.vstack([noise, -noise]), basis, targets, len(x))
        start = np.concatenate([self.prior_mean, np.full(d, math.log(self.prior_std))])
        history = [self._objective(start, *problem)[0]]
        found = optimize.minimize(
            self._objective,
            start,
            problem,
            method="L-BFGS-B",
            jac=True,
            bounds=[(None, None)] * d + [(start[-1] - 15, start[-1] + 1)] * d,
            callback=lambda intermediate_result: history.append(intermediate_result.fun),
            options={"maxiter": 150, "ftol": 1e-7},
        )
        self._fit = _Fit(found.x[:d], np.exp(found.x[d:]), self._diameter * np.array(history), x)
        return self

    def _objective(
        self, parameters: Array, noise: Array, basis: Array, targets: Array, n: int
    ) -> tuple[float, Array]:
        """The mean distance between quantiles plus the gap at the best lam, and its gradient."""
        mean, log_std = parameters.reshape(2, -1)
        std = np.exp(log_std)
        weights = mean + std * noise
        order = np.argsort(weights, axis=1)
        misses = np.take_along_axis(weights, order, 1).clip(0, 1) @ basis - targets
        lengths = np.sqrt(misses**2 + 1e-6)
        slopes = np.empty_like(weights)
        np.put_along_axis(slopes, order, (misses / lengths) @ basis.T / misses.size, 1)
        slopes *= (weights > 0) & (weights < 1)
        shift, ratio = (mean - self.prior_mean) / self.prior_std, std / self.prior_std
        kl = np.sum((shift**2 + ratio**2 - 1) / 2 - np.log(ratio))
        gap = math.sqrt((kl + math.log(len(_GRID) / _TRAINING_DELTA)) / (2 * n))
        by_mean = slopes.sum(axis=0) + shift / self.prior_std / (4 * n * gap)
        by_log_std = std * np.sum(slopes * noise, axis=0) + (ratio**2 - 1) / (4 * n * gap)
        return lengths.mean() + gap, np.concatenate([by_mean, by_log_std])

    @property
    def mean(self) -> Array:
        """The posterior's means, of shape (knots,), on the scale of [0, 1]."""
        return given.fitted(self._fit).mean

    @property
    def std(self) -> Array:
        """The posterior's standard deviations, on the same scale."""
        return given.fitted(self._fit).std

    @property
    def history(self) -> Array:
        """The training objective after each step. It is no certificate."""
        return given.fitted(self._fit).history

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Draw one generator from the posterior, and return `count` points from it, using `rng`."""
        z = rng.random(int(arg.count("count", count)))
        return self.low + self._diameter * generate(rng.normal(self.mean, self.std), z)

    def certificate(
        self, delta: float = 0.04, delta_mc: float = 0.01, mc_terms: int = 2000
    ) -> WassersteinCertificate:
        """`wasserstein_certificate` for the mean W₁ between n real and n generated points.

        The noise is fixed by `seed`, and independent of the training's.

        Args:
            delta, delta_mc: The probabilities that the sample, and the estimate, are misleading.
            mc_terms: The number of generators drawn. Choose it in advance.

        Returns:
            The `WassersteinCertificate`.
        """
        fit, rng = given.fitted(self._fit), np.random.default_rng([self.seed, 2])
        n, m = len(fit.x), int(arg.count("mc_terms", mc_terms))
        distances = [np.mean(np.abs(fit.x - np.sort(self.sample(n, rng)))) for _ in range(m)]
        kl = bounds.kl_diagonal_gaussian(fit.mean, fit.std, self.prior_mean, self.prior_std)
        return wasserstein_certificate(distances, kl, n, self._diameter, delta, delta_mc)


def _points(name: str, value: ArrayLike) -> Array:
    points = arg.finite(name, value)
    if points.ndim != 1 or not points.size:
        raise ValueError(f"{name} must be a vector with at least one entry, got {points.shape}")
    return points
