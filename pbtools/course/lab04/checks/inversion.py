"""The checks on computing and differentiating the kl inverse."""

import math
import traceback
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools import bounds
from pbtools.bounds import kl_inverse, kl_inverse_lower
from pbtools.course import checking
from pbtools.course.checking import (
    Answer,
    CheckFailed,
    close,
    compare,
    diagnose_stub,
    exercise,
    is_stub_error,
    to_array,
)
from pbtools.course.lab04 import experiments, reference
from pbtools.course.lab04.checks._common import ROUNDING, number
from pbtools.course.watchdog import Watchdog

_BISECTION_SECONDS = 3


def _pairs(rng: Generator, count: int) -> list[dict[str, float]]:
    return [
        {"q": round(rng.uniform(0.02, 0.4), 3), "budget": round(rng.uniform(0.02, 0.4), 3)}
        for _ in range(count)
    ]


def _pinsker(q: Any, budget: Any) -> Any:
    return q + np.sqrt(budget / 2)


def _within_seconds(answer: Answer, q: float, budget: float, tolerance: float) -> Any:
    """A bisection takes a millisecond, so the student need not wait for the general time limit."""
    watchdog = Watchdog(checking.time_limit and _BISECTION_SECONDS)
    try:
        with watchdog:
            return answer(q, budget, tolerance)
    except KeyboardInterrupt:
        if not watchdog.expired:
            raise
    raise CheckFailed(
        "Your function does not stop. Every step must move one end of the bracket, "
        "and the loop must end when the bracket is narrow enough.",
        f"q={q}, budget={budget}, tolerance={tolerance} "
        f"was stopped after {_BISECTION_SECONDS} seconds",
    )


@exercise
def bisect_inverse(answer: Answer, rng: Generator) -> None:
    def attempt(q: float, budget: float, tolerance: float) -> tuple[float, str]:
        got = _within_seconds(answer, q, budget, tolerance)
        evidence = f"q={q}, budget={budget}, tolerance={tolerance} gave {got!r:.40}"
        return number(got, evidence), evidence

    q, budget = _pairs(rng, 1)[0].values()
    got, evidence = attempt(q, budget, 1e-8)
    if abs(got - kl_inverse(q, budget)) > 1e-6:
        for made, diagnosis in [
            (
                abs(bounds.kl_bernoulli(np.clip(got, 0, 1), q) - budget),
                "The arguments of kl are swapped: q comes first, and the unknown second.",
            ),
            (
                abs(got - kl_inverse(q, budget * math.log(2))),
                "Your kl is in bits; the budget is in nats.",
            ),
            (
                abs(got - kl_inverse_lower(q, budget)),
                "You found no root above q. Check the first bracket.",
            ),
            (abs(got - _pinsker(q, budget)), "That is Pinsker's relaxation, not the inverse."),
            (
                min(abs(got - q), abs(got - 1)),
                "The bracket shrinks to q or to 1. Check which half you keep.",
            ),
        ]:
            if made < 1e-5:
                raise CheckFailed(diagnosis, evidence)

    cases: list[tuple[float, ...]] = [(q, budget, 1e-8)]
    cases += [(*pair.values(), 10.0 ** -(2 + i % 4)) for i, pair in enumerate(_pairs(rng, 16))]
    cases += [(0.0, budget, 1e-6), (1.0, budget, 1e-6), (q, 0.0, 1e-6), (0.5, 0.6, 1e-6)]
    cases += [(0.9, 50.0, 1e-8)]
    for q, budget, tolerance in cases:
        got, evidence = attempt(q, budget, tolerance)
        error = got - kl_inverse(q, budget)
        if got > 1:
            raise CheckFailed("The inverse is a probability: it never exceeds 1.", evidence)
        if error < -2 * tolerance:
            raise CheckFailed("The result is far below the root, so it is not a bound.", evidence)
        if error < -ROUNDING:
            raise CheckFailed(
                "Unsafe rounding: the result is just below the root. Return a point above it.",
                evidence,
            )
        if error > tolerance + ROUNDING:
            raise CheckFailed(
                "The result is valid, but more than `tolerance` above the root.", evidence
            )


