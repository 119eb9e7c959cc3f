"""A linear classifier that minimises Seeger's bound, with no sampling (Germain et al. 2009).

The prior is N(0, I) and the posterior is N(mean, I), so the KL is |mean|^2 / 2. Weights w give the
label sign(w . x). There is no intercept; append a constant column for one.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from pbtools import _arguments as arg
from pbtools._arguments import Array
from pbtools.bounds import seeger_bound
from pbtools.certificate import Guarantee
from pbtools.learners import _arguments as data

__all__ = ["GaussianLinearClassifier", "LinearCertificate", "gaussian_gibbs_risk"]


class _LinearCertificateFields(NamedTuple):
    gibbs: float
    vote: float
    empirical_risk: float
    kl: float
    n: int
    delta: float


class LinearCertificate(_LinearCertificateFields, Guarantee):
    """Two bounds on true error rates, which hold together with probability 1 - delta.

    Attributes:
        gibbs: The bound for weights drawn afresh from the posterior for every example.
        vote: The bound for sign(mean . x), which is twice as large, or 1. It is also `bound`.
        empirical_risk, kl: The posterior's exact error rate on the sample, and its KL in nats.
        n, delta: The number of examples, and the probability that they are misleading.
    """

    __slots__ = ()
    certifies = "the true error rate of the classifier sign(mean . x)"

    @property
    def bound(self) -> float:
        """`vote`, the bound for `predict`."""
        return self.vote

    @property
    def delta_mc(self) -> float:
        """0, since nothing is estimated."""
        return 0.0


def gaussian_gibbs_risk(mean: ArrayLike, x: ArrayLike, y: ArrayLike) -> float:
    """The average of Phi(-y mean . x / |x|): the exact error rate of w ~ N(mean, I).

    Args:
        mean: The centre of the posterior, of shape (d,).
        x, y: Inputs (n, d), and labels (n,) of +1 and -1.

    Returns:
        The error rate. A row of zeros is a tie for every w, and counts as an error.

    >>> round(gaussian_gibbs_risk([1, 0], [[3, 0], [-2, 0]], [1, -1]), 3)
    0.159
    """
    directions = _directions(x, y)
    mean = arg.finite("mean", mean)
    if mean.shape != directions.shape[1:]:
        raise ValueError(f"mean must have shape {directions.shape[1:]}, got {mean.shape}")
    return _risk(directions @ mean, ~directions.any(axis=1))


class GaussianLinearClassifier:
    """Finds a local minimum of kl_inverse(risk, (|mean|^2 / 2 + ln(2 sqrt(n) / delta)) / n).

    The prior is N(0, I) and the posterior is N(mean, I), over classifiers sign(w . x) with no
    intercept. The examples must be i.i.d., and the features must not depend on them.

    Args:
        delta: The probability that the sample is misleading.

    >>> model = GaussianLinearClassifier(delta=0.05).fit([[1], [-1]] * 100, [1, -1] * 100)
    >>> model.predict([[3], [-2]]).tolist(), round(model.certificate().bound, 2)
    ([1.0, -1.0], 0.12)
    """

    def __init__(self, delta: float = 0.05) -> None:
        if arg.confidence("delta", delta).ndim:
            raise ValueError("delta must be a single number")
        self._delta = float(delta)
        self._state: tuple[Array, LinearCertificate] | None = None

    def fit(self, x: ArrayLike, y: ArrayLike) -> Self:
        """Learn from x (n, d) and labels y (n,) of +1 and -1, from the prior. Returns self."""
        directions = _directions(x, y)
        ties, (n, d) = ~directions.any(axis=1), directions.shape

        def bound_and_gradient(mean: Array) -> tuple[float, Array]:
            margins = directions @ mean
            q = _risk(margins, ties)
            p = seeger_bound(q, mean @ mean / 2, n, self._delta)
            if p == 1:
                return p, np.zeros(d)
            # The implicit slopes of the kl inverse; the one in q is infinite at q = 0.
            by_budget = p * (1 - p) / (p - q)
            by_risk = by_budget * (special.logit(p) - special.logit(max(q, 1e-300)))
            density = np.exp(-(margins**2) / 2) / np.sqrt(2 * np.pi)
            return p, (by_budget * mean - by_risk * density @ directions) / n

        mean = optimize.minimize(bound_and_gradient, np.zeros(d), jac=True, method="L-BFGS-B").x
        risk, kl = _risk(directions @ mean, ties), float(mean @ mean / 2)
        gibbs = seeger_bound(risk, kl, n, self._delta)
        self._state = mean, LinearCertificate(gibbs, min(2 * gibbs, 1.0), risk, kl, n, self._delta)
        return self

    @property
    def mean(self) -> Array:
        """The centre of the posterior, of shape (d,)."""
        return data.fitted(self._state)[0].copy()

    def predict(self, x: ArrayLike) -> Array:
        """The majority vote sign(mean . x) for each row of x (n, d). A tie gives 0, never right."""
        mean = self.mean
        return np.sign(data.inputs(x, len(mean)) @ mean)

    def certificate(self) -> LinearCertificate:
        """The `LinearCertificate` that the examples given to `fit` prove."""
        return data.fitted(self._state)[1]


def _directions(x: ArrayLike, y: ArrayLike) -> Array:
    """The rows y x / |x|, or zero where x is."""
    rows = data.inputs(x)
    largest = np.abs(rows).max(axis=1)
    rows /= np.where(largest > 0, largest, 1)[:, None]  # so that no square overflows or vanishes
    rows *= (data.signs(y, len(rows)) / np.maximum(np.linalg.norm(rows, axis=1), 1))[:, None]
    return rows


def _risk(margins: Array, ties: ArrayLike) -> float:
    return float(np.where(ties, 1.0, special.ndtr(-margins)).mean())
