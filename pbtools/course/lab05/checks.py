"""The checks of lab 05."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools import bounds
from pbtools.bounds import gibbs_posterior, kl_discrete
from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise
from pbtools.course.lab05 import experiments, reference
from pbtools.course.lab05.learner_check import self_certified as self_certified


def _masses(rng: Generator, size: int) -> Any:
    """A distribution whose masses all differ."""
    weights = rng.permutation(size) + 1.0
    return weights / weights.sum()


def _problems(rng: Generator) -> list[dict[str, Any]]:
    return [
        {
            "risks": rng.permutation(np.linspace(0.1, 0.3, size) + rng.uniform(0, 0.1)).round(3),
            "prior": _masses(rng, size),
            "n": n,
            "delta": delta,
        }
        for size, n, delta in [(3, 50, 0.05), (6, 120, 0.1), (40, 400, 0.01)]
    ]


@exercise
def best_lambda(answer: Answer, rng: Generator) -> None:
    best = reference.best_lambda
    cases = [
        {"kl": round(rng.uniform(1, 20), 1), "n": n, "delta": 0.05, "low": low, "high": high}
        for n, low, high in [(100, 0, 1), (500, 0, 5), (int(rng.integers(50, 900)), -1, 3)]
    ]
    mistakes = {
        "The scale s is half of the range's width.": lambda k, n, d, a, b: best(k, n, d, a, b) / 2,
        "The range matters: this loss is not in [0, 1].": lambda k, n, d, a, b: best(k, n, d, 0, 1),
        "The width of the range is high - low.": lambda k, n, d, a, b: best(k, n, d, 0, b),
        "The term ln(1/δ) is divided by λ too.": lambda k, n, d, a, b: best(k, n, 1, a, b),
        "That is λ²; take the square root.": lambda k, n, d, a, b: best(k, n, d, a, b) ** 2,
    }
    compare(answer, cases, best, mistakes)


@exercise
def gibbs_weights(answer: Answer, rng: Generator) -> None:
    cases = [
        {"risks": p["risks"], "prior": p["prior"], "lam": round(rng.uniform(5, 30), 1)}
        for p in _problems(rng)
    ]
    mistakes = {
        "The sign is wrong: a larger risk should get less weight.": (
            lambda r, p, lam: gibbs_posterior(-r, p, lam)
        ),
        "The prior is missing.": lambda r, _, lam: special.softmax(-lam * r),
        "The weights do not sum to 1.": lambda r, p, lam: p * np.exp(-lam * r),
        "λ is an inverse temperature: it multiplies the risk.": (
            lambda r, p, lam: gibbs_posterior(r, p, 1 / lam)
        ),
        "It is the logarithm of the prior that goes into the exponent.": (
            lambda r, p, lam: special.softmax(p - lam * r)
        ),
    }
    compare(answer, [*cases, cases[0] | {"lam": 0.0}], gibbs_posterior, mistakes)
    risks, prior = cases[1]["risks"], cases[1]["prior"]
    without_best = np.where(risks == risks.min(), 0, prior)
    for masses, diagnosis in [
        (prior, "At a large λ every exponential underflows. Shift the exponents first."),
        (
            without_best / without_best.sum(),
            "A voter with no prior mass must get no weight, and must not set the shift.",
        ),
    ]:
        if not close(answer(risks.copy(), masses.copy(), 1e6), gibbs_posterior(risks, masses, 1e6)):
            raise CheckFailed(diagnosis, f"risks={risks}, prior={masses.round(3)}, lam=1e6")


@exercise
def catoni_minimum(answer: Answer, rng: Generator) -> None:
    def at(posterior: Any, risks: Any, prior: Any, n: int, delta: float, c: float) -> float:
        return bounds.catoni_bound(posterior @ risks, kl_discrete(posterior, prior), n, delta, c)

    def least(risks: Any, prior: Any, n: int, delta: float, c: float, lam: Any = None) -> float:
        return at(gibbs_posterior(risks, prior, lam or c * n), risks, prior, n, delta, c)

    cases = [p | {"c": round(rng.uniform(0.3, 0.7), 2)} for p in _problems(rng)]
    mistakes = {
        "c is not λ. Write the exponent as a multiple of risk + KL/λ.": (
            lambda r, p, n, d, c: least(r, p, n, d, c, lam=c)
        ),
        "The best λ depends on c as well as on n.": (
            lambda r, p, n, d, c: least(r, p, n, d, c, lam=n)
        ),
        "The best single voter is not the best posterior.": (
            lambda r, *rest: at(np.eye(len(r))[r.argmin()], r, *rest)
        ),
        "Catoni's bound has no 2√n.": lambda r, p, n, d, c: least(r, p, n, d / 2 / n**0.5, c),
        "Unsound: the KL is missing.": (
            lambda r, p, n, d, c: bounds.catoni_bound(gibbs_posterior(r, p, c * n) @ r, 0, n, d, c)
        ),
    }
    compare(answer, cases, reference.catoni_minimum, mistakes)


@exercise
def tune_lambda(answer: Answer, rng: Generator) -> None:
    def tuned(risks: Any, prior: Any, n: int, delta: float, lams: Any, union: Any = np.log) -> Any:
        curve = experiments.gibbs_curve(risks, prior, lams)
        nats = np.maximum(curve.kl + union(len(lams)), 0)
        values = bounds.linear_bound(curve.risk, nats, n, delta, lams)
        return values.min(), lams[values.argmin()]

    def larger_delta(risks: Any, prior: Any, n: int, delta: float, lams: Any) -> Any:
        curve = experiments.gibbs_curve(risks, prior, lams)
        values = bounds.linear_bound(curve.risk, curve.kl, n, delta, lams)
        values -= math.log(len(lams)) / lams
        return values.min(), lams[values.argmin()]

    cases = [
        p | {"lams": (rng.uniform(5, 10) * 2.0 ** np.arange(size)).round()}
        for p, size in zip(_problems(rng), (5, 8, 11), strict=True)
    ]
    for lams in ([1.0, 2.0, 4.0], [4000.0, 8000.0, 16_000.0]):  # the best λ is last, then first
        cases.append(cases[0] | {"lams": np.array(lams)})
    mistakes: dict[str, Answer] = {
        "Unsound: λ is chosen on the sample, and the union-bound term is missing.": partial(
            tuned, union=lambda _: 0
        ),
        "Unsound: each λ should get a smaller δ, not a larger one.": larger_delta,
        "The union-bound term is in bits; use the natural logarithm.": partial(
            tuned, union=np.log2
        ),
        "Valid, but loose: the union-bound term grows only like the logarithm of K.": partial(
            tuned, union=float
        ),
        "Return the bound first, and then λ.": lambda *a: tuned(*a)[::-1],
        "Return λ itself, not its place in the grid.": (
            lambda *a: (tuned(*a)[0], list(a[4]).index(tuned(*a)[1]))
        ),
    }
    compare(answer, cases, reference.tune_lambda, mistakes)


@exercise
def screening_failures(answer: Answer, rng: Generator) -> None:
    rate: Answer = reference.screening_failures

    def against(truth: Answer, *case: Any) -> float:
        return float(np.mean(experiments.screened_trials(*case)[0] < truth(case[1])))

    def slipped(
        *case: Any, times_n: bool = True, weighted: bool = True, same: bool = True
    ) -> float:
        empirical, true, n, delta, c, keep = case
        kept, prior = np.argsort(empirical)[:, :keep], np.full(keep, 1 / keep)
        risks = np.take_along_axis(empirical, kept, axis=1)
        q = gibbs_posterior(risks, prior, c * n if times_n else c)
        bound = bounds.catoni_bound((q * risks).sum(axis=1), kl_discrete(q, prior), n, delta, c)
        truth = (q if weighted else prior) * (true[kept] if same else true[:keep])
        return float(np.mean(bound < truth.sum(axis=1)))

    voters, n = 200, 50
    true = rng.uniform(0.4, 0.5, voters)
    # Continuous noise, so that no two voters tie.
    empirical = (true + rng.normal(0, 0.5 / math.sqrt(n), (100, voters))).clip(0, 1)
    cases = [
        {"empirical": empirical, "true": true, "n": n, "delta": delta, "c": c, "keep": keep}
        for delta, c, keep in [(0.05, 0.7, 2), (0.1, 0.9, 8), (0.05, 0.4, 4), (0.05, 0.7, voters)]
    ]
    mistakes: dict[str, Answer] = {
        "You count the samples on which the bound holds.": lambda *a: 1 - rate(*a),
        "Return the fraction of the samples, not their number.": lambda *a: rate(*a) * len(a[0]),
        "Your bound never fails. Is the prior uniform on the `keep` lowest risks of each row?": (
            lambda *a: 0.0
        ),
        "Compare with the posterior's true risk, not the average voter's.": partial(
            against, np.mean
        ),
        "Weight the kept voters' true risks by the posterior.": partial(slipped, weighted=False),
        "c is not λ: use the λ that you found for `catoni_minimum`.": partial(
            slipped, times_n=False
        ),
        "true[:keep] takes the first voters. Use the indices of those that you kept.": partial(
            slipped, same=False
        ),
    }
    compare(answer, cases, rate, mistakes)


@exercise
def improve(answer: Answer, rng: Generator) -> None:
    def step(posterior: Any, risks: Any, prior: Any, n: int, delta: float, **slips: Any) -> Any:
        q, kl = posterior @ risks, kl_discrete(posterior, prior)
        p = slips.get("bound", bounds.seeger_bound)(q, kl, n, delta)
        lam = slips.get("n_times", n) * (special.logit(p) - special.logit(q))
        return gibbs_posterior(risks, posterior if slips.get("drift") else prior, lam)

    cases = [{"posterior": _masses(rng, len(p["risks"]))} | p for p in _problems(rng)]
    cases[0]["posterior"] = np.roll(cases[0]["prior"], 1)
    mistakes = {
        "c is not λ: use the λ that you found for `catoni_minimum`.": partial(step, n_times=1),
        "Build the Gibbs posterior from the prior, not from the current posterior.": partial(
            step, drift=True
        ),
        "p is Seeger's bound, not McAllester's.": partial(step, bound=bounds.mcallester_bound),
        "The budget includes the KL of the current posterior.": partial(
            step, bound=lambda q, _, n, delta: bounds.seeger_bound(q, 0, n, delta)
        ),
    }
    compare(answer, cases, reference.improve, mistakes)


@exercise
def four_risks(answer: Answer, rng: Generator) -> None:
    def risks(votes: Any, y: Any, posterior: Any, **slips: Answer) -> Any:
        errors = votes != y[:, None]
        wrong = errors @ posterior
        return (
            wrong.mean(),
            slips.get("map", lambda each: each[posterior.argmax()])(errors.mean(axis=0)),
            slips.get("vote", lambda w, _: w >= 0.5)(wrong, errors).mean(),
            slips.get("loss", np.square)(wrong).mean(),
        )

    def case(weights: list[int], n: int) -> dict[str, Any]:
        posterior = rng.permutation(weights) / 16  # exact in binary, so that ties are exact
        y = rng.choice([-1.0, 1.0], n)
        wrong = rng.random((n, len(weights))) < 0.1 + posterior  # the MAP voter is the worst voter
        wrong[0] = np.isin(posterior, (5 / 16, 3 / 16))  # a tie
        return {"votes": y[:, None] * (1 - 2 * wrong), "y": y, "posterior": posterior}

    cases = [case([5, 3, 4, 4], 3), case([5, 3, 4, 2, 2], 60), case([5, 3, 2, 2, 2, 1, 1], 200)]
    mistakes = {
        "A tied vote counts as an error.": partial(risks, vote=lambda w, _: w > 0.5),
        "The vote is weighted by the posterior.": partial(
            risks, vote=lambda _, errors: errors.mean(axis=1) >= 0.5
        ),
        "The MAP voter has the most posterior mass; it need not have the fewest errors.": partial(
            risks, map=np.min
        ),
        "The aggregate's squared error is divided by 4.": partial(risks, loss=lambda w: 4 * w**2),
        "Average the votes first, and then take the loss.": partial(risks, loss=lambda w: w),
    }
    compare(answer, cases, reference.four_risks, mistakes)


@exercise
def certify_predictors(answer: Answer, rng: Generator) -> None:
    def with_value(name: str, value: Answer) -> Answer:
        def mistaken(*case: Any) -> Any:
            right = experiments.certificates(*case)
            return tuple(right._replace(**{name: value(right.gibbs, *case)}))

        return mistaken

    def map_with_kl(nats: Answer) -> Answer:
        def bound(_: float, q: Any, risks: Any, prior: Any, n: int, delta: float) -> float:
            return bounds.seeger_bound(risks[q.argmax()], nats(q, prior), n, delta)

        return with_value("map", bound)

    cases = [{"posterior": _masses(rng, len(p["risks"]))} | p for p in _problems(rng)[::-1]]
    cases.append(cases[1] | {"n": 10})
    mistakes = {
        "Unsound: the vote can be worse than the Gibbs classifier.": with_value(
            "vote", lambda gibbs, *_: gibbs
        ),
        "Cap the vote's bound at 1.": with_value("vote", lambda gibbs, *_: 2 * gibbs),
        "Unsound: a bound on the average voter says nothing of the MAP voter.": with_value(
            "map", lambda gibbs, *_: gibbs
        ),
        "Unsound: the MAP voter needs the KL of a point mass, not that of Q.": map_with_kl(
            kl_discrete
        ),
        "Unsound: the MAP voter's KL term comes from its prior mass, not its posterior mass.": (
            map_with_kl(lambda q, _: -math.log(q.max()))
        ),
        "The prior is not uniform: use the MAP voter's own prior mass.": map_with_kl(
            lambda q, _: math.log(len(q))
        ),
        "The MAP voter has the most posterior mass, not always the fewest errors.": with_value(
            "map",
            lambda _, q, r, p, n, d: bounds.seeger_bound(r.min(), -math.log(p[r.argmin()]), n, d),
        ),
        "The MAP bound needs ln(2√n/δ) too, so that all four hold together.": with_value(
            "map",
            lambda _, q, r, p, n, d: bounds.kl_inverse(
                r[q.argmax()], -math.log(p[q.argmax()] * d) / n
            ),
        ),
        "Unsound: the mean of W² can be larger than the square of its mean.": with_value(
            "aggregate", lambda gibbs, *_: gibbs**2
        ),
    }
    compare(answer, cases, reference.certify_predictors, mistakes)