@exercise
def pinsker_factor(answer: Answer, rng: Generator) -> None:
    factor = reference.pinsker_factor
    mistakes = {
        "You return the reciprocal. A smaller budget needs more data.": lambda *a: 1 / factor(*a),
        "That is the ratio of the two gaps. A gap shrinks only like 1/√n.": (
            lambda *a: math.sqrt(factor(*a))
        ),
        "That is the ratio of the two bounds, not of the sample sizes.": (
            lambda *a: _pinsker(*a) / kl_inverse(*a)
        ),
        "Pinsker's bound has B/2 under the root; the 2 is missing.": lambda *a: 2 * factor(*a),
        "That is the limit for tiny budgets; use the budget that you are given.": (
            lambda q, _: 1 / (4 * q * (1 - q))
        ),
    }
    compare(answer, [*_pairs(rng, 3), {"q": 0.0, "budget": 0.01}], factor, mistakes)


@exercise
def newton_inverse(answer: Answer, rng: Generator) -> None:
    def with_slope(slope: Answer, q: float, budget: float, steps: int) -> float:
        u = experiments.newton_path(q, budget, 0)[0]
        for _ in range(steps):
            u -= experiments.excess(q, budget, u) / slope(q, -math.expm1(-u))
        return -math.expm1(-u)

    cases = [p | {"steps": k} for p, k in zip(_pairs(rng, 4), (1, 0, 2, 3), strict=True)]
    mistakes: dict[str, Answer] = {
        "You return u. Turn it back into p.": lambda *a: experiments.newton_path(*a)[-1],
        "You divide by the slope in p. The step is in u, so use the chain rule.": partial(
            with_slope, lambda q, p: (p - q) / (p * (1 - p))
        ),
        "The slope lacks the derivative of the term with ln(1 - exp(-u)).": partial(
            with_slope, lambda q, _: 1 - q
        ),
        "Take exactly `steps` steps: with none, return the start.": (
            lambda q, budget, steps: reference.newton_inverse(q, budget, steps + 1)
        ),
        "Take exactly `steps` steps, so that the check can follow your iterates.": (
            lambda q, budget, _: kl_inverse(q, budget)
        ),
    }
    compare(answer, cases, reference.newton_inverse, mistakes)
    near_one = (
        "Near p = 1 your steps go wrong: p has rounded to 1, where kl(q, p) is infinite. "
        "Use the formula for g in u, and do not divide by 1 - p."
    )
    for q, budget in [*(pair.values() for pair in _pairs(rng, 6)), (0.5, 0.6), (0.9, 5.0)]:
        root = kl_inverse(q, budget)
        rounds_to_one = root > 1 - ROUNDING
        try:
            got = answer(q, budget, 12)
        except CheckFailed as crash:
            if rounds_to_one:
                raise CheckFailed(near_one, str(crash)) from None
            raise
        evidence = f"q={q}, budget={budget}, steps=12 gave {got!r:.40}"
        if not close(got, root):
            raise CheckFailed(
                near_one if rounds_to_one else "Twelve steps should reach the root.", evidence
            )
        if got < root - ROUNDING:
            raise CheckFailed("Unsafe rounding: the result is just below the root.", evidence)


@exercise
def inverse_slopes(answer: Answer, rng: Generator) -> None:
    def scaled(by_q: Answer, by_budget: Answer) -> Answer:
        return lambda q, p: (by_q(*experiments.slopes(q, p)), by_budget(*experiments.slopes(q, p)))

    cases = [{"q": c["q"], "p": round(c["q"] + c["budget"], 3)} for c in _pairs(rng, 4)]
    mistakes = {
        "Return the slope in q first.": scaled(lambda _, b: b, lambda a, _: a),
        "The slope in q has the wrong sign: a larger error gives a larger bound.": scaled(
            lambda a, _: -a, lambda _, b: b
        ),
        "The slope in q still has to be divided by the slope of kl in p.": scaled(
            lambda a, b: a / b, lambda _, b: b
        ),
        "You multiply by the slope of kl in p, where you should divide.": scaled(
            lambda a, b: a / b**2, lambda _, b: 1 / b
        ),
        "Both terms of kl contain q; you differentiated only the first logarithm.": (
            lambda q, p: (math.log(p / q) * (b := experiments.slopes(q, p)[1]), b)
        ),
    }
    compare(answer, cases, reference.inverse_slopes, mistakes)


