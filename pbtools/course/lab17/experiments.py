"""The worlds of lab 17's first three sections: heavy tails, a fixed pool, and a stream."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster import hierarchy

from pbtools import _arguments as arg
from pbtools._arguments import Array
from pbtools.bounds import (
    chi_square_bound,
    kl_bernoulli,
    seeger_bound,
    test_set_bound,
    transductive_bound,
)
from pbtools.course.sampling import draw_binomial

# A claim is uniform on [0, 1], or else rare and large: Pareto from 50, with mean 75 and E y² 7500.
RARE = 0.01
CLAIM_VARIANCE = (1 - RARE) / 3 + RARE * 7500 - ((1 - RARE) / 2 + RARE * 75) ** 2
GUESSES = (np.arange(20) + 0.5) / 20
GUESS_RISKS = (1 - RARE) * (GUESSES**2 + (1 - GUESSES) ** 2) / 2 + RARE * (75 - GUESSES)
_KEPT = 5

SIZES = np.unique(np.geomspace(10, 100_000, 200).round().astype(np.int64))


class Trial(NamedTuple):
    """One entry for each sample."""

    certificates: Array
    true_risks: Array

    @property
    def failures(self) -> float:
        """The share of the samples whose certificate is false."""
        return float(np.mean(self.certificates < self.true_risks))


def draw_claims(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    return np.where(rng.random(shape) < RARE, 50 * (1 + rng.pareto(3, shape)), rng.random(shape))


def claims_trial(n: int, delta: float, samples: int = 1000) -> dict[str, Trial]:
    """Three certificates for the absolute loss of a posterior on the five best of `GUESSES`."""
    n, rng, rows = int(arg.count("n", n, least=2)), np.random.default_rng(0), []
    for _ in range(int(arg.count("samples", samples))):
        losses = np.abs(draw_claims((n, 1), rng) - GUESSES)
        best = losses.mean(axis=0).argsort(kind="stable")[:_KEPT]
        variance = losses.var(axis=0, ddof=1).mean()
        rows.append((losses[:, best].mean(), GUESS_RISKS[best].mean(), variance, losses.max()))
    risk, true, variance, largest = np.array(rows).T
    ratio = len(GUESSES) / _KEPT
    certificates = {
        "χ², known variance": chi_square_bound(risk, ratio - 1, n, delta, CLAIM_VARIANCE),
        "χ², sample variance": chi_square_bound(risk, ratio - 1, n, delta, variance),
        "Seeger, largest loss seen": largest
        * seeger_bound(risk / largest, np.log(ratio), n, delta),
    }
    return {name: Trial(values, true) for name, values in certificates.items()}


def transductive_distance(n: int, total: int) -> Callable[[Any, Any], Any]:
    """The function Δ*(q, p) for n labelled examples among `total`."""
    arg.whole("n", n, 1, int(arg.count("total", total, least=2)) - 1)

    def distance(q: Any, p: Any) -> Any:
        u = (total * p - n * q) / (total - n)
        possible = np.abs(u - 0.5) <= 0.5 + 1e-9
        rest = np.where(possible, kl_bernoulli(np.clip(u, 0, 1), p), np.inf)
        return kl_bernoulli(q, p) + (total - n) / n * rest

    return distance


class Pool(NamedTuple):
    """Fixed examples, and clusters that are found from all their inputs."""

    x: Array
    y: Array
    clusters: NDArray[np.int_]
    distances: Array  # from each input to the mean of its cluster


def make_pool(total: int = 600, clusters: int = 6) -> Pool:
    """Six clouds with alternating labels. Far from a cloud's centre, the label is a coin flip."""
    rng, cloud = np.random.default_rng(0), np.arange(int(arg.count("total", total, least=2))) % 6
    offsets = rng.standard_normal((len(cloud), 2))
    x = 7.0 * np.column_stack([cloud % 3, cloud // 3]) + offsets
    far = np.linalg.norm(offsets, axis=1) > 1.6
    y = np.where(far, rng.choice([-1.0, 1.0], len(cloud)), (-1.0) ** cloud)
    most = int(arg.count("clusters", clusters))
    found = hierarchy.fcluster(hierarchy.ward(x), most, "maxclust") - 1
    means = np.array([x[found == cluster].mean(axis=0) for cluster in range(found.max() + 1)])
    return Pool(x, y, found, np.linalg.norm(x - means[found], axis=1))


def draw_split(pool: Pool, n: int, rng: np.random.Generator, easy: bool = False) -> list[Any]:
    """The indices of n labelled examples, and those of the others.

    If `easy`, the subset is not uniform: it favours examples that are near their cluster's mean.
    """
    order = np.argsort(rng.standard_normal(len(pool.y)) + 2 * easy * pool.distances)
    return np.split(order, [arg.whole("n", n, 1, len(pool.y) - 1)])


def pool_trial(pool: Pool, n: int, delta: float, splits: int = 1000, easy: bool = False) -> Trial:
    """Give each cluster its most common label, and certify the risk on the unlabelled examples."""
    rng, clusters, rows = np.random.default_rng(0), pool.clusters.max() + 1, []
    for _ in range(int(arg.count("splits", splits))):
        labelled, rest = draw_split(pool, n, rng, easy)
        votes = np.bincount(pool.clusters[labelled], pool.y[labelled], clusters)
        wrong = np.where(votes > 0, 1, -1)[pool.clusters] != pool.y
        rows.append((wrong[labelled].mean(), wrong[rest].mean()))
    risk, true = np.array(rows).T
    return Trial(transductive_bound(risk, clusters * np.log(2), n, delta, len(pool.y) - n), true)


def stream_errors(risk: float, runs: int, best_of: int = 1) -> NDArray[np.int64]:
    """The number of errors among the first `SIZES[t]` examples, with a row for each run.

    There are `best_of` classifiers of this true risk that err independently. Each look takes the
    one with the fewest errors so far.
    """
    shape = int(arg.count("best_of", best_of)), int(arg.count("runs", runs)), len(SIZES)
    new = np.diff(SIZES, prepend=0)
    errors = draw_binomial(np.random.default_rng(0), new, arg.probability("risk", risk), shape)
    return errors.cumsum(axis=2).min(axis=0)


def replayed_errors(risk: float, runs: int, distinct: int) -> NDArray[np.int64]:
    """As `stream_errors`, but the stream repeats the same `distinct` examples for ever."""
    shape = int(arg.count("runs", runs)), int(arg.count("distinct", distinct))
    wrong = np.random.default_rng(0).random(shape) < arg.probability("risk", risk)
    so_far = np.pad(wrong.cumsum(axis=1), ((0, 0), (1, 0)))
    passes, part = np.divmod(SIZES, shape[1])
    return passes * so_far[:, -1:] + so_far[:, part]


def test_set_certificate(empirical_risk: Array, n: Array, delta: float) -> Array:
    """`test_set_bound` for error rates. It is slow, so each distinct pair is computed once."""
    pairs = np.round(empirical_risk * n) + 1j * np.asarray(n)
    distinct, where = np.unique(pairs, return_inverse=True)
    return test_set_bound(distinct.real, distinct.imag, delta)[where].reshape(pairs.shape)
