"""The checks of lab 02."""

import copy
import math
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools import bounds
from pbtools.bounds import kl_bernoulli, kl_discrete
from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise, to_array
from pbtools.course.lab02 import reference, trial_check
from pbtools.course.sampling import draw_multinomial


def _die(rng: Generator, faces: int) -> Any:
    """A distribution with no zero, whose entries print exactly."""
    return (1 + draw_multinomial(rng, 1000 - faces, rng.dirichlet(np.ones(faces)))) / 1000


def _dice(rng: Generator, *sizes: int) -> list[dict[str, Any]]:
    return [{"q": _die(rng, size), "p": _die(rng, size)} for size in sizes]


def _gaussians(rng: Generator, d: int) -> dict[str, Any]:
    return {
        "mean": rng.normal(0, 0.1, d).round(2),
        "std": rng.uniform(0.02, 0.1, d).round(2),
        "prior_mean": rng.normal(0, 0.1, d).round(2),
        "prior_std": rng.uniform(0.12, 0.2, d).round(2),
    }


@exercise
def divergence(answer: Answer, rng: Generator) -> None:
    mistakes: dict[str, Any] = {
        "That is KL(P‖Q). The average is taken under Q, and Q is the numerator.": (
            lambda q, p: kl_discrete(p, q)
        ),
        "That is in bits; use the natural logarithm.": lambda q, p: kl_discrete(q, p) / math.log(2),
        "The sign is wrong: Q is the numerator of the ratio.": lambda q, p: -kl_discrete(q, p),
        "The terms are weighted by Q already, so add them: do not average them.": (
            lambda q, p: kl_discrete(q, p) / len(q)
        ),
    }
    compare(answer, _dice(rng, 2, 4, 50), kl_discrete, mistakes)
    full, gap = _die(rng, 4), np.append(_die(rng, 3), 0)
    for q, p, diagnosis in [
        (gap, full, "An outcome that Q never produces adds nothing: 0 ln 0 counts as 0."),
        (gap, np.append(_die(rng, 3), 0), "An outcome that neither can produce adds nothing."),
        (full, gap, "If Q produces an outcome that is impossible under P, the KL is infinite."),
    ]:
        got = answer(q.copy(), p.copy())
        if not close(got, kl_discrete(q, p)):
            raise CheckFailed(diagnosis, f"q={q}, p={p} gave {got}")


@exercise
def stopover(answer: Answer, rng: Generator) -> None:
    grid = np.linspace(0.001, 0.999, 2000)

    def total(q: float, r: Any, p: float) -> Any:
        return kl_bernoulli(q, r) + kl_bernoulli(r, p)

    for q_range, p_range in [((0.45, 0.6), (0.01, 0.03)), ((0.1, 0.3), (0.96, 0.99))]:
        q, p = round(rng.uniform(*q_range), 2), round(rng.uniform(*p_range), 3)
        got = answer(q, p)
        evidence = f"q={q}, p={p} gave {got!s:.40}"
        if not close(got, 0.5, rtol=0, atol=0.5):
            raise CheckFailed("Return one number in [0, 1], the value of r.", evidence)
        r, least = float(got), total(q, grid, p).min()
        if total(q, r, p) <= least + 1e-3:
            continue
        if close(r, (q + p) / 2, atol=0.011):
            diagnosis = (
                "That is the midpoint, which minimises kl(q, r) + kl(p, r). "
                "The second term is kl(r, p), and kl is not symmetric."
            )
        elif close(r, least, atol=1e-3):
            diagnosis = "That is the least value of the sum. Return the r that gives it."
        elif close(r, grid[total(p, grid, q).argmin()], atol=0.005):
            diagnosis = "That r minimises kl(p, r) + kl(r, q). You have exchanged q and p."
        elif total(q, r, p) >= kl_bernoulli(q, p):
            diagnosis = "With that r, the sum is no smaller than kl(q, p)."
        else:
            diagnosis = "The sum is over 0.001 nats above its least value. Search more finely."
        raise CheckFailed(diagnosis, evidence)
    for q, p in [(0.03, 0.01), (0.012, 0.01)]:
        got = answer(q, p)
        is_probability = close(got, 0.5, rtol=0, atol=0.5)
        if not is_probability or total(q, float(got), p) > total(q, grid, p).min() + 1e-3:
            raise CheckFailed(
                "Right for distant q and p, but near 0 a small step matters. Search more finely.",
                f"q={q}, p={p} gave {got!s:.40}",
            )


