"""The checks of lab 00."""

import numpy as np
from numpy.random import Generator

from pbtools.course.checking import Answer, CheckFailed, compare, exercise, to_array
from pbtools.course.lab00 import reference
from pbtools.course.noise_checks import require_given_generator, require_uncorrelated

_DEPENDENT = "Some of your trials share their examples. Draw a new sample for every trial."


@exercise
def empirical_risk(answer: Answer, rng: Generator) -> None:
    cases = []
    for n, errors in [(5, 2), (8, 0), (200, int(rng.integers(10, 90)))]:
        labels = rng.permutation(np.resize([1, -1], n))
        wrong = [*np.flatnonzero(labels == -1)[:1], *np.flatnonzero(labels == 1)][:errors]
        predictions = labels.copy()
        predictions[wrong] *= -1
        cases.append({"predictions": predictions, "labels": labels})
    for index in (0, -1):  # the only error is at one end
        labels = rng.choice([-1, 1], 7)
        predictions = labels.copy()
        predictions[index] *= -1
        cases.append({"predictions": predictions, "labels": labels})
    cases.append({"predictions": -labels, "labels": labels})
    mistakes = {
        "You skip the last example. `range(n)` already stops at n − 1.": (
            lambda p, y: np.sum(p[:-1] != y[:-1]) / len(y)
        ),
        "You skip the first example. Indices start at 0.": (
            lambda p, y: np.sum(p[1:] != y[1:]) / len(y)
        ),
        "That is the accuracy. The risk is the fraction of mistakes.": lambda p, y: np.mean(p == y),
        "That is the number of mistakes. The risk is their fraction.": lambda p, y: np.sum(p != y),
        "Mistakes in opposite directions cancel in your average; each should count as 1.": (
            lambda p, y: np.mean(p - y)
        ),
        "Labels are ±1, so a wrong prediction is off by 2. Its loss should be 1.": (
            lambda p, y: np.mean(np.abs(p - y))
        ),
        "That is the squared loss. Under the 0-1 loss a mistake costs 1.": (
            lambda p, y: np.mean((p - y) ** 2)
        ),
    }
    compare(answer, cases, reference.empirical_risk, mistakes)


@exercise
def draw_risks(answer: Answer, rng: Generator) -> None:
    """Judged by the law of the output. Each tolerance is over 7 standard errors wide."""
    size, trials = 40, 3000
    for n in (30, 12):
        losses = (np.arange(size) < rng.integers(8, 15)).astype(float)
        risk = losses.mean()
        call = f"with {size} losses, n={n} and trials={trials}"
        output = answer(losses, n, trials, rng)
        try:
            got = to_array(output)
        except (TypeError, ValueError):
            raise CheckFailed("Return an array of numbers. Is `return` missing?", call) from None
        if got.shape != (trials,):
            raise CheckFailed(
                "Return one empirical risk for each trial.", f"{call}, the shape is {got.shape}"
            )
        evidence = f"{call}, your risks have mean {got.mean():.3f} and spread {got.std():.3f}"
        if not np.all((got >= 0) & (got <= 1)):
            raise CheckFailed("A risk is an average of losses, so it lies in [0, 1].", evidence)
        if np.ptp(got) == 0:
            raise CheckFailed("Every trial gives the same risk; each needs a new sample.", evidence)
        variance = risk * (1 - risk) / n
        _reaches_both_ends(answer, rng)
        if abs(got.mean() - risk) > 7 * np.sqrt(variance / trials):
            raise CheckFailed(
                "Your risks are off centre: average the losses of examples drawn from the whole "
                "array.",
                evidence,
            )
        if got.var() < 0.8 * variance:
            raise CheckFailed(
                "Your risks vary too little. Draw exactly n examples, with replacement.", evidence
            )
        if got.var() > 1.25 * variance:
            raise CheckFailed("Your risks vary too much. Draw n independent examples.", evidence)
        if not np.allclose(got * n, np.round(got * n), atol=1e-3):
            raise CheckFailed(
                "An average of n losses is a multiple of 1/n, and yours are not. Count the "
                "examples in one sample.",
                evidence,
            )
        require_uncorrelated(got, call, _DEPENDENT)
    _repeats_no_trial(answer, losses, rng)
    require_given_generator(lambda given: answer(losses.copy(), 12, 100, given), rng)


def _repeats_no_trial(answer: Answer, losses: np.ndarray, rng: Generator) -> None:
    """Two large samples seldom have equal risks: about 15 of these 160 repeat by chance."""
    repeats = sum(8 - len(np.unique(to_array(answer(losses, 500, 8, rng)))) for _ in range(20))
    if repeats > 50:
        raise CheckFailed(
            _DEPENDENT, f"in 20 calls with n=500 and trials=8, {repeats} risks repeat another"
        )


def _reaches_both_ends(answer: Answer, rng: Generator) -> None:
    for losses, diagnosis in [
        (
            [0.0, 0.0, 1.0],
            "You never draw the last example. `rng.integers` excludes its upper end.",
        ),
        ([1.0, 0.0, 0.0], "You never draw the first example. Indices start at 0."),
    ]:
        if not np.any(answer(np.array(losses), 3, 100, rng)):
            raise CheckFailed(
                diagnosis, f"with losses={losses}, n=3 and trials=100, every risk is 0"
            )
