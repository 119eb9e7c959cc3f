"""The small worlds of lab 02: two dice, three pairs of Gaussians, and 1,000 guessers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from pbtools.course.checking import Answer, to_array
from pbtools.course.sampling import draw_binomial
from pbtools.errors import PBToolsError

Array = NDArray[np.float64]

FAIR = np.full(6, 1 / 6)
LOADED = np.array([0.05, 0.05, 0.1, 0.1, 0.2, 0.5])
SCORES = np.array([0.0, 0.5, 0.0, 1.0, 3.0, 1.5])
GUESSERS, EXAMPLES = 1000, 100


class Pair(NamedTuple):
    """Two Gaussians, in the order of the arguments of `kl_gaussian`."""

    mean: Array
    cov: Array
    prior_mean: Array
    prior_cov: Array


_MEAN = np.array([1.0, 0.5])
PAIRS = {
    "full": Pair(_MEAN, np.array([[0.5, 0.45], [0.45, 0.5]]), np.zeros(2), np.eye(2)),
    "diagonal": Pair(_MEAN, np.diag([0.8, 0.1]), np.zeros(2), np.eye(2)),
    "isotropic": Pair(_MEAN, 0.5 * np.eye(2), np.zeros(2), np.eye(2)),
}


def log_ratios(pair: Pair, draws: int, seed: int = 0, diagonal: Answer | None = None) -> Array:
    """ln(Q/P) at independent draws from Q, from SciPy's densities and no formula for the KL.

    If both covariances are diagonal, the exercise's function `diagonal` is used when it is given.
    """
    noise = np.random.default_rng(seed).normal(size=(draws, len(pair.mean)))
    if diagonal and not np.triu([pair.cov, pair.prior_cov], 1).any():
        std, prior_std = np.sqrt(np.diag(pair.cov)), np.sqrt(np.diag(pair.prior_cov))
        return to_array(diagonal(pair.mean.copy(), std, pair.prior_mean.copy(), prior_std, noise))
    points = pair.mean + noise @ np.linalg.cholesky(pair.cov).T
    log_density = stats.multivariate_normal.logpdf
    return log_density(points, *pair[:2]) - log_density(points, *pair[2:])


def tilt(p: Array, f: Array) -> Array:
    """The distribution proportional to p exp(f) along the last axis, for p > 0."""
    return special.softmax(np.log(p) + f, axis=-1)


def luck(samples: int, seed: int = 0) -> Array:
    """True minus empirical risk, (samples, GUESSERS), of classifiers that err independently."""
    errors = draw_binomial(np.random.default_rng(seed), EXAMPLES, 0.5, (samples, GUESSERS))
    return 0.5 - errors / EXAMPLES


def gap_of_the_best(gaps: Array) -> Array:
    """Entry k - 1 is the mean gap of the k best guessers, averaged over the samples."""
    ranked = np.sort(gaps, axis=1)[:, ::-1].mean(axis=0)
    return np.cumsum(ranked) / np.arange(1, len(ranked) + 1)


def on_copies(function: Answer) -> Answer:
    """`function` on new arrays, so that it may be given lists and may work in place."""
    return lambda *vectors: function(*(np.array(v, dtype=np.float64) for v in vectors))


def run_selection_trial(
    trial: Answer, maximise: Answer, kl: Answer, betas: Sequence[float], samples: int
) -> Array:
    """`trial` on the guessers with a uniform prior. It meets the same types as in its check."""
    if samples < 1 or not len(betas) or min(betas) <= 0:
        raise PBToolsError("give at least one sample and one β, and let every β be positive")

    def maximise_plainly(p: Any, f: Any) -> tuple[Array, float]:
        q, value = on_copies(maximise)(p, f)
        return to_array(q), float(value)

    def kl_plainly(q: Any, p: Any) -> float:
        return max(float(on_copies(kl)(q, p)), 0.0)  # rounding can make a tiny KL negative

    true_risks, prior = np.full(GUESSERS, 0.5), np.full(GUESSERS, 1 / GUESSERS)
    world = true_risks - luck(samples), true_risks, prior, EXAMPLES
    return to_array(trial(*world, to_array(betas), maximise_plainly, kl_plainly))