@exercise
def diagonal_kl(answer: Answer, rng: Generator) -> None:
    kl = bounds.kl_diagonal_gaussian
    mistakes: dict[str, Any] = {
        "That is KL(P‖Q): the prior's variance belongs in the denominators.": (
            lambda m, s, c, t: kl(c, t, m, s)
        ),
        "The diagonal of a covariance holds variances; you were given standard deviations.": (
            lambda m, s, c, t: kl(m, np.sqrt(s), c, np.sqrt(t))
        ),
        "The factor ½ is missing.": lambda *case: 2 * kl(*case),
        "The term −d is missing: try your function on Q = P.": (
            lambda *case: kl(*case) + len(case[0]) / 2
        ),
        "That is only the term for the means. The standard deviations differ too.": (
            lambda m, s, c, t: kl(m, t, c, t)
        ),
        "The determinants are products of variances, not of standard deviations.": (
            lambda m, s, c, t: kl(m, s, c, t) - np.log(t / s).sum() / 2
        ),
        "The ratio of the determinants is inverted.": (
            lambda m, s, c, t: kl(m, s, c, t) - 2 * np.log(t / s).sum()
        ),
    }
    compare(answer, [_gaussians(rng, d) for d in (1, 3, 8)], kl, mistakes)
    large = _gaussians(rng, 600)
    if not close(got := answer(*(v.copy() for v in large.values())), kl(**large)):
        raise CheckFailed(
            "Right in a few dimensions, wrong in many: a long product leaves the range of floats. "
            "Add logarithms instead.",
            f"with d = 600 you gave {got}",
        )


@exercise
def log_ratios(answer: Answer, rng: Generator) -> None:
    def at(w: Any, m: Any, s: Any, c: Any, t: Any, normalised: bool = True) -> Any:
        squares = ((w - c) / t) ** 2 - ((w - m) / s) ** 2
        return (squares / 2 + normalised * np.log(t / s)).sum(axis=1)

    def case(draws: int, d: int) -> dict[str, Any]:
        return _gaussians(rng, d) | {"noise": rng.normal(size=(draws, d)).round(1)}

    right = reference.log_ratios
    mistakes: dict[str, Any] = {
        "The ratio is inverted: Q is the numerator.": lambda *case: -right(*case),
        "Your points are drawn from P. The KL is an average under Q.": (
            lambda m, s, c, t, noise: at(c + t * noise, m, s, c, t)
        ),
        "The noise is standard normal: shift and scale it to get draws from Q.": (
            lambda m, s, c, t, noise: at(noise, m, s, c, t)
        ),
        "The densities' factors 1/σ are missing. They differ, so they do not cancel.": (
            lambda m, s, c, t, noise: at(m + s * noise, m, s, c, t, normalised=False)
        ),
        "Check your brackets: `/ 2 * std**2` multiplies by the variance. You need to divide.": (
            lambda m, s, c, t, noise: np.sum(
                (((m + s * noise - c) * t) ** 2 - (s * noise * s) ** 2) / 2 + np.log(t / s), axis=1
            )
        ),
        "Return one value for each draw, not their average.": lambda *case: right(*case).mean(),
    }
    compare(answer, [case(3, 2), case(5, 4)], right, mistakes)
    large = case(3, 2000)
    if not close(got := answer(*(v.copy() for v in large.values())), right(*large.values())):
        raise CheckFailed(
            "Right in a few dimensions, wrong in many: the densities leave the range of floats. "
            "Work with their logarithms throughout.",
            f"with d = 2000 you gave {got}",
        )


@exercise
def largest_disagreement(answer: Answer, rng: Generator) -> None:
    mistakes: dict[str, Any] = {
        "You count the disagreement twice: once on an event, and once on its complement.": (
            lambda q, p: 2 * reference.largest_disagreement(q, p)
        ),
        "That is the best single outcome. An event may hold several.": (
            lambda q, p: np.abs(q - p).max()
        ),
        "That is Pinsker's upper bound, not the disagreement itself.": (
            lambda q, p: math.sqrt(kl_discrete(q, p) / 2)
        ),
    }
    # Small enough that an answer which tries every event still ends.
    compare(answer, _dice(rng, 4, 6, 10, 12, 12, 12), reference.largest_disagreement, mistakes)


