"""The checks of lab 01."""

import copy
import math
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np
from numpy.random import Generator

from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise, to_array
from pbtools.course.lab01 import reference, trial_check
from pbtools.course.noise_checks import require_given_generator


@exercise
def examples_needed(answer: Answer, rng: Generator) -> None:
    def needed(
        epsilon: float,
        delta: float,
        *,
        sides: int = 2,
        two: int = 2,
        log: Answer = math.log,
        whole: Answer = math.ceil,
    ) -> Any:
        return whole(log(sides / delta) / (two * epsilon**2))

    cases = [{"epsilon": 0.1, "delta": 0.05}] + [
        {"epsilon": round(rng.uniform(0.01, 0.08), 3), "delta": round(rng.uniform(0.001, 0.1), 3)}
        for _ in range(4)
    ]
    mistakes: dict[str, Answer] = {
        "That covers one direction only. The estimate can miss on either side.": partial(
            needed, sides=1
        ),
        "Rounding down leaves too few examples for the guarantee.": partial(needed, whole=int),
        "Rounding to the nearest can leave too few examples.": partial(needed, whole=round),
        "A number of examples is a whole number.": partial(needed, whole=float),
        "Use the natural logarithm, not base 2.": partial(needed, log=math.log2),
        "The 2 in Hoeffding's exponent is missing.": partial(needed, two=1),
        "In Hoeffding's exponent ε is squared.": lambda e, delta: needed(math.sqrt(e), delta),
        "Check your brackets: `a / 2 * b` multiplies by b. To divide, write `a / (2 * b)`.": (
            lambda e, delta: needed(1 / e, delta)
        ),
    }
    compare(answer, cases, reference.examples_needed, mistakes)


@exercise
def failure_rate(answer: Answer, rng: Generator) -> None:
    cases: list[dict[str, Any]] = [
        {
            "empirical": np.array([[0.1, 0.4], [0.3, 0.5], [0.45, 0.4], [0.15, 0.2]]),
            "true_risks": np.array([0.35, 0.42]),
            "width": 0.1,
        }
    ]
    for size, width in [(2, 0.02), (5, 0.04), (30, 0.08)]:
        risks = rng.uniform(0.4, 0.5, size)
        empirical = risks + rng.uniform(-0.12, 0.12, (400, size))
        cases.append({"empirical": empirical, "true_risks": risks, "width": width})
    mistakes = {
        "That is how often the bound holds.": lambda *case: 1 - reference.failure_rate(*case),
        "Return the fraction of samples, not their number.": (
            lambda e, r, w: len(e) * reference.failure_rate(e, r, w)
        ),
        "You count failures over all hypotheses. Only each sample's winner counts.": (
            lambda e, r, w: np.mean(r > e + w)
        ),
        "You count a failure of any hypothesis. Only each sample's winner counts.": (
            lambda e, r, w: np.mean((r > e + w).any(1))
        ),
        "The claim is an upper bound. A true risk far below the empirical one does not break it.": (
            lambda e, r, w: np.mean(np.abs(r[e.argmin(1)] - e.min(1)) > w)
        ),
        "The learner cannot see the true risks: it chooses by empirical risk.": (
            lambda e, r, w: np.mean(r.min() > e[:, r.argmin()] + w)
        ),
        "Compare with the winner's own true risk, not with the best in the class.": (
            lambda e, r, w: np.mean(r.min() > e.min(1) + w)
        ),
    }
    compare(answer, cases, reference.failure_rate, mistakes)


@exercise
def contenders(answer: Answer, rng: Generator) -> None:
    def keep(
        risks: Any, n: float, delta: float, *, widths: int = 2, sides: int = 2, union: bool = True
    ) -> Any:
        events = sides * (len(risks) if union else 1)
        return risks <= risks.min() + widths * math.sqrt(math.log(events / delta) / (2 * n))

    def by_index(*case: Any) -> Any:
        return np.flatnonzero(keep(*case))

    cases = [
        {"empirical_risks": rng.uniform(0.1, 0.6, size).round(4), "n": n, "delta": delta}
        for size, n, delta in [(8, 400, 0.05), (300, 200, 0.1), (3000, 1000, 0.01)]
    ]
    mistakes: dict[str, Answer] = {
        "Unsound: one estimate may be too low and another too high, both at once.": partial(
            keep, widths=1
        ),
        "Your ε covers one direction only; this argument needs both.": partial(keep, sides=1),
        "Your ε is for one hypothesis; it must cover the whole class.": partial(keep, union=False),
        "Return True for the hypotheses to keep, not those to discard.": lambda *a: ~keep(*a),
        "Return one True or False for each hypothesis, not their indices.": by_index,
        "Nothing is ruled out. Check your brackets: `/ 2 * n` is not `/ (2 * n)`.": (
            lambda risks, n, delta: keep(risks, 1 / n, delta)
        ),
    }
    compare(answer, cases, reference.contenders, mistakes)


