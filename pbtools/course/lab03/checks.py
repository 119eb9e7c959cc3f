"""The checks of lab 03."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools import bounds
from pbtools.bounds import kl_bernoulli, kl_discrete, seeger_bound
from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise
from pbtools.course.lab03 import reference
from pbtools.course.lab03.trial_checks import failure_rate as failure_rate
from pbtools.course.lab03.trial_checks import interval_trial as interval_trial
from pbtools.course.sampling import draw_binomial, draw_multinomial


def _weights(rng: Generator, size: int) -> Any:
    """An uneven distribution with no zero, whose entries print exactly."""
    return (1 + draw_multinomial(rng, 1000 - size, rng.dirichlet(np.ones(size)))) / 1000


def _squared_gap(q: Any, p: Any) -> Any:
    return 2 * (q - p) ** 2


def _signed_gap(q: Any, p: Any) -> Any:
    return p - q


@exercise
def stochastic_risk(answer: Answer, rng: Generator) -> None:
    risk = reference.stochastic_risk
    cases = [
        {
            "posterior": _weights(rng, size),
            "predictions": rng.choice([-1, 1], (size, n)),
            "y": rng.choice([-1, 1], n),
        }
        for size, n in [(3, 4), (5, 21), (30, 101), (40, 77)]
    ]
    mistakes: dict[str, Any] = {
        "That is the error of the majority vote, which is another classifier.": (
            lambda q, h, y: np.mean(np.sign(q @ h) != y)
        ),
        "That is the error of the likeliest hypothesis alone.": (
            lambda q, h, y: np.mean(h[q.argmax()] != y)
        ),
        "The hypotheses are not equally likely: weight them by Q.": lambda q, h, y: np.mean(h != y),
        "That is the accuracy, not the risk.": lambda *case: 1 - risk(*case),
        "That is a number of errors; a risk is their share.": (
            lambda *case: risk(*case) * len(case[2])
        ),
    }
    compare(answer, cases, risk, mistakes)


@exercise
def proof_chain(answer: Answer, rng: Generator) -> None:
    chain: Answer = reference.proof_chain

    def ending(last: Answer) -> Answer:
        return lambda d, q, p, e, t, n: (*chain(d, q, p, e, t, n)[:2], last(q, p, n * d(e, t)))

    def without_n(place: int) -> Answer:
        def mistake(d: Answer, q: Any, p: Any, e: Any, t: Any, n: int) -> Any:
            values = list(chain(d, q, p, e, t, n))
            values[place] = chain(d, q, p, e, t, 1)[place]
            return tuple(values)

        return mistake

    cases = [
        {
            "distance": distance,
            "posterior": _weights(rng, size),
            "prior": _weights(rng, size),
            "empirical": rng.integers(1, n // 2, size) / n,
            "true": rng.uniform(0.1, 0.6, size).round(2),
            "n": n,
        }
        for distance, size, n in [
            (kl_bernoulli, 3, 20),
            (_squared_gap, 5, 50),
            (_signed_gap, 4, 10),
            (kl_bernoulli, 30, 100),
        ]
    ]
    mistakes: dict[str, Any] = {
        "Δ takes the empirical risk first.": lambda d, q, p, e, t, n: chain(d, q, p, t, e, n),
        "The factor n is missing.": lambda d, q, p, e, t, n: chain(d, q, p, e, t, 1),
        "The first quantity lacks its factor n.": without_n(0),
        "The second quantity lacks the n that is inside f.": without_n(1),
        "The exponent in the third quantity lacks the n that is inside f.": without_n(2),
        "The last two quantities lack an n: f is n times Δ.": (
            lambda d, q, p, e, t, n: (chain(d, q, p, e, t, n)[0], *chain(d, q, p, e, t, 1)[1:])
        ),
        "The logarithm is missing: the third quantity has ln X, not X.": ending(
            lambda q, p, f: kl_discrete(q, p) + p @ np.exp(f)
        ),
        "The KL is not multiplied by n. The only n in the third quantity is inside f.": (
            lambda d, q, p, e, t, n: tuple(
                np.add(chain(d, q, p, e, t, n), [0, 0, (n - 1) * kl_discrete(q, p)])
            )
        ),
        "Use the Δ that you are given; it is not always kl.": (
            lambda d, *rest: chain(kl_bernoulli, *rest)
        ),
        "The first line is Δ of the averages; the second is the average of Δ.": (
            lambda *case: tuple(np.take(chain(*case), [1, 0, 2]))
        ),
        "After the change of measure the average is under P, not under Q.": ending(
            lambda q, p, f: kl_discrete(q, p) + special.logsumexp(f, b=q)
        ),
        "The KL term is missing from the third quantity.": ending(
            lambda q, p, f: special.logsumexp(f, b=p)
        ),
        "The KL takes the posterior first.": ending(
            lambda q, p, f: kl_discrete(p, q) + special.logsumexp(f, b=p)
        ),
    }
    compare(answer, cases, chain, mistakes)


@exercise
def coin_moment(answer: Answer, rng: Generator) -> None:
    def moment(distance: Answer, n: int, p: float, *, counted: bool = True, first: int = 0) -> Any:
        k = np.arange(first, n + 1)
        chance = special.comb(n, k) ** counted * p**k * (1 - p) ** (n - k)
        return chance @ np.exp(n * distance(k / n, p))

    cases = [
        {"distance": distance, "n": int(rng.integers(*n)), "p": round(rng.uniform(0.1, 0.4), 2)}
        for distance, n in [
            (_squared_gap, (2, 6)),
            (_signed_gap, (6, 20)),
            (kl_bernoulli, (20, 60)),
        ]
    ]
    mistakes: dict[str, Any] = {
        "There are many ways to make j errors: the binomial coefficient is missing.": partial(
            moment, counted=False
        ),
        "You left out the sample with no error.": partial(moment, first=1),
        "You left out the sample with n errors: range(n) stops at n − 1.": (
            lambda d, n, p: moment(d, n, p) - moment(d, n, p, first=n)
        ),
        "The factor n is missing from the exponent.": (
            lambda d, n, p: moment(lambda q, r: d(q, r) / n, n, p)
        ),
        "Δ takes the empirical risk first.": lambda d, n, p: moment(lambda q, r: d(r, q), n, p),
        "Return the moment itself, not its logarithm.": lambda *case: math.log(moment(*case)),
    }
    compare(answer, cases, reference.coin_moment, mistakes)


@exercise
def exact_constant(answer: Answer, rng: Generator) -> None:
    xi = reference.exact_constant
    mistakes: dict[str, Any] = {
        "That is the upper bound 2√n, not the exact constant.": lambda n: 2 * math.sqrt(n),
        "One end of the sum is missing: j runs from 0 to n.": lambda n: xi(n) - 1,
        "Both ends of the sum are missing. There, 0⁰ counts as 1.": lambda n: xi(n) - 2,
        "Return the constant itself, not its logarithm.": lambda n: math.log(xi(n)),
    }
    compare(answer, [{"n": n} for n in (1, 2, *rng.integers(3, 60, 3).tolist())], xi, mistakes)
    n = int(rng.integers(1500, 2500))
    too_large = "Right for small n, but the factors of a term leave the range of floats. Use logs."
    try:
        got = answer(n)
    except CheckFailed as failure:
        raise CheckFailed(too_large, failure.evidence) from None
    if not close(got, xi(n)):
        raise CheckFailed(too_large, f"n={n} gave {got}")


@exercise
def two_certificates(answer: Answer, rng: Generator) -> None:
    def both(
        q: Any, p: Any, empirical: Any, n: int, delta: float, *, kl: Answer = kl_discrete
    ) -> Any:
        case = q @ empirical, kl(q, p), n, delta
        return seeger_bound(*case), bounds.mcallester_bound(*case)

    def no_half(q: Any, p: Any, empirical: Any, n: int, delta: float) -> Any:
        budget = bounds.seeger_budget(kl_discrete(q, p), n, delta)
        return both(q, p, empirical, n, delta)[0], q @ empirical + math.sqrt(budget)

    def added(q: Any, p: Any, empirical: Any, n: int, delta: float) -> Any:
        seeger, mcallester = both(q, p, empirical, n, delta)
        return q @ empirical + seeger, mcallester

    cases = [
        {
            "posterior": _weights(rng, size),
            "prior": _weights(rng, size),
            "empirical": rng.integers(0, n // 4, size) / n,
            "n": n,
            "delta": float(rng.choice([0.01, 0.05, 0.1])),
        }
        for size, n in [(3, 100), (6, 1000), (40, 200)]
    ]
    # So few examples, and so many errors, that the second certificate is above 1.
    cases.append(cases[0] | {"empirical": np.array([0.7, 0.8, 0.9]), "n": 20, "delta": 0.05})
    mistakes: dict[str, Any] = {
        "Return Seeger's bound first.": lambda *case: both(*case)[::-1],
        "Unsound: the KL is missing from the budget.": partial(both, kl=lambda q, p: 0),
        "Unsound: the KL takes the posterior first.": partial(
            both, kl=lambda q, p: kl_discrete(p, q)
        ),
        "Unsound: the factor 2√n is missing from the budget.": lambda q, p, e, n, delta: (
            bounds.kl_inverse(q @ e, budget := (kl_discrete(q, p) - math.log(delta)) / n),
            q @ e + math.sqrt(budget / 2),
        ),
        "Unsound: the empirical risk is the average under Q, not the least.": (
            lambda q, p, e, *rest: both(q, p, np.full_like(e, e.min()), *rest)
        ),
        "Valid, but loose: Pinsker's inequality has a factor 2 that you did not use.": no_half,
        "`kl_inverse` returns the certificate itself, not a gap to add to the risk.": added,
        "Valid, but the exercise asks for the second certificate not clipped at 1.": (
            lambda *case: tuple(np.minimum(both(*case), 1))
        ),
    }
    compare(answer, cases, reference.two_certificates, mistakes)


@exercise
def best_spread(answer: Answer, rng: Generator) -> None:
    def least(
        empirical: Any,
        n: int,
        delta: float,
        *,
        order: Answer = np.sort,
        average: bool = True,
        kl: Answer = lambda size, k: np.log(size / k),
        bound: Answer = seeger_bound,
        tried: slice = np.s_[:],
    ) -> float:
        ranked, k = order(empirical), np.arange(1, len(empirical) + 1)
        risks = np.cumsum(ranked) / k if average else ranked
        return float(bound(risks, kl(len(k), k), n, delta)[tried].min())

    cases: list[dict[str, Any]] = [
        {
            "empirical": rng.permutation(draw_binomial(rng, n, np.linspace(0.05, 0.4, size))) / n,
            "n": n,
            "delta": float(rng.choice([0.01, 0.05])),
        }
        for size, n in [(10, 50), (60, 100), (100, 60)]
    ]
    cases.append({"empirical": np.array([0.101, 0.1, 0.102]), "n": 1000, "delta": 0.05})
    cases.append({"empirical": np.array([0.4, 0.1, 0.5]), "n": 1000, "delta": 0.05})
    mistakes: dict[str, Any] = {
        "The hypotheses do not come in order of risk.": partial(least, order=np.asarray),
        "Q's empirical risk is the average over its k hypotheses, not the worst of them.": partial(
            least, average=False
        ),
        "You use the KL of a single hypothesis. The KL falls as k grows.": partial(
            least, kl=lambda size, k: np.log(size)
        ),
        "Unsound: the KL is not ln k. What is it when Q is the prior?": partial(
            least, kl=lambda size, k: np.log(k)
        ),
        "You never try k = N: range(1, N) stops at N − 1.": partial(least, tried=np.s_[:-1]),
        "You never try k = 1, the best hypothesis alone.": partial(least, tried=np.s_[1:]),
        "Valid, but loose: δ need not be divided among the k. The theorem covers every Q.": (
            lambda e, n, delta: least(e, n, delta / len(e))
        ),
        "Valid, but loose: that is McAllester's bound.": partial(
            least, bound=bounds.mcallester_bound
        ),
    }
    compare(answer, cases, reference.best_spread, mistakes)
