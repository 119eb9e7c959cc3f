"""The checks of the two exercises of lab 03 that run a trial. `checks` exports them."""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools.bounds import kl_discrete, mcallester_bound, seeger_bound
from pbtools.course.checking import Answer, compare, exercise
from pbtools.course.lab03 import experiments, reference
from pbtools.course.sampling import draw_binomial


@exercise
def interval_trial(answer: Answer, rng: Generator) -> None:
    def slipped(
        samples: Any,
        intervals: Any,
        delta: float,
        *,
        empirical: Answer = reference.interval_empirical_risks,
        true: Answer = reference.interval_true_risks,
        bound: Answer = seeger_bound,
        score: Answer = lambda certificates, risks, true: certificates,
    ) -> Any:
        widths, truths, rows = intervals[:, 1] - intervals[:, 0], true(intervals), []
        for x, y in samples:
            risks = empirical(intervals, x, y)
            certificates = bound(risks, -np.log(widths), len(x), delta)
            best = np.argmin(score(certificates, risks, truths))
            rows.append((certificates[best], truths[best], widths[best]))
        return tuple(np.transpose(rows))

    def case(centres: Any, boundaries: Any, n: int, delta: float) -> dict[str, Any]:
        # The widths all differ, so no certificates tie. Labels change sign at `boundaries`, so
        # that intervals are chosen on both sides of 1/2, and across it.
        widths = rng.permutation(np.geomspace(0.004, 0.3, len(centres)))
        low = centres - rng.uniform(0.2, 0.8, len(centres)) * widths
        x = rng.random((len(boundaries), n))
        y = np.where((x > np.c_[boundaries]) != (rng.random(x.shape) < 0.1), 1.0, -1.0)
        return {
            "samples": [experiments.Sample(*pair) for pair in zip(x, y, strict=True)],
            "intervals": np.column_stack([low, low + widths]).round(4),
            "delta": delta,
        }

    cases = [
        case(np.full(4, 0.5), [0.5, 0.45], 12, 0.05),
        case(np.repeat([0.25, 0.5, 0.75], 5), [0.25, 0.5, 0.75] * 3, 60, 0.1),
        case(np.full(12, 0.5), [0.5] * 6, 300, 0.01),
    ]
    mistakes: dict[str, Any] = {
        "Unsound: the KL term is missing from the certificate.": partial(
            slipped, bound=lambda risk, kl, n, delta: seeger_bound(risk, 0, n, delta)
        ),
        "Unsound: the KL is measured in nats, so use the natural logarithm.": partial(
            slipped, bound=lambda risk, kl, n, delta: seeger_bound(risk, kl / np.log(10), n, delta)
        ),
        "The prior is uniform on [0, 1], not on the list of intervals. Find each one's KL.": (
            partial(
                slipped,
                bound=lambda risk, kl, n, delta: seeger_bound(risk, np.log(len(kl)), n, delta),
            )
        ),
        "n is the number of examples in one sample, not the number of samples.": (
            lambda samples, *rest: slipped(
                samples,
                *rest,
                bound=lambda risk, kl, n, delta: seeger_bound(risk, kl, len(samples), delta),
            )
        ),
        "Valid, but loose: δ need not be divided among the intervals. Reread the theorem.": (
            lambda samples, intervals, delta: slipped(samples, intervals, delta / len(intervals))
        ),
        "Valid, but loose: that is McAllester's bound.": partial(slipped, bound=mcallester_bound),
        "The empirical risk is the average over the interval, not the risk of its centre.": partial(
            slipped, empirical=lambda ends, x, y: ((x > np.c_[ends.mean(1)]) != (y > 0)).mean(1)
        ),
        "Your empirical risk is the accuracy. A threshold t says +1 when x > t.": partial(
            slipped, empirical=lambda ends, x, y: reference.interval_empirical_risks(ends, x, -y)
        ),
        "The true risk is the average over the interval, not the risk of its centre.": partial(
            slipped, true=lambda ends: experiments.true_risks(ends.mean(axis=1))
        ),
        "The true risk is not linear across ½, so the mean of its two end values is wrong.": (
            partial(slipped, true=lambda ends: experiments.true_risks(ends).mean(axis=1))
        ),
        "Choose the interval by its certificate, not by its empirical risk.": partial(
            slipped, score=lambda certificates, risks, true: risks
        ),
        "The learner does not know the true risks. Choose the interval by its certificate.": (
            partial(slipped, score=lambda certificates, risks, true: true)
        ),
    }
    compare(answer, cases, reference.interval_trial, mistakes)


@exercise
def failure_rate(answer: Answer, rng: Generator) -> None:
    def honest(risks: Any) -> Any:
        return np.full(len(risks), 1 / len(risks)), special.softmax(-60 * risks)

    def peeking(risks: Any) -> Any:
        return special.softmax(-15 * risks), special.softmax(-60 * risks)

    def rate(
        learn: Answer,
        empirical: Any,
        true: Any,
        n: int,
        delta: float,
        *,
        kl: Answer = kl_discrete,
        truth: Answer = lambda q, true: q @ true,
        bound: Answer = seeger_bound,
    ) -> float:
        p, q = np.array([learn(row) for row in empirical]).swapaxes(0, 1)
        certificates = bound((q * empirical).sum(axis=1), kl(q, p), n, delta)
        return float(np.mean(certificates < truth(q, true)))

    def case(learn: Answer, n: int, delta: float) -> dict[str, Any]:
        # The sample looks much better than it should, so that many verdicts are close.
        true = rng.permutation(np.linspace(0.3, 0.5, 8))
        empirical = draw_binomial(rng, n, true - 0.13, (40, len(true))) / n
        return {"learn": learn, "empirical": empirical, "true": true, "n": n, "delta": delta}

    mistakes: dict[str, Any] = {
        "That is the share of samples on which the bound holds.": lambda *case: 1 - rate(*case),
        "Return the share of failures, not their number.": lambda *case: rate(*case) * len(case[1]),
        "No trial ever fails. Compare the certificate with the true risk of Q.": lambda *case: 0,
        "The KL is missing from your certificate.": partial(rate, kl=lambda q, p: 0),
        "The bound is about the average under Q, not about its likeliest hypothesis.": partial(
            rate, truth=lambda q, true: true[q.argmax(axis=1)]
        ),
        "The learner returns the prior first, and the posterior second.": (
            lambda learn, *rest: rate(lambda row: learn(row)[::-1], *rest)
        ),
        "Use the prior that the learner returns, even if it depends on the sample.": (
            lambda learn, *rest: rate(lambda row: (honest(row)[0], learn(row)[1]), *rest)
        ),
    }
    cases = [case(honest, 80, 0.1), case(peeking, 60, 0.05), case(peeking, 50, 0.2)]
    # Every trial fails, so skipping any one changes the rate.
    cases.append(cases[0] | {"empirical": cases[0]["empirical"] / 10, "n": 800})
    compare(answer, cases, reference.failure_rate, mistakes)
