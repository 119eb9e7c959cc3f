"""A linear classifier of digits with a Gaussian posterior, and the ways to certify it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import optimize, special

from pbtools import datasets
from pbtools._arguments import Array
from pbtools.bounds import kl_inverse, seeger_bound, test_set_bound
from pbtools.course.lab16.reference import Fit

# (x, y, sizes, gamma, delta, fit) to the means and the bounds of the stages
Learner = Callable[[Array, Array, Sequence[int], float, float, Fit], tuple[Array, Array]]

TEST_SET, LEARNT, OPTIMISTIC = "test set", "learnt prior", "optimistic"
RECURSIVE, DATA_FREE = "recursive", "data-free"


def load(split: str = "train") -> tuple[Array, Array]:
    """Digits 0 to 4 against 5 to 9, shuffled once: 14 by 14 pixels and a 1, scaled to length 1."""
    pixels, y = datasets.binary("mnist", split)
    order = np.random.default_rng(0).permutation(len(y))
    grid = pixels.reshape(-1, 28, 28)
    small = (grid[:, ::2, ::2] + grid[:, ::2, 1::2] + grid[:, 1::2, ::2] + grid[:, 1::2, 1::2]) / 4
    x: Array = np.c_[small.reshape(len(y), -1)[order], np.ones(len(y))]
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return x, y[order].astype(np.float64)


def errors(mean: Array, x: Array, y: Array) -> Array:
    """The probability that w ~ N(mean, I) errs, for each row of x, which has length 1."""
    return np.asarray(special.ndtr(-y * (x @ mean)))


def fit(x: Array, y: Array, prior: Array, lam: float) -> Array:
    """The mean at a local minimum of the empirical risk + KL(N(mean, I) || N(prior, I)) / lam."""

    def objective(shift: Array) -> tuple[float, Array]:
        margins = y * (x @ (prior + shift))
        slopes = y * np.exp(-(margins**2) / 2) / np.sqrt(2 * np.pi)
        value = lam * special.ndtr(-margins).mean() + shift @ shift / 2
        return value, shift - lam * (slopes @ x) / len(y)

    start, options = np.zeros(x.shape[1]), {"maxiter": 60, "ftol": 1e-5}
    found = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return np.asarray(prior + found.x)


def doubling(n: int, stages: int) -> list[int]:
    """Sizes that sum to n. Each part after the first is about as large as all before it."""
    if not 1 <= stages <= int(n).bit_length():
        raise ValueError(f"{n} examples allow 1 to {int(n).bit_length()} stages, got {stages}")
    return [int(size) for size in np.diff([0, *(n >> k for k in reversed(range(stages)))])]


def statistics(means: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Each stage's error probability on every example, and its KL from the stage before."""
    shifts = np.diff(means, axis=0, prepend=0)
    return np.array([errors(mean, x, y) for mean in means]), np.sum(shifts**2, axis=1) / 2


def trial(
    learner: Learner, x: Array, y: Array, n: int, samples: int, delta: float, leak: bool = False
) -> tuple[Array, Array]:
    """The last of four stages on samples drawn with replacement: its bounds, and its true risks.

    With `leak`, every stage returns weights that were fitted to the whole sample.
    """
    rng, rows = np.random.default_rng(0), []
    for _ in range(samples):
        drawn = rng.integers(len(y), size=n)
        train = _leaky_fit(x[drawn], y[drawn]) if leak else fit
        means, bounds = learner(x[drawn], y[drawn], doubling(n, 4), 0.25, delta, train)
        rows.append((bounds[-1], errors(means[-1], x, y).mean()))
    found, risks = np.transpose(rows)
    return found, risks


def one_split(x: Array, y: Array, first: int, delta: float) -> dict[str, float]:
    """Learn from the `first` examples. Use the rest as a test set, or as certified data.

    The optimistic value is the learnt prior's bound without ln 2√n, and is no certificate.
    """
    n = len(y) - first
    if first < 1 or n < 1:
        raise ValueError(f"both parts of the split need examples, got {first} and {n}")
    prior = fit(x[:first], y[:first], np.zeros(x.shape[1]), 100 * first)
    x, y = x[first:], y[first:]
    mean = fit(x, y, prior, n / 2)
    risk, kl = errors(mean, x, y).mean(), np.sum((mean - prior) ** 2) / 2
    return {
        TEST_SET: test_set_bound(np.sum(y * (x @ prior) <= 0), n, delta),
        OPTIMISTIC: kl_inverse(risk, (kl - np.log(delta)) / n),
        LEARNT: seeger_bound(risk, kl, n, delta),
    }


def compare(
    learner: Learner, x: Array, y: Array, n: int, samples: int, delta: float, share: float = 0.5
) -> dict[str, Array]:
    """Each method's bound on disjoint samples of n examples. `share` goes to the first part."""
    rows = []
    for inputs, labels in _disjoint(x, y, n, samples):
        row = one_split(inputs, labels, round(share * n), delta)
        for name, stages in ((RECURSIVE, 4), (DATA_FREE, 1)):
            _, bounds = learner(inputs, labels, doubling(n, stages), 0.25, delta, fit)
            row[name] = min(bounds[-1], 1.0)
        rows.append(row)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def splits(
    x: Array, y: Array, n: int, firsts: Sequence[int], samples: int, delta: float
) -> dict[str, Array]:
    """Bounds of shape (samples, splits), with a union bound over the splits."""
    rows = [
        [one_split(inputs, labels, first, delta / len(firsts)) for first in firsts]
        for inputs, labels in _disjoint(x, y, n, samples)
    ]
    return {name: np.array([[r[name] for r in row] for row in rows]) for name in (TEST_SET, LEARNT)}


def _leaky_fit(x: Array, y: Array) -> Fit:
    mean = 10 * np.linalg.solve(x.T @ x + 1e-4 * np.eye(x.shape[1]), y @ x)  # least squares
    return lambda *_: mean.copy()


def _disjoint(x: Array, y: Array, n: int, samples: int) -> Iterator[tuple[Array, Array]]:
    if n * samples > len(y):
        raise ValueError(f"{samples} disjoint samples of {n} need more than {len(y)} examples")
    for start in range(0, n * samples, n):
        yield x[start : start + n], y[start : start + n]
