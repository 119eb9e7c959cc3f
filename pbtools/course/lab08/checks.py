"""The checks of lab 08."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools import bounds
from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise, to_array
from pbtools.course.lab08._split_checks import certify_split as certify_split
from pbtools.course.lab08._split_checks import make_features as make_features


@exercise
def exchange_rate(answer: Answer, rng: Generator) -> None:
    def rate(risk: float, kl: float, n: int, delta: float, bound: Any = bounds.seeger_bound) -> Any:
        p = bound(risk, kl, n, delta)
        return 0.01 * n * math.log(p * (1 - risk) / (risk * (1 - p)))

    def scaled(factor: float) -> Answer:
        return lambda *args: factor * rate(*args)

    cases = [
        {
            "risk": round(rng.uniform(0.02, 0.1), 3),
            "kl": int(rng.uniform(0.02, 0.1) * n),
            "n": n,
            "delta": 0.025,
        }
        for n in (2000, 10_000, 55_000)
    ]
    mistakes: dict[str, Answer] = {
        "That is the rate for a whole unit of risk; one point is 0.01.": scaled(100),
        "The sign is wrong: a lower risk allows a larger KL.": scaled(-1),
        "That is in bits; use the natural logarithm.": scaled(1 / math.log(2)),
        "That is the change in the budget B. The KL is n times as large.": (
            lambda risk, kl, n, delta: rate(risk, kl, n, delta) / n
        ),
        "kl(q, p) has two terms, and the slope of the one in 1 − q is missing.": (
            lambda risk, kl, n, delta: (
                0.01 * n * math.log(bounds.seeger_bound(risk, kl, n, delta) / risk)
            )
        ),
        "p comes from McAllester's bound here; it should be Seeger's.": partial(
            rate, bound=bounds.mcallester_bound
        ),
    }
    compare(answer, cases, rate, mistakes, partial(close, rtol=1e-3))


@exercise
def quadratic_bound(answer: Answer, rng: Generator) -> None:
    def root(risk: float, budget: float, sign: int = 1) -> float:
        return risk + budget + sign * math.sqrt(budget * (budget + 2 * risk))

    cases = [
        {"risk": risk, "budget": round(rng.uniform(0.01, 0.1), 3)}
        for risk in (round(rng.uniform(0.01, 0.05), 3), round(rng.uniform(0.1, 0.2), 3), 0.0)
    ]
    cases.append({"risk": 0.3, "budget": round(rng.uniform(0.5, 0.9), 3)})
    mistakes: dict[str, Answer] = {
        "Do not clip at 1: an objective needs a slope there too.": lambda q, b: min(root(q, b), 1),
        "That is the smaller root; a certificate needs the largest p.": partial(root, sign=-1),
        "The factor 2 under (p − q)² is missing.": lambda q, b: root(q, b / 2),
        "That is Pinsker's plain inequality, without the p below.": lambda q, b: q + (b / 2) ** 0.5,
        "The denominator holds the unknown p, not q.": lambda q, b: q + math.sqrt(2 * q * b),
        "That is the kl inverse itself; solve the quadratic instead.": bounds.kl_inverse,
        "That is the square root of p.": lambda q, b: math.sqrt(root(q, b)),
        "That is a valid bound, but looser than the root itself.": (
            lambda q, b: q + math.sqrt(2 * q * b) + 2 * b
        ),
    }
    compare(answer, cases, root, mistakes)


@exercise
def error_chance(answer: Answer, rng: Generator) -> None:
    def chance(
        mean: Any, std: Any, drawn: Any, y: Any, power: int = 1, hide: float = -np.inf
    ) -> Any:
        rows, others = np.arange(len(y)), drawn.copy()
        others[rows, y] = hide
        return special.ndtr((others.max(axis=1) - mean[rows, y]) / std[rows, y] ** power)

    cases = []
    for n, classes, centre in ((2, 3, 0.0), (8, 4, -5.0), (40, 10, 0.0)):
        mean = rng.normal(centre, 1, (n, classes)).round(1)
        std = rng.uniform(0.4, 0.9, (n, classes)).round(1)
        drawn = (mean + std * rng.normal(size=mean.shape)).round(1)
        y = np.where(np.arange(n) % 2, drawn.argmax(axis=1), rng.integers(classes, size=n))
        cases.append({"mean": mean, "std": std, "drawn": drawn, "y": y})
    mistakes: dict[str, Answer] = {
        "That is the chance of being right.": lambda *args: 1 - chance(*args),
        "You divide by the variance; Φ needs standard deviations.": partial(chance, power=2),
        "The true class is counted among its own rivals.": (
            lambda m, s, d, y: chance(m, s, d, y, hide=d[np.arange(len(y)), y])
        ),
        "Setting the true class's score to 0 does not exclude it: scores can be negative.": partial(
            chance, hide=0.0
        ),
        "The rivals are taken at their means; they must be the drawn scores.": (
            lambda m, s, d, y: chance(m, s, m, y)
        ),
        "The true class is taken at its drawn score; integrate around its mean.": (
            lambda m, s, d, y: chance(d, s, d, y)
        ),
        "Return one chance for each example, not their average.": lambda *a: chance(*a).mean(),
    }
    compare(answer, cases, chance, mistakes)


@exercise
def to_pixels(answer: Answer, rng: Generator) -> None:
    cases = [
        {
            "weights": rng.normal(size=(units, count)).round(1),
            "scales": rng.uniform(0.1, 0.7, count).round(2),
            "waves": np.linalg.qr(rng.normal(size=(pixels, pixels)))[0][:count],
        }
        for units, count, pixels in ((1, 3, 3), (4, 6, 6), (2, 5, 9))
    ]
    mistakes: dict[str, Answer] = {
        "The scales are left out.": lambda w, s, c: w @ c,
        "That is the transpose: each unit should be a row.": lambda w, s, c: ((w * s) @ c).T,
        "You divide by the scales, which favours the high frequencies.": lambda w, s, c: (
            (w / s) @ c
        ),
        "The scales are squared: they are standard deviations.": lambda w, s, c: (w * s**2) @ c,
    }
    square = mistakes | {"Each wave is a row, not a column.": lambda w, s, c: (w * s) @ c.T}
    compare(answer, cases[:2], lambda w, s, c: (w * s) @ c, square)
    compare(answer, cases[2:], lambda w, s, c: (w * s) @ c, mistakes)


@exercise
def normalise(answer: Answer, rng: Generator) -> None:
    def unit(x: Any, centre: bool = True) -> Any:
        x = x - centre * x.mean(axis=1, keepdims=True)
        length = np.linalg.norm(x, axis=1, keepdims=True)
        return np.divide(x, length, out=np.zeros_like(x), where=length > 0)

    x = rng.uniform(0, 1, (5, 4)).round(2)
    others = np.vstack([x[:1], rng.uniform(2, 9, (4, 4))])
    first, second = answer(x.copy()), answer(others)
    if all(close(found, x, atol=math.inf) for found in (first, second)) and not close(
        to_array(first)[0], to_array(second)[0], atol=1e-6
    ):
        raise CheckFailed(
            "A row's result depends on the other rows, so the prior would depend on the sample.",
            "The first row was kept and the others were changed; the first result changed too.",
        )
    mistakes: dict[str, Answer] = {
        "The rows are not centred.": partial(unit, centre=False),
        "That gives each row standard deviation 1, not length 1.": (
            lambda x: unit(x) * math.sqrt(x.shape[1])
        ),
        "The length is measured before centring; it should come after.": (
            lambda x: (x - x.mean(axis=1, keepdims=True)) / np.linalg.norm(x, axis=1, keepdims=True)
        ),
    }
    accept = partial(close, atol=1e-5)
    compare(answer, [{"x": x[:2, :3]}, {"x": others}], unit, mistakes, accept)
    blank = np.vstack([x[:1], np.zeros(4), np.full(4, 0.5)])
    if not accept(answer(blank.copy()), unit(blank)):
        raise CheckFailed(
            "A constant row should come back as zeros.", "Rows of all 0 and of all 0.5 were tried."
        )


@exercise
def best_of(answer: Answer, rng: Generator) -> None:
    def each(errors: Any, kls: Any, m: int, n: int, delta: float, mc: float, *, shares: Any) -> Any:
        one, two = shares(len(errors))
        return bounds.certificate_bound(errors, kls, n, delta / one, mc_terms=m, delta_mc=mc / two)

    def best(*args: Any, shares: Any = lambda k: (k, k)) -> float:
        return float(each(*args, shares=shares).min())

    cases = []
    for count in (3, 5, 40):
        errors = np.sort(rng.uniform(0.02, 0.08, count)).round(3)
        kls = rng.uniform(20, 60, count).round()
        kls[[0, -1]] += 300  # the run with the least error is neither the best nor the worst
        sizes = {"mc_terms": 4000, "n": 2000, "delta": 0.025, "delta_mc": 0.01}
        cases.append({"mc_errors": errors, "kls": kls, **sizes})
    mistakes: dict[str, Answer] = {
        "There is no union bound: each run keeps the whole of δ and of δ′.": partial(
            best, shares=lambda k: (1, 1)
        ),
        "The runs share δ, but not δ′. The Monte Carlo estimates must all hold too.": partial(
            best, shares=lambda k: (k, 1)
        ),
        "The runs share δ′, but not δ. The bounds of all the priors must hold too.": partial(
            best, shares=lambda k: (1, k)
        ),
        "The union bound is applied twice: adding ln K is the same as dividing δ by K.": partial(
            best, shares=lambda k: (k * k, k)
        ),
        "You keep the run with the least error, which need not have the least bound.": (
            lambda *args: each(*args, shares=lambda k: (k, k))[0]
        ),
        "That is the worst run. All the bounds hold at once, so you may keep the least.": (
            lambda *args: each(*args, shares=lambda k: (k, k)).max()
        ),
        "Return the least of the bounds, not all of them.": lambda *a: each(
            *a, shares=lambda k: (k, k)
        ),
    }
    compare(answer, cases, best, mistakes)
