"""Statistical tests that the checks of random answers share.

None assumes an order of draws. Each rejects a correct answer with probability below 1e-7.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools.course.checking import CheckFailed, close, to_array

NOT_GAUSSIAN = "Your noise is not Gaussian. Draw standard normal numbers, and then scale them."
DEPENDENT_NOISE = "Unsound: your noise repeats within one call. Every draw must be independent."

_SIGNIFICANCE = 1e-12


def require_given_generator(run_answer: Callable[[Generator], Any], rng: Generator) -> None:
    """Fail unless the array that `run_answer` returns is determined by the generator it is given.

    That array must hold enough random values that two seeds never give equal ones.
    """
    seed = int(rng.integers(1000))
    first, repeated, other = (
        to_array(run_answer(np.random.default_rng(value))) for value in (seed, seed, seed + 1)
    )
    if not close(first, repeated):
        raise CheckFailed(
            "Equal seeds give different results. Draw from `rng`, not from `np.random`.",
            f"two calls with rng=np.random.default_rng({seed}) gave different results",
        )
    if close(first, other):
        raise CheckFailed(
            "Different seeds give the same result. Use the `rng` that you are given, and set "
            "no seed.",
            f"generators with the seeds {seed} and {seed + 1} gave the same result",
        )


def require_standard_normal(values: Any, evidence: str) -> None:
    """Fail unless the independent `values`, at least 700 of them, fit N(0, 1)."""
    values = to_array(values).ravel()
    thresholds = np.array([-3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3])[:, None]
    radii = np.array([0.5, 1, 1.75, 2, 3])[:, None]
    counts = np.vstack([values <= thresholds, np.abs(values) > radii]).sum(axis=1)
    probabilities = np.vstack([special.ndtr(thresholds), 2 * special.ndtr(-radii)]).ravel()
    if not fits_binomial(counts, len(values), probabilities):
        raise CheckFailed(NOT_GAUSSIAN, evidence)


def require_uncorrelated(values: Any, evidence: str, diagnosis: str = DEPENDENT_NOISE) -> None:
    """Fail if a vector that should be i.i.d. is correlated with itself at any lag."""
    centred = to_array(values) - np.mean(to_array(values))
    count = len(centred)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * count)) ** 2)[:count]
    lag = 1 + int(np.abs(covariances[1:]).argmax())
    if abs(covariances[lag]) > 8 * covariances[0] / math.sqrt(count):
        raise CheckFailed(diagnosis, f"{evidence}, results {lag} apart are correlated")


def require_distinct(values: Any, evidence: str) -> None:
    """Fail if more of the continuous `values` are duplicates than float32 rounding explains."""
    values = to_array(values)
    duplicate_count = values.size - np.unique(values).size
    if duplicate_count > 0.05 * values.size:
        raise CheckFailed(DEPENDENT_NOISE, f"{evidence}, {duplicate_count} results repeat another")


def fits_binomial(counts: Any, trial_count: int, probabilities: Any) -> bool:
    """Whether no count lies in an extreme tail of its binomial distribution."""
    lower_tail = special.bdtr(counts, trial_count, probabilities)
    upper_tail = special.bdtrc(counts - 1, trial_count, probabilities)
    return bool(np.all(np.minimum(lower_tail, upper_tail) > _SIGNIFICANCE))