@exercise
def fit_table(answer: Answer, rng: Generator) -> None:
    """Any table with the fewest mistakes passes, however it breaks ties."""
    cases = [
        (np.array([0, 0, 0, 2, 2, 1, 1, 1]), np.array([1, 1, -1, 1, -1, 1, -1, -1]), 4),
        (rng.integers(12, size=90), rng.choice([-1, 1], 90), 16),
    ]
    for cells, labels, size in cases:
        given = (cells.tolist(), labels.tolist()) if len(cells) < 10 else ("<90 cells>", "<labels>")
        evidence = f"with cells={given[0]}, labels={given[1]} and size={size}"
        output = answer(cells.copy(), labels.copy(), size)
        try:
            table = to_array(output)
        except (TypeError, ValueError):
            raise CheckFailed("Return an array of ±1. Is `return` missing?", evidence) from None
        if table.shape != (size,):
            raise CheckFailed(
                "The table needs one entry for every cell, even for those that no example is in.",
                f"{evidence}, the shape is {table.shape}",
            )
        evidence += f", your table is [{', '.join(f'{entry:g}' for entry in table)}]"
        if not np.all(np.abs(table) == 1):
            raise CheckFailed("Every entry must be +1 or -1, even for a tie or no data.", evidence)
        votes = table * np.bincount(cells, labels, size)
        if np.all(votes <= 0):
            raise CheckFailed("Your table makes the most mistakes possible.", evidence)
        if np.any(votes < 0):
            raise CheckFailed(
                "Another table makes fewer mistakes: let every example in a cell count.", evidence
            )


@exercise
def choose_pixels(answer: Answer, rng: Generator) -> None:
    def choose(
        risks: Any,
        n: int,
        delta: float,
        *,
        bits: Answer = lambda k: k + 2.0**k,
        unit: float = math.log(2),
        first: int = 1,
    ) -> Any:
        nats = unit * bits(np.arange(len(risks)) + first) - math.log(delta)
        values = risks + np.sqrt(nats / (2 * n))
        return int(values.argmin()) + first, values.min()

    def underflowing(k: Any) -> Any:
        return -np.log2(2.0 ** -(k + 2.0**k))

    def shifted(*case: Any) -> Any:
        k, bound = choose(*case)
        return k - 1, bound

    def by_risk(risks: Any, n: int, delta: float) -> Any:
        k = int(risks.argmin()) + 1
        return k, risks.min() + math.sqrt(((k + 2**k) * math.log(2) - math.log(delta)) / (2 * n))

    cases = [
        {
            "empirical_risks": (rng.uniform(0.35, 0.45) * 0.8 ** np.arange(size)).round(4),
            "n": n,
            "delta": delta,
        }
        for size, n, delta in [(6, 300, 0.05), (9, 5000, 0.01), (14, 50_000_000, 0.1)]
    ]
    mistakes: dict[str, Answer] = {
        "Return k first, then the bound.": lambda *case: choose(*case)[::-1],
        "The bound is right, but entry 0 belongs to k = 1.": shifted,
        "Entry 0 belongs to k = 1, also when you count the tables.": partial(choose, first=0),
        "Unsound: your prior covers the choice of a table, but not the choice of k.": partial(
            choose, bits=lambda k: 2.0**k
        ),
        "Unsound: 2^k counts the cells. There are far more tables.": partial(
            choose, bits=lambda k: 2.0 * k
        ),
        "Your complexity term is in bits; the bound needs nats.": partial(choose, unit=1),
        "You chose the least empirical risk, not the least bound.": by_risk,
        "For large k the prior mass underflows to 0. Work with its logarithm.": partial(
            choose, bits=underflowing
        ),
    }
    compare(answer, cases, reference.choose_pixels, mistakes)


@exercise
def certificate_trial(answer: Answer, rng: Generator) -> None:
    for pixels, n, delta in [(5, 120, 0.05), (3, 40, 0.2), (8, 700, 0.01)]:
        case = trial_check.small_case(rng, pixels, n, delta)
        trial_check.require_right(answer(*copy.deepcopy(list(case.values()))), case)


