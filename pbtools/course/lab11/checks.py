"""The checks of lab 11."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools.bounds import gibbs_posterior, kl_discrete
from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise, with_slips
from pbtools.course.lab11 import reference
from pbtools.course.lab11.sgld_check import sgld as sgld
from pbtools.learners.information import mutual_information
from pbtools.learners.langevin import incoherence

_SHAPES = [(2, 3), (4, 2), (9, 5)]


def _masses(rng: Generator, size: int) -> Any:
    """A distribution whose masses all differ."""
    weights = rng.permutation(size) + 1.0
    return weights / weights.sum()


def _channel(rng: Generator, samples: int, hypotheses: int) -> dict[str, Any]:
    posteriors = rng.dirichlet(np.full(hypotheses, 2.0), samples)
    return {"masses": _masses(rng, samples), "posteriors": posteriors}


@exercise
def information(answer: Answer, rng: Generator) -> None:
    mistakes: dict[str, Answer] = {
        "The result is in bits; use the natural logarithm.": (
            lambda m, q: mutual_information(m, q) / math.log(2)
        ),
        "The samples are not equally likely: weight the average posterior by their masses.": (
            lambda m, q: m @ kl_discrete(q, q.mean(axis=0))
        ),
        "The samples are not equally likely: weight the KLs by their masses.": (
            lambda m, q: kl_discrete(q, m @ q).mean()
        ),
        "The masses of the samples are not used.": (
            lambda _, q: kl_discrete(q, q.mean(axis=0)).mean()
        ),
        "The KL's arguments are swapped: the sample's own posterior comes first.": (
            lambda m, q: m @ kl_discrete(m @ q, q)
        ),
        "Compare each posterior with the average one, not with a uniform prior.": (
            lambda m, q: m @ kl_discrete(q, np.full(q.shape[1], 1 / q.shape[1]))
        ),
        "That is the entropy of the output, which counts the algorithm's own noise too.": (
            lambda m, q: special.entr(m @ q).sum()
        ),
    }
    compare(answer, [_channel(rng, *shape) for shape in _SHAPES], mutual_information, mistakes)
    masses, certain = _masses(rng, 3), np.eye(4)[[0, 2, 2]]
    if not close(answer(masses.copy(), certain.copy()), mutual_information(masses, certain)):
        raise CheckFailed(
            "A deterministic algorithm has zeros in its posteriors. Count 0 ln 0 as 0.",
            f"masses={masses.round(3)}, posteriors={certain.tolist()}",
        )


@exercise
def refine_prior(answer: Answer, rng: Generator) -> None:
    refined = reference.refine_prior
    cases = [
        {
            "masses": _masses(rng, samples),
            "risks": rng.uniform(size=(samples, size)).round(2),
            "prior": _masses(rng, size),
            "lam": round(rng.uniform(2, 5), 1),
            "rounds": rounds,
        }
        for (samples, size), rounds in zip(_SHAPES, (1, 2, 5), strict=True)
    ]
    mistakes: dict[str, Any] = {
        "The samples are not equally likely: weight the posteriors by their masses.": (
            lambda m, *rest: refined(np.full(len(m), 1 / len(m)), *rest)
        ),
        "Each round must start from the prior that the last round made.": (
            lambda m, r, p, lam, _: refined(m, r, p, lam, 1)
        ),
        "Average the posteriors, not the risks.": (
            lambda m, r, p, lam, rounds: gibbs_posterior(m @ r, p, lam * rounds)
        ),
        "That is one round too few.": lambda m, r, p, lam, k: refined(m, r, p, lam, k - 1),
        "That is one round too many.": lambda m, r, p, lam, k: refined(m, r, p, lam, k + 1),
    }
    compare(answer, cases, refined, mistakes)


@exercise
def gap_summaries(answer: Answer, rng: Generator) -> None:
    def summaries(
        masses: Any, posteriors: Any, empirical: Any, true: Any, margin: float, slip: str
    ) -> tuple[float, float, float]:
        each = true - empirical
        gaps = (posteriors * each).sum(axis=1)
        weights = np.full(len(masses), 1 / len(masses)) if slip == "equal" else masses
        mean = weights @ gaps
        sizes = (posteriors * abs(each)).sum(axis=1) if slip == "inside" else abs(gaps)
        tested = {"both tails": abs(gaps), "sign": -gaps}.get(slip, gaps)
        first = {"signed": mean, "same": weights @ sizes}.get(slip, abs(mean))
        return first, weights @ sizes, weights @ (tested > margin)

    cases = [
        _channel(rng, samples, size)
        | {
            "empirical": rng.uniform(size=(samples, size)).round(2),
            "true": rng.uniform(low, low + 0.2, size).round(2),
            "margin": round(rng.uniform(0.03, 0.08), 3),
        }
        for samples, size, low in [(3, 2, 0.4), (40, 3, 0.25), (60, 5, 0.5)]
    ]
    slips = {
        "The samples are not equally likely: weight them by their masses.": "equal",
        "The first value lacks its absolute value.": "signed",
        "In the first value, average before you take the absolute value.": "same",
        "A sample's gap is an average over its posterior. Take its absolute value.": "inside",
        "Only a true risk that is too high is a failure: count one tail.": "both tails",
        "The gap is the true risk minus the empirical one.": "sign",
    }
    mistakes = with_slips(summaries, slips)
    compare(answer, cases, reference.gap_summaries, mistakes)


@exercise
def path_estimate(answer: Answer, rng: Generator) -> None:
    estimate: Answer = reference.path_estimate
    cases = [
        {
            "gradients": rng.normal(size=shape).round(1),
            "step_size": round(rng.uniform(0.02, 0.09), 2),
            "noise": round(rng.uniform(0.1, 0.3), 2),
            "n": int(rng.integers(50, 500)),
            "scale": scale,
        }
        for shape, scale in [((2, 3, 2), 0.5), ((3, 5, 4), 2.0), ((6, 20, 3), 1.5)]
    ]
    mistakes: dict[str, Answer] = {
        "The scale s is squared under the root.": lambda *a: estimate(*a[:4], a[4] ** 0.5),
        "`noise` is a standard deviation, and the KL divides by the variance.": (
            lambda *a: estimate(*a) * a[2] ** 0.5
        ),
        "The step size is part of the shift, so it is squared too.": (
            lambda *a: estimate(*a) / a[1] ** 0.5
        ),
        "The KL between two Gaussians has a factor ½.": lambda *a: estimate(*a) * 2**0.5,
        "The bound has a factor 2 under the root.": lambda *a: estimate(*a) / 2**0.5,
        "Average the runs under the root. The average of the roots is too small.": (
            lambda g, *rest: np.mean([estimate(run[None], *rest) for run in g])
        ),
        "Add the terms of the steps; do not average them.": (
            lambda g, *rest: estimate(g, *rest) / g.shape[1] ** 0.5
        ),
        "Average over the runs; do not add them.": (
            lambda g, *rest: estimate(g, *rest) * len(g) ** 0.5
        ),
    }
    compare(answer, cases, estimate, mistakes)


@exercise
def forecast_error(answer: Answer, rng: Generator) -> None:
    def missed(gradients: Any) -> Any:
        return gradients - (gradients.sum(axis=0) - gradients) / (len(gradients) - 1)

    cases = [{"gradients": rng.normal(1, 1, shape).round(2)} for shape in [(3, 2), (2, 4), (30, 5)]]
    mistakes: dict[str, Answer] = {
        "The forecast must not use example j. Leave it out.": lambda g: g.var(axis=0).sum(),
        "That is the unbiased variance. The forecast's own error makes V a little larger.": (
            lambda g: g.var(axis=0, ddof=1).sum()
        ),
        "The mean of the other gradients has n − 1 terms.": (
            lambda g: ((g - (g.sum(axis=0) - g) / len(g)) ** 2).sum() / len(g)
        ),
        "Average over the examples; do not add them.": lambda g: incoherence(g) * len(g),
        "A squared length adds up the coordinates; do not average them.": (
            lambda g: incoherence(g) / g.shape[1]
        ),
        "The lengths should be squared.": lambda g: np.linalg.norm(missed(g), axis=1).mean(),
        "The forecast is missing: that is the mean squared gradient.": (
            lambda g: (g**2).sum() / len(g)
        ),
    }
    compare(answer, cases, incoherence, mistakes)
