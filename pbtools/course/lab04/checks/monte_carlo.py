"""The checks on the Monte Carlo bound and the nested bound."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools import bounds
from pbtools.bounds import kl_inverse
from pbtools.course.checking import (
    Answer,
    CheckFailed,
    compare,
    exercise,
)
from pbtools.course.lab04 import reference
from pbtools.course.lab04.checks._common import ROUNDING, number
from pbtools.course.noise_checks import require_given_generator


def _small_mistakes(answer: Answer, rng: Generator) -> None:
    """Tables that expose a slightly wrong bound. On the first three, the right rate is 0."""
    n = 200
    # Each row errs on exactly half of any consecutive batch.
    striped = np.add.outer(np.arange(2), np.arange(n)) % 2
    # The mean, 0.0167, is between the bounds for no errors: 0.0149 without the 2, 0.0183 with it.
    nearly_perfect = np.outer([0, 0, 1], np.arange(n) < 10)
    # At delta_mc = 0.9, a trial whose examples are random fails at least 1 time in 20.
    for table, batch, delta_mc, trials, diagnosis in [
        (
            striped[[0, 0]],
            n // 2,
            0.9,
            400,
            "The sample is fixed: a trial uses each example exactly once. Draw only the rows.",
        ),
        (
            striped,
            n // 2,
            0.9,
            400,
            "Batches are consecutive examples. Repeat each draw with np.repeat, not np.tile.",
        ),
        (
            nearly_perfect,
            n,
            0.05,
            60,
            "Your bound is a little too small. The budget is ln(2/δ′)/n, with the 2.",
        ),
    ]:
        rate = answer(table.astype(np.float64), batch, delta_mc, trials, rng)
        evidence = f"on a table of shape {table.shape}, batch={batch} gave {rate!r:.40}"
        if number(rate, evidence) > 0:
            raise CheckFailed(diagnosis, evidence)
    # This mean, 0.02, is just above the bound for no errors, which fails in 2 trials of 3.
    table = np.outer([0.0, 0.0, 1.0], np.arange(n) < 12)
    evidence = f"on a table of shape {table.shape} with mean 0.02, batch={n} gave no failure"
    if number(answer(table, n, 0.05, 60, rng), evidence) == 0:
        raise CheckFailed("Your bound is a little too large. The budget is ln(2/δ′)/n.", evidence)


def _draws_with_replacement(answer: Answer, rng: Generator) -> None:
    """One row never errs and one always does. Both batches meet the first in 1 trial of 4."""
    rate = answer(np.outer([0.0, 1.0], np.ones(200)), 100, 0.05, 400, rng)
    evidence = f"on a table of shape (2, 200), batch=100 gave {rate!r:.40}"
    rate = number(rate, evidence)
    if rate < 0.1:
        raise CheckFailed("Two batches may get the same row. Draw with replacement.", evidence)
    if rate > 0.95:
        raise CheckFailed(
            "The last row is never drawn. `rng.integers` excludes its upper limit.", evidence
        )


def _collect_rates(answer: Answer, rng: Generator) -> list[float]:
    """Twelve rates from one generator. Two seeds give the same list with probability below 1e-9."""
    table = np.outer([0.0, 1.0], np.ones(20))
    return [answer(table.copy(), 20, 0.05, trials, rng) for trials in range(10, 22)]


@exercise
def failure_rate(answer: Answer, rng: Generator) -> None:
    n, trials, delta_mc = 200, 400, 0.05
    # Three rows of ten err on every other example, and the rest never: the exact rate is binomial.
    table = np.outer(rng.permutation(10) < 3, np.arange(n) % 2).astype(np.float64)

    def exact(batch: int) -> float:
        draws = n // max(batch, 2)
        bad = np.arange(draws + 1)
        fails = bounds.monte_carlo_bound(bad / draws / 2, n, delta_mc) < table.mean()
        return float(special.bdtr(bad[fails].max(), draws, 0.3))

    got = {}
    for batch in (1, n // 2, n):
        rate = answer(table.copy(), batch, delta_mc, trials, rng)
        got[batch] = number(rate, f"batch={batch} gave {rate!r:.40}")
    evidence = f"on a table of shape {table.shape}, with {trials} trials: " + ", ".join(
        f"batch={batch} gave {rate:.3g}" for batch, rate in got.items()
    )
    rates, wanted = np.array(list(got.values())), np.array([exact(batch) for batch in got])
    near = np.abs(rates - wanted) < [0.05, 0.15, 0.15]  # six standard deviations
    if near[0] and near[-1]:  # otherwise a larger mistake would get one of these diagnoses
        _small_mistakes(answer, rng)
    if near.all():
        _draws_with_replacement(answer, rng)
        require_given_generator(partial(_collect_rates, answer), rng)
        return
    for made, diagnosis in [
        (rates.max() > 1, "Return the fraction of the trials that fail, not their number."),
        (rates[0] > 0.95, "You count the trials in which the bound holds."),
        (rates[0] > 0.3, "Too many failures at batch=1. Compare the bound, and draw per batch."),
        (
            rates.max() < 0.05,
            "No batch size makes your bound fail. Use one row for a whole batch, and m = n.",
        ),
        (np.isin(rates, (0, 1)).all(), "Every trial needs new draws."),
    ]:
        if made:
            raise CheckFailed(diagnosis, evidence)
    _draws_with_replacement(answer, rng)
    raise CheckFailed("The rate is off. Draw one row for each batch of each trial.", evidence)


@exercise
def nested_bound(answer: Answer, rng: Generator) -> None:
    def bound(
        losses: Any,
        shared: bool,
        kl: float,
        delta: float,
        delta_mc: float,
        *,
        terms: Answer = lambda passes, n, shared: passes if shared else passes * n,
        size: Answer = lambda passes, n: n,
        spent: float = 1,
        two: float = 2,
    ) -> float:
        budget = math.log(two / delta_mc) / terms(*losses.shape, shared)
        risk = kl_inverse(losses.mean(), budget)
        return bounds.seeger_bound(risk, kl, size(*losses.shape), delta - spent * delta_mc)

    cases = [
        {
            "losses": (rng.random((passes, n)) < rng.uniform(0.05, 0.2)).astype(np.float64),
            "shared": shared,
            "kl": round(rng.uniform(2, 30), 1),
            "total_delta": 0.05,
            "delta_mc": float(rng.choice([0.01, 0.02])),
        }
        for passes, n, shared in [(3, 500, False), (40, 300, True), (7, 200, False), (90, 60, True)]
    ]
    # One pass, and values like those for which the lesson prints a certificate.
    large = {"kl": round(rng.uniform(100, 300), 1), "total_delta": 0.035, "delta_mc": 0.01}
    for shared in (False, True):
        losses = (rng.random((1, 3000)) < 0.03).astype(np.float64)
        cases.append({"losses": losses, "shared": shared, **large})
    mistakes = {
        "Unsound: losses that share a draw are counted as independent terms.": partial(
            bound, terms=lambda passes, n, _: passes * n
        ),
        "Unsound: when a pass shares one draw, m counts the draws, not the examples.": partial(
            bound, terms=lambda passes, n, shared: n if shared else passes * n
        ),
        "Valid, but loose: with a new draw for every example, each loss is a term.": partial(
            bound, terms=lambda passes, *_: passes
        ),
        "Valid, but loose: with fresh noise, m counts the losses of all the passes.": partial(
            bound, terms=lambda passes, n, shared: passes if shared else n
        ),
        "Unsound: the estimate is treated as the exact empirical risk.": partial(
            bound, terms=lambda *_: math.inf
        ),
        "Unsound: the two failure probabilities add up to more than total_delta.": partial(
            bound, spent=0
        ),
        "Unsound: more passes are not more data. Seeger's n counts the examples.": partial(
            bound, size=lambda passes, n: passes * n
        ),
        "The course's Monte Carlo budget is ln(2/δ′)/m; you left out the 2.": partial(bound, two=1),
    }
    compare(answer, cases, reference.nested_bound, mistakes)
    for case in cases:
        if (got := answer(*case.values())) < bound(*case.values()) - ROUNDING:  # type: ignore[arg-type]
            raise CheckFailed("Unsafe rounding: the result is just below the bound.", f"gave {got}")