@exercise
def loss_complexity(answer: Answer, rng: Generator) -> None:
    """Any unbiased estimator passes: it is held to the exact complexity, give or take its noise.

    One sign moves an estimate by at most 2 / (n draws). By McDiarmid's inequality, a right answer
    leaves the tolerance with probability at most 2 exp(-18).
    """
    n = 8
    every_labelling = np.array(list(product((-1, 1), repeat=n)))
    for draws, size in [(3000, 60), (1000, 1)]:
        predictions = rng.permutation(every_labelling)[:size]
        seen: list[np.ndarray] = []
        got = answer(_recording_erm(predictions, seen), n, draws, rng)
        evidence = f"with n={n}, draws={draws} and a class of size {size}, you returned {got!s:.40}"
        if len(seen) != draws:
            raise CheckFailed("Call `fit` once for each draw.", f"{len(seen)} calls {evidence}")
        signs = np.array(seen)
        if abs(signs.mean()) > 7 / math.sqrt(signs.size) and np.ptp(signs, axis=0).any():
            raise CheckFailed("The two labels should be equally likely.", evidence)
        if len(np.unique(signs, axis=0)) < len(every_labelling) / 2:
            raise CheckFailed("Draw new labels each time, all n independently.", evidence)
        correlations = (every_labelling @ predictions.T).max(axis=1) / n
        exact, tolerance = correlations.mean() / 2, 6 / math.sqrt(signs.size)
        if close(got, exact, rtol=0, atol=tolerance):
            continue
        for diagnosis, value in {
            "That is the complexity of the hypothesis class; the bound needs the loss class's.": (
                2 * exact
            ),
            "That is the error on random labels. A richer class should score higher.": 0.5 - exact,
            "That is the accuracy on random labels. Guessing should score 0.": 0.5 + exact,
            "The correlation is an average over the n examples, not a sum.": n * exact,
            "The sign is wrong: `fit` makes the loss small; the supremum makes it large.": -exact,
            "The definition has no absolute value: a class of one should score 0.": (
                np.abs(correlations).mean() / 2
            ),
        }.items():
            if close(got, value, rtol=0.01, atol=tolerance):
                raise CheckFailed(diagnosis, evidence)
        raise CheckFailed("That is further from the complexity than noise can explain.", evidence)

    def record_signs(given: Generator) -> list[np.ndarray]:
        signs: list[np.ndarray] = []
        answer(_recording_erm(every_labelling[:4], signs), n, 20, given)
        return signs

    require_given_generator(record_signs, rng)


def _recording_erm(predictions: np.ndarray, seen: list[np.ndarray]) -> Answer:
    def fit(labels: Any) -> np.ndarray:
        labels = to_array(labels)
        if labels.shape != predictions.shape[1:] or not np.all(np.abs(labels) == 1):
            raise CheckFailed(
                "`fit` needs a vector of n labels, each +1 or -1.",
                f"it got shape {labels.shape}, with values such as {np.unique(labels)[:4]}",
            )
        seen.append(labels.copy())
        return predictions[np.argmax(predictions @ labels)].copy()

    return fit


@exercise
def vc_dimension(answer: Answer, rng: Generator) -> None:
    def largest(predictions: Any, *, subsets: Answer = combinations, count: Answer = set) -> int:
        points = range(predictions.shape[1])
        return max(
            size
            for size in range(len(points) + 1)
            for subset in subsets(points, size)
            if len(count(map(tuple, predictions[:, list(subset)].tolist()))) >= 2**size
        )

    def signs(table: Any) -> np.ndarray:
        return np.where(table, 1, -1)

    line = np.arange(6)
    d = int(rng.integers(2, 5))
    tables = [
        signs([[0, 0, 0], [0, 0, 1], [0, 1, 1], [1, 1, 1]]),  # thresholds
        signs([(a <= line) & (line < b) for a in range(7) for b in range(7)]),  # intervals
        signs([[0, 1, 0]]),
        signs([[0, 0], [0, 1], [1, 0], [1, 1]]),
        signs([(0, row[0], 1, *row[1:]) for row in product((0, 1), repeat=d)]),
        *(signs(rng.random((size, 6)) < 0.3) for size in (10, 40)),
    ]
    mistakes: dict[str, Answer] = {
        "Rows that agree on the chosen points give one labelling: count distinct ones.": partial(
            largest, count=list
        ),
        "You compare the number of rows with 2^size. Count only the distinct rows.": (
            lambda p: max((k for k in range(p.shape[1] + 1) if len(p) == 2**k), default=0)
        ),
        "log₂ of the number of distinct hypotheses is only an upper bound.": (
            lambda p: int(math.log2(len(np.unique(p, axis=0))))
        ),
        "You try only the first few points. Any subset of them may be the shattered one.": partial(
            largest, subsets=lambda points, size: [points[:size]]
        ),
        "That is the first size that cannot be shattered.": lambda p: largest(p) + 1,
        "The whole set of points may be shattered: try that size too.": (
            lambda p: min(largest(p), p.shape[1] - 1)
        ),
    }
    compare(answer, [{"predictions": table} for table in tables], reference.vc_dimension, mistakes)
