"""The check of the SGLD exercise.

An answer may draw its random numbers in any order. So the check recovers the noise and the batches
from the path that is returned, and tests their distribution. A correct answer fails one of these
tests on fewer than one seed in a million.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special, stats

from pbtools._arguments import Array
from pbtools.course.checking import (
    Answer,
    CheckFailed,
    close,
    compare,
    exercise,
    to_array,
    with_slips,
)
from pbtools.course.lab11 import reference
from pbtools.course.noise_checks import require_uncorrelated

_N, _D, _BATCH, _STEPS = 6, 8, 2, 600  # d > n, so that a gradient identifies its batch
_UNLIKELY = 1e-9

_SLIPS = {
    "The step goes in the wrong direction: subtract the gradient.": "ascent",
    "The gradient has the wrong sign.": "sign",
    "The gradient lacks the factor y in front of x.": "label",
    "The exponent in the gradient has the wrong sign.": "exponent",
    "Average the gradients of the batch; do not add them.": "sum",
    "Divide by the size of the batch, not by n.": "n",
    "In the step, the gradient must be multiplied by `step_size`.": "unit step",
    "Record the gradient itself, without the factor `step_size`.": "scaled",
    "The path must begin at `start`.": "zero",
    "Record the weights after each step, not before it.": "before",
}


@exercise
def sgld(answer: Answer, rng: Generator) -> None:
    def path(*case: Any) -> tuple[Array, Array]:
        return _two_tables(answer(*case), steps=case[6], d=len(case[2]))

    path.__name__ = answer.__name__
    step_size, noise = round(rng.uniform(0.03, 0.06), 3), round(rng.uniform(0.02, 0.04), 3)
    x, y = rng.normal(0, 0.5, (_N, _D)), rng.permutation([1.0, -1.0] * (_N // 2))
    seed = int(rng.integers(2**32))

    def run(x: Array, start: Array, seed: int, steps: int = _STEPS) -> tuple[Array, Array, Array]:
        """The weights before each step, the gradients, and the noise that was added."""
        settings = step_size, noise, _BATCH, steps, np.random.default_rng(seed)
        after, gradients = path(x.copy(), y.copy(), start.copy(), *settings)
        before = np.vstack([start, after[:-1]])
        return before, gradients, after - before + step_size * gradients

    zero = np.zeros(_D)
    _require_gaussian(run(0 * x, zero, seed)[2], step_size, noise)
    mistakes = with_slips(_faulty, _SLIPS)
    compare(path, [_without_randomness(rng, label) for label in (-1, 1)], reference.sgld, mistakes)

    before, gradients, added = run(x, rng.normal(0, 0.3, _D), seed + 1)
    _require_fresh(_batches(x * y[:, None], before, gradients))
    _require_gaussian(added, step_size, noise)
    first, again, other = (run(x, zero, seed + offset, steps=20) for offset in (2, 2, 3))
    if not close(first, again) or close(first[2], other[2]):
        raise CheckFailed("Take all your random numbers from `rng`, and from nowhere else.")


def _two_tables(result: Any, steps: int, d: int) -> tuple[Array, Array]:
    try:
        weights, gradients = map(to_array, result)
    except (TypeError, ValueError):
        raise CheckFailed("Your function should return two arrays: weights, gradients.") from None
    if not weights.shape == gradients.shape == (steps, d):
        raise CheckFailed(
            "Both arrays need one row for each step. Do not include `start` in the weights.",
            f"With steps={steps} and d={d}, their shapes are {weights.shape}, {gradients.shape}.",
        )
    if not np.isfinite(np.stack([weights, gradients])).all():
        raise CheckFailed("The result contains NaN or an infinite number.")
    if weights.any() and (weights == weights[0]).all():
        raise CheckFailed(
            "Every row of the weights is the same. If you change `w` in place, record a copy of it."
        )
    return weights, gradients


def _without_randomness(rng: Generator, label: int) -> dict[str, Any]:
    """Equal examples and negligible noise, so that every correct answer has the same path."""
    return {
        "x": np.tile(rng.uniform(0.5, 1.5, 2).round(1), (3, 1)),
        "y": np.full(3, float(label)),
        "start": rng.uniform(0.2, 0.6, 2).round(1),
        "step_size": round(rng.uniform(0.2, 0.5), 1),
        "noise": 1e-12,
        "batch_size": 2,
        "steps": 3,
        "rng": np.random.default_rng(0),
    }


def _faulty(*case: Any, slip: str) -> tuple[Array, Array]:
    """The path on a case without randomness, with one usual mistake."""
    x, y, start, step_size, _, size, steps, _ = case
    factor = {"sign": -1, "label": y[0], "sum": size, "n": size / len(y)}.get(slip, 1)
    rate = {"ascent": -step_size, "unit step": 1}.get(slip, step_size)
    signed, weights, gradients = x[0] * y[0], [start * (slip != "zero")], []
    for _ in range(steps):
        margin = signed @ weights[-1]
        gradients.append(
            -factor * special.expit(margin if slip == "exponent" else -margin) * signed
        )
        weights.append(weights[-1] - rate * gradients[-1])
    return (
        np.array(weights[:-1] if slip == "before" else weights[1:]),
        np.array(gradients) * (step_size if slip == "scaled" else 1),
    )


def _require_gaussian(added: Array, step_size: float, noise: float) -> None:
    size = math.sqrt(np.mean(added**2))
    evidence = f"With noise={noise} and step_size={step_size}, your noise has the size {size:.3g}."
    if size < 1e-9:
        raise CheckFailed("Your steps have no noise.", evidence)
    z = added / size
    if np.mean(z[1:] * z[:-1]) > 0.9:
        raise CheckFailed("Draw new noise at every step.")
    if np.mean(z[:, 1:] * z[:, :-1]) > 0.9:
        raise CheckFailed("Each weight needs its own noise: draw a vector of d numbers.")
    if z.min() >= 0:
        raise CheckFailed("Your noise is never negative. Draw Gaussian numbers, not uniform ones.")
    if not math.isclose(size, noise, rel_tol=0.07):
        for diagnosis, sizes in {
            "The noise is not multiplied by the step size.": [noise * step_size],
            "`noise` is a standard deviation, not a variance.": [noise**0.5, noise**2],
        }.items():
            if any(math.isclose(size, one, rel_tol=0.07) for one in sizes):
                raise CheckFailed(diagnosis, evidence)
        raise CheckFailed("The standard deviation of the noise should be `noise`.", evidence)
    independent = max(abs(np.mean(z[1:] * z[:-1])), abs(np.mean(z[:, 1:] * z[:, :-1]))) < 0.1
    if not independent or stats.kstest(added.ravel() / noise, "norm").pvalue < _UNLIKELY:
        raise CheckFailed("The noise should be independent Gaussian numbers with mean 0.")
    require_uncorrelated(added.ravel(), f"in {len(added)} steps")


def _batches(signed: Array, before: Array, gradients: Array) -> Array:
    """How many times each example was used in each step, of shape (steps, n)."""
    factors = special.expit(-before @ signed.T) / _BATCH
    counts = np.round(-gradients @ np.linalg.pinv(signed) / factors)
    explained = np.allclose(-(counts * factors) @ signed, gradients, rtol=1e-4, atol=1e-6)
    if explained and (counts >= 0).all() and (counts.sum(axis=1) == _BATCH).all():
        return counts
    if close(gradients, -factors @ signed * _BATCH / _N):
        raise CheckFailed("Each gradient uses all the examples. Use only `batch_size` of them.")
    raise CheckFailed(
        "A gradient is not the average over a batch, at the weights from before that step.",
        "Check that `x` and `y` are indexed by the same batch, and that each example has its own "
        "factor.",
    )


def _require_fresh(counts: Array) -> None:
    if counts.max() > 1:
        raise CheckFailed("The examples in a batch must be distinct: draw without replacement.")
    seen = np.unique(counts, axis=0, return_counts=True)[1]
    if len(seen) == 1:
        raise CheckFailed("Draw a new batch at every step, and from all n examples.")
    shared = np.sum(counts[1:] * counts[:-1], axis=1).mean()
    if abs(shared - _BATCH**2 / _N) > 0.15:
        raise CheckFailed(
            "Draw each batch independently of the earlier ones. Do not go through the sample in "
            "epochs."
        )
    if len(seen) < math.comb(_N, _BATCH) or stats.chisquare(seen).pvalue < _UNLIKELY:
        raise CheckFailed("Every set of `batch_size` examples must be equally likely.")