@exercise
def best_move(answer: Answer, rng: Generator) -> None:
    right = reference.best_move
    mistakes: dict[str, Any] = {
        "Your Q ignores the prior.": lambda p, f: (special.softmax(f), right(p, f)[1]),
        "Both results ignore the prior.": lambda p, f: right(np.ones_like(p), f),
        "Your Q prefers small values of f. It should prefer large ones.": (
            lambda p, f: right(p, -f)
        ),
        "Your Q does not sum to 1.": lambda p, f: (p * np.exp(f), right(p, f)[1]),
        "The objective is E_Q f minus the KL; you left out the KL.": (
            lambda p, f: (right(p, f)[0], right(p, f)[0] @ f)
        ),
        "You subtracted the largest value of f, and did not add it back to the maximum.": (
            lambda p, f: right(p, f - f.max())
        ),
        "You subtracted the largest score ln P + f, and did not add it back to the maximum.": (
            lambda p, f: right(p, f - np.max(f + np.log(p)))
        ),
    }
    cases = [{"p": _die(rng, k), "f": rng.uniform(0.5, 4, k).round(1)} for k in (3, 5, 40)]
    compare(answer, cases, right, mistakes)
    f = rng.uniform(0, 3, 3).round(1)
    for p, extreme, diagnosis in [
        (_die(rng, 3), f + 2000, "exp overflows when f is large. Shift f first."),
        (_die(rng, 3), f - 2000, "exp underflows when f is very negative. Shift f first."),
        (
            np.append(_die(rng, 3), 0),
            np.append(f, 2000),
            "An outcome with no prior mass gets no mass in Q, and its f must affect nothing.",
        ),
    ]:
        if not close(got := answer(p.copy(), extreme.copy()), right(p, extreme)):
            raise CheckFailed(diagnosis, f"p={p}, f={extreme} gave {got}")


@exercise
def witness(answer: Answer, rng: Generator) -> None:
    for case in _dice(rng, 5, 3, 9):
        q, p = case.values()
        got = answer(q.copy(), p.copy())
        evidence = f"q={q}, p={p} gave {got!s:.120}"
        if not close(got, q, rtol=0, atol=np.finfo(float).max):
            raise CheckFailed("Return one finite value of f for each outcome.", evidence)
        f = to_array(got)
        if bounds.donsker_varadhan(q, p, f) >= kl_discrete(q, p) - 1e-6:
            continue
        for diagnosis, mistake in {
            "The sign is wrong: f should be large where Q has more mass than P.": np.log(p / q),
            "The tilt multiplies P by exp(f), not by f.": q / p,
            "That f would tilt a uniform prior into Q, but not this one.": np.log(q),
            "The tilt uses exp, so you need the natural logarithm.": np.log2(q / p),
        }.items():
            if close(f - f.mean(), mistake - mistake.mean()):
                raise CheckFailed(diagnosis, evidence)
        raise CheckFailed("With that f the objective stays below the KL.", evidence)


@exercise
def count_failures(answer: Answer, rng: Generator) -> None:
    kl = reference.divergence

    def reversed_kl(q: Any, p: Any) -> float:
        return kl(p, q)

    def half_kl(q: Any, p: Any) -> float:
        return kl(q, p) / 2

    def count_with(moment: Answer, price: Answer, qs: Any, p: Any, fs: Any) -> int:
        terms = np.array([price(q, p) for q in qs])
        return int(np.sum((qs * fs).sum(axis=1) > terms + moment(p, fs) + 1e-9))

    def case(price: Answer, jitter: float) -> dict[str, Any]:
        p, fs = rng.permutation([0.55, 0.25, 0.1, 0.05, 0.05]), rng.normal(0, 1.5, (150, 5))
        qs = special.softmax(np.log(p) + fs + rng.normal(0, jitter, fs.shape), axis=1)
        return {"price": price, "posteriors": qs, "p": p, "fs": fs}

    right = reference.count_failures
    mistakes: dict[str, Any] = {
        "You count the trials in which the inequality holds.": (
            lambda *case: len(case[1]) - right(*case)
        ),
        "Return the number of failures, not their share.": (
            lambda *case: right(*case) / len(case[1])
        ),
        "The function `price` takes the posterior first.": (
            lambda price, *rest: right(lambda q, p: price(p, q), *rest)
        ),
        "The last term is the logarithm of the average of exp(f), not the average of f.": partial(
            count_with, lambda p, f: f @ p
        ),
        "The average of exp(f) is taken under P, which is not uniform.": partial(
            count_with, lambda p, f: np.log(np.exp(f).mean(axis=1))
        ),
    }
    cases = [case(half_kl, 0.5), case(reversed_kl, 0.2), case(kl, 0.5)]
    cases.append(case(half_kl, 0))  # every trial fails, so skipping any one changes the count
    compare(answer, cases, right, mistakes)
    if not close(got := answer(*case(kl, 0).values()), 0):
        raise CheckFailed(
            "Where the two sides are equal, rounding error decides your count. Allow 1e-9.",
            f"on 150 exact tilts, with the KL as `price`, you counted {got} failures",
        )


@exercise
def selection_trial(answer: Answer, rng: Generator) -> None:
    for hypotheses, n in [(6, 20), (15, 50)]:
        case = trial_check.small_case(rng, hypotheses, n)
        trial_check.require_right(answer(*copy.deepcopy(list(case.values()))), case)
