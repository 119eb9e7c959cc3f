"""Learning a kernel as a posterior over random Fourier features (Letarte, Morvant, Germain 2019).

A frequency w gives the similarity cos(w·(x - x')), and a posterior Q over frequencies gives the
kernel k_Q, their average. What is certified is the alignment loss of that kernel,

    R(Q) = E (1 - y y' k_Q(x, x')) / 2

over two independent examples with labels +1 and -1. It is not the error of any classifier.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from pbtools import _arguments as arg
from pbtools import bounds
from pbtools._arguments import Array, Result
from pbtools.certificate import Guarantee
from pbtools.learners import _arguments as given

__all__ = [
    "AlignmentCertificate",
    "FourierClassifier",
    "alignment_bound",
    "alignment_losses",
    "features",
]

_BLOCK = 256  # frequencies at a time, so that memory does not grow with the pool


class _AlignmentCertificateFields(NamedTuple):
    bound: float
    empirical_loss: float
    kl: float
    n: int
    delta: float


class AlignmentCertificate(_AlignmentCertificateFields, Guarantee):
    """With probability 1 - delta, the alignment loss of the kernel k_Q is at most `bound`.

    Attributes:
        bound: A bound on E (1 - y y' k_Q(x, x')) / 2, and not on the error of any classifier.
        empirical_loss, kl: That loss over all pairs in the sample, and KL(Q || P) in nats.
        n, delta: The number of i.i.d. examples, and the probability that they are misleading.
    """

    __slots__ = ()
    certifies = "the true alignment loss of the posterior's kernel"

    @property
    def delta_mc(self) -> float:
        """0, since nothing is estimated."""
        return 0.0


def features(x: ArrayLike, frequencies: ArrayLike) -> Array:
    """Cosines, then sines, of x @ frequencies.T, over sqrt(K): (n, d) and (K, d) give (n, 2K).

    The inner product of two rows is the average over the frequencies of cos(w·(x - x')).

    Args:
        x, frequencies: Inputs (n, d), and one frequency w in each row (K, d).

    Returns:
        The features, whose rows have length 1.

    >>> features([[0.0], [np.pi / 2]], [[1.0]]).round(3).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    x = given.inputs(x)
    angles = x @ given.inputs(frequencies, x.shape[1], "frequencies").T
    return np.hstack([np.cos(angles), np.sin(angles)]) / np.sqrt(angles.shape[1])


def alignment_losses(x: ArrayLike, y: ArrayLike, frequencies: ArrayLike) -> Array:
    """For each frequency w, the mean of (1 - y_i y_j cos(w·(x_i - x_j))) / 2 over all i != j.

    Args:
        x, y: Inputs (n, d) with n >= 2, and labels (n,) of +1 and -1. The time is linear in n.
        frequencies: One frequency in each row, of shape (K, d).

    Returns:
        The losses (K,), in [0, 1].

    >>> alignment_losses([[0], [1]], [1, -1], [[0], [np.pi]]).round(3)
    array([1., 0.])
    """
    x = given.inputs(x)
    n = len(x)
    if n < 2:
        raise ValueError("x must have at least 2 rows, to make a pair")
    y, frequencies = given.signs(y, n), given.inputs(frequencies, x.shape[1], "frequencies")
    sums = []
    for start in range(0, len(frequencies), _BLOCK):
        angles = x @ frequencies[start : start + _BLOCK].T
        sums.append((y @ np.cos(angles)) ** 2 + (y @ np.sin(angles)) ** 2)
    return np.clip((1 - (np.concatenate(sums) - n) / (n * (n - 1))) / 2, 0, 1)


def alignment_bound(
    empirical_loss: ArrayLike, kl: ArrayLike, n: ArrayLike, delta: ArrayLike
) -> Result:
    """Seeger's bound with floor(n / 2) in place of n: the number of pairs that share no example.

    It holds for all Q at once with probability 1 - delta over n >= 2 i.i.d. examples, for the
    average over all pairs of a loss in [0, 1], if the prior has not seen the examples.

    Args:
        empirical_loss, kl: The posterior's loss over all pairs, and KL(Q || P) in nats.
        n, delta: The number of examples, and the probability that they are misleading.

    Returns:
        A bound on the posterior's expected loss on two new examples.

    >>> round(alignment_bound(0.3, 2, 1000, 0.05), 3)
    0.39
    """
    loss = arg.probability("empirical_loss", empirical_loss)
    return bounds.seeger_bound(loss, kl, arg.count("n", n, least=2) // 2, delta)


class _Fit(NamedTuple):
    pool: Array
    posterior: Array
    frequencies: Array
    weights: Array
    empirical_loss: float
    kl: float
    n: int


class FourierClassifier:
    """Ridge regression on the features of `count` frequencies, drawn from a learnt posterior.

    The prior is uniform on `pool_size` frequencies from N(0, I / bandwidth²), the spectrum of the
    Gaussian kernel. The posterior is the Gibbs posterior of their alignment losses at `lam`.
    Any `lam` may be chosen from the data; `bandwidth`, `pool_size` and `seed` make the prior, and
    may not. `lam=0` keeps the prior, which gives plain random features.

    Args:
        count, ridge: The number of frequencies drawn, and the penalty on the squared weights.
        bandwidth, pool_size, seed: The kernel's length scale, the size of the pool, and its seed.
        lam: The inverse temperature, at least 0.

    >>> x = np.random.default_rng(0).uniform(-1, 1, (1000, 1))
    >>> model = FourierClassifier(count=8, bandwidth=0.5, lam=100).fit(x, np.sign(x[:, 0]))
    >>> model.predict([[0.5], [-0.5]]).tolist(), model.certificate().bound < 0.4
    ([1.0, -1.0], True)
    """

    def __init__(
        self,
        count: int,
        bandwidth: float,
        lam: float,
        *,
        pool_size: int = 1000,
        ridge: float = 0.01,
        seed: int = 0,
    ) -> None:
        self.count = int(arg.count("count", count))
        self.bandwidth = float(arg.positive("bandwidth", bandwidth))
        self.lam = float(arg.non_negative("lam", arg.finite("lam", lam)))
        self.pool_size = int(arg.count("pool_size", pool_size))
        self.ridge = float(arg.positive("ridge", ridge))
        self.seed = int(arg.count("seed", seed, least=0))
        self._fit: _Fit | None = None

    def fit(self, x: ArrayLike, y: ArrayLike) -> Self:
        """Learn from x (n, d) and labels y (n,) of +1 and -1. Returns self."""
        x = given.inputs(x)
        y = given.signs(y, len(x))
        # Its own stream, in case the caller simulated x from the same seed.
        rng = np.random.default_rng([self.seed, 1])
        pool = rng.standard_normal((self.pool_size, x.shape[1])) / self.bandwidth
        prior = np.full(self.pool_size, 1 / self.pool_size)
        losses = alignment_losses(x, y, pool)
        posterior = bounds.gibbs_posterior(losses, prior, self.lam)
        frequencies = rng.choice(pool, self.count, p=posterior)
        weights = _ridge(features(x, frequencies), y, self.ridge)
        loss, kl = min(float(posterior @ losses), 1.0), bounds.kl_discrete(posterior, prior)
        self._fit = _Fit(pool, posterior, frequencies, weights, loss, kl, len(x))
        return self

    @property
    def pool(self) -> Array:
        """The prior's frequencies, of shape (pool_size, d)."""
        return given.fitted(self._fit).pool

    @property
    def posterior(self) -> Array:
        """The mass of each frequency in the pool."""
        return given.fitted(self._fit).posterior

    def transform(self, x: ArrayLike) -> Array:
        """The learnt representation of x (n, d), of shape (n, 2 count)."""
        frequencies = given.fitted(self._fit).frequencies
        return features(given.inputs(x, frequencies.shape[1]), frequencies)

    def predict(self, x: ArrayLike) -> Array:
        """Labels +1 or -1 for the rows of x (n, d). The certificate does not bound their error."""
        weights = given.fitted(self._fit).weights
        return np.where(self.transform(x) @ weights[:-1] + weights[-1] > 0, 1.0, -1.0)

    def certificate(self, delta: float = 0.05) -> AlignmentCertificate:
        """A bound on the alignment loss of k_Q, the kernel of the whole posterior.

        Args:
            delta: The probability that the sample, which must be i.i.d., is misleading.

        Returns:
            The `AlignmentCertificate`.
        """
        fit = given.fitted(self._fit)
        bound = alignment_bound(fit.empirical_loss, fit.kl, fit.n, delta)
        return AlignmentCertificate(bound, fit.empirical_loss, fit.kl, fit.n, delta)


def _ridge(columns: Array, y: Array, ridge: float) -> Array:
    """The weights, and last the intercept, that minimise the squared errors + ridge |weights|²."""
    design = np.column_stack([columns, np.ones(len(y))])
    gram = design.T @ design + ridge * np.eye(design.shape[1])
    return linalg.solve(gram, design.T @ y, assume_a="pos")