def _forward_and_backward(function: Any, q: Any, budget: Any, weights: Any) -> tuple[Any, ...]:
    """The values and both gradients of sum(weights * function(q, budget))."""
    import torch

    inputs = [torch.tensor(value, requires_grad=True) for value in (q, budget)]
    try:
        p = getattr(function, "apply", function)(*inputs)
        if not isinstance(p, torch.Tensor) or not p.requires_grad:
            raise CheckFailed("`forward` should return a tensor that autograd can follow.")
        # Passing the weights to `backward` instead would make torch import sympy, which is slow.
        (p * torch.tensor(weights)).sum().backward()
    except CheckFailed:
        raise
    except Exception as error:
        if is_stub_error(error):
            raise diagnose_stub(error) from None
        frames = traceback.extract_tb(error.__traceback__)
        own = [
            f"in {frame.name}, line {frame.lineno}: {frame.line}"
            for frame in frames
            if frame.name in ("forward", "backward")
            and not frame.filename.startswith(torch.__path__[0])
        ]
        raise CheckFailed(
            f"Your code raised {type(error).__name__}.", "\n".join([str(error), *own])
        ) from None
    if any(value.grad is None for value in inputs):
        raise CheckFailed("`backward` should return a gradient for each of the two inputs.")
    return to_array(p), *(to_array(value.grad) for value in inputs)


@exercise
def autograd_inverse(answer: Answer, rng: Generator) -> None:
    q, budget = rng.uniform(0.02, 0.4, (2, 5, 8)).round(3)
    weights = rng.uniform(2, 3, q.shape) * rng.choice([-1, 1], q.shape)
    got, *gradients = _forward_and_backward(vars(answer)["__wrapped__"], q, budget, weights)
    p = kl_inverse(q, budget)
    evidence = f"on tensors of shape {q.shape}, first q={q[0, 0]}, budget={budget[0, 0]}"
    if not close(got, p):
        raise CheckFailed("`forward` should return the kl inverse of each entry.", evidence)
    if (got < p - ROUNDING).any():
        raise CheckFailed(
            "Unsafe rounding: some values are below the root. Keep float64.", evidence
        )
    slopes = np.array(experiments.slopes(q, p))
    if close(gradients, weights * slopes):
        return
    for made, diagnosis in [
        (slopes, "`backward` ignores the incoming gradient: apply the chain rule."),
        (weights * slopes[::-1], "The gradients must come in the order of `forward`'s inputs."),
        (weights * experiments.slopes(q, budget), "`slopes` takes q and p, not q and the budget."),
    ]:
        if close(gradients, made):
            raise CheckFailed(diagnosis, evidence)
    raise CheckFailed("The values are right, but the gradients are not.", evidence)


@exercise
def best_c(answer: Answer, rng: Generator) -> None:
    def odds(q: float, p: float) -> float:
        return special.logit(p) - special.logit(q)

    mistakes = {
        "The sign is wrong: c is positive.": lambda *a: -reference.best_c(*a),
        "That is exp(c); take its logarithm.": lambda *a: math.exp(reference.best_c(*a)),
        "That is the best bound; return the c that gives it.": kl_inverse,
        "That is ln(p/q). The equation has a denominator too, so use the odds of p and q.": (
            lambda q, budget: math.log(kl_inverse(q, budget) / q)
        ),
        "You took p from Pinsker's inequality; it is the kl inverse.": (
            lambda q, budget: odds(q, _pinsker(q, budget))
        ),
    }
    compare(answer, _pairs(rng, 4), reference.best_c, mistakes, partial(close, rtol=1e-3))
