"""The checks of lab 17."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special, stats

from pbtools.bounds import kl_bernoulli, kl_discrete
from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise, with_slips
from pbtools.course.lab17 import reference
from pbtools.course.lab17.experiments import transductive_distance
from pbtools.course.lab17.fit_check import fit_process as fit_process
from pbtools.course.sampling import draw_binomial


@exercise
def renyi(answer: Answer, rng: Generator) -> None:
    divergence = reference.renyi
    cases = [
        {
            "posterior": rng.dirichlet(np.full(size, 3.0)),
            "prior": rng.dirichlet(np.full(size, 3.0)),
            "order": order,
        }
        for size, order in [(3, 3.0), (2, 2.0), (8, round(rng.uniform(1.2, 1.8), 2))]
    ]
    mistakes: dict[str, Any] = {
        "The result is in bits; use the natural logarithm.": (
            lambda *case: divergence(*case) / math.log(2)
        ),
        "The posterior and the prior are swapped.": lambda q, p, a: divergence(p, q, a),
        "The factor 1/(α − 1) is missing.": lambda q, p, a: divergence(q, p, a) * (a - 1),
        "Divide by α − 1, not by α.": lambda q, p, a: divergence(q, p, a) * (a - 1) / a,
        "That is the mean of the power, minus 1. Take its logarithm, and divide by α − 1.": (
            lambda q, p, a: p @ (q / p) ** a - 1
        ),
        "The prior need not be uniform. Weight each power by its prior probability.": (
            lambda q, p, a: np.log(np.mean((q / p) ** a)) / (a - 1)
        ),
        "The logarithm is missing.": lambda q, p, a: p @ (q / p) ** a / (a - 1),
        "Average the power of the ratio under the prior, not under the posterior.": (
            lambda q, p, a: np.log(q @ (q / p) ** a) / (a - 1)
        ),
        "That is the KL divergence. The order is not used.": lambda q, p, _: kl_discrete(q, p),
    }
    compare(answer, cases, divergence, mistakes)
    edges = {
        "Leave out each hypothesis to which the posterior gives no mass.": [0.25, 0.75, 0.0],
        "The divergence is infinite if the posterior has mass where the prior has none.": (
            [0.25, 0.25, 0.5]
        ),
    }
    prior = [0.5, 0.5, 0.0]
    for diagnosis, posterior in edges.items():
        got = answer(np.array(posterior), np.array(prior), 2.5)
        if not close(got, divergence(np.array(posterior), np.array(prior), 2.5)):
            raise CheckFailed(diagnosis, f"{posterior=}, {prior=}, order=2.5 gave {got}")


def _moment(distance: Answer, n: int, total: int, errors: int, slip: str) -> Any:
    seen = np.arange(max(0, errors - (total - n)), min(n, errors) + 1)
    masses = stats.hypergeom.pmf(seen, total, errors, n)
    if slip == "binomial":
        seen = np.arange(n + 1)
        masses = stats.binom.pmf(seen, n, errors / total)
    if slip == "denominator":
        masses *= math.comb(total, errors) / math.comb(total, n)
    p = (errors - seen) / (total - n) if slip == "unlabelled" else errors / total
    values = distance(p, seen / n) if slip == "swapped" else distance(seen / n, p)
    terms = masses * np.exp({"no n": 1, "total": total}.get(slip, n) * values)
    moment = {"first": terms[1:], "last": terms[:-1]}.get(slip, terms).sum()
    return np.log(moment) if slip == "log" else moment


@exercise
def split_moment(answer: Answer, rng: Generator) -> None:
    def difference(q: Any, p: Any) -> Any:
        return (p - q) / 2

    cases: list[dict[str, Any]] = [
        {"distance": distance, "n": n, "total": total, "errors": int(rng.integers(n, total - n))}
        for distance, n, total in [(difference, 3, 10), (kl_bernoulli, 7, 30)]
    ]
    slips = {
        "The examples are drawn without replacement, so the count is not binomial.": "binomial",
        "The second argument of `distance` is the risk on the whole pool.": "unlabelled",
        "The empirical risk is the first argument of `distance`.": "swapped",
        "The factor n is missing from the exponent.": "no n",
        "The factor in the exponent is n, not the size of the pool.": "total",
        "The largest possible number of errors is missing from your sum.": "last",
        "The smallest possible number of errors is missing from your sum.": "first",
        "The denominator counts the ways to place the errors in the pool.": "denominator",
        "Return the expectation itself, not its logarithm.": "log",
    }
    mistakes = with_slips(_moment, slips)
    compare(answer, cases, reference.split_moment, mistakes)
    for n, total, errors in [(6, 10, 8), (6, 10, 2), (4, 9, 0), (4, 9, 9), (120, 200, 90)]:
        case = transductive_distance(n, total), n, total, errors
        if not close(got := answer(*case), reference.split_moment(*case)):
            raise CheckFailed(
                "The binomial coefficients are too large for NumPy's integers. Use `math.comb`."
                if total > 100
                else "Sum over all the possible numbers of errors, and over no others: "
                "`distance` may be infinite at an impossible one.",
                f"{n=}, {total=}, {errors=}, with the distance Δ* of the text below, gave {got}",
            )


def _stop(errors: Any, sizes: Any, certify: Answer, target: float, slip: str) -> tuple[Any, Any]:
    risks = {"counts": errors, "added": errors.cumsum(axis=1) / sizes}.get(slip, errors / sizes)
    values = certify(risks, sizes[-1] if slip == "last size" else sizes)
    below, last = values > target if slip == "above" else values < target, len(sizes) - 1
    first = np.where(below.any(axis=1), below.argmax(axis=1), last)
    look = {
        "least": values.argmin(axis=1),
        "never": below.argmax(axis=1),
        "latest": last - below[:, ::-1].argmax(axis=1),
    }.get(slip, first)
    reported = values[np.arange(len(errors)), last if slip == "end" else look]
    if slip == "swapped":
        return reported, sizes[look]
    if slip == "best":
        return sizes[look], values.min(axis=1)
    return look if slip == "index" else sizes[look], reported


@exercise
def stop_early(answer: Answer, rng: Generator) -> None:
    def certify(empirical_risk: Any, n: Any) -> Any:
        return empirical_risk + 0.3 / np.sqrt(n)

    cases = []
    for runs, looks in [(3, 4), (80, 12)]:
        new = rng.integers(5, 15, looks)
        errors = draw_binomial(rng, new, rng.uniform(0.2, 0.6, (runs, 1))).cumsum(axis=1)
        target = rng.uniform(0.38, 0.42)
        cases.append(
            {"errors": errors, "sizes": new.cumsum(), "certify": certify, "target": target}
        )
    slips = {
        "`certify` takes the empirical risk, not the number of errors.": "counts",
        "Stop at the first look below the target, not at the least certificate.": "least",
        "A run that never goes below the target stops at the last look.": "never",
        "Stop at the first look below the target, not at the last such look.": "latest",
        "Report the certificate of the look at which the run stops.": "end",
        "Return the number of examples at the stop, not the index of the look.": "index",
        "Report the certificate at the stop, not the least one of the whole run.": "best",
        "`errors[r, t]` already counts all the errors so far. Do not add them up again.": "added",
        "Give `certify` the number of examples at each look, not the last number.": "last size",
        "A run stops when its certificate is below the target, not above it.": "above",
        "Return the numbers of examples first, and then the certificates.": "swapped",
    }
    mistakes = with_slips(_stop, slips)
    compare(answer, cases, reference.stop_early, mistakes)
    tie = {"errors": np.array([[2, 2], [1, 4]]), "sizes": np.array([4, 8])}
    compare(
        answer,
        [tie | {"certify": lambda empirical_risk, n: empirical_risk + 1 / n, "target": 0.75}],
        reference.stop_early,
        {
            "A certificate that equals the target is not below it, so the run goes on.": (
                lambda e, n, bound, target: reference.stop_early(e, n, bound, target + 1e-9)
            )
        },
    )


@exercise
def log_mixture(answer: Answer, rng: Generator) -> None:
    mixture = reference.log_mixture

    def uniform(losses: Any, risk: float) -> Any:
        total, rest = np.cumsum(losses), np.cumsum(1 - losses)
        return special.betaln(total + 1, rest + 1) - total * np.log(risk) - rest * np.log1p(-risk)

    def best(losses: Any, risk: float) -> Any:
        n = np.arange(1, len(losses) + 1)
        return n * kl_bernoulli(np.cumsum(losses) / n, risk)

    cases = [
        {"losses": losses, "risk": round(rng.uniform(0.15, 0.4), 2)}
        for losses in (np.array([1.0, 0, 0, 1]), rng.uniform(size=9).round(2))
    ]
    mistakes: dict[str, Any] = {
        "Return the logarithm of the mixture.": lambda *case: np.exp(mixture(*case)),
        "The factor 1/π of the density is missing.": lambda *case: mixture(*case) + np.log(np.pi),
        "That is the uniform mixture. Each argument of the beta function adds ½, not 1.": uniform,
        "Each argument of the beta function adds ½, not 1.": (
            lambda *case: uniform(*case) - np.log(np.pi)
        ),
        "A loss may be any number in [0, 1]. Add the losses up without rounding them.": (
            lambda losses, risk: mixture(np.floor(losses), risk)
        ),
        "That is n kl, which takes the best b after seeing the losses. Average over b.": best,
        "The total loss is the exponent of p, and the rest is that of 1 − p.": (
            lambda losses, risk: mixture(losses, 1 - risk)
        ),
        "Return one value for each n, not only the last.": lambda *case: mixture(*case)[-1],
        "Begin at n = 1, and leave out the starting value.": lambda *c: np.r_[0, mixture(*c)],
    }
    compare(answer, cases, mixture, mistakes)
    losses = (rng.random(3000) < 0.3).astype(float)
    if not close(answer(losses.copy(), 0.3), mixture(losses, 0.3), atol=1e-6):
        raise CheckFailed(
            "The products underflow on a long stream. Work with logarithms from the start.",
            "3000 losses, risk=0.3",
        )


@exercise
def tube_risk(answer: Answer, rng: Generator) -> None:
    risk = reference.tube_risk
    cases = [
        {
            "mean": rng.normal(0, 0.5, size).round(2),
            "std": rng.uniform(0.2, 0.7, size).round(2),
            "y": rng.normal(0, 0.5, size).round(2),
            "epsilon": round(rng.uniform(0.3, 0.8), 2),
        }
        for size in (2, 5, 30)
    ]
    mistakes: dict[str, Any] = {
        "That is the probability of landing inside the tube.": lambda *case: 1 - risk(*case),
        "`std` is a standard deviation already.": lambda m, s, y, e: risk(m, np.sqrt(s), y, e),
        "Divide by the standard deviation, not the variance.": (
            lambda m, s, y, e: risk(m, s**2, y, e)
        ),
        "Average over the examples; do not add them.": lambda m, *rest: risk(m, *rest) * len(m),
        "That is the risk of the posterior mean. The Gibbs risk averages over draws of f.": (
            lambda m, _, y, e: np.mean(abs(y - m) > e)
        ),
        "A prediction can be too high or too low. The case of too low is missing.": (
            lambda m, s, y, e: special.ndtr((m - y - e) / s).mean()
        ),
        "A prediction can be too high or too low. The case of too high is missing.": (
            lambda m, s, y, e: special.ndtr((y - m - e) / s).mean()
        ),
        "The tube reaches epsilon to each side of the label.": (
            lambda m, s, y, e: risk(m, s, y, e / 2)
        ),
    }
    compare(answer, cases, risk, mistakes)
