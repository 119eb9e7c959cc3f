"""Worlds whose true risks are known: guessers, and rules that read a few pixels of a digit.

For the digits, D is uniform on the 10,000 MNIST test pictures.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from pbtools import bounds, datasets
from pbtools.course.checking import Answer, to_array
from pbtools.course.lab01 import reference
from pbtools.course.sampling import draw_binomial
from pbtools.errors import PBToolsError

DELTA = 0.05
LAYERS = (784, 100, 100, 100, 10)
# Chosen greedily on MNIST's training pictures, so they are independent of a sample from D.
PIXELS = (263, 483, 292, 289, 180, 236, 407, 569, 350, 266, 463, 210, 543, 625, 346, 242)
KS = np.arange(1, len(PIXELS) + 1)


def round_up(bound: float, digits: int = 3) -> str:
    """A bound as text. Rounding it down could make it false."""
    return f"{math.ceil(bound * 10**digits) / 10**digits:.{digits}f}"


def guesser_risks(size: int, n: int, samples: int = 2000) -> np.ndarray:
    """Empirical risks of independent guessers, (samples, size). Tiny offsets remove the ties."""
    if size * samples > 5 * 10**7:
        raise PBToolsError(
            f"{size:,} guessers on {samples:,} samples need too much memory; use fewer of either"
        )
    errors = draw_binomial(np.random.default_rng(0), n, 0.5, (samples, size))
    return errors / n + np.linspace(0, 1e-9, size)


def winner_cdf(size: int, n: int) -> np.ndarray:
    """Pr[the best of `size` independent guessers makes at most e errors], for e = 0, ..., n."""
    one = special.bdtr(np.arange(n + 1), n, 0.5)
    with np.errstate(divide="ignore"):
        return -np.expm1(size * np.log1p(-one))


def winner_failure(size: int, n: int, paid_for: int = 1) -> float:
    """The exact chance that the winner's union bound over `paid_for` hypotheses is below ½."""
    fails = bounds.finite_class_bound(np.arange(n + 1) / n, paid_for, n, DELTA) < 0.5
    return float(winner_cdf(size, n)[fails].max(initial=0))


@cache
def world() -> tuple[np.ndarray, np.ndarray]:
    """Whether each pixel is inked, of shape (10000, 784), and labels: +1 for digits 0 to 4."""
    images, digits = datasets.load("mnist", "test")
    return images.reshape(-1, 784) >= 128, np.where(digits < 5, 1, -1)


def draw(n: int, seed: int = 0) -> np.ndarray:
    """The indices in the world of n i.i.d. examples."""
    return np.random.default_rng(seed).integers(len(world()[1]), size=n)


def pixel_rule_risks(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Empirical and true risks of the 1,568 rules "+1 if pixel p is inked" and their opposites."""
    inked, labels = world()
    wrong = inked != (labels > 0)[:, None]
    empirical, true = wrong[sample].mean(axis=0), wrong.mean(axis=0)
    return np.r_[empirical, 1 - empirical], np.r_[true, 1 - true]


@cache
def cells(k: int) -> np.ndarray:
    """For each picture of the world, its first k chosen pixels read as a binary number."""
    return world()[0][:, PIXELS[:k]] @ 2 ** np.arange(k)


def table_risks(
    sample: np.ndarray, fit: Answer = reference.fit_table
) -> tuple[np.ndarray, np.ndarray]:
    """Empirical and true risks of the best table on k pixels, for each k in `KS`.

    `fit` is given only the cells that hold an example, so that a loop over cells is fast enough.
    The other cells get +1.
    """

    def fit_occupied(cell: np.ndarray, labels: np.ndarray, size: int) -> np.ndarray:
        occupied, renumbered = np.unique(cell, return_inverse=True)
        table = np.ones(size)
        table[occupied] = to_array(fit(renumbered, labels, len(occupied)))
        return table

    wrong = reference.table_errors(_all_cells(), world()[1], sample, fit_occupied)
    return wrong[:, sample].mean(axis=1), wrong.mean(axis=1)


def table_learner(sample: np.ndarray, k: int) -> Answer:
    """ERM among k-pixel tables on these pictures, as a function from labels to predictions."""
    cell = cells(k)[sample]
    return lambda labels: reference.fit_table(cell, to_array(labels), 2**k)[cell]


def run_certificate_trial(
    trial: Answer, choose: Answer, n: int, samples: int, delta: float
) -> tuple[np.ndarray, np.ndarray]:
    """`trial` on samples of digits: its certificates and true risks, each (samples, 3)."""
    if n < 2 or n % 2:
        raise PBToolsError("n must be even and positive: the hold-out method halves the sample")

    def choose_plainly(risks: np.ndarray, n: int, delta: float) -> tuple[int, float]:
        """The types that `trial` meets in its check, whichever ones `choose` takes and returns."""
        k, bound = choose(to_array(risks), n, delta)
        return round(float(k)), float(bound)

    drawn = np.array([draw(n, seed) for seed in range(samples)])
    labels = world()[1].copy()
    results = trial(_all_cells(), labels, drawn, delta, reference.fit_table, choose_plainly)
    certificates, true_risks = to_array(results)
    return certificates, true_risks


def _all_cells() -> np.ndarray:
    return np.array([cells(k) for k in KS])


def table_complexity(sample: np.ndarray) -> np.ndarray:
    """The exact empirical Rademacher complexity of the tables' loss class, for each k.

    A cell with c examples contributes E|sum of c signs| = c C(2j, j) / 4^j, where j = c // 2.
    """
    c = np.arange(len(sample) + 1)
    j = c // 2
    walk = c * np.exp(special.gammaln(2 * j + 1) - 2 * special.gammaln(j + 1) - j * math.log(4))
    return np.array([walk[np.bincount(cells(k)[sample])].sum() for k in KS]) / (2 * len(sample))


def random_label_errors(sample: np.ndarray, draws: int = 5) -> np.ndarray:
    """The best table's training error on coin-flip labels, of shape (draws, len(KS))."""
    flips = np.random.default_rng(1).choice([-1, 1], (draws, len(sample)))
    learners = [table_learner(sample, int(k)) for k in KS]
    return np.array([[np.mean(fit(y) != y) for fit in learners] for y in flips])


class Trials(NamedTuple):
    """The best table on k pixels, over many samples. Each array has shape (samples, len(KS))."""

    n: int
    empirical: np.ndarray
    true: np.ndarray
    complexity: np.ndarray

    @property
    def occam(self) -> np.ndarray:
        return np.array([reference.occam_bounds(risks, self.n, DELTA) for risks in self.empirical])


def run_trials(n: int, samples: int = 200) -> Trials:
    drawn = (draw(n, seed) for seed in range(samples))
    rows = np.array([(*table_risks(sample), table_complexity(sample)) for sample in drawn])
    return Trials(n, rows[:, 0], rows[:, 1], rows[:, 2])
