"""The check of lab 05's self-certified learner. `checks` exports it.

It certifies the returned posterior again, so any way of finding that posterior passes.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from pbtools import bounds
from pbtools.course.checking import Answer, CheckFailed, close, exercise, to_array
from pbtools.course.lab05 import experiments, reference

_ROUNDING, _CONVERGED = 1e-8, 1e-5
_FORM = "Return three values: the certificate, the level and the posterior."


@exercise
def self_certified(answer: Answer, rng: Generator) -> None:
    for n, pixels, levels, best, sign, delta, step in [
        (80, 6, [40, 100, 200], 100, 1, 0.05, reference.improve),
        (150, 15, [150, 30, 90, 210], 150, -1, 0.1, reference.improve),
        (60, 10, [20, 70], 70, -1, 0.01, reference.improve),
        (70, 8, [60, 120], 60, 1, 0.05, _take_damped_step),
    ]:
        x, y = _sample(rng, n, pixels, best, sign)
        result = answer(x.copy(), y.copy(), list(levels), delta, step)
        _judge(result, x, y, levels, delta)


def _take_damped_step(posterior: Any, risks: Any, prior: Any, n: int, delta: float) -> Any:
    """Move a quarter of the way to `improve`'s result, so that convergence needs over 20 rounds."""
    posterior = to_array(posterior)
    return posterior + (reference.improve(posterior, risks, prior, n, delta) - posterior) / 4


def _sample(rng: Generator, n: int, pixels: int, level: int, sign: int) -> tuple[Any, Any]:
    """At `level`, the best voters make close numbers of errors, so one round is not enough.

    Many intensities equal the level, and every voter errs on one of two equal examples.
    """
    y = rng.choice([-1.0, 1.0], n)
    y[1] = -y[0]
    wrong = rng.permuted(np.arange(n) < n // 12 + np.c_[:pixels], axis=1).T
    bright = (sign * y[:, None] > 0) != wrong
    x = level + np.where(
        bright, rng.integers(1, 9, bright.shape), -rng.integers(0, 3, bright.shape)
    )
    x[1] = x[0]
    return x.astype(np.uint8), y


def _judge(result: Any, x: Any, y: Any, levels: list[int], delta: float) -> None:
    given = f"With x of shape {x.shape}, levels={levels} and delta={delta}"
    bound, level, posterior = _unpack(result, levels, 2 * x.shape[1], given)
    evidence = f"{given}, you returned the certificate {bound:.6f} and the level {level:g}."
    n, share = len(y), delta / len(levels)
    prior = np.full(len(posterior), 1 / len(posterior))
    risks = experiments.voter_risks(x, y, level)

    def certify(risks: Any = risks, prior: Any = prior, delta: float = share) -> float:
        return experiments.certificate(posterior, risks, prior, n, delta)

    if not -_ROUNDING < bound - certify() < _CONVERGED:
        risk, kl = posterior @ risks, bounds.kl_discrete(posterior, prior)
        plain, opposite = np.split(risks, 2)
        for diagnosis, value in {
            "Unsound: the level is chosen on the sample, and each level has its own prior. "
            "The union-bound term is missing.": certify(delta=delta),
            "Unsound: the KL term is missing from the certificate.": certify(prior=posterior),
            "The two halves of the posterior are swapped. Voter j says +1 above the level.": (
                certify(np.concatenate([opposite, plain]))
            ),
            "A pixel that equals the level is not above it.": certify(
                experiments.voter_risks(x, y, level - 1)
            ),
            "Valid, but loose: that is McAllester's bound.": bounds.mcallester_bound(
                risk, kl, n, share
            ),
        }.items():
            if close(bound, value):
                raise CheckFailed(diagnosis, evidence)
        if bound < certify():
            raise CheckFailed(
                "Unsound: the certificate is below Seeger's bound for the level and the posterior "
                "that you return. Do all three belong to the same level?",
                evidence,
            )
        raise CheckFailed(
            "Valid, but loose: Seeger's bound for your posterior is smaller. Certify the last "
            "posterior, and divide δ only among the choices that the theorem does not cover.",
            evidence,
        )
    least, best_level, _ = reference.self_certified(x, y, levels, delta, reference.improve)
    if level != best_level:
        raise CheckFailed("Valid, but another level has a smaller certificate.", evidence)
    if bound > least + _CONVERGED:
        raise CheckFailed(
            "Valid, but more rounds would lower the certificate. Stop only when it no longer "
            "falls, and give `step` the same δ that you certify with.",
            evidence,
        )


def _unpack(result: Any, levels: list[int], voters: int, given: str) -> tuple[float, float, Any]:
    try:
        bound, level, posterior = map(to_array, result)
    except (TypeError, ValueError):
        raise CheckFailed(_FORM, given) from None
    if bound.ndim or level.ndim or not np.isfinite(bound):
        raise CheckFailed(_FORM, given)
    if level not in levels:
        raise CheckFailed("The second value must be one of the levels, not its index.", given)
    if posterior.shape != (voters,):
        raise CheckFailed("The posterior needs two entries for each pixel.", given)
    if not (posterior.min() >= 0 and abs(posterior.sum() - 1) < 1e-6):
        raise CheckFailed("The posterior must be non-negative and sum to 1.", given)
    return float(bound), float(level), posterior / posterior.sum()
